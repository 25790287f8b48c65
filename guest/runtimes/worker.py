"""Waits, with its modules loaded, for code to run as `python3 -c` would.

Its arguments are the rehearsal, generators.py, held.py, warmup.py, and the modules to preload. In a
cold start, the rehearsal and the last two files are empty. engine/src/runtime.rs describes the
orders. It runs on Python 3.8 to 3.14.

All that can be is done before the orders are read, as that is where the snapshot is taken: after
it, each page touched costs more than a hundred bytecodes. A `__future__` import would leak into
the job, so annotations are strings.
"""

import sys

AT_START = set(sys.modules)

import builtins
import gc
import os
from _io import BufferedRandom, BufferedWriter, TextIOWrapper, _IOBase
from _thread import _count as count_threads
from _weakref import CallableProxyType, ProxyType, ref
from atexit import _run_exitfuncs as run_exit_functions
from gc import get_objects
from os import close, putenv, read

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType
    from typing import Any, NoReturn

ORDERS = 3
ORDERS_CHUNK = 4096
ORDER_TO_FORK = b"fork"
TERMINAL = b"=terminal"
# The status after an uncaught KeyboardInterrupt, which is no exit code.
INTERRUPTED = -2
BUFFERED = (TextIOWrapper, BufferedWriter, BufferedRandom)
MAIN_NAMES = "__name__ __doc__ __package__ __loader__ __spec__ __annotations__ __builtins__"


class Witness(list):  # type: ignore[type-arg]
    """One is made with the job. If the collector does not list it, the job has frozen objects."""


Module = type(sys)
modules = sys.modules
Function = type(lambda: None)
# Nothing happens when one of these is freed.
PLAIN = frozenset((Module, Function, Witness, dict, list, set, tuple))
display = sys.__excepthook__
# Holding it keeps this module alive once the job's has taken its name.
worker = modules["__main__"]
blank_main = {name: value for name, value in vars(worker).items() if name in MAIN_NAMES.split()}
blank_main["__doc__"] = None
# The job may patch the builtins.
globals().update(item for item in vars(builtins).items() if not item[0].startswith("_"))
# Python 3.13 and later load it to show the source of `-c` in tracebacks.
linecache: "Any" = modules.get("linecache") if sys.version_info >= (3, 13) else None

environment: "dict[bytes, bytes]" = vars(os.environ)["_data"]
# Python 3.10 and later have it.
original_argv: "list[str]" = getattr(sys, "orig_argv", [])

# What is called once the job has its variables.
refreshers: "list[Callable[[], object]]" = []
preloaded_files: "list[Any]" = []
# The server's interpreter, which runs as a job, goes on with this.
generators: "Any" = None
warmup: "Any" = None
witness = Witness()


def preload(names: "list[str]") -> None:
    for name in names:
        try:
            __import__(name)
        except BaseException as error:
            cause = " ".join(str(error).split())
            sys.exit(f"cannot preload {name}: {type(error).__name__}: {cause}")


def import_own(name: str) -> "Any":
    """Imports a module of the standard library, whatever the working directory holds."""
    path = sys.path[:]
    sys.path[:] = filter(None, path)
    try:
        return __import__(name)
    finally:
        sys.path[:] = path


def load_part(name: str, source: str, file: str) -> "Any":
    part = Module(name)
    exec(compile(source, file, "exec"), vars(part))
    return part


def preload_watched(names: "list[str]", source: str, **watchers: "Callable[[Any], None]") -> None:
    """Preloads, and notes which generators are given a seed.

    Each of `watchers` is called with the module of its name, as soon as that is loaded.
    """
    global generators
    generators = load_part("generators", source, "<generators>")
    generators.WATCHERS.update(watchers)
    generators.watch()
    preload(names)
    generators.stop_watching_imports()
    for name in watchers:
        del generators.WATCHERS[name]


def new_main() -> None:
    global witness
    witness = Witness()
    del original_argv[2:]
    main = modules["__main__"] = Module("__main__")
    vars(main).update(blank_main)
    if "__annotations__" in blank_main:
        main.__annotations__ = {}
    if "multiprocessing" in modules:
        modules["__mp_main__"] = main


def read_rest(first: bytes) -> bytes:
    """The orders are all there at once, so a short read is the last."""
    parts = [first]
    while len(parts[-1]) >= ORDERS_CHUNK:
        parts.append(read(ORDERS, 1 << 20))
    return b"".join(parts)


def take_orders(orders: bytes, is_warm: bool) -> "CodeType | str":
    """Gives this process the job's arguments and variables, and returns its code."""
    name, arguments, variables, source = orders.split(b"\0", 3)
    if arguments != b"0" or variables != b"0":
        count = int(arguments)
        *fields, source = source.split(b"\0", count + int(variables))
        sys.argv.extend(map(os.fsdecode, fields[:count]))
        original_argv.extend(sys.argv[1:])
        for variable in fields[count:] if is_warm else ():
            if variable == TERMINAL:
                use_terminal()
            else:
                key, _, value = variable.partition(b"=")
                # As `os.environb` does, whose code is on many more pages.
                putenv(key, value)
                environment[key] = value
    for refresh in refreshers:
        refresh()
    if name:
        return compile_script(os.fsdecode(name), source)
    text = source.decode("utf-8", "surrogateescape")
    original_argv.insert(2, text)
    text += "\n"
    return compile_with_source(text) if linecache else text


def use_terminal() -> None:
    """The standard streams were pipes when Python chose their buffering."""
    for stream in (sys.__stdin__, sys.__stdout__, sys.__stderr__):
        if stream and not stream.write_through:
            stream.reconfigure(line_buffering=True)


def compile_with_source(text: str) -> "CodeType":
    if sys.version_info >= (3, 14) and text.lstrip("\n").startswith((" ", "\t")):
        text = import_own("textwrap").dedent(text)
    linecache.cache.pop("<string>", None)
    code = compile(text, "<string>", "exec")
    key = code if hasattr(linecache, "_interactive_cache") else "<string>"
    linecache._register_code(key, text, "<string>")
    return code


def compile_script(name: str, source: bytes) -> "CodeType":
    path = "<stdin>"
    if name != "-":
        name = path = vars(modules["__main__"])["__file__"] = place_script(name, source)
    sys.argv[0] = name
    original_argv[1:] = sys.argv
    return compile(source, path, "exec")


def place_script(name: str, source: bytes) -> str:
    """Tracebacks, `inspect` and `multiprocessing` read a script again, so it must be a file."""
    try:
        with open(name, "rb") as file:
            if file.read(len(source) + 1) == source:
                return os.path.abspath(name)
    except OSError:
        pass
    try:
        with open(f"/tmp/{name}", "xb") as copy:
            copy.write(source)
    except OSError:
        return f"<{name}>"
    return f"/tmp/{name}"


def run(orders: bytes, is_warm: bool) -> int:
    try:
        exec(take_orders(orders, is_warm), modules["__main__"].__dict__)
    except BaseException as caught:
        error = caught
    else:
        return 0
    # Outside the handler, or the job's hooks would see an exception being handled.
    try:
        return report(error)
    finally:
        del error


def without_worker(error: BaseException) -> "tuple[type[BaseException], BaseException, Any]":
    traceback = error.__traceback__
    while traceback and traceback.tb_frame.f_globals is globals():
        traceback = traceback.tb_next
    return type(error), error.with_traceback(traceback), traceback


def report(error: BaseException) -> int:
    """Does what the interpreter does with an uncaught exception, and returns the status."""
    details = without_worker(error)
    if isinstance(error, SystemExit):
        return exit_status(error.code)
    sys.last_type, sys.last_value, sys.last_traceback = details
    if sys.version_info >= (3, 12):
        sys.last_exc = error
    if not hasattr(sys, "excepthook"):
        say("sys.excepthook is missing\n")
        display(*details)
    else:
        try:
            sys.excepthook(*details)
        except SystemExit as request:
            return exit_status(request.code)
        except BaseException as failure:
            say("Error in sys.excepthook:\n")
            display(*without_worker(failure))
            say("\nOriginal exception was:\n")
            display(*details)
    return INTERRUPTED if type(error) is KeyboardInterrupt else 1


def exit_status(code: object) -> int:
    if code is None:
        return 0
    if isinstance(code, int):
        return code & 0xFF if -(1 << 63) <= code < 1 << 63 else 0xFF
    say(code)
    say("\n")
    return 1


def say(message: object) -> None:
    try:
        (sys.stderr or sys.__stderr__).write(str(message))  # type: ignore[union-attr]
    except Exception:
        pass


def flush(files: "Any") -> bool:
    """Returns whether all went well."""
    is_flushed = True
    for file in files:
        try:
            if file is not None and not getattr(file, "closed", False):
                file.flush()
        except Exception:
            is_flushed = False
    return is_flushed


def flush_standard_streams() -> bool:
    try:
        if type(sys.stdout) is type(sys.stderr) is TextIOWrapper:
            sys.stdout.flush()
            sys.stderr.flush()
            return True
    except Exception:
        # One may be missing or closed, which is no failure.
        pass
    return flush((getattr(sys, "stdout", None), getattr(sys, "stderr", None)))


def release_main() -> bool:
    """Lets go of the job's globals. Returns whether that left nothing of the job's to finalise.

    The snapshot's objects are frozen, so the collector sees only the job's.
    """
    if Witness not in map(type, get_objects()):
        return False
    if "last_value" in sys.__dict__:
        vars(sys).update(last_type=None, last_value=None, last_traceback=None, last_exc=None)
    # A collection may close a file before the buffer above it. And as the interpreter's does, the
    # first one puts owners before what they own, which is then the order of their finalisers.
    if needs_finalising(get_objects()):
        flush([thing for thing in get_objects() if type(thing) in BUFFERED])
        gc.collect()
    modules.pop("__mp_main__", None)
    modules.pop("__main__", None)
    gc.collect()
    return not needs_finalising(get_objects())


def needs_finalising(things: "list[Any]", but: "tuple[type, ...]" = ()) -> bool:
    for kind in set(map(type, things)):
        if hasattr(kind, "__del__") and kind not in but:
            instances: list[Any] = [thing for thing in things if type(thing) is kind]
            if not issubclass(kind, _IOBase) or not all(file.closed for file in instances):
                return True
    return False


def is_release_noticed() -> bool:
    """Whether freeing the job's objects may run code, if no extension's object has work to do."""
    # This has no closure, whose cell would be one of the things, and not a plain one.
    things = get_objects()
    kinds = set(map(type, things))
    return Witness not in kinds or not (kinds <= PLAIN or are_inert(things, kinds - PLAIN))


def are_inert(things: "list[Any]", kinds: "set[type]") -> bool:
    if ProxyType in kinds or CallableProxyType in kinds or needs_finalising(things):
        return False
    references = tuple(kind for kind in kinds if issubclass(kind, ref))
    # `_destroy` only takes a class out of the caches of abstract classes.
    callbacks = (it.__callback__ for it in things if type(it) in references) if references else ()
    return all(it is None or getattr(it, "__name__", "") == "_destroy" for it in callbacks)


def tidy(is_plain: bool) -> bool:
    """Does all of the interpreter's finalisation that a job can notice, or returns False.

    With `is_plain`, no extension's object does anything that lasts when it is freed.
    """
    try:
        is_redirected = sys.stdout is not sys.__stdout__ or sys.stderr is not sys.__stderr__
        # Only the interpreter can stop daemon threads.
        if count_threads() or is_redirected:
            return False
        if is_plain and not preloaded_files and not is_release_noticed():
            return True
        if not release_main():
            return False
    except Exception:
        # Looking at the job's objects runs the job's code.
        return False
    flush(preloaded_files)
    flush_standard_streams()
    return True


def finish(status: int, native: "Any") -> "NoReturn":
    if native and status != INTERRUPTED:
        try:
            if "threading" in modules:
                modules["threading"]._shutdown()
        except BaseException as error:
            say(f"Exception ignored in: {modules['threading']!r}\n")
            display(*without_worker(error))
        run_exit_functions()
        is_plain = native.is_idle()
        # After a failed flush, the interpreter's own fails too, and it reports that.
        if flush_standard_streams() and not native.next_handler[0] and tidy(is_plain):
            native.exit(status, is_plain and native.is_idle())
    flush(preloaded_files)
    if not native:
        # So that what was preloaded is finalised too. But the list would keep its files open.
        preloaded_files.clear()
        gc.unfreeze()
    if status == INTERRUPTED:
        # The interpreter then ends by the signal, as the exception has been shown already.
        sys.excepthook = lambda *_: None
        raise KeyboardInterrupt
    raise SystemExit(status)


def prepare() -> "tuple[bool, Any]":
    """Returns whether this process is to stand by, and its means for a quick exit."""
    global warmup
    rehearsal, generators_source, held_source, warmup_source, *names = sys.argv[1:]
    # Freeing these texts is work that a job need not do.
    del sys.argv[1:]
    new_main()
    native = None
    if rehearsal:
        warmup = load_part("warmup", warmup_source, "<warmup>")
        warmup.worker = worker
        native = warmup.prepare(rehearsal, generators_source, held_source, names)
    elif names:
        preload_watched(names, generators_source)
    sys.argv[:] = ("-c",)
    return bool(rehearsal), native


is_warm, native = prepare()
while (orders := read(ORDERS, ORDERS_CHUNK)) == ORDER_TO_FORK:
    warmup.fork()
if len(orders) == ORDERS_CHUNK:
    orders = read_rest(orders)
close(ORDERS)
finish(run(orders, is_warm), native)
