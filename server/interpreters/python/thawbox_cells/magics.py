"""IPython's common magics, for a template that lacks it. `%NAME` is the method `line_NAME`."""

from __future__ import annotations

import os
import re
import shlex
import string
import subprocess
import sys
import time
from importlib.util import find_spec

from . import commands

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .plain import PlainShell

ALIASES = ("cat", "cp", "ls", "mkdir", "mv", "rm", "rmdir")
# `$name` or `$$`, but not between single quotes.
VARIABLE = re.compile(r"\$(\$|[\w.]+)(?=[^']*(?:'[^']*'[^']*)*$)")


class UsageError(Exception):
    """A magic is missing, or was given the wrong arguments."""


class Lines(list):  # type: ignore[type-arg]
    """A command's output. `s` has its lines joined by spaces, and `n` by newlines."""

    s = property(" ".join)
    n = property("\n".join)


class Magics:
    def __init__(self, shell: PlainShell) -> None:
        self.shell, self.variables = shell, shell.variables
        # The local variables of the code that has called a magic.
        self.scope: Any = None
        self.earlier_folder = os.getcwd()

    def line(self, text: str) -> object:
        self.scope = sys._getframe(1).f_locals
        name, arguments = (*text.split(None, 1), "")[:2]
        if name in ALIASES:
            self.run_command(self.expand(text))
            return None
        return self.find("line", name)(arguments.strip())

    def cell(self, name: str, arguments: str, body: str) -> object:
        self.scope = self.variables
        return self.find("cell", name)(arguments.strip(), body)

    def find(self, kind: str, name: str) -> Any:
        if magic := getattr(self, f"{kind}_{name}", None):
            return magic
        escape = "%" if kind == "line" else "%%"
        known = [it.split("_", 1)[1] for it in dir(self) if it.startswith(f"{kind}_")]
        raise UsageError(
            f"{escape}{name} needs IPython, which is not installed: add it to the template "
            f"(--pip ipython). Without it there are {', '.join(escape + it for it in known)}"
        )

    def system(self, command: str) -> None:
        self.scope = sys._getframe(1).f_locals
        self.run_command(self.expand(command))

    def output_of(self, command: str) -> Lines:
        self.scope = sys._getframe(1).f_locals
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "errors": "replace"}
        done = commands.run(self.expand(command), **options)
        self.variables["_exit_code"] = done.returncode
        return Lines(done.stdout.splitlines())

    def describe(self, name: str, with_source: bool) -> None:
        from .describe import describe

        try:
            thing = eval(name, self.variables, sys._getframe(1).f_locals)
        except (NameError, AttributeError):
            print(f"Object `{name}` not found.")
        else:
            print(describe(name, thing, with_source))

    def run_command(self, command: str) -> None:
        self.variables["_exit_code"] = commands.system(command)

    def expand(self, text: str) -> str:
        """Fills in `{expression}` and `$name`. As in IPython, if one fails, all are left alone."""

        def value(expression: str) -> object:
            return eval(expression, self.variables, self.scope)

        def variable(found: re.Match[str]) -> str:
            return "$" if found[1] == "$" else str(value(found[1]))

        formatter, parts = string.Formatter(), []
        try:
            for literal, field, form, conversion in formatter.parse(text):
                parts.append(VARIABLE.sub(variable, literal))
                if field is not None:
                    parts.append(
                        format(formatter.convert_field(value(field), conversion), form or "")
                    )
        except Exception:
            return text
        return "".join(parts)

    def line_pip(self, arguments: str) -> None:
        if not find_spec("pip"):
            raise UsageError("%pip needs pip, which is not installed: add it to the template")
        self.run_command(f"{shlex.quote(sys.executable)} -m pip {self.expand(arguments)}")

    def line_cd(self, arguments: str) -> None:
        words = shlex.split(self.expand(arguments))
        folder = " ".join(it for it in words if it != "-q") or "~"
        earlier = os.getcwd()
        os.chdir(self.earlier_folder if folder == "-" else os.path.expanduser(folder))
        self.earlier_folder = earlier
        if "-q" not in words:
            print(os.getcwd())

    def line_pwd(self, _: str) -> str:
        return os.getcwd()

    def line_env(self, arguments: str) -> object:
        name, *value = re.split(r"\s*=\s*|\s+", self.expand(arguments), maxsplit=1)
        if value:
            os.environ[name] = value[0]
            print(f"env: {name}={value[0]}")
            return None
        if name and name not in os.environ:
            raise UsageError(f"the environment has no {name}")
        return os.environ[name] if name else dict(os.environ)

    def line_matplotlib(self, _: str) -> None:
        """Figures are always results."""

    def line_run(self, arguments: str) -> None:
        import runpy

        words = shlex.split(self.expand(arguments))
        if not words or words[0].startswith("-"):
            raise UsageError("write %run FILE [ARGUMENT...]; its options need IPython")
        earlier, sys.argv = sys.argv, words
        try:
            made = runpy.run_path(words[0], run_name="__main__")
        except SystemExit as request:
            if request.code:
                raise
        else:
            self.variables.update(it for it in made.items() if not it[0].startswith("__"))
        finally:
            sys.argv = earlier

    def line_time(self, code: str) -> object:
        from resource import RUSAGE_SELF, getrusage

        start, before = time.perf_counter(), getrusage(RUSAGE_SELF)
        value = self.shell.evaluate(code, "<timed>", self.scope)
        wall, after = time.perf_counter() - start, getrusage(RUSAGE_SELF)
        user, system = after.ru_utime - before.ru_utime, after.ru_stime - before.ru_stime
        total = duration(user + system)
        print(f"CPU times: user {duration(user)}, sys: {duration(system)}, total: {total}")
        print(f"Wall time: {duration(wall)}")
        return value

    def cell_time(self, _: str, body: str) -> object:
        return self.line_time(body)

    def line_timeit(self, arguments: str) -> None:
        self.cell_timeit(arguments, "")

    def cell_timeit(self, arguments: str, body: str) -> None:
        import statistics
        import timeit

        counts = {"n": 0, "r": 7}
        while option := re.match(r"-([nr])\s*(\d+)\s*", arguments):
            counts[option[1]], arguments = int(option[2]), arguments[option.end() :]
        code, setup = (body, arguments) if body else (arguments, "")
        timer = timeit.Timer(code, setup or "pass", globals={**self.variables, **self.scope})
        loops, runs = counts["n"] or timer.autorange()[0], counts["r"]
        times = [it / loops for it in timer.repeat(runs, loops)]
        mean, spread = duration(statistics.mean(times)), duration(statistics.pstdev(times))
        print(f"{mean} ± {spread} per loop (mean ± std. dev. of {runs} runs, {loops} loops each)")

    def cell_writefile(self, arguments: str, body: str) -> None:
        words = shlex.split(self.expand(arguments))
        names = [it for it in words if it not in ("-a", "--append")]
        if len(names) != 1:
            raise UsageError("write %%writefile [-a] FILE")
        path, appends = os.path.expanduser(names[0]), len(words) > 1
        verb = "Appending to" if appends else "Overwriting"
        print(verb if os.path.exists(path) else "Writing", names[0])
        with open(path, "a" if appends else "w", encoding="utf-8") as file:
            file.write(body if body.endswith("\n") else body + "\n")

    def cell_script(self, arguments: str, body: str) -> None:
        words = shlex.split(self.expand(arguments))
        if not words or any(it in ("--bg", "--out", "--err", "--proc") for it in words):
            raise UsageError("write %%script PROGRAM [ARGUMENT...]; other options need IPython")
        command = shlex.join(it for it in words if it != "--no-raise-error")
        status = commands.run(f"exec {command}", input=(body + "\n").encode()).returncode
        if "pip" in body:
            commands.find_new_packages()
        if status and "--no-raise-error" not in words:
            raise subprocess.CalledProcessError(status, body)

    def cell_bash(self, arguments: str, body: str) -> None:
        self.cell_script(f"bash {arguments}", body)

    def cell_sh(self, arguments: str, body: str) -> None:
        self.cell_script(f"sh {arguments}", body)

    def cell_capture(self, name: str, body: str) -> None:
        from contextlib import redirect_stderr, redirect_stdout
        from io import StringIO
        from types import SimpleNamespace

        if name and not name.isidentifier():
            raise UsageError("write %%capture [NAME]; its options need IPython")
        with redirect_stdout(StringIO()) as out, redirect_stderr(StringIO()) as err:
            self.shell.evaluate(body, "<captured>")
        if name:
            self.variables[name] = SimpleNamespace(stdout=out.getvalue(), stderr=err.getvalue())


def duration(seconds: float) -> str:
    units = (("s", 1.0), ("ms", 1e-3), ("μs", 1e-6))
    unit, size = next((it for it in units if seconds >= it[1]), ("ns", 1e-9))
    return f"{float(f'{seconds / size:.3g}'):g} {unit}"
