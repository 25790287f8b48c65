"""Imports modules for held.py, and records what each depended on and did to the process."""

import atexit
import builtins
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Call = tuple[Callable[..., object], tuple[Any, ...], dict[str, Any]]

BLANK_MODULES = 400
# Stands for a module that was looked for in vain.
MISSING: "Any" = object()

Module = type(sys)
modules = sys.modules
bootstrap: "Any" = modules["_frozen_importlib"]
find_and_load = bootstrap._find_and_load
# The job may patch the builtins.
globals().update(item for item in vars(builtins).items() if not item[0].startswith("_"))


class Record:
    """What one module's import depended on, and what it did."""

    __slots__ = ("borrowed", "effects", "imports", "module", "name", "parent", "stamp", "variables")

    def __init__(self, name: str, module: "Any" = MISSING) -> None:
        self.name, self.module = name, module
        # In the order of their import.
        self.imports: dict[str, Any] = {}
        # What `from a import b` gave it: the name of `a`, `b`, and the value.
        self.borrowed: list[tuple[str, str, object]] = []
        self.variables: dict[bytes, bytes | None] = {}
        self.effects: list[Call] = []
        # Its package, unless that imports it.
        self.parent: Any = None
        self.stamp: object = None


def import_main(names: "dict[str, object]", earlier: object) -> None:
    """Each job has a main module of its own."""
    names.update({name: modules["__main__"] for name, value in names.items() if value is earlier})


def add_finder(finder: "Any") -> None:
    sys.meta_path.append(finder)


def add_filter(warnings: "Any", rule: "tuple[Any, ...]") -> None:
    warnings._add_filter(*rule, append=False)


class Recorder:
    """Imports modules, and keeps a record of each."""

    def __init__(self) -> None:
        self.records: dict[str, Record] = {}
        self.stack = [Record("")]
        self.known = set(modules)
        # Such as `six.moves`, which is there whether or not it is imported.
        self.made_by_package: set[str] = set()
        self.reducers = set(self.reducer_table())
        self.finders, self.filters = sys.meta_path[:], self.filter_list()[:]
        # An import writes to each module that it brings. Made together, they share a few pages.
        self.blanks = [Module.__new__(Module) for _ in range(BLANK_MODULES)]

    def record(self, names: "list[str]") -> "dict[str, Record]":
        environment: Any = type(os.environ)
        finders = sys.meta_path[:]
        hooks = [
            (bootstrap, "_find_and_load", self.load),
            (bootstrap, "_new_module", self.new_module),
            (builtins, "__import__", self.watch_statements(builtins.__import__)),
            (environment, "__getitem__", self.watch_variables(environment.__getitem__)),
            (atexit, "register", self.put_off(atexit.register)),
            (os, "register_at_fork", self.put_off(os.register_at_fork)),
        ]
        originals = {id(hook): getattr(owner, name) for owner, name, hook in hooks}
        for owner, name, hook in hooks:
            setattr(owner, name, hook)
        for name in names:
            try:
                __import__(name)
            except Exception:
                continue
        for owner, name, hook in hooks:
            setattr(owner, name, originals[id(hook)])
        sys.meta_path[:] = finders
        for record in self.records.values():
            # It may have kept a hook under a name of its own.
            names_in = getattr(record.module, "__dict__", {})
            for name in [name for name, value in names_in.items() if id(value) in originals]:
                names_in[name] = originals[id(names_in[name])]
            record.borrowed = [
                (owner, name, value)
                for owner, name, value in record.borrowed
                if vars(modules[owner]).get(name, MISSING) is value
            ]
        return self.records

    def new_module(self, name: str) -> object:
        module = self.blanks.pop() if self.blanks else Module.__new__(Module)
        Module.__init__(module, name)
        return module

    def load(self, name: str, import_: object) -> object:
        if name in modules:
            return find_and_load(name, import_)
        package = name.rpartition(".")[0]
        self.settle()
        self.known.add(name)
        self.stack.append(record := Record(name))
        try:
            if package:
                builtins.__import__(package)
                if name.rpartition(".")[2] in vars(modules[package]):
                    self.made_by_package.add(name)
            return find_and_load(name, import_)
        finally:
            self.settle()
            self.stack.pop()
            record.module = modules.get(name, MISSING)
            if record.module is MISSING:
                self.stack[-1].imports.update(record.imports)
            else:
                self.records[name] = record
            self.stack[-1].imports[name] = record.module

    def settle(self) -> None:
        """Puts what has appeared since the last look down to the module that is running."""
        record, table = self.stack[-1], self.reducer_table()
        # Such as `typing.io`, which no import loads.
        for name in [name for name in modules if name not in self.known]:
            self.known.add(name)
            self.records[name] = Record(name, modules[name])
            self.records[name].imports[record.name] = modules.get(record.name, MISSING)
            record.imports[name] = modules[name]
        for kind in [kind for kind in table if kind not in self.reducers]:
            record.effects.append((table.__setitem__, (kind, table.pop(kind)), {}))
        for finder in [it for it in sys.meta_path if it not in self.finders]:
            self.finders.append(finder)
            record.effects.append((add_finder, (finder,), {}))
        for rule in [it for it in reversed(self.filter_list()) if it not in self.filters]:
            self.filter_list().remove(rule)
            record.effects.append((add_filter, (modules["warnings"], rule), {}))

    def filter_list(self) -> "list[Any]":
        return getattr(modules.get("warnings") or modules["_warnings"], "filters", [])

    def reducer_table(self) -> "dict[type, object]":
        return getattr(modules.get("copyreg"), "dispatch_table", {})

    def watch_statements(self, original: "Callable[..., Any]") -> "Callable[..., Any]":
        def watch(name: str, *more: "Any", **options: "Any") -> "Any":
            given = {**dict(zip(("globals", "locals", "fromlist", "level"), more)), **options}
            module, record = original(name, *more, **options), self.stack[-1]
            if given.get("level"):
                name = module.__name__
            if name == "__main__" and not given.get("fromlist") and given.get("globals"):
                record.effects.append((import_main, (given["globals"], module), {}))
                return module
            record.imports[name] = modules[name]
            for part in given.get("fromlist") or ():
                if f"{name}.{part}" in modules:
                    record.imports[f"{name}.{part}"] = modules[f"{name}.{part}"]
                elif part in vars(module):
                    record.borrowed.append((name, part, vars(module)[part]))
            return module

        return watch

    def watch_variables(self, original: "Callable[..., Any]") -> "Callable[..., Any]":
        def watch(environment: "Any", name: "str | bytes") -> object:
            key = os.fsencode(name)
            self.stack[-1].variables[key] = environment._data.get(key)
            return original(environment, name)

        return watch

    def put_off(self, register: "Callable[..., object]") -> "Callable[..., object]":
        def note(*arguments: object, **options: object) -> object:
            self.stack[-1].effects.append((register, arguments, options))
            return arguments[0] if arguments else None

        return note
