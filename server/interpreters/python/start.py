"""Starts the interpreter of Python's cells. It runs on CPython 3.8 and later.

Its arguments are the user who shares what cells make, and then the name and the source of each
module of the package `thawbox_cells`. A module is compiled only when a cell needs it.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PACKAGE = "thawbox_cells"


class Sources:
    """Stands for the package's folder."""

    def __init__(self, words: "list[str]") -> None:
        self.by_name = {f"{PACKAGE}.{name}": text for name, text in zip(words[::2], words[1::2])}

    def find_spec(self, name: str, target: object = None) -> "Any":
        kind = sys.modules["_frozen_importlib"].ModuleSpec
        return kind(name, self) if name in self.by_name else None

    def create_module(self, spec: object) -> None:
        pass

    def exec_module(self, module: "Any") -> None:
        name = module.__name__
        exec(compile(self.by_name[name], f"<{name}>", "exec"), vars(module))


def main() -> None:
    _, user, *sources = sys.argv
    del sys.argv[1:]
    package = sys.modules[PACKAGE] = type(sys)(PACKAGE)
    # A finder in `sys.meta_path` would have the worker search for each module that it holds.
    package.__path__ = [f"/{PACKAGE}"]
    sys.path_importer_cache[f"/{PACKAGE}"] = Sources(sources)

    from thawbox_cells.interpreter import serve

    serve(user)


main()
