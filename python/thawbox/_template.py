"""What sandboxes are made from."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from . import _native
from ._command import call, find_command
from ._jobs import StrPath

Option = bool | int | StrPath | Sequence[StrPath] | Mapping[str, str] | None


class Template:
    """An open template of the store in `home`, by default the user's.

    `default` is built on first use. A template stays whole if it is replaced in the store, and its
    sandboxes and pools outlive it.
    """

    def __init__(self, name: str = "default", home: StrPath | None = None):
        self._inner = _native.Template(name, home, find_command())

    @classmethod
    def _around(cls, inner: _native.Template) -> Template:
        template = cls.__new__(cls)
        template._inner = inner
        return template

    @classmethod
    def build(
        cls,
        name: str,
        home: StrPath | None = None,
        *,
        context: StrPath | None = None,
        **options: Option,
    ) -> Template:
        """Does what `thawbox build` does.

        Each keyword is an option, and a list repeats it: `pip=["pandas"]`, `env={"A": "1"}`,
        `compress=True`. Write `from_` and `with_` for `--from` and `--with`. To build a
        Dockerfile, give its folder as `context`.
        """
        flags = [flag for key, value in options.items() for flag in _flags(key, value)]
        folder = [] if context is None else [os.fspath(context)]
        call(["build", *flags, "--", name, *folder], home)
        return cls(name, home)

    @classmethod
    def pull(
        cls,
        url: str,
        name: str | None = None,
        home: StrPath | None = None,
        *,
        force: bool = False,
        max_memory: int | str | None = None,
    ) -> Template:
        """Does what `thawbox pull` does, and warns if that lowers the template's memory."""
        import warnings
        from urllib.parse import unquote

        name = unquote(url.rpartition("/")[2]) if name is None else name
        flags = _flags("force", force) + _flags("max_memory", max_memory)
        call(["pull", *flags, "--", url, name], home)
        template = cls(name, home)
        if wanted := template.settings.get("authors_memory"):
            given = template.settings["memory"]
            warnings.warn(
                f"the author of {name!r} gave it {wanted >> 20}M of memory, and here it has "
                f"{given >> 20}M; pass max_memory, or give its sandboxes more with memory",
                stacklevel=2,
            )
        return template

    def push(self, url: str, *, force: bool = False) -> None:
        """Does what `thawbox push` does, with the store's template of this name."""
        call(["push", *_flags("force", force), "--", self.name, url], self._inner.home())

    @property
    def name(self) -> str:
        """Its name in the store."""
        return self._inner.name()

    @property
    def settings(self) -> dict[str, Any]:
        """The defaults of its sandboxes."""
        import json

        return dict(json.loads(self._inner.settings()))

    def close(self) -> None:
        """Lets go of its files. It can be called again."""
        self._inner.close()

    def __enter__(self) -> Template:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def opened(template: Template | str) -> _native.Template:
    return (Template(template) if isinstance(template, str) else template)._inner


def _flags(key: str, value: Option) -> list[str]:
    flag = "--" + key.rstrip("_").replace("_", "-")
    if value is None or isinstance(value, bool):
        return [flag] if value else []
    if isinstance(value, Mapping):
        return [f"{flag}={name}={text}" for name, text in value.items()]
    if isinstance(value, (str, os.PathLike)):
        return [f"{flag}={os.fspath(value)}"]
    if isinstance(value, Sequence):
        return [f"{flag}={os.fspath(item)}" for item in value]
    return [f"{flag}={value}"]
