"""Values as JSON, for the fields `data` and `json` of a result."""

from __future__ import annotations

import binascii
import math
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# Showing a large table must not take seconds, or the memory that the table needs.
MAX_VALUES = 1_000_000


def of_frame(frame: Any) -> dict[str, Any]:
    """A DataFrame's columns."""
    if frame.size > MAX_VALUES:
        print(f"[a result's data is left out: it has {frame.size} values]", file=sys.stderr)
        return {}
    return {"e2b/data": {name: column.tolist() for name, column in frame.items()}}


def of_collection(value: Any) -> dict[str, Any]:
    """A list or a dictionary, if JSON can say all that it holds."""

    def refuse(_: object) -> str:
        raise TypeError

    try:
        return {"application/json": to_json(value, refuse)} if len(value) <= MAX_VALUES else {}
    except (TypeError, RecursionError):
        return {}


def to_json(value: Any, otherwise: Callable[[object], str] = str) -> Any:
    """What is missing or infinite becomes null, since only Python's parser would read `NaN`."""
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, (list, tuple)):
        return [to_json(it, otherwise) for it in value]
    if isinstance(value, dict):
        return {to_key(key): to_json(it, otherwise) for key, it in value.items()}
    if isinstance(value, bytes):
        return binascii.b2a_base64(value, newline=False).decode()
    kind = type(value)
    if kind.__name__ in ("NAType", "NaTType"):
        return None
    if hasattr(kind, "isoformat"):
        return value.isoformat()
    # `tolist` leaves a long double as it is, and makes a number of a precise time.
    if kind.__module__ == "numpy" and hasattr(kind, "tolist") and value.dtype.char not in "gGmM":
        return to_json(value.tolist(), otherwise)
    return otherwise(value)


def to_key(key: object) -> str:
    return str(key if isinstance(key, tuple) else to_json(key))
