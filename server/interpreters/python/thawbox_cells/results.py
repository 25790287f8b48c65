"""Sends a cell's values and errors. A value travels as a bundle: its forms, by media type."""

from __future__ import annotations

import json
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .channel import Channel

# The field of a result for each media type. Any other goes into `extra`.
FIELDS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
    "e2b/data": "data",
    "e2b/chart": "chart",
}
# In characters. The host ends an interpreter whose message is larger than 64 MiB.
MAX_RESULT = 15 << 20


class Results:
    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        # Whether the reader is a client of E2B's. A model is given only text and pictures.
        self.is_for_e2b = False
        # The starts of the names of files whose frames no traceback shows.
        self.own_files: tuple[str, ...] = ("<thawbox_cells.",)

    def display(self, *values: Any, raw: bool = False, **_: object) -> None:
        """Shows each value as a result. With `raw`, each is a dictionary by media type."""
        for value in values:
            self.publish(value if raw else self.represent(value))

    def represent(self, value: Any) -> dict[str, Any]:
        """The value as text, and in each richer form that it offers."""
        bundle: dict[str, Any] = {"text/plain": repr(value)}
        if not isinstance(value, type):
            for kind, field in FIELDS.items():
                if isinstance(form := ask(value, f"_repr_{field}_"), (bytes, str, dict, list)):
                    bundle[kind] = form
            forms = ask(value, "_repr_mimebundle_", include=None, exclude=None)
            bundle.update(forms if isinstance(forms, dict) else {})
        return self.complete(bundle, value)

    def complete(self, bundle: dict[str, Any], value: Any) -> dict[str, Any]:
        """Adds the forms that a value does not offer by itself."""
        if is_instance(value, "matplotlib.figure", "Figure"):
            from .figures import represent

            bundle.update(represent(value, self.is_for_e2b))
        elif self.is_for_e2b and is_instance(value, "pandas", "DataFrame"):
            from .data import of_frame

            bundle.update(of_frame(value))
        elif self.is_for_e2b and isinstance(value, (list, dict)):
            from .data import of_collection

            bundle.update(of_collection(value))
        return bundle

    def publish(self, bundle: dict[str, Any], is_main: bool = False) -> None:
        fields: dict[str, Any] = {}
        for kind, form in bundle.items():
            place = fields if kind in FIELDS else fields.setdefault("extra", {})
            if not isinstance(form, str):
                from .data import to_json

                form = to_json(form)
            place[FIELDS.get(kind, str(kind))] = form
        text = fields.get("text")
        if self.is_for_e2b and isinstance(text, str) and text[:1] + text[1:][-1:] in ("''", '""'):
            fields["text"] = text[1:-1]
        self.channel.flush()
        self.channel.send("result", is_main_result=is_main, **within_limit(fields))

    def report(self, error: BaseException) -> None:
        import traceback

        story: Any = traceback.TracebackException.from_exception(error)
        story.stack[:] = [it for it in story.stack if not it.filename.startswith(self.own_files)]
        lines = list(story.format())
        try:
            value = str(error)
        except Exception:
            value = lines[-1]
        self.channel.flush()
        self.channel.send("error", name=type(error).__name__, value=value, traceback="".join(lines))


def ask(value: object, method: str, **arguments: object) -> object:
    """What the method gives, without the metadata that may come with that."""
    try:
        answer = getattr(value, method)(**arguments)
    except Exception:
        return None
    return answer[0] if isinstance(answer, tuple) and answer else answer


def is_instance(value: object, module: str, name: str) -> bool:
    """Imports nothing: a module that is not loaded has no instances."""
    kind = getattr(sys.modules.get(module), name, None)
    return isinstance(kind, type) and isinstance(value, kind)


def within_limit(fields: dict[str, Any]) -> dict[str, Any]:
    """Leaves out the largest forms until the rest fits, and says so."""
    sizes = {name: len(it if type(it) is str else json.dumps(it)) for name, it in fields.items()}
    while sum(sizes.values()) > MAX_RESULT:
        name = max(sizes, key=sizes.__getitem__)
        print(f"[a result's {name} is left out: it has {sizes[name]} characters]", file=sys.stderr)
        del fields[name], sizes[name]
    return fields
