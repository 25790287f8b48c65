"""One VM that lasts."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from . import _native
from ._command import workers_for
from ._jobs import StrPath, encode, size
from ._runner import Runner
from ._template import Template, opened
from ._threads import in_thread
from ._tools import Tools, gather
from ._volume import Volume, mounted


class Sandbox(Runner):
    """A fresh VM. Its jobs share its files and background processes, until it is closed.

    Each piece of code has an interpreter of its own, so it starts with no variables. The VM
    is in a jailed worker process, or with `jail=False` in this one.
    """

    _inner: _native.Sandbox

    def __init__(
        self,
        template: Template | str = "default",
        *,
        memory: int | str | None = None,
        disk: int | str | None = None,
        cpus: int | None = None,
        volumes: Iterable[Volume] = (),
        tools: Tools | None = None,
        policy: StrPath | None = None,
        jail: bool | None = None,
    ):
        source, granted = mounted(opened(template), volumes), gather(tools, policy)
        self._tools = granted
        workers = workers_for(jail, may_share=granted is None)
        self._inner = _native.Sandbox(source, (size(memory), size(disk), cpus), workers, granted)

    @classmethod
    def _around(cls, inner: _native.Sandbox) -> Sandbox:
        sandbox = cls.__new__(cls)
        sandbox._inner = inner
        return sandbox

    def write(self, path: StrPath, content: str | bytes) -> None:
        """Makes or replaces a file, and the folders above it."""
        self._inner.write(path, encode(content), None)

    def read(self, path: StrPath, max_size: int | str = "1G") -> bytes:
        """Returns a file's content."""
        return self._inner.read(path, str(max_size), None)

    async def write_async(self, path: StrPath, content: str | bytes) -> None:
        """`write` for asyncio."""
        await in_thread(lambda stop: self._inner.write(path, encode(content), stop))

    async def read_async(self, path: StrPath, max_size: int | str = "1G") -> bytes:
        """`read` for asyncio."""
        return await in_thread(lambda stop: self._inner.read(path, str(max_size), stop))

    def copy_in(self, host: StrPath, guest: StrPath = ".", exclude: Sequence[str] = ()) -> None:
        """Copies a file or folder in, as `--copy-in` does."""
        self._inner.copy_in(host, guest, exclude)

    def copy_out(
        self,
        guest: StrPath,
        host: StrPath,
        exclude: Sequence[str] = (),
        overwrite: bool = False,
        attributes: bool = False,
    ) -> dict[str, str]:
        """Copies a file or folder out, as `--copy-out` does. `attributes` is `--copy-attributes`.

        Returns the paths that were left out as unsafe, each with the reason.
        """
        return self._inner.copy_out(guest, host, exclude, overwrite, attributes)

    def publish(self, port: int, host_port: int = 0, address: str = "127.0.0.1") -> tuple[str, int]:
        """Leads a TCP port of the host to the sandbox's `port`, as `--publish` does.

        Returns the host's address and port, which by default is a free one. It stays open until
        the sandbox is closed. A fork or a snapshot does not have it.
        """
        if not (0 < port < 1 << 16 and 0 <= host_port < 1 << 16):
            raise ValueError(f"cannot lead port {host_port} to port {port}: ports are 1 to 65535")
        return self._inner.publish((address, host_port), port)

    def unpublish(self, address: tuple[str, int]) -> bool:
        """Closes what `publish` has returned, and its connections. Says whether it was open."""
        return self._inner.unpublish(address)

    def snapshot(self, name: str) -> Template:
        """Stores the sandbox, with its processes, as a template. The sandbox goes on."""
        return Template._around(self._inner.snapshot(name))

    def fork(self) -> Sandbox:
        """Starts an independent copy, with the same tools, and jailed if this one is."""
        return self._around(self._inner.fork())

    async def snapshot_async(self, name: str) -> Template:
        """`snapshot` for asyncio."""
        return await in_thread(lambda _: self.snapshot(name))

    async def fork_async(self) -> Sandbox:
        """`fork` for asyncio."""
        return await in_thread(lambda _: self.fork())
