"""Brings the worker to the state that is saved, in which a job touches as few pages as it can.

The worker gets native.py and this as one text, and runs it only on its way to a snapshot. `Role` in
guest/abi describes what it declares to the kernel.
"""

import _imp
import gc
import os
import sys
from _io import BufferedReader, BytesIO, FileIO, StringIO
from _thread import RLock
from _thread import _count as count_threads
from _weakref import ref

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

    from native import Native, find_native

# Flushing these and the worker's `BUFFERED` does all that closing them would.
PLAIN_FILES = (BufferedReader, BytesIO, FileIO, StringIO)
OPENSSL_NO_ATEXIT = 0x80000
# Enough for the interpreter to specialise the job's path, and so to stop writing to its code.
REHEARSALS = 12
# The common modules take 12 MiB, which a template with less memory free than this would miss.
ROOM_FOR_HOLDING = 96 << 20
# IPython takes up to 40 MiB more.
ROOM_FOR_IPYTHON = 384 << 20
# The destructors of libraries with one of these in their paths only free memory and end threads.
INERT_LIBRARIES = """
    /lib-dynload/ /numpy/ /numpy.libs/ /pandas/ /libblas. /libcblas. /liblapack. /libopenblas
    /libgfortran. /libquadmath. /libgomp. /libgcc_s. /libstdc++. /libm. /libdl. /libpthread. /librt.
    /libz. /libbz2. /liblzma. /libzstd. /libcrypto. /libssl. /libffi. /libexpat. /libuuid.
    /libsqlite3. /libmpdec.
"""

PAGE = 4096
# Python's allocator has a pool of so many pages for each multiple of the grain, up to the largest.
BATCH_PAGES, GRAIN, LARGEST_POOLED = 4, 16, 512

modules = sys.modules
filler: "list[object]" = []
# The worker puts itself here.
worker: "Any" = None
# The server's interpreter asks it whether IPython is at hand.
holder: "Any" = None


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


class Roots:
    """Gives the preloaded modules' TLS contexts the roots that a job's variables name.

    OpenSSL reads those variables as a context loads its default roots. For a job that changes them,
    such a context gets an empty store, and loads all that it had loaded again at its first use.
    """

    VARIABLES = (b"SSL_CERT_FILE", b"SSL_CERT_DIR")
    USES = ("_wrap_socket", "_wrap_bio", "cert_store_stats", "get_ca_certs")

    def __init__(self) -> None:
        self.at_start = self.variables()
        # The arguments of each context's loads. None stands for the default roots.
        self.loads: list[tuple[Any, dict[str, Any] | None]] = []
        self.wrappers: dict[str, Any] = {}
        self.are_repeatable = True

    def variables(self) -> "list[bytes | None]":
        return [vars(os.environ)["_data"].get(name) for name in self.VARIABLES]

    def watch(self, ssl: "Any") -> None:
        self.kind, self.base = ssl.SSLContext, ssl._ssl._SSLContext

        def set_default_verify_paths(context: object) -> None:
            self.base.set_default_verify_paths(context)
            self.are_repeatable &= self.variables() == self.at_start
            self.loads.append((ref(context), None))

        def load_verify_locations(context: object, *given: "Any", **named: "Any") -> None:
            self.base.load_verify_locations(context, *given, **named)
            named.update(zip(("cafile", "capath", "cadata"), given))
            paths = {it: os.path.abspath(named[it]) for it in ("cafile", "capath") if named.get(it)}
            self.loads.append((ref(context), {**named, **paths}))

        for wrapper in (set_default_verify_paths, load_verify_locations):
            self.wrappers[wrapper.__name__] = wrapper
            setattr(self.kind, wrapper.__name__, wrapper)

    def stop_watching(self) -> bool:
        """Returns whether a job may change the variables."""
        for name, wrapper in self.wrappers.items():
            if vars(self.kind).get(name) is wrapper:
                delattr(self.kind, name)
        affected = {id(context()) for context, load in self.loads if load is None and context()}
        self.loads = [it for it in self.loads if id(it[0]()) in affected]
        if not affected:
            return True
        files = [load["cafile"] for _, load in self.loads if load and load.get("cafile")]
        if not (self.are_repeatable and all(map(os.path.isfile, files)) and self.find_openssl()):
            return False
        worker.refreshers.append(self.refresh)
        return True

    def find_openssl(self) -> bool:
        try:
            ffi = worker.import_own("_ctypes")
            library = ffi.dlopen(getattr(modules["_ssl"], "__file__", None))
            pointer: Any = type("Pointer", (ffi._SimpleCData,), {"_type_": "P"})
            traits = {"_flags_": ffi.FUNCFLAG_CDECL, "_restype_": pointer}
            function = type("Function", (ffi.CFuncPtr,), traits)
            names = ("X509_STORE_new", "X509_STORE_up_ref", "SSL_CTX_get_cert_store")
            new, keep, get = (function(ffi.dlsym(library, name)) for name in names)
            put = function(ffi.dlsym(library, "SSL_CTX_set_cert_store"))
        except (ImportError, AttributeError, OSError):
            return False

        def empty_store(context: object) -> None:
            # The first field of the object is its `SSL_CTX`.
            native = pointer.from_address(id(context) + object.__basicsize__)
            # Freeing the old roots would write to all their pages.
            keep(pointer(get(native)))
            put(native, pointer(new()))

        self.empty_store = empty_store
        return True

    def refresh(self) -> None:
        if (values := self.variables()) == self.at_start:
            return
        usual = modules["_ssl"].get_default_verify_paths()[1::2]
        file, folder = (usual[i] if it is None else it for i, it in enumerate(values))
        named = (("cafile", file), ("capath", folder))
        defaults = [{kind: os.path.abspath(path)} for kind, path in named if path]
        contexts = {id(it): it for it in (context() for context, _ in self.loads) if it}
        for context in contexts.values():
            own = [load for owner, load in self.loads if load and owner() is context]
            self.empty_store(context)
            self.load_at_first_use(context, defaults + own)

    def load_at_first_use(self, context: "Any", loads: "list[dict[str, Any]]") -> None:
        """Parsing a usual list of roots takes longer than most jobs."""
        lock = RLock()

        def wrap(name: str) -> object:
            def use(*given: object, **named: object) -> object:
                with lock:
                    while loads:
                        try:
                            self.base.load_verify_locations(context, **loads.pop(0))
                        except OSError:
                            # OpenSSL, too, passes over default roots that it cannot read.
                            pass
                    for each in self.USES:
                        vars(context).pop(each, None)
                return getattr(context, name)(*given, **named)

            return use

        vars(context).update((name, wrap(name)) for name in self.USES)


def preload(names: "list[str]", generators: str, native: "Native | None") -> None:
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
    roots = Roots()
    watchers = {"ctypes": native.await_lookup} if native else {}
    worker.preload_watched(names, generators, ssl=roots.watch, **watchers)
    sys.meta_path[:] = (finder for finder in sys.meta_path if finder is not misses)
    declare(f"=absent {path}" for path in sorted(misses.files()))
    kind.__getitem__ = get
    os.isatty, os.get_terminal_size = functions
    for stream in streams:
        vars(stream).pop("isatty", None)
    if not roots.stop_watching():
        read.update(Roots.VARIABLES)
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
    room = os.sysconf("SC_AVPHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    if room < ROOM_FOR_HOLDING:
        return None
    held = worker.load_part("held", source, "<frozen importlib._bootstrap>")
    made = held.Holder(own, with_ipython=room >= ROOM_FOR_IPYTHON)
    declare(f"=held {path}" for path in made.files())
    return made


def plan_reseeding() -> None:
    worker.refreshers.extend(worker.generators.reseeders(for_snapshot=True))
    if "multiprocessing" in modules:
        process = modules["multiprocessing"].current_process()
        worker.refreshers.append(lambda: setattr(process, "authkey", os.urandom(32)))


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


def skip_openssl_cleanup() -> None:
    """Its exit handler only frees memory, and takes longer than all the others together."""
    try:
        ffi = worker.import_own("_ctypes")
        finder = modules["_frozen_importlib_external"].PathFinder
        library = ffi.dlopen(finder.find_spec("_hashlib", list(filter(None, sys.path))).origin)
        ffi.call_function(ffi.dlsym(library, "OPENSSL_init_crypto"), (OPENSSL_NO_ATEXIT, None))
    except (ImportError, AttributeError, OSError):
        pass


def rehearse_exit() -> None:
    """Has the kernel see the system call in `_exit`, which it then spares the trap.

    The child of a `posix_spawn` that fails makes that call, and copies no memory.
    """
    try:
        os.posix_spawn("/", ["-"], {})
    except OSError:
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


def fill_holes() -> None:
    """Uses up the free spots that loading has left all over the heap, each on a page of its own.

    A job's objects then lie together. Each size has its own spots, and the last is `malloc`'s.
    """
    most, dense = sys.getallocatedblocks(), []
    for size in range(GRAIN, LARGEST_POOLED + 2 * GRAIN, GRAIN):
        while len(filler) < most:
            batch = [object_of(size) for _ in range(BATCH_PAGES * PAGE // size)]
            if len({id(it) // PAGE for it in batch}) <= BATCH_PAGES + 2:
                # It is freed at the end, or the next size would take its room.
                dense.append(sorted(batch, key=id))
                break
            filler.extend(batch)


def object_of(size: int) -> object:
    """One that takes so many bytes, and that the collector does not track."""
    if size == GRAIN:
        return object()
    return size << 10 if size == 2 * GRAIN else bytes(size - sys.getsizeof(b""))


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
    global holder
    declare(f"=absent {path}" for path in absent_files())
    native = find_native(worker.import_own, has_preloads=bool(names))
    skip_openssl_cleanup()
    rehearse_exit()
    own_libraries = libraries()
    gc.collect()
    gc.freeze()
    preload(names, generators, native)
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
        if native:
            native.is_idle()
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
    fill_holes()
    gc.collect()
    gc.freeze()
    worker.new_main()
    # An exit cannot be rehearsed, but Python's cache of attributes can be filled for it.
    for name in (*vars(native), *vars(type(native))) if native else ():
        getattr(native, name)
    return native
