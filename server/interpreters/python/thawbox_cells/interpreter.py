"""Takes orders from standard input, and has a shell run each one's cell.

The shell is IPython's from the start if the runtime has that loaded. Otherwise it is a plain one,
which hands its variables over to IPython once a cell needs that, if it is installed.
"""

from __future__ import annotations

import builtins
import json
import os
import signal
import sys

from . import figures
from .channel import Channel
from .plain import PlainShell
from .results import Results
from .sandbox import Helpers, Reseeder, share_with

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Interpreter:
    def __init__(self, worker: dict[str, Any]) -> None:
        """`worker` has the globals of the runtime that this may be a job of."""
        self.channel = Channel()
        self.results = Results(self.channel)
        self.count = 0
        # Kept, since a module that is dropped may have its globals cleared.
        self.own_module = sys.modules["__main__"]
        self.module = sys.modules["__main__"] = type(sys)("__main__")
        self.plain = PlainShell(vars(self.module), self.results, self.start_ipython)
        self.ipython: Any = None
        self.is_starting_ipython = False
        vars(builtins).update(display=self.results.display)
        holder = getattr(worker.get("warmup"), "holder", None)
        if (holder and holder.offer_ipython()) or "IPython" in sys.modules:
            self.start_ipython()

        figures.offer_backend(self.results)
        # The worker's copy knows what the preloaded modules have seeded.
        generators = worker.get("generators") or __import__("generators", globals(), level=1)
        generators.WATCHERS["IPython"] = lambda _: self.start_ipython()
        generators.WATCHERS["PIL.Image"] = lambda it: figures.show_images(it, self.results)
        generators.watch()
        self.reseeder = Reseeder(generators)
        self.helpers = Helpers()
        signal.signal(signal.SIGINT, self.channel.interrupt)

    def start_ipython(self) -> Any:
        """Returns its shell, unless it is not installed or does not work."""
        if self.ipython or self.is_starting_ipython:
            return self.ipython
        path = sys.path[:]
        # A `code.py` there is not the one that IPython means. Held modules want the path unchanged.
        if has_modules_here():
            sys.path[:] = filter(None, path)
        self.is_starting_ipython = True
        try:
            from .ipython import start

            self.ipython = start(self.module, self.results, self.plain.run_coroutine)
        except Exception as error:
            if not (isinstance(error, ModuleNotFoundError) and error.name == "IPython"):
                print(f"[IPython does not start: {error!r}]", file=sys.stderr)
        finally:
            sys.path[:] = path
            self.is_starting_ipython = False
        return self.ipython

    def run(self, source: str, env: dict[str, str]) -> None:
        os.environ.update(env)
        if source.lstrip("\r\n")[:1] in (" ", "\t"):
            import textwrap

            source = textwrap.dedent(source)
        (self.ipython or self.plain).run(source, self.count)

    def obey(self, order: dict[str, Any]) -> None:
        self.count += 1
        self.channel.order, self.results.is_for_e2b = order["id"], order["is_for_e2b"]
        self.channel.write("begin")
        self.helpers.begin()
        self.channel.send("number_of_executions", execution_count=self.count)
        earlier = {name: os.environ.get(name) for name in order["env"]}
        steps: list[Any] = [
            self.reseeder.check,
            lambda: self.run(order["code"], order["env"]),
            lambda: figures.show(self.results),
        ]
        for step in steps:
            try:
                try:
                    self.channel.is_running_cell = True
                    step()
                finally:
                    self.channel.is_running_cell = False
            except BaseException as error:
                self.results.report(error)
            if os.getpid() != self.channel.pid:
                sys.stdout.flush()
                os._exit(0)
        for name, value in earlier.items():
            if name in os.environ:
                os.environ.pop(name) if value is None else os.environ.update({name: value})
        self.helpers.wait()
        self.channel.flush()
        self.channel.write("end")


def has_modules_here() -> bool:
    try:
        return any(it.endswith(".py") or os.path.exists(f"{it}/__init__.py") for it in os.listdir())
    except OSError:
        return False


def serve(user: str) -> None:
    share_with(user)
    outermost = sys._getframe()
    while outermost.f_back:
        outermost = outermost.f_back
    with open(os.dup(0), "rb") as orders:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        interpreter = Interpreter(outermost.f_globals)
        for order in orders:
            interpreter.obey(json.loads(order))
