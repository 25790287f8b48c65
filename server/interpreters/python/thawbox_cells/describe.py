"""What `name?` and `name??` print in a template that lacks IPython."""

from __future__ import annotations

import inspect

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

MAX_TEXT = 200


def describe(name: str, thing: Any, with_source: bool) -> str:
    def attempt(read: Callable[[Any], object]) -> object:
        try:
            return read(thing)
        except (OSError, TypeError, ValueError):
            return None

    signature, source = attempt(inspect.signature), with_source and attempt(inspect.getsource)
    fields = {
        "Signature": signature and f"{name}{signature}",
        "String form": not callable(thing) and str(thing)[:MAX_TEXT],
        "Source": source and f"\n{source}",
        "Docstring": not source and (inspect.getdoc(thing) or "<no docstring>"),
        "File": attempt(inspect.getfile),
        "Type": type(thing).__name__,
    }
    return "\n".join(f"{title}: {text}" for title, text in fields.items() if text)
