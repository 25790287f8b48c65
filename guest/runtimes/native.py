"""The C library's part of an exit, for warmup.py. A job that ends well runs none of `_ctypes`."""

import sys
from os import _exit as exit_at_once

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# Their objects, or what a job can do with them, may have work to do at the end.
BUSY_MODULES = "_sqlite3 _dbm _gdbm ctypes"
METH_NOARGS = 4
# Where a `FILE` of glibc's or musl's has its place in the buffer, which is null before any write.
WRITE_POINTER = 40

modules = sys.modules


class Native:
    """Tells whether the process can end at once, and ends it."""

    def __init__(self, ffi: "Any", has_preloads: bool) -> None:
        self.ffi, self.program, self.has_preloads = ffi, ffi.dlopen(None), has_preloads
        self.word: Any = type("Word", (ffi._SimpleCData,), {"_type_": "L"})
        self.c_exit, self.c_flush = self.find("exit"), self.find("fflush")
        self.c_output = self.word_at(self.word_at(self.find("stdout"))[0] + WRITE_POINTER)
        self.succeed = self.as_builtin("_exit")
        # Only the interpreter can run the functions given to `Py_AtExit`, and it does not say
        # whether there are any. A harmless one shows where it keeps them.
        runtime, marker = self.find("_PyRuntime"), self.find("getppid")
        if ffi.call_function(self.find("Py_AtExit"), (self.word(marker),)):
            raise OSError
        while self.word_at(runtime)[0] != marker:
            runtime += 8
        self.next_handler = self.word_at(runtime + 8)
        self.next_library: Any = (True,)
        self.busy_modules, self.lacks_all = set(BUSY_MODULES.split()), modules.keys().isdisjoint

    def find(self, name: str) -> int:
        address: int = self.ffi.dlsym(self.program, name)
        return address

    def word_at(self, address: int) -> memoryview:
        return memoryview(self.word.from_address(address)).cast("B").cast("L")

    def as_builtin(self, name: str) -> "Any":
        """Makes a C function a method of no object, which is so called with a zero.

        `os._exit` would first have the loader search all libraries, on dozens of pages.
        """
        ffi = self.ffi
        text = self.word(int.from_bytes(name.encode(), "little"))
        method = (self.word * 4)(ffi.addressof(text), self.find(name), METH_NOARGS)
        # The function has only their addresses, and reads them even as it is freed.
        ffi.Py_INCREF((text, method))
        result = type("Object", (ffi._SimpleCData,), {"_type_": "O"})
        traits = {"_flags_": ffi.FUNCFLAG_CDECL | ffi.FUNCFLAG_PYTHONAPI, "_restype_": result}
        make = type("Function", (ffi.CFuncPtr,), traits)(self.find("PyCFunction_NewEx"))
        return make(method, None, None)

    def trust_libraries(self) -> None:
        """Notes that none of those that are loaded now has anything to do at the end."""
        # A handle is an entry of the loader's list, whose fourth word leads to the next.
        entry = self.program
        while entry:
            self.next_library = self.word_at(entry + 24)
            entry = self.next_library[0]
        self.ffi.call_function(self.c_flush, (None,))

    def await_lookup(self, ctypes: "Any") -> None:
        """Counts `ctypes` as busy once a function is looked up, which could register a handler.

        NumPy imports it, and looks up none. Every way of looking one up reads the library's handle.
        """
        library_class, original = ctypes.CDLL, ctypes.CDLL._handle

        def get(library: object) -> object:
            self.busy_modules.add("ctypes")
            library_class._handle = original
            return vars(library).get("_handle", original)

        def put(library: object, handle: object) -> None:
            vars(library)["_handle"] = handle

        library_class._handle = property(get, put)
        self.busy_modules.discard("ctypes")

    def is_idle(self) -> bool:
        """Whether no native code has a handler to run, or an object whose release matters."""
        return not self.next_library[0] and self.lacks_all(self.busy_modules)

    def exit(self, status: int, is_idle: bool) -> None:
        if not is_idle:
            self.ffi.call_function(self.c_exit, (status,))
        # Python itself opens no `FILE`. But `curses`, which may be built in, writes to `stdout`.
        if self.c_output[0] or self.has_preloads or "_ctypes" in modules:
            self.ffi.call_function(self.c_flush, (None,))
        if status:
            exit_at_once(status)
        self.succeed()


def find_native(import_own: "Callable[[str], Any]", has_preloads: bool) -> "Native | None":
    # `sitecustomize` or a `.pth` file may have loaded native code, of which nothing is known.
    files = [str(getattr(module, "__file__", "")) for module in list(modules.values())]
    if "_ctypes" in modules or any(
        it.endswith(".so") and "/lib-dynload/" not in it for it in files
    ):
        return None
    try:
        return Native(import_own("_ctypes"), has_preloads)
    except (ImportError, AttributeError, OSError):
        return None
