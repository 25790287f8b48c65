"""IPython's own shell, in this process and without Jupyter. It is tested with IPython 8 and 9."""

from __future__ import annotations

import os
import sys
import warnings

import IPython
from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.formatters import DisplayFormatter
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from . import commands

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any

    from .results import Results


class Formatter(DisplayFormatter):
    def format(self, obj: object, include: Any = None, exclude: Any = None) -> Any:
        bundle, metadata = super().format(obj, include, exclude)
        # It is empty if the object has displayed itself.
        return bundle and self.parent.results.complete(bundle, obj), metadata


class Publisher(DisplayPublisher):
    def publish(self, data: dict[str, Any], *_: object, **__: object) -> None:
        self.shell.results.publish(data)

    def clear_output(self, wait: bool = False) -> None:
        """What has been sent cannot be taken back."""


class LastValue(DisplayHook):
    def write_format_data(self, format_dict: dict[str, Any], md_dict: object = None) -> None:
        self.shell.results.publish(format_dict, is_main=True)

    def write_output_prompt(self) -> None:
        pass


class Shell(InteractiveShell):
    results: Results

    def run(self, source: str, count: int) -> None:
        self.execution_count = count
        self.run_cell(source, store_history=True)

    def init_display_formatter(self) -> None:
        self.display_formatter = Formatter(parent=self)
        self.configurables.append(self.display_formatter)

    def init_virtualenv(self) -> None:
        """Cells import what the template's Python does, whatever `VIRTUAL_ENV` says."""

    def system(self, cmd: str) -> None:
        """IPython's own uses a terminal, which merges the streams and ends lines with CRLF."""
        self.user_ns["_exit_code"] = commands.system(self.var_expand(cmd, depth=1))

    def showtraceback(self, exc_tuple: Any = None, *_: object, **__: object) -> None:
        if error := (exc_tuple or sys.exc_info())[1] or getattr(sys, "last_value", None):
            # For `%tb`, and for `pdb.pm()`.
            sys.last_type, sys.last_value = type(error), error
            sys.last_traceback = error.__traceback__
            self.results.report(error)

    def showsyntaxerror(self, *_: object, **__: object) -> None:
        self.showtraceback()

    showindentationerror = showsyntaxerror

    def enable_gui(self, gui: object = None) -> None:
        """There are no windows."""

    def enable_matplotlib(self, gui: object = None) -> tuple[None, str]:
        """Figures are always results."""
        return None, "inline"

    def ask_exit(self) -> None:
        raise SystemExit


def page(_: Shell, data: Any, *__: object, **___: object) -> None:
    print(data["text/plain"] if isinstance(data, dict) else data)


def start(module: ModuleType, results: Results, run_coroutine: Callable[[Any], object]) -> Shell:
    """The shell goes on with the variables in `module`."""
    config = Config()
    # Its database would need a thread, and would be shared by every context.
    config.HistoryManager.enabled = False
    config.PlainTextFormatter.max_seq_length = 0
    config.InteractiveShell.colors = "nocolor"
    earlier = dict(vars(module))
    with warnings.catch_warnings():
        # Such as that the home folder cannot be written to.
        warnings.simplefilter("ignore")
        shell: Shell = Shell.instance(
            config=config,
            user_module=module,
            displayhook_class=LastValue,
            display_pub_class=Publisher,
            loop_runner=run_coroutine,
        )
    # A cell may have used a name such as `Out`. IPython leaves `_` alone if it finds it set.
    earlier.pop("_", None)
    vars(module).update(earlier)
    shell.results = results
    shell.set_hook("show_in_pager", page)
    results.own_files += (os.path.dirname(IPython.__file__) + "/",)
    warnings.filterwarnings("ignore", "To exit: use")
    return shell
