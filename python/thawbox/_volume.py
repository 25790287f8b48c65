"""Folders and files of the host that sandboxes see without a copy."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from . import _native
from ._jobs import StrPath


@dataclass(frozen=True)
class Volume:
    """The folder or file `host`, at the path `guest` in a sandbox.

    With the mode "ro" a write fails, with "overlay" it stays in the sandbox, and with "rw" it
    reaches the host.
    """

    host: StrPath
    guest: StrPath
    mode: Literal["ro", "overlay", "rw"] = "ro"


def mounted(template: _native.Template, volumes: Iterable[Volume]) -> _native.Template:
    volumes = list(volumes)
    if not all(isinstance(it, Volume) for it in volumes):
        raise TypeError("volumes must be a list of thawbox.Volume(host, guest, mode)")
    parts = [(it.host, it.guest, it.mode) for it in volumes]
    return template.with_volumes(parts) if parts else template
