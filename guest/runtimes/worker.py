"""Waits, with its modules loaded, for code to run as `python3 -c` would.

Its arguments are the rehearsal, which is empty in a cold start, generators.py, held.py, and the
modules to preload. engine/src/runtime.rs describes the orders. It runs on Python 3.8 to 3.14.

All that can be is done before the orders are read, as that is where the snapshot is taken: after
it, each page touched costs more than a hundred bytecodes. A `__future__` import would leak into
the job, so annotations are strings.
"""

import sys

AT_START = set(sys.modules)

import atexit
import builtins
import gc
import os
from _io import (
    BufferedRandom,
    BufferedReader,
    BufferedWriter,
    BytesIO,
    FileIO,
    StringIO,
    TextIOWrapper,
    _IOBase,
)
from _thread import _count as count_threads

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType
    from typing import Any, NoReturn

ORDERS = 3
ORDERS_CHUNK = 4096
# The status after an uncaught KeyboardInterrupt, which is no exit code.
INTERRUPTED = -2
BUFFERED = (TextIOWrapper, BufferedWriter, BufferedRandom)
# Flushing these does all that closing them would.
PLAIN_FILES = (*BUFFERED, BufferedReader, BytesIO, FileIO, StringIO)
OPENSSL_NO_ATEXIT = 0x80000
# Enough for the interpreter to specialise the job's path, and so to stop writing to its code.
REHEARSALS = 12
# The common modules take 12 MiB, which a template with less memory free than this would miss.
ROOM_FOR_HOLDING = 96 << 20
MAIN_NAMES = "__name__ __doc__ __package__ __loader__ __spec__ __annotations__ __builtins__"

Module = type(sys)
modules = sys.modules
display = sys.__excepthook__
# Holding it keeps this module alive once the job's has taken its name.
worker = modules["__main__"]
blank_main = {name: value for name, value in vars(worker).items() if name in MAIN_NAMES.split()}
blank_main["__doc__"] = None
# The job may patch the builtins.
globals().update(item for item in vars(builtins).items() if not item[0].startswith("_"))
# Python 3.13 and later load it to show the source of `-c` in tracebacks.
linecache: "Any" = modules.get("linecache") if sys.version_info >= (3, 13) else None

reseeders: "list[Callable[[], object]]" = []
preloaded_files: "list[Any]" = []
# The server's interpreter, which runs as a job, goes on with this.
generators: "Any" = None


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


def preload_watched(names: "list[str]", source: str) -> None:
    """Preloads, and notes which generators are given a seed."""
    global generators
    generators = load_part("generators", source, "<generators>")
    generators.watch()
    preload(names)
    generators.stop_watching_imports()


def preload_for_snapshot(names: "list[str]", source: str) -> None:
    """Tells the kernel which variables the modules read: a job that sets one must start cold."""
    kind: Any = type(os.environ)
    get, read = kind.__getitem__, set()

    def watch(self: object, name: "str | bytes") -> object:
        if isinstance(name, (str, bytes)):
            read.add(name)
        return get(self, name)

    kind.__getitem__ = watch
    preload_watched(names, source)
    kind.__getitem__ = get
    if names:
        os.write(ORDERS, b"".join(os.fsencode(name) + b"\0" for name in read))


def hold(source: str, own: "list[str]") -> "Any":
    """Loads the common modules, and tells the kernel which files need not make a job start cold."""
    # Another thread's imports would be taken for those of the common modules.
    if count_threads() or os.path.dirname(getattr(os, "__file__", "")) not in sys.path[1:]:
        return None
    if os.sysconf("SC_AVPHYS_PAGES") * os.sysconf("SC_PAGESIZE") < ROOM_FOR_HOLDING:
        return None
    holder = load_part("held", source, "<frozen importlib._bootstrap>").Holder(own)
    os.write(ORDERS, b"".join(b"=" + os.fsencode(path) + b"\0" for path in holder.files()))
    return holder


def plan_reseeding() -> None:
    reseeders.extend(generators.reseeders(for_snapshot=True))
    if "multiprocessing" in modules:
        process = modules["multiprocessing"].current_process()
        reseeders.append(lambda: setattr(process, "authkey", os.urandom(32)))


class Native:
    """The C library's part of an exit."""

    def __init__(self, ffi: "Any") -> None:
        names = ("exit", "Py_AtExit", "_PyRuntime", "getppid")
        self.call, program = ffi.call_function, ffi.dlopen(None)
        self.exit, register, runtime, marker = (ffi.dlsym(program, name) for name in names)
        # Only the interpreter can run the functions given to `Py_AtExit`, and it does not say
        # whether there are any. A harmless one shows where it keeps them.
        pointer: Any = type("Pointer", (ffi._SimpleCData,), {"_type_": "P"})
        if self.call(register, (pointer(marker),)):
            raise OSError
        while pointer.from_address(runtime).value != marker:
            runtime += 8
        self.next_handler = pointer.from_address(runtime + 8)


def skip_openssl_cleanup() -> None:
    """Its exit handler only frees memory, and takes longer than all the others together."""
    try:
        ffi = import_own("_ctypes")
        finder = modules["_frozen_importlib_external"].PathFinder
        library = ffi.dlopen(finder.find_spec("_hashlib", list(filter(None, sys.path))).origin)
        ffi.call_function(ffi.dlsym(library, "OPENSSL_init_crypto"), (OPENSSL_NO_ATEXIT, None))
    except (ImportError, AttributeError, OSError):
        pass


def find_native() -> "Native | None":
    try:
        return Native(import_own("_ctypes"))
    except (ImportError, AttributeError, OSError):
        return None


def forget_folders() -> None:
    """Has imports look again where a job may have been given files."""
    for path, finder in list(sys.path_importer_cache.items()):
        # The library's listings are worth keeping, and a change of their times is still noticed.
        if "/lib/python3" in path:
            continue
        if finder is None:
            del sys.path_importer_cache[path]
        else:
            getattr(finder, "invalidate_caches", tuple)()


def new_main() -> None:
    main = modules["__main__"] = Module("__main__")
    vars(main).update(blank_main)
    if "__annotations__" in blank_main:
        main.__annotations__ = {}
    if "multiprocessing" in modules:
        modules["__mp_main__"] = main


def read_orders() -> bytes:
    # They are all there at once, so a short read is the last.
    parts = [os.read(ORDERS, ORDERS_CHUNK)]
    while len(parts[-1]) >= ORDERS_CHUNK:
        parts.append(os.read(ORDERS, 1 << 20))
    os.close(ORDERS)
    return b"".join(parts)


def take_orders(orders: bytes, is_warm: bool) -> "CodeType | str":
    """Gives this process the job's arguments and variables, and returns its code."""
    name, arguments, variables, source = orders.split(b"\0", 3)
    sys.argv[:] = ("-c",)
    if arguments != b"0" or variables != b"0":
        count = int(arguments)
        *fields, source = source.split(b"\0", count + int(variables))
        sys.argv.extend(map(os.fsdecode, fields[:count]))
        for variable in fields[count:] if is_warm else ():
            key, _, value = variable.partition(b"=")
            os.environb[key] = value
    for reseed in reseeders:
        reseed()
    if name:
        return compile_script(os.fsdecode(name), source)
    text = source.decode("utf-8", "surrogateescape")
    if sys.version_info >= (3, 10):
        sys.orig_argv[2:] = text, *sys.argv[1:]
    text += "\n"
    return compile_with_source(text) if linecache else text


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
    if sys.version_info >= (3, 10):
        sys.orig_argv[1:] = sys.argv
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
    return flush((getattr(sys, "stdout", None), getattr(sys, "stderr", None)))


def release_main() -> bool:
    """Lets go of the job's globals. Returns whether that left nothing of the job's to finalise.

    The snapshot's objects are frozen, so the collector sees only the job's.
    """
    if "last_value" in sys.__dict__:
        vars(sys).update(last_type=None, last_value=None, last_traceback=None, last_exc=None)
    # A collection may close a file before the buffer above it. And as the interpreter's does, the
    # first one puts owners before what they own, which is then the order of their finalisers.
    if needs_finalising():
        flush([thing for thing in gc.get_objects() if type(thing) in BUFFERED])
        gc.collect()
    modules.pop("__mp_main__", None)
    modules.pop("__main__", None)
    gc.collect()
    return not needs_finalising()


def needs_finalising(but: "tuple[type, ...]" = ()) -> bool:
    things = gc.get_objects()
    for kind in set(map(type, things)):
        if hasattr(kind, "__del__") and kind not in but:
            instances: list[Any] = [thing for thing in things if type(thing) is kind]
            if not issubclass(kind, _IOBase) or not all(file.closed for file in instances):
                return True
    return False


def tidy() -> bool:
    """Does all of the interpreter's finalisation that a job can notice, or returns False."""
    try:
        is_redirected = sys.stdout is not sys.__stdout__ or sys.stderr is not sys.__stderr__
        # Only the interpreter can stop daemon threads.
        if count_threads() or is_redirected or not release_main():
            return False
    except Exception:
        # Looking at the job's objects runs the job's code.
        return False
    flush(preloaded_files)
    flush_standard_streams()
    return True


def finish(status: int, native: "Native | None") -> "NoReturn":
    if native and status != INTERRUPTED:
        try:
            if "threading" in modules:
                modules["threading"]._shutdown()
        except BaseException as error:
            say(f"Exception ignored in: {modules['threading']!r}\n")
            display(*without_worker(error))
        atexit._run_exitfuncs()
        # After a failed flush, the interpreter's own fails too, and it reports that.
        if flush_standard_streams() and not native.next_handler and tidy():
            native.call(native.exit, (status,))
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


def prepare() -> "tuple[bool, Native | None]":
    """Returns whether this process is on its way to a snapshot, and the means for a quick exit."""
    rehearsal, source, held_source, *names = sys.argv[1:]
    del sys.argv[1:]
    new_main()
    if not rehearsal:
        if names:
            preload_watched(names, source)
        return False, None
    native = find_native()
    skip_openssl_cleanup()
    gc.collect()
    gc.freeze()
    preload_for_snapshot(names, source)
    plan_reseeding()
    gc.collect()
    preloaded_files.extend(thing for thing in gc.get_objects() if type(thing) in BUFFERED)
    # The tracker's process ends by itself when its pipe closes.
    tracker = getattr(modules.get("multiprocessing.resource_tracker"), "ResourceTracker", FileIO)
    if needs_finalising(but=(*PLAIN_FILES, tracker)):
        native = None
    # A preloaded module may have imported the worker's own too.
    holder = hold(held_source, [] if names else [name for name in modules if name not in AT_START])
    gc.collect()
    gc.freeze()
    for _ in range(REHEARSALS):
        new_main()
        if holder:
            holder.hide(is_rehearsal=True)
        if run(b"\x000\x000\x00" + os.fsencode(rehearsal), True):
            sys.exit(1)
        flush_standard_streams()
        tidy()
    forget_folders()
    generators.expire_native()
    if holder:
        holder.hide(is_rehearsal=False)
    gc.collect()
    gc.freeze()
    new_main()
    return True, native


is_warm, native = prepare()
finish(run(read_orders(), is_warm), native)
