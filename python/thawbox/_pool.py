"""VMs that are used again and again, each time as fresh as a new one."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from . import _native
from ._command import workers_for
from ._jobs import Job, Result, StrPath, each, failure, result_of
from ._jobs import size as _size
from ._runner import Runner
from ._sandbox import Sandbox
from ._template import Template, opened
from ._threads import in_thread
from ._tools import Tools, gather
from ._volume import Volume, mounted

# How many jobs `map` takes ahead for each sandbox, so that a slow one holds up few others.
_AHEAD = 16

# What ends each `map` that is unfinished. At the exit, an executor would first run all that it has
# queued, and only this hook comes before that.
_maps: set[Callable[[], None]] = set()


def _give_up_all() -> None:
    for give_up in list(_maps):
        give_up()


vars(threading)["_register_atexit"](_give_up_all)
os.register_at_fork(after_in_child=_maps.clear)


class Pool(Runner):
    """Gives each job a fresh sandbox, at most `size` at once; by default, one for each core.

    The VMs are in jailed worker processes, or with `jail=False` in this one.
    """

    _inner: _native.Pool

    def __init__(
        self,
        template: Template | str = "default",
        size: int | None = None,
        *,
        memory: int | str | None = None,
        disk: int | str | None = None,
        cpus: int | None = None,
        volumes: Iterable[Volume] = (),
        tools: Tools | None = None,
        policy: StrPath | None = None,
        jail: bool | None = None,
    ):
        self.size = len(os.sched_getaffinity(0)) if size is None else size
        if self.size < 1:
            raise ValueError("a pool needs room for at least one sandbox")
        workers, granted = workers_for(jail, may_share=False), gather(tools, policy)
        source, sizes = mounted(opened(template), volumes), (_size(memory), _size(disk), cpus)
        self._inner = _native.Pool(source, self.size, sizes, workers, granted)
        self._tools = granted
        self._threads = ThreadPoolExecutor(self.size, "thawbox")

    def map(self, jobs: Iterable[Job | str]) -> Iterator[Result]:
        """Yields each job's result, in order. A string is code.

        Jobs are taken only a little ahead of the results. One that cannot be run gets the outcome
        "error". When the iterator is dropped, those under way are killed.
        """
        threads, stop = self._executor(), _native.Stop()
        under_way: deque[Future[Result]] = deque()

        def give_up() -> None:
            for future in list(under_way):
                future.cancel()
            stop.set()

        _maps.add(give_up)
        try:
            for job in each(jobs):
                under_way.append(threads.submit(self._attempt, job, stop))
                while under_way and (len(under_way) >= _AHEAD * self.size or under_way[0].done()):
                    yield under_way.popleft().result()
            while under_way:
                yield under_way.popleft().result()
        finally:
            _maps.discard(give_up)
            give_up()

    def sandbox(self, wait: float | None = None) -> Sandbox:
        """Lends a sandbox until that is closed. Raises Busy after `wait` seconds without one."""
        return Sandbox._around(self._inner.lend(wait, None))

    async def sandbox_async(self, wait: float | None = None) -> Sandbox:
        """`sandbox` for asyncio."""
        return Sandbox._around(await in_thread(lambda stop: self._inner.lend(wait, stop)))

    def stats(self) -> dict[str, int]:
        """The sandboxes busy, ready and waited for; the workers; the VMs started and rewound."""
        return self._inner.stats()

    def close(self) -> None:
        """Takes no more jobs. The VMs go once those under way have ended."""
        super().close()
        self._threads.shutdown(wait=False)

    def _executor(self) -> ThreadPoolExecutor:
        # A child of os.fork would wait for its parent's threads for ever.
        self._inner.stats()
        return self._threads

    def _attempt(self, job: Job | str, stop: _native.Stop | None = None) -> Result:
        try:
            packed = (job if isinstance(job, Job) else Job(job))._pack()
            return result_of(self._inner.run(packed, (None, None), stop))
        except (_native.Error, AttributeError, OSError, TypeError, ValueError) as error:
            return failure(error)
