"""Python's functions as tools."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from types import SimpleNamespace
from typing import Any

from . import _native
from ._jobs import StrPath

_KINDS = {
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "list": "array",
    "dict": "object",
}


class Refusal(Exception):
    """Raise it in a tool to tell the guest why not. Any other exception stays on the host."""


@dataclass(frozen=True)
class Tool:
    """A function that a guest may call, with arguments and a result that JSON can hold.

    Its parameters are checked by name, and by type if that is str, int, float, bool, list or dict.
    Each call has a thread. A `rate` such as "10/min" is shared by all tools of this name on the
    host, `max_calls` is for each sandbox, and `timeout` is how long the guest waits.
    """

    function: Callable[..., Any]
    _: KW_ONLY
    name: str | None = None
    description: str | None = None
    rate: str | None = None
    max_calls: int = 1000
    timeout: float = 30

    def _pack(self) -> SimpleNamespace:
        import inspect

        return SimpleNamespace(
            name=self.name or getattr(self.function, "__name__", ""),
            call=self._call,
            description=self.description or inspect.getdoc(self.function) or "",
            arguments=_declare(self.function),
            rate=self.rate,
            max_calls=self.max_calls,
            timeout=self.timeout,
        )

    def _call(self, arguments: str) -> tuple[str, str]:
        import inspect
        import json

        try:
            result = self.function(**json.loads(arguments))
            if inspect.iscoroutine(result):
                import asyncio

                result = asyncio.run(result)
            return "done", json.dumps(result, allow_nan=False)
        except Refusal as refusal:
            return "forbidden", str(refusal)
        except Exception:
            import logging

            # Its text may hold what the guest must not see.
            logging.getLogger("thawbox").exception("the tool %r failed", self.function)
            return "failed", ""


Function = Tool | Callable[..., Any]
Tools = Sequence[Function] | Mapping[str, Function]


def gather(tools: Tools | None, policy: StrPath | None) -> _native.Tools | None:
    if isinstance(tools, Mapping):
        chosen = [replace(_as_tool(tool), name=name) for name, tool in tools.items()]
    else:
        chosen = [_as_tool(tool) for tool in tools or ()]
    if not chosen and policy is None:
        return None
    return _native.Tools(policy, [tool._pack() for tool in chosen])


def _as_tool(function: Function) -> Tool:
    return function if isinstance(function, Tool) else Tool(function)


def _declare(function: Callable[..., Any]) -> list[tuple[str, str, bool]] | None:
    """None if it takes any arguments."""
    import inspect

    declared = []
    for it in inspect.signature(function).parameters.values():
        if it.kind is it.VAR_KEYWORD:
            return None
        if it.kind in (it.POSITIONAL_OR_KEYWORD, it.KEYWORD_ONLY):
            written = it.annotation
            name = written if isinstance(written, str) else getattr(written, "__name__", "")
            kind = "any" if "|" in name else _KINDS.get(name.partition("[")[0], "any")
            declared.append((it.name, kind, it.default is not it.empty))
    return declared
