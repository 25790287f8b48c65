"""Runs cells of code in one namespace, as a notebook does.

Orders come on standard input and messages leave on standard output; the other side, which describes
them, is server/src/guest/relay.rs. It runs on CPython 3.8 and later, with nothing installed.
"""

from __future__ import annotations

import ast
import builtins
import codecs
import io
import json
import linecache
import os
import select
import signal
import sys
import threading
import time
import types
from time import monotonic, sleep

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

REPRESENTATIONS = ("html", "markdown", "svg", "png", "jpeg", "pdf", "latex", "json", "javascript")
FIGURES = "thawbox_figures"
PIECE = 1 << 18
# How long a cell that has started a process waits for all others to be idle, in seconds.
LINGER = 0.25


class Channel:
    """The way to the host. An interrupt never cuts a line in two."""

    def __init__(self) -> None:
        self.file = open(os.dup(1), "wb")  # noqa: SIM115 (it lasts as long as the process)
        self.lock = threading.RLock()
        self.is_running_cell = False
        self.writers = 0
        self.is_interrupted = False
        self.pid = os.getpid()
        self.order = ""

    def write(self, line: str) -> None:
        is_main = threading.current_thread() is threading.main_thread()
        self.writers += is_main
        try:
            with self.lock:
                self.file.write(f"{self.order} {line}\n".encode(errors="replace"))
                self.file.flush()
        finally:
            self.writers -= is_main
        if is_main and self.is_interrupted:
            self.interrupt()

    def send(self, kind: str, **fields: object) -> None:
        self.write(json.dumps({"type": kind, **fields}, default=repr, ensure_ascii=False))

    def interrupt(self, *_: object) -> None:
        self.is_interrupted = self.is_running_cell and self.writers > 0
        if self.is_running_cell and not self.writers:
            raise KeyboardInterrupt


class Stream(io.RawIOBase):
    """Standard output or error. What children and C code write to its descriptor is sent too."""

    def __init__(self, channel: Channel, name: str, number: int) -> None:
        self.channel, self.name, self.number = channel, name, number
        self.decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.pipe, inlet = os.pipe()
        os.set_blocking(self.pipe, False)
        os.dup2(inlet, number)
        os.close(inlet)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self.number

    def write(self, data: Any) -> int:
        if os.getpid() != self.channel.pid:
            return os.write(self.number, data)
        self.drain()
        self.send(bytes(data))
        return len(data)

    def send(self, data: bytes) -> None:
        text = self.decoder.decode(data)
        for start in range(0, len(text), PIECE):
            self.channel.send(self.name, text=text[start : start + PIECE], timestamp=time.time_ns())

    def drain(self) -> bool:
        """Sends what the pipe holds, and returns whether it is still open."""
        with self.channel.lock:
            try:
                data = os.read(self.pipe, 1 << 20)
            except BlockingIOError:
                return True
            self.send(data)
        return bool(data)


def pump(streams: list[Stream]) -> None:
    by_pipe = {stream.pipe: stream for stream in streams}
    while by_pipe:
        for pipe in select.select(list(by_pipe), [], [])[0]:
            if not by_pipe[pipe].drain():
                del by_pipe[pipe]


def encode(data: bytes) -> str:
    import binascii

    return binascii.b2a_base64(data, newline=False).decode()


def represent(value: Any) -> dict[str, object]:
    """The value as text, and in each richer form that it offers."""
    forms: dict[str, object] = {"text": repr(value)}
    for form in REPRESENTATIONS if not isinstance(value, type) else ():
        try:
            data = getattr(value, f"_repr_{form}_")()
        except Exception:
            continue
        data = data[0] if isinstance(data, tuple) else data
        if isinstance(data, (bytes, str, dict)):
            forms[form] = encode(data) if isinstance(data, bytes) else data
    if type(value).__module__ == "matplotlib.figure":
        picture = io.BytesIO()
        try:
            value.savefig(picture, format="png", bbox_inches="tight")
        finally:
            if "matplotlib.pyplot" in sys.modules:
                sys.modules["matplotlib.pyplot"].close(value)
        forms["png"] = encode(picture.getvalue())
    return forms


class Reseeder:
    """Reseeds the generators when it finds itself in a copy of the sandbox."""

    def __init__(self, source: str) -> None:
        # The worker that this may be a job of knows what the preloaded modules have seeded.
        frame = sys._getframe()
        while frame.f_back:
            frame = frame.f_back
        self.generators: Any = frame.f_globals.get("generators")
        if not self.generators:
            self.generators = types.ModuleType("generators")
            exec(compile(source, "<generators>", "exec"), vars(self.generators))
        self.generators.watch()
        self.boot_file = os.open("/proc/sys/kernel/random/boot_id", os.O_RDONLY)
        self.boot = os.pread(self.boot_file, 64, 0)
        signal.signal(signal.SIGURG, self.check_early)

    def check(self) -> None:
        if (boot := os.pread(self.boot_file, 64, 0)) != self.boot:
            for reseed in self.generators.reseeders():
                reseed()
            self.generators.expire_native()
            self.boot = boot

    def check_early(self, *_: object) -> None:
        """For threads, which do not wait for the next cell. That cell reports a failure."""
        try:
            self.check()
        except Exception:
            pass


class Helpers:
    """The processes that a cell has started, whose output may still be on its way at the end."""

    def __init__(self) -> None:
        self.file = os.open("/proc/loadavg", os.O_RDONLY)
        self.last_pid = b""

    def read(self) -> list[bytes]:
        return os.pread(self.file, 64, 0).split()

    def begin(self) -> None:
        self.last_pid = self.read()[-1]

    def wait(self) -> None:
        end = monotonic() + (LINGER if self.read()[-1] != self.last_pid else 0)
        while monotonic() < end and not self.read()[-2].startswith(b"1/"):
            sleep(0.001)


def share_with(user: str) -> None:
    """Lets the user whom commands run as change what root's cells make."""
    if os.geteuid() == 0 and user != "0":
        # Git then trusts that user's repositories.
        os.environ.setdefault("SUDO_UID", user)
        try:
            with open("/proc/thawbox/co_owner", "w") as setting:
                setting.write(user)
        except OSError:
            # A stored sandbox keeps the kernel that it had.
            pass


class Interpreter:
    def __init__(self, reseeder: Reseeder) -> None:
        self.reseeder = reseeder
        self.channel = Channel()
        self.streams = [Stream(self.channel, "stdout", 1), Stream(self.channel, "stderr", 2)]
        sys.stdout, sys.stderr = self.files = [
            io.TextIOWrapper(io.BufferedWriter(it), "utf-8", "backslashreplace", None, True)
            for it in self.streams
        ]
        self.count = 0
        # Kept, since a module that is dropped may have its globals cleared.
        self.own_module = sys.modules["__main__"]
        self.module = sys.modules["__main__"] = types.ModuleType("__main__")
        vars(builtins)["display"] = self.display
        self.offer_backend()
        threading.Thread(target=pump, args=(self.streams,), daemon=True).start()
        self.helpers = Helpers()
        signal.signal(signal.SIGINT, self.channel.interrupt)

    def offer_backend(self) -> None:
        """Has `pyplot.show` send the figures, but does not import matplotlib itself."""

        def from_agg(name: str) -> object:
            if name != "FigureCanvas":
                raise AttributeError(name)
            from importlib import import_module

            return import_module("matplotlib.backends.backend_agg").FigureCanvasAgg

        class Backend(types.ModuleType):
            def __init__(backend) -> None:  # noqa: N805 (`self` is the interpreter)
                super().__init__(FIGURES)
                vars(backend).update(__getattr__=from_agg, show=lambda *_, **__: self.show())

        sys.modules[FIGURES] = Backend()
        sys.meta_path.insert(0, PyplotWatch())
        if "matplotlib.pyplot" in sys.modules:
            use_backend()

    def display(self, *values: object, is_main: bool = False) -> None:
        for value in values:
            self.flush()
            self.channel.send("result", is_main_result=is_main, **represent(value))

    def show(self) -> None:
        pyplot = sys.modules.get("matplotlib.pyplot")
        for number in pyplot.get_fignums() if pyplot else ():
            self.display(sys.modules["matplotlib.pyplot"].figure(number))

    def flush(self) -> None:
        # The code may have replaced, detached or closed any of these.
        for file in (sys.stdout, sys.stderr, *self.files):
            try:
                file.flush()
            except Exception:
                continue
        for stream in self.streams:
            stream.drain()

    def evaluate(self, tree: Any, name: str, mode: str) -> object:
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        code = compile(tree, name, mode, flags, dont_inherit=True)
        value = eval(code, vars(self.module))
        if code.co_flags & 0x80:  # inspect.CO_COROUTINE
            import asyncio

            if not hasattr(self, "loop"):
                self.loop = asyncio.new_event_loop()
            task = self.loop.create_task(value)
            try:
                return self.loop.run_until_complete(task)
            finally:
                # After an interrupt, it would go on inside the next cell that awaits.
                if task.cancel():
                    self.loop.run_until_complete(asyncio.wait([task]))
        return value

    def run(self, source: str, env: dict[str, str]) -> None:
        os.environ.update(env)
        if source.lstrip("\r\n")[:1] in (" ", "\t"):
            import textwrap

            source = textwrap.dedent(source)
        name = f"<cell {self.count}>"
        linecache.cache[name] = (len(source), None, source.splitlines(True), name)
        tree = parse(source, name)
        last = tree.body[-1] if tree.body and not source.rstrip().endswith(";") else None
        if isinstance(last, ast.Expr):
            tree.body.pop()
        self.evaluate(tree, name, "exec")
        if isinstance(last, ast.Expr):
            value = self.evaluate(ast.Expression(last.value), name, "eval")
            if value is not None:
                vars(self.module)["_"] = value
                self.display(value, is_main=True)

    def report(self, error: BaseException) -> None:
        import traceback

        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals is globals():
            frames = frames.tb_next
        lines = traceback.format_exception(type(error), error, frames)
        try:
            value = str(error)
        except Exception:
            value = lines[-1]
        self.flush()
        self.channel.send("error", name=type(error).__name__, value=value, traceback="".join(lines))

    def obey(self, order: dict[str, Any]) -> None:
        self.count += 1
        self.channel.order = order["id"]
        self.channel.write("begin")
        self.helpers.begin()
        self.channel.send("number_of_executions", execution_count=self.count)
        earlier = {name: os.environ.get(name) for name in order["env"]}
        steps: list[Any] = [
            self.reseeder.check,
            lambda: self.run(order["code"], order["env"]),
            self.show,
        ]
        for step in steps:
            try:
                try:
                    self.channel.is_running_cell = True
                    step()
                finally:
                    self.channel.is_running_cell = False
            except BaseException as error:
                self.report(error)
            if os.getpid() != self.channel.pid:
                sys.stdout.flush()
                os._exit(0)
        for name, value in earlier.items():
            if name in os.environ:
                os.environ.pop(name) if value is None else os.environ.update({name: value})
        self.helpers.wait()
        self.flush()
        self.channel.write("end")


class PyplotWatch:
    """Finds no module, but chooses the backend just before pyplot is imported."""

    def find_spec(self, name: str, *_: object) -> None:
        if name == "matplotlib.pyplot":
            use_backend()


def use_backend() -> None:
    backend = sys.modules[FIGURES]
    vars(backend)["FigureCanvas"] = backend.FigureCanvas
    sys.modules["matplotlib"].use(f"module://{FIGURES}")


def parse(source: str, name: str) -> Any:
    """Where Python cannot read a line, `!command` is for a shell, and `%matplotlib` is skipped."""
    lines = source.split("\n")
    while True:
        try:
            return compile("\n".join(lines), name, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
        except SyntaxError as error:
            index = min(error.lineno or 1, len(lines)) - 1
            text = lines[index].lstrip()
            indent = lines[index][: len(lines[index]) - len(text)]
            if text.startswith("!"):
                lines[index] = f"{indent}_exit_code = __import__('os').system({text[1:]!r}) >> 8"
            elif text.startswith("%matplotlib"):
                lines[index] = f"{indent}pass"
            else:
                raise


def main() -> None:
    _, generators, user = sys.argv
    del sys.argv[1:]
    share_with(user)
    with open(os.dup(0), "rb") as orders:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        interpreter = Interpreter(Reseeder(generators))
        for order in orders:
            interpreter.obey(json.loads(order))


main()
