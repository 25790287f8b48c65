"""Calls the tools that the host has granted to this sandbox.

from thawbox_tools import call_tool
rows = call_tool("order_status", id=7)
"""

from __future__ import annotations

import json
import os

# Importing `typing` would take longer than everything else here.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

__all__ = ["ToolError", "call_tool", "list_tools"]

_CHUNK = 1 << 16
_encode = json.JSONEncoder(allow_nan=False).encode


class _LongFloat(float):
    """A number with more digits than a float holds. `str` gives them all."""

    text: str
    # Until one has been read, arguments need no search for them.
    is_in_use = False

    def __repr__(self) -> str:
        return self.text


def _digits(number: str) -> str:
    return number.lower().partition("e")[0].replace(".", "").strip("-0")


def _read_float(text: str) -> float:
    if _digits(repr(number := float(text))) == _digits(text):
        return number
    long = _LongFloat(text)
    long.text, _LongFloat.is_in_use = text, True
    return long


def _encode_exactly(value: Any) -> str:
    """The encoder writes any kind of float with a double's digits."""
    if isinstance(value, _LongFloat):
        return value.text
    if isinstance(value, (list, tuple)):
        return f"[{', '.join(map(_encode_exactly, value))}]"
    if isinstance(value, dict):
        items = (_encode({key: 0})[1:-2] + _encode_exactly(it) for key, it in value.items())
        return f"{{{', '.join(items)}}}"
    return _encode(value)


_decode = json.JSONDecoder(parse_float=_read_float).raw_decode


class ToolError(Exception):
    """A call was refused, or has failed.

    `code` names the kind of refusal. `retry_after` is the seconds until the same call may
    succeed, or None if waiting will not help.
    """

    def __init__(self, message: str, code: str = "failed", retry_after: float | None = None):
        super().__init__(message)
        self.code = code
        self.retry_after = retry_after


def call_tool(name: str, /, **arguments: Any) -> Any:
    """Returns the tool's result, or raises ToolError. Other threads go on meanwhile."""
    if not name or "\n" in name:
        raise ValueError(f"{name!r} cannot name a tool")
    encode = _encode_exactly if _LongFloat.is_in_use else _encode
    return _ask(f"{name}\n{encode(arguments) if arguments else ''}".encode())


def list_tools() -> Any:
    """Returns each tool's name, description and arguments."""
    return _ask(b"\n")


def _ask(call: bytes) -> Any:
    device = os.open("/dev/tools", os.O_RDWR)
    try:
        while call:
            call = call[os.write(device, call) :]
        parts = []
        # A small first read, since most answers are short and a buffer has to be made for it.
        size = 400
        while part := os.read(device, size):
            parts.append(part)
            size = _CHUNK
    except ConnectionResetError:
        message = "the sandbox was copied during the call, which may have been carried out"
        raise ToolError(message, "interrupted") from None
    finally:
        os.close(device)
    answer = b"".join(parts).decode()
    if answer[:1] == "+":
        return _decode(answer, 1)[0]
    header, _, message = answer[1:].partition("\n")
    code, _, delay = header.partition(" ")
    raise ToolError(message, code, None if delay == "-" else float(delay))
