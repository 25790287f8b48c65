"""The `thawbox` command that came with this package. It builds templates, and is the worker."""

from __future__ import annotations

import functools
import os

from ._jobs import StrPath
from ._native import Error, Workers


@functools.cache
def find_command() -> str:
    """`$THAWBOX_COMMAND`, else the wheel's own, else the one in `PATH`."""
    import shutil
    from importlib import metadata

    if chosen := os.environ.get("THAWBOX_COMMAND"):
        return chosen
    try:
        installed = metadata.files("thawbox") or []
    except metadata.PackageNotFoundError:
        installed = []
    # `pip install --target` records a path that it has not used.
    beside = os.path.join(os.path.dirname(os.path.dirname(__file__)), "bin", "thawbox")
    own = [str(file.locate()) for file in installed if file.name == "thawbox"] + [beside]
    found = next(filter(os.path.isfile, own), None) or shutil.which("thawbox")
    if found is None:
        raise Error("cannot find the thawbox command; install it, or set THAWBOX_COMMAND")
    return found


def workers_for(jail: bool | None, may_share: bool) -> Workers | None:
    """Where a sandbox or a pool keeps its VMs.

    Sandboxes share workers by default, which spares each a process. One with tools does not, since
    a guest that took over its worker could use the tools of all in it.
    """
    if jail is None and may_share:
        return _shared_workers()
    return Workers(find_command()) if jail or jail is None else None


@functools.cache
def _shared_workers() -> Workers:
    return Workers(find_command())


os.register_at_fork(after_in_child=_shared_workers.cache_clear)


def call(arguments: list[str], home: StrPath | None) -> None:
    """Runs the command on a store. Its last words are the error."""
    import subprocess

    env = None if home is None else {**os.environ, "THAWBOX_HOME": os.fspath(home)}
    done = subprocess.run(
        [find_command(), *arguments], env=env, stdin=subprocess.DEVNULL, capture_output=True
    )
    if done.returncode != 0:
        lines = done.stderr.decode(errors="replace").strip().splitlines()[-20:]
        raise Error("\n".join(line.removeprefix("thawbox: ") for line in lines))
