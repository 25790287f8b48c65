"""Gives each copy of an interpreter random numbers of its own, except where a seed was chosen.

A generator's state does not tell where it came from, so the calls that seed one are watched. The
worker and the server's interpreter both load this. It imports nothing that their code could shadow.
"""

import gc
import os
import sys
from _weakref import ref

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

MAX_SAVED_STATES = 1024

modules = sys.modules
watched: "dict[str, Any]" = {}
# Each instance of `random.Random` that the system seeded, by its id.
unseeded: "dict[int, Callable[[], Any]]" = {}
# Hashes of the states that were read from such generators. Putting one back chooses no seed.
saved_states: "dict[int, None]" = {}
torch_seeds: "set[int]" = set()
# NumPy's objects that the collector no longer lists.
frozen: "list[Any]" = []


class Entropy(int):
    """A seed that NumPy took from the system."""

    def __reduce__(self) -> "tuple[Any, ...]":
        return int, (int(self),)


def replace(owner: "Any", wrapper: "Any") -> None:
    """Puts `wrapper` in the place of the function of its name."""
    wrapper.__wrapped__ = original = getattr(owner, wrapper.__name__)
    prefix = f"{owner.__name__}." if isinstance(owner, type) else ""
    wrapper.__doc__, wrapper.__qualname__ = original.__doc__, prefix + wrapper.__name__
    wrapper.__module__ = getattr(owner, "__module__", owner.__name__)
    setattr(owner, wrapper.__name__, wrapper)


def note_saved(state: object) -> None:
    saved_states[hash(state)] = None
    if len(saved_states) > MAX_SAVED_STATES:
        saved_states.pop(next(iter(saved_states)), None)


def watch_random(random: "Any") -> None:
    kind = random.Random
    old_seed, old_getstate, old_setstate = kind.seed, kind.getstate, kind.setstate

    def mark(thing: object, is_unseeded: bool) -> None:
        key, forget = id(thing), unseeded.pop
        if is_unseeded:
            unseeded[key] = ref(thing, lambda _: forget(key, None))
        else:
            forget(key, None)

    def seed(self: object, a: object = None, version: int = 2) -> None:
        old_seed(self, a, version)
        mark(self, a is None)

    def getstate(self: object) -> "Any":
        state = old_getstate(self)
        if id(self) in unseeded:
            note_saved(state[1])
        return state

    def setstate(self: object, state: "Any") -> None:
        old_setstate(self, state)
        mark(self, hash(old_getstate(self)[1]) in saved_states)

    for method in (seed, getstate, setstate):
        replace(kind, method)
        setattr(random, method.__name__, getattr(random._inst, method.__name__))
    mark(random._inst, True)
    # Its base class is written in C, and touches far fewer pages.
    watched["random"] = kind.__base__.seed


def watch_numpy(numpy: "Any") -> None:
    """Has every unseeded generator hold an `Entropy`. Seeding one drops that."""
    shared, old_seed, old_randbits = numpy.mtrand._rand, numpy.seed, numpy.bit_generator.randbits

    def randbits(count: int) -> int:
        bits: int = old_randbits(count)
        # An unpickled generator is about to be given its state.
        is_copy = sys._getframe(1).f_globals.get("__name__") == "numpy.random._pickle"
        return bits if is_copy else Entropy(bits)

    def seed(seed: object = None) -> None:
        old_seed(seed)
        # Only the default kind forgets its first seed. `set_bit_generator` may have chosen another.
        if seed is None or shared._bit_generator._seed_seq is not None:
            shared._bit_generator.__init__(seed)

    def fingerprint() -> object:
        state = shared.get_state(legacy=False)["state"]
        return tuple(it.tobytes() if hasattr(it, "tobytes") else it for it in state.values())

    def get_state(*arguments: object, **options: object) -> "Any":
        if is_unseeded(shared._bit_generator):
            note_saved(fingerprint())
        return shared.get_state(*arguments, **options)

    def set_state(state: object) -> None:
        shared.set_state(state)
        seed(None if hash(fingerprint()) in saved_states else 0)
        shared.set_state(state)

    numpy.bit_generator.randbits = randbits
    for function in (seed, get_state, set_state):
        replace(numpy, function)
    if shared._bit_generator._seed_seq is not None:
        seed()
    watched["numpy.random"] = numpy


def is_unseeded(bits: "Any") -> bool:
    if not isinstance(getattr(bits._seed_seq, "entropy", None), Entropy):
        return False
    # Drawing never changes this part of the state, so a difference shows that it was assigned.
    part = {"PCG64": "inc", "PCG64DXSM": "inc", "Philox": "key"}.get(type(bits).__name__)
    if not part:
        return True
    return repr(bits.state["state"][part]) == repr(type(bits)(bits._seed_seq).state["state"][part])


def watch_torch(torch: "Any") -> None:
    old_seed = torch.random.seed

    def seed() -> int:
        number: int = old_seed()
        torch_seeds.add(number)
        return number

    torch_seeds.add(torch.default_generator.initial_seed())
    replace(torch.random, seed)
    torch.seed = seed
    watched["torch"] = torch.default_generator


WATCHERS = {"random": watch_random, "numpy.random": watch_numpy, "torch": watch_torch}


def watch_module(name: str) -> None:
    try:
        WATCHERS[name](modules[name])
    except (AttributeError, KeyError):
        # It is not loaded, or is somebody's own module of that name.
        pass


class ImportWatch:
    """Has each module watched as soon as it is loaded, before its importer can seed it."""

    def find_spec(self, name: str, *where: "Any") -> "Any":
        if name not in WATCHERS:
            return None
        others = (it for it in sys.meta_path if it is not self and hasattr(it, "find_spec"))
        spec: Any = next(filter(None, (it.find_spec(name, *where) for it in others)), None)
        if spec and hasattr(spec.loader, "exec_module"):

            def exec_module(module: object) -> None:
                del spec.loader.exec_module
                spec.loader.exec_module(module)
                watch_module(name)

            if "exec_module" not in vars(spec.loader):
                spec.loader.exec_module = exec_module
        return spec


import_watch = ImportWatch()


def watch() -> None:
    for name in WATCHERS.keys() - watched.keys():
        watch_module(name)
    sys.meta_path.insert(0, import_watch)


def stop_watching_imports() -> None:
    sys.meta_path[:] = [it for it in sys.meta_path if it is not import_watch]


def reseeders(for_snapshot: bool = False) -> "list[Callable[[], object]]":
    """What a copy must call. Before a snapshot it is worth a search for the cheapest way."""
    found: list[Any] = []
    for thing in [it() for it in list(unseeded.values())]:
        if thing is not None:
            thing.gauss_next = None
            found.append(lambda thing=thing: watched["random"](thing, draw(32)))
    if "numpy.random" in watched:
        found.extend(numpy_reseeders(watched["numpy.random"], for_snapshot))
    if "torch" in watched and watched["torch"].initial_seed() in torch_seeds:
        found.append(lambda: torch_seeds.add(watched["torch"].manual_seed(draw(8)).initial_seed()))
    return found


def draw(size: int) -> int:
    return int.from_bytes(os.urandom(size), "little")


def numpy_reseeders(numpy: "Any", for_snapshot: bool) -> "Iterator[Callable[[], object]]":
    bit_kinds = (numpy.bit_generator.BitGenerator,)
    kinds = (*bit_kinds, numpy.RandomState, numpy.SeedSequence)
    things = [it for it in gc.get_objects() if issubclass(type(it), kinds)] + frozen
    if for_snapshot:
        frozen[:] = things
    in_use = {id(it._seed_seq) for it in things if isinstance(it, bit_kinds)}
    for thing in things:
        if isinstance(thing, numpy.RandomState):
            if is_unseeded(thing._bit_generator):
                # It may hold the second of a pair of normal deviates.
                thing.set_state({**thing.get_state(legacy=False), "has_gauss": 0})
        elif isinstance(thing, bit_kinds):
            if is_unseeded(thing):
                is_shared = thing is numpy.mtrand._rand._bit_generator
                yield (for_snapshot and is_shared and key_writer(thing)) or thing.__init__
        elif id(thing) not in in_use and isinstance(thing.entropy, Entropy):
            yield thing.__init__


def key_writer(bits: "Any") -> "Callable[[], object] | None":
    """Seeding touches hundreds of pages, and overwriting the key only a few."""
    bits.__init__()
    try:
        key, address = bits.state["state"]["key"].tobytes(), bits.ctypes.state_address
        view = memoryview((modules["ctypes"].c_ubyte * len(key)).from_address(address)).cast("B")
    except (AttributeError, ImportError, KeyError):
        return None
    return (lambda: view.__setitem__(slice(None), os.urandom(len(view)))) if view == key else None


def expire_native() -> None:
    """Has OpenSSL and SQLite seed themselves anew at their next use, which may be in a copy."""
    for call in native_functions("sqlite3", "sqlite3_randomness"):
        call(0, None)
    draws: list[Any] = [
        lambda call=it: call(bytes(8), 8) for it in native_functions("libcrypto", "RAND_bytes")
    ]
    if "_ssl" in modules:
        draws.append(lambda: modules["_ssl"].RAND_bytes(8))
    # Its wheels have an OpenSSL of their own, with no symbols to look up.
    if "cryptography.hazmat.bindings._rust" in modules:
        curves = __import__("cryptography.hazmat.primitives.asymmetric.ec", fromlist=["ec"])
        draws.append(lambda: curves.generate_private_key(curves.SECP256R1()))
    try:
        switch = open("/proc/thawbox/feign_fork", "wb", buffering=0)
    except OSError:
        # A stored sandbox keeps the kernel that it had.
        return
    with switch:
        try:
            switch.write(b"1")
            for each in draws:
                each()
        finally:
            switch.write(b"0")


def native_functions(library: str, name: str) -> "Iterator[Callable[..., object]]":
    """The function `name` of each loaded file that has `library` in its name."""
    with open("/proc/self/maps", "rb") as maps:
        paths = {os.fsdecode(line.split(None, 5)[-1].rstrip()) for line in maps}
    for path in (it for it in paths if library in os.path.basename(it) and ".so" in it):
        try:
            ffi = __import__("_ctypes")
            address = ffi.dlsym(ffi.dlopen(path, os.RTLD_NOLOAD), name)
        except (ImportError, OSError):
            continue
        yield lambda *arguments, ffi=ffi, address=address: ffi.call_function(address, arguments)
