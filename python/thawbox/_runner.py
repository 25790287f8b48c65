"""The calls that a sandbox and a pool have in common."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from . import _native
from ._jobs import Job, Options, Result, result_of
from ._threads import Listener, in_thread, on_loop

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from typing_extensions import Self, Unpack


class Runner:
    """Runs jobs. Any number of threads and tasks may call it at once.

    `on_stdout` and `on_stderr` are given output as it comes, which the result then lacks. Ctrl-C,
    a cancelled task, or a listener's exception kills the job.
    """

    _inner: _native.Pool | _native.Sandbox

    def eval(
        self,
        code: str | bytes,
        *,
        on_stdout: Listener | None = None,
        on_stderr: Listener | None = None,
        **options: Unpack[Options],
    ) -> Result:
        """Runs code as `python3 -c` would, or `node -e` in a template for Node."""
        return self.execute(Job(code, **options), on_stdout, on_stderr)

    def run(
        self,
        command: str | Sequence[str],
        *,
        on_stdout: Listener | None = None,
        on_stderr: Listener | None = None,
        **options: Unpack[Options],
    ) -> Result:
        """Runs a program with its arguments, or a string in `/bin/sh`."""
        return self.execute(Job(command=command, **options), on_stdout, on_stderr)

    def execute(
        self, job: Job, on_stdout: Listener | None = None, on_stderr: Listener | None = None
    ) -> Result:
        """Runs a job."""
        if on_stdout or on_stderr:
            from inspect import iscoroutinefunction

            if iscoroutinefunction(on_stdout) or iscoroutinefunction(on_stderr):
                raise TypeError("only the _async calls can await a listener")
        return result_of(self._inner.run(job._pack(), (on_stdout, on_stderr), None))

    async def eval_async(
        self,
        code: str | bytes,
        *,
        on_stdout: Listener | None = None,
        on_stderr: Listener | None = None,
        **options: Unpack[Options],
    ) -> Result:
        """`eval` for asyncio."""
        return await self.execute_async(Job(code, **options), on_stdout, on_stderr)

    async def run_async(
        self,
        command: str | Sequence[str],
        *,
        on_stdout: Listener | None = None,
        on_stderr: Listener | None = None,
        **options: Unpack[Options],
    ) -> Result:
        """`run` for asyncio."""
        return await self.execute_async(Job(command=command, **options), on_stdout, on_stderr)

    async def execute_async(
        self, job: Job, on_stdout: Listener | None = None, on_stderr: Listener | None = None
    ) -> Result:
        """`execute` for asyncio. Listeners are called on the loop, and may be coroutines."""
        packed, listeners = job._pack(), (on_loop(on_stdout), on_loop(on_stderr))
        answer = in_thread(lambda stop: self._inner.run(packed, listeners, stop), self._executor())
        return result_of(await answer)

    def close(self) -> None:
        """Gives everything back. It can be called again."""
        self._inner.close()

    def _executor(self) -> Executor | None:
        return None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await in_thread(lambda _: self.close())
