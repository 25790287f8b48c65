"""Runs the commands of `!` lines, for both shells. What they print goes straight to the streams."""

from __future__ import annotations

import importlib
import os
import subprocess
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def run(command: str, **options: Any) -> subprocess.CompletedProcess[Any]:
    shell = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
    sys.stdout.flush()
    try:
        return subprocess.run([shell, "-c", command], **options)
    finally:
        if "pip" in command:
            find_new_packages()


def system(command: str) -> int:
    """Returns its status."""
    if has_descriptor(sys.stdout):
        return run(command).returncode
    # As under `%%capture`.
    done = run(command, capture_output=True, errors="replace")
    sys.stdout.write(done.stdout)
    sys.stderr.write(done.stderr)
    return done.returncode


def has_descriptor(file: Any) -> bool:
    try:
        return bool(file.fileno() == 1)
    except (AttributeError, OSError, ValueError):
        return False


def find_new_packages() -> None:
    """pip may have made a site folder, which Python looks for only as it starts."""
    if site := sys.modules.get("site"):
        own = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
        for folder in own + site.getsitepackages():
            if folder not in sys.path and os.path.isdir(folder):
                site.addsitedir(folder)
    importlib.invalidate_caches()
