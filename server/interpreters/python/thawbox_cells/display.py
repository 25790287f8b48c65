"""Stands in for `IPython.display` in a template that lacks it.

Only cells get it. A library that could import IPython would expect the rest of it too.
"""

from __future__ import annotations

import ast
import json
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .results import Results

__all__ = "display clear_output HTML Markdown Latex Math SVG Javascript JSON Image".split()

display: Any = None


def stand_in(tree: ast.AST, results: Results) -> None:
    """Has `from IPython.display import ...` come here, if this has all the names."""
    global display
    display = results.display
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module == "IPython.display":
            if all(it.name in (*__all__, "*") for it in node.names):
                node.module = __name__


def clear_output(wait: bool = False) -> None:
    """What has been sent cannot be taken back."""


class Content:
    KIND = ""

    def __init__(self, data: Any = None, *, filename: Any = None, **_: object) -> None:
        if filename is None and isinstance(data, (str, os.PathLike)) and os.path.isfile(data):
            filename = data
        if filename is not None:
            with open(filename, "rb") as file:
                data = file.read()
        if data is None:
            raise ValueError("give the data or a filename; a URL needs IPython")
        self.data = data

    def __repr__(self) -> str:
        return f"<IPython.core.display.{type(self).__name__} object>"

    def text(self) -> Any:
        return self.data.decode() if isinstance(self.data, bytes) else self.data

    def _repr_mimebundle_(self, **_: object) -> dict[str, Any]:
        return {self.KIND: self.text()}


class HTML(Content):
    KIND = "text/html"


class Markdown(Content):
    KIND = "text/markdown"


class Latex(Content):
    KIND = "text/latex"


class Math(Latex):
    def text(self) -> str:
        return f"$\\displaystyle {super().text().strip('$')}$"


class SVG(Content):
    KIND = "image/svg+xml"


class Javascript(Content):
    KIND = "application/javascript"


class JSON(Content):
    KIND = "application/json"

    def text(self) -> Any:
        return json.loads(self.data) if isinstance(self.data, (bytes, str)) else self.data


class Image(Content):
    def __init__(self, data: Any = None, **options: Any) -> None:
        super().__init__(data, **options)
        if isinstance(self.data, str):
            raise FileNotFoundError(f"there is no file {self.data!r}")

    def _repr_mimebundle_(self, **_: object) -> dict[str, Any]:
        starts = {b"\xff\xd8\xff": "image/jpeg", b"GIF": "image/gif"}
        return {starts.get(self.data[:3], "image/png"): self.data}
