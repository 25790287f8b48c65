"""The shell that needs nothing installed."""

from __future__ import annotations

import ast
import builtins
import linecache

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .results import Results

IS_COROUTINE = 0x80


class PlainShell:
    def __init__(
        self, variables: dict[str, Any], results: Results, start_ipython: Callable[[], Any]
    ) -> None:
        self.variables, self.results, self.start_ipython = variables, results, start_ipython
        self.loop: Any = None
        self.magics: Any = None

    def run(self, source: str, count: int) -> None:
        # Code that tests for the name would take it for a promise of IPython.
        if "get_ipython" in source and (ipython := self.start_ipython()):
            return ipython.run(source, count)  # type: ignore[no-any-return]
        name = f"<cell {count}>"
        try:
            tree = parse(source, name)
        except SyntaxError:
            tree = None
        if not tree:
            from .syntax import has_magics

            if has_magics(source) and (ipython := self.start_ipython()):
                return ipython.run(source, count)  # type: ignore[no-any-return]
        value = self.evaluate(source, name, tree=tree)
        if value is not None and not source.rstrip().endswith(";"):
            self.variables["_"] = value
            self.results.publish(self.results.represent(value), is_main=True)

    def evaluate(self, source: str, name: str, scope: Any = None, tree: Any = None) -> object:
        """Returns the value of the last statement, if that is an expression."""
        linecache.cache[name] = (len(source), None, source.splitlines(True), name)
        tree = tree or self.translate(source, name)
        if "IPython.display" in source and not self.start_ipython():
            from .display import stand_in

            stand_in(tree, self.results)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        self.execute(tree, name, "exec", scope)
        return self.execute(ast.Expression(last.value), name, "eval", scope) if last else None

    def translate(self, source: str, name: str) -> Any:
        from .magics import Magics
        from .syntax import MAGICS, translate

        self.magics = vars(builtins)[MAGICS] = self.magics or Magics(self)
        return translate(source, lambda text: parse(text, name))

    def execute(self, tree: Any, name: str, mode: str, scope: Any) -> object:
        code = compile(tree, name, mode, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        value = eval(code, self.variables, scope)
        return self.run_coroutine(value) if code.co_flags & IS_COROUTINE else value

    def run_coroutine(self, coroutine: Any) -> object:
        import asyncio

        self.loop = self.loop or asyncio.new_event_loop()
        task = self.loop.create_task(coroutine)
        try:
            return self.loop.run_until_complete(task)
        finally:
            # After an interrupt, it would go on inside the next cell that awaits.
            if task.cancel():
                self.loop.run_until_complete(asyncio.wait([task]))


def parse(source: str, name: str) -> Any:
    return compile(source, name, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
