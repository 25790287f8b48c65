"""Holds commonly used standard modules ready, and out of sight until they are imported.

Before the snapshot each is imported, with a record of what it depended on and of what it did to the
rest of the process. Then it is taken out of `sys.modules`, and the rest is undone. An import puts
it back, with its dependencies, if importing them now would make the same modules. In any doubt the
import is left to Python, which asks here again for each dependency.

The worker gets recorder.py and this as one text. It compiles that under the file name of
`importlib`, so that tracebacks and warnings pass over its frames as they do over those.
"""

import _imp
import builtins
import os
import sys
import time
from _thread import get_ident
from os import access, listdir, stat

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from recorder import MISSING, Record, Recorder, bootstrap, find_and_load, modules

# What they import is held too. None may print, warn, start a thread or keep a descriptor.
COMMON = """
    re json collections collections.abc math itertools functools operator datetime random string
    typing dataclasses enum heapq bisect copy fractions decimal statistics cmath numbers array
    struct textwrap pprint csv calendar _strptime pathlib glob fnmatch shutil tempfile base64
    binascii hashlib hmac secrets uuid unicodedata difflib html urllib.parse ipaddress contextlib
    warnings traceback inspect ast __future__ queue threading signal select subprocess logging
    argparse unittest timeit platform pickle zlib gzip zipfile sqlite3 zoneinfo graphlib shlex
    configparser xml.etree.ElementTree encodings.ascii encodings.latin_1 encodings.utf_8_sig
    encodings.utf_16
"""
# For the server's cells, if it is installed. Newer versions import some of these only on first use.
IPYTHON = """
    IPython IPython.core.interactiveshell IPython.core.application IPython.core.completer
    IPython.core.completerlib IPython.core.logger IPython.core.oinspect IPython.core.magics
    IPython.core.magics.basic IPython.core.magics.execution IPython.core.magics.osm
    IPython.core.magics.packaging IPython.core.magics.script IPython.display bdb
    importlib.resources.readers
"""
# It exists once a file that is named in `Holder.files` has changed.
CHANGE_FLAG = "/proc/held_file_changed"


def stamp_of(path: str) -> object:
    try:
        status = stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns


def source_of(module: object) -> str:
    """The file that `module` was compiled from, if it is one of Python code."""
    spec: Any = getattr(module, "__spec__", None)
    return spec.origin if spec and spec.has_location and spec.cached else ""


def is_below(name: str, folders: "list[str]") -> bool:
    """Whether the module's top package is from one of the folders."""
    file = getattr(modules.get(name.partition(".")[0]), "__file__", None) or ""
    return file.startswith(tuple(f"{folder}/" for folder in folders))


def is_native(module: object) -> bool:
    spec: Any = getattr(module, "__spec__", None)
    return bool(spec) and (spec.origin == "built-in" or (spec.has_location and not spec.cached))


def restart_clock(logging: "Any") -> None:
    logging._startTime = time.time_ns() if isinstance(logging._startTime, int) else time.time()


# What makes each of these as new as its import would.
REFRESHERS: "dict[str, Callable[[Any], object]]" = {
    "random": lambda random: random.seed(),
    "logging": restart_clock,
    "_strptime": lambda _: time.tzset(),
    "threading": lambda threading: threading.main_thread()._set_native_id(),
}


class Plan:
    """All that one module's import involves, in few objects: each that is used costs a page."""

    __slots__ = ("borrowed", "modules", "variables")

    def __init__(self, name: str, records: "dict[str, Record]", copies: "dict[str, str]") -> None:
        # Itself, all that it imports or looks for, and so on, as they come to be in `sys.modules`.
        self.modules: dict[str, Any] = {}
        self.borrowed: dict[str, dict[str, object]] = {}
        self.variables: dict[bytes, bytes | None] = {}
        seen = set()

        def visit(name: str, module: object) -> None:
            seen.add(name)
            if record := records.get(name):
                for other, its_module in record.imports.items():
                    if other not in seen:
                        visit(other, its_module)
                for owner, attribute, value in record.borrowed:
                    self.borrowed.setdefault(copies[owner], {})[attribute] = value
                self.variables.update(record.variables)
            self.modules[copies[name]] = module

        visit(name, records[name].module)


class Holder:
    """The held modules, and what their imports would have to find unchanged."""

    def __init__(self, own: "list[str]", with_ipython: bool) -> None:
        """`own` names modules that are loaded only because the worker uses them."""
        self.path, self.finders = sys.path[:], sys.meta_path[:]
        self.import_ = builtins.__import__
        self.variables: dict[bytes, bytes] = os.environ._data  # type: ignore[attr-defined]
        self.main_thread = get_ident()
        library = self.path.index(os.path.dirname(os.__file__))
        # The folders that can shadow the library, each with its stamp and the names in it.
        self.listings: dict[str, tuple[object, set[str]]] = {
            folder or ".": (MISSING, set())
            for folder in self.path[:library]
            if not folder.endswith("python{}{}.zip".format(*sys.version_info))
        }
        self.hidden: set[str] = set()
        self.is_rehearsal = True

        folders = set(sys.path_importer_cache)
        sys.path[:] = self.path[library:]
        more = IPYTHON.split() if with_ipython and bootstrap._find_spec("IPython", None) else []
        recorder = Recorder()
        self.records = records = recorder.record(COMMON.split() + more)
        # What is installed later can shadow a package, though not the library.
        after = self.path[library + 1 :] if more else []
        self.site_folders = [it for it in after if not it.endswith("lib-dynload")]
        # Nobody has checked what these do as they load, so only cells get them.
        self.for_cells = {name for name in records if is_below(name, self.site_folders)}
        # IPython 8.5 opens this and never uses it. With a descriptor, the runtime could not fork.
        if "IPython.utils.io" in records and hasattr(modules["IPython.utils.io"], "devnull"):
            modules["IPython.utils.io"].devnull.close()
        sys.path[:] = self.path
        for folder in sys.path_importer_cache.keys() - folders - set(self.path):
            del sys.path_importer_cache[folder]
        records.update((name, Record(name, modules[name])) for name in own)

        # The names themselves are all over the heap. Copies made together share a few pages.
        names = {*records, *(name for record in records.values() for name in record.imports)}
        self.copies = copies = {name: name.encode().decode() for name in names}
        # IPython's inner modules are seldom imported first, and their plans would take 20 MiB.
        planned = [name for name in records if name not in self.for_cells or name in more]
        self.plans = {copies[name]: Plan(name, records, copies) for name in planned}
        for name, record in records.items():
            record.stamp = stamp_of(source_of(record.module))
            package, _, child = name.rpartition(".")
            is_attribute = getattr(modules.get(package), child, None) is record.module
            is_attribute &= name not in recorder.made_by_package
            if is_attribute and not (package in records and name in self.plan(package).modules):
                record.parent = modules[package]
        # Those whose import does more than to put them into `sys.modules`.
        self.active = {
            copies[name]: record
            for name, record in records.items()
            if record.effects or record.parent or name in REFRESHERS
        }
        # An extension keeps what it imported, such as `numbers`, even if it is imported again.
        self.captured = {
            name
            for record in records.values()
            if is_native(record.module)
            for name in record.imports
            if name in records and records[name].stamp
        }
        bootstrap._find_and_load = self.find_and_load

    def plan(self, name: str) -> Plan:
        return self.plans.get(name) or Plan(name, self.records, self.copies)

    def files(self) -> "list[str]":
        """The files whose change this notices by itself, and the folders for a new name."""
        held = [record.module for record in self.records.values() if record.stamp]
        files = [path for module in held for path in (source_of(module), module.__spec__.cached)]
        specs: list[Any] = [getattr(it.module, "__spec__", None) for it in self.records.values()]
        folders = {os.path.dirname(spec.origin) for spec in specs if spec and spec.has_location}
        return [*files, *sorted(folders.union(self.site_folders))]

    def hide(self, is_rehearsal: bool) -> None:
        """After the last call, which is for no rehearsal, imports have their effects again."""
        if "re" in self.records:
            self.records["re"].module.purge()
        self.hidden, self.is_rehearsal = self.plans.keys() - self.for_cells, is_rehearsal
        for name, record in self.records.items():
            modules.pop(name, None)
            if record.parent:
                vars(record.parent).pop(name.rpartition(".")[2], None)

    def offer_ipython(self) -> bool:
        """Returns whether it is held. The server's interpreter calls this before it imports any."""
        self.hidden |= self.for_cells
        return "IPython" in self.for_cells

    def find_and_load(self, name: str, import_: object) -> object:
        if name in self.hidden and name not in modules:
            _imp.acquire_lock()
            try:
                if self.reveal(name) or (name in self.captured and self.reveal_captured(name)):
                    return modules[name]
            finally:
                _imp.release_lock()
        return find_and_load(name, import_)

    def reveal(self, name: str) -> bool:
        plan = self.plan(name)
        wanted = self.gather(plan)
        if not wanted or builtins.__import__ is not self.import_:
            return False
        if not self.is_undisturbed(plan) and not all(map(self.is_found_again, wanted)):
            return False
        self.bring_in(wanted)
        return True

    def reveal_captured(self, name: str) -> bool:
        """An extension would not know a second copy, so patches and import hooks do not count."""
        plan, wanted = self.plan(name), {}
        for other, module in plan.modules.items():
            if other in modules:
                if getattr(modules[other], "__spec__", None) != getattr(module, "__spec__", None):
                    return False
            elif other in self.hidden:
                wanted[other] = module
        if not self.has_same_variables(plan) or not all(map(self.is_found_again, wanted)):
            return False
        self.bring_in(wanted)
        for other, module in wanted.items():
            # Its package may be a new copy.
            package, _, child = other.rpartition(".")
            if package in modules and package not in wanted:
                setattr(modules[package], child, module)
        return True

    def bring_in(self, wanted: "dict[str, Any]") -> None:
        for name in filter(self.active.__contains__, wanted):
            record = self.active[name]
            if name in REFRESHERS:
                REFRESHERS[name](record.module)
            for function, arguments, options in () if self.is_rehearsal else record.effects:
                function(*arguments, **options)
            if record.parent:
                setattr(record.parent, name.rpartition(".")[2], record.module)
        modules.update(wanted)
        self.hidden.difference_update(wanted)

    def gather(self, plan: Plan) -> "dict[str, Any] | None":
        """The modules that must appear, unless one of them would now see other things."""
        wanted, hidden, borrowed = {}, self.hidden, plan.borrowed
        for name, module in plan.modules.items():
            if name in modules:
                if modules[name] is not module:
                    return None
                if name in borrowed and not borrowed[name].items() <= vars(module).items():
                    return None
            elif name in hidden:
                wanted[name] = module
            elif module is not MISSING:
                return None
        if plan.variables and not self.has_same_variables(plan):
            return None
        # It takes the thread that imports it for the main one.
        return None if "threading" in wanted and get_ident() != self.main_thread else wanted

    def has_same_variables(self, plan: Plan) -> bool:
        return all(self.variables.get(key) == value for key, value in plan.variables.items())

    def is_undisturbed(self, plan: Plan) -> bool:
        """Whether it is plain, with no search, that its modules would be found where they were."""
        if sys.path != self.path or sys.meta_path != self.finders or access(CHANGE_FLAG, 0):
            return False
        for folder, (stamp, stems) in self.listings.items():
            if (now := stamp_of(folder)) != stamp:
                try:
                    stems = {entry.partition(".")[0] for entry in (listdir(folder) if now else ())}
                except OSError:
                    return False
                self.listings[folder] = now, stems
            if stems and not stems.isdisjoint(plan.modules):
                return False
        return True

    def is_found_again(self, name: str) -> bool:
        record = self.records[name]
        missed = [other for other, module in record.imports.items() if module is MISSING]
        if any(bootstrap._find_spec(other, None) for other in missed if "." not in other):
            return False
        spec: Any = getattr(record.module, "__spec__", None)
        if not spec or spec.name != name:
            # It is a part of another module, which is asked about too.
            return True
        package = name.rpartition(".")[0]
        parent = self.records[package].module if package in self.hidden else modules.get(package)
        if bootstrap._find_spec(name, getattr(parent, "__path__", None)) != spec:
            return False
        return not record.stamp or stamp_of(spec.origin) == record.stamp
