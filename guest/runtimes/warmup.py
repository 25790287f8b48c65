"""Brings the worker to the state that is saved, in which a job touches as few pages as it can.

The worker runs this only on its way to a snapshot. `Role` in guest/abi describes what it declares
to the kernel.
"""

import _imp
import gc
import os
import sys
from _io import BufferedReader, BytesIO, FileIO, StringIO
from _thread import _count as count_threads

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

# Flushing these and the worker's `BUFFERED` does all that closing them would.
PLAIN_FILES = (BufferedReader, BytesIO, FileIO, StringIO)
OPENSSL_NO_ATEXIT = 0x80000
# Enough for the interpreter to specialise the job's path, and so to stop writing to its code.
REHEARSALS = 12
# The common modules take 12 MiB, which a template with less memory free than this would miss.
ROOM_FOR_HOLDING = 96 << 20
# The destructors of libraries with one of these in their paths only free memory and end threads.
INERT_LIBRARIES = """
    /lib-dynload/ /numpy/ /numpy.libs/ /pandas/ /libblas. /libcblas. /liblapack. /libopenblas
    /libgfortran. /libquadmath. /libgomp. /libgcc_s. /libstdc++. /libm. /libdl. /libpthread. /librt.
    /libz. /libbz2. /liblzma. /libzstd. /libcrypto. /libssl. /libffi. /libexpat. /libuuid.
    /libsqlite3. /libmpdec.
"""

modules = sys.modules
# The worker puts itself here.
worker: "Any" = None


def declare(entries: "Iterable[str | bytes]") -> None:
    os.write(worker.ORDERS, b"".join(os.fsencode(entry) + b"\0" for entry in entries))


class Misses:
    """The last finder, which is asked for the modules that are nowhere.

    The kernel sees other searches for files, but imports go by their listings of folders.
    """

    def __init__(self) -> None:
        self.stems: list[tuple[str, str]] = []

    def find_spec(self, name: str, folders: "Iterable[str] | None", target: object = None) -> None:
        for folder in sys.path if folders is None else folders:
            if isinstance(folder, str):
                self.stems.append((name, os.path.join(folder, name.rpartition(".")[2])))

    def files(self) -> "set[str]":
        endings = ("", ".py", *_imp.extension_suffixes())
        stems = [os.path.abspath(stem) for name, stem in self.stems if name not in modules]
        return {stem + ending for stem in stems for ending in endings}


def preload(names: "list[str]", generators: str) -> None:
    """Declares what the modules have looked at: a job for which that differs must start cold."""
    kind: Any = type(os.environ)
    get, read = kind.__getitem__, set()

    def watch(self: object, name: "str | bytes") -> object:
        if isinstance(name, (str, bytes)):
            read.add(name)
        return get(self, name)

    def watch_terminal(owner: "Any", name: str) -> None:
        function = getattr(owner, name)

        def ask(*arguments: object) -> object:
            read.add("=terminal")
            return function(*arguments)

        setattr(owner, name, ask)

    streams, functions = (sys.stdin, sys.stdout, sys.stderr), (os.isatty, os.get_terminal_size)
    kind.__getitem__ = watch
    for owner in (os, *streams):
        watch_terminal(owner, "isatty")
    watch_terminal(os, "get_terminal_size")
    misses: Any = Misses()
    sys.meta_path.append(misses)
    worker.preload_watched(names, generators)
    sys.meta_path[:] = (finder for finder in sys.meta_path if finder is not misses)
    declare(f"=absent {path}" for path in sorted(misses.files()))
    kind.__getitem__ = get
    os.isatty, os.get_terminal_size = functions
    for stream in streams:
        vars(stream).pop("isatty", None)
    # OpenSSL reads these when a context loads its roots.
    if "ssl" in modules and any(type(it) is modules["ssl"].SSLContext for it in gc.get_objects()):
        read.update(("SSL_CERT_FILE", "SSL_CERT_DIR"))
    declare(read)


def absent_files() -> "Iterator[str]":
    """What would have changed the interpreter's start, had it been there."""
    site = modules.get("site")
    for folder in (*site.getsitepackages(), site.getusersitepackages()) if site else ():
        for name in ("*.pth", "sitecustomize.py", "usercustomize.py"):
            yield f"{os.path.abspath(folder)}/{name}"
    for folder in os.environ.get("PATH", "").split(":"):
        if os.path.exists(f"{folder}/python3"):
            break
        yield f"{os.path.abspath(folder)}/python3"


def hold(source: str, own: "list[str]") -> "Any":
    """Loads the common modules, unless the template is not one for that."""
    # Another thread's imports would be taken for theirs.
    if count_threads() or os.path.dirname(getattr(os, "__file__", "")) not in sys.path[1:]:
        return None
    if os.sysconf("SC_AVPHYS_PAGES") * os.sysconf("SC_PAGESIZE") < ROOM_FOR_HOLDING:
        return None
    holder = worker.load_part("held", source, "<frozen importlib._bootstrap>").Holder(own)
    declare(f"=held {path}" for path in holder.files())
    return holder


def plan_reseeding() -> None:
    worker.reseeders.extend(worker.generators.reseeders(for_snapshot=True))
    if "multiprocessing" in modules:
        process = modules["multiprocessing"].current_process()
        worker.reseeders.append(lambda: setattr(process, "authkey", os.urandom(32)))


def mappings() -> "list[list[bytes]]":
    with open("/proc/self/maps", "rb") as maps:
        return [line.split(None, 5) for line in maps]


def libraries() -> "set[str]":
    return {os.fsdecode(it[5].rstrip()) for it in mappings() if b"x" in it[1] and len(it) == 6}


def can_fork() -> bool:
    """Whether a fork would lack no thread, and could change nothing for the next one."""
    # One descriptor is the listing's own.
    has_descriptors = len(os.listdir("/proc/self/fd")) > worker.ORDERS + 2
    shares_memory = any(b"w" in it[1] and b"s" in it[1] for it in mappings())
    return len(os.listdir("/proc/self/task")) == 1 and not has_descriptors and not shares_memory


class Native:
    """The C library's part of an exit."""

    def __init__(self, ffi: "Any") -> None:
        names = ("exit", "_exit", "fflush", "Py_AtExit", "_PyRuntime", "getppid")
        self.call, self.program = ffi.call_function, ffi.dlopen(None)
        found = (ffi.dlsym(self.program, name) for name in names)
        self.c_exit, self.c_exit_at_once, self.c_flush, register, runtime, marker = found
        pointer: Any = type("Pointer", (ffi._SimpleCData,), {"_type_": "P"})
        self.word_at = pointer.from_address
        # Only the interpreter can run the functions given to `Py_AtExit`, and it does not say
        # whether there are any. A harmless one shows where it keeps them.
        if self.call(register, (pointer(marker),)):
            raise OSError
        while self.word_at(runtime).value != marker:
            runtime += 8
        self.next_handler = self.word_at(runtime + 8)
        self.next_library: Any = True
        self.busy_modules = {"_sqlite3", "_dbm", "_gdbm"}

    def trust_libraries(self) -> None:
        """Notes that none of those that are loaded now has anything to do at the end."""
        # Code can register handlers through it. But NumPy imports it, and registers none.
        if "ctypes" in modules:
            self.await_lookup(modules["ctypes"].CDLL)
        else:
            self.busy_modules.add("ctypes")
        # A handle is an entry of the loader's list, whose fourth word leads to the next.
        entry = self.program
        while entry:
            self.next_library = self.word_at(entry + 24)
            entry = self.next_library.value
        self.call(self.c_flush, (None,))

    def await_lookup(self, library_class: "Any") -> None:
        """Counts `ctypes` as busy once code has looked a function up."""
        original = library_class.__getitem__

        # As a property, it adds no frame to the lookup's traceback.
        def bind(library: object) -> object:
            self.busy_modules.add("ctypes")
            library_class.__getitem__ = original
            return original.__get__(library)

        library_class.__getitem__ = property(bind)

    def is_idle(self) -> bool:
        """Whether no native code has a handler to run, or an object whose release matters."""
        return not self.next_library and modules.keys().isdisjoint(self.busy_modules)

    def exit(self, status: int, is_idle: bool) -> None:
        if not is_idle:
            self.call(self.c_exit, (status,))
        self.call(self.c_flush, (None,))
        self.call(self.c_exit_at_once, (status,))


def find_native() -> "Native | None":
    try:
        return Native(worker.import_own("_ctypes"))
    except (ImportError, AttributeError, OSError):
        return None


def skip_openssl_cleanup() -> None:
    """Its exit handler only frees memory, and takes longer than all the others together."""
    try:
        ffi = worker.import_own("_ctypes")
        finder = modules["_frozen_importlib_external"].PathFinder
        library = ffi.dlopen(finder.find_spec("_hashlib", list(filter(None, sys.path))).origin)
        ffi.call_function(ffi.dlsym(library, "OPENSSL_init_crypto"), (OPENSSL_NO_ATEXIT, None))
    except (ImportError, AttributeError, OSError):
        pass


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


def fork() -> None:
    """Makes a copy of this process, for a job. Both go on to wait for orders."""
    # `random` would reseed its generator, even if that has been given a seed.
    shared = getattr(
        worker.generators.watched.get("random") and modules.get("random"), "_inst", None
    )
    state = shared and super(type(shared), shared).getstate()
    if child := os.fork():
        os.write(worker.ORDERS, b"%d" % child)
    elif shared:
        super(type(shared), shared).setstate(state)


def prepare(rehearsal: str, generators: str, held: str, names: "list[str]") -> "Native | None":
    """Returns the means for a quick exit."""
    declare(f"=absent {path}" for path in absent_files())
    native = find_native()
    skip_openssl_cleanup()
    own_libraries = libraries()
    gc.collect()
    gc.freeze()
    preload(names, generators)
    plan_reseeding()
    gc.collect()
    worker.preloaded_files.extend(it for it in gc.get_objects() if type(it) in worker.BUFFERED)
    # The tracker's process ends by itself when its pipe closes.
    tracker = getattr(modules.get("multiprocessing.resource_tracker"), "ResourceTracker", FileIO)
    if worker.needs_finalising(gc.get_objects(), but=(*worker.BUFFERED, *PLAIN_FILES, tracker)):
        native = None
    inert = INERT_LIBRARIES.split()
    are_inert = all(any(it in path for it in inert) for path in libraries() - own_libraries)

    # A preloaded module may have imported the worker's own too.
    holder = hold(held, [] if names else [it for it in modules if it not in worker.AT_START])
    gc.collect()
    gc.freeze()
    for count in range(REHEARSALS):
        worker.new_main()
        if holder:
            holder.hide(is_rehearsal=True)
        if worker.run(b"\x000\x000\x00" + os.fsencode(rehearsal), True):
            sys.exit(1)
        worker.flush_standard_streams()
        worker.tidy(is_plain=count % 4 > 0)
    forget_folders()
    worker.generators.expire_native()
    if holder:
        holder.hide(is_rehearsal=False)
    if native and are_inert:
        native.trust_libraries()
    if can_fork():
        declare(["=forks"])
    gc.collect()
    gc.freeze()
    worker.new_main()
    return native
