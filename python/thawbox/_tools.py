"""Python's functions as tools."""

from __future__ import annotations

import atexit
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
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
    The guest can set any of them, but for those that `functools.partial` has fixed.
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

        function = self.function
        while isinstance(function, partial):
            function = function.func
        declared, takes_any = _declare(self.function)
        return SimpleNamespace(
            name=self.name or getattr(function, "__name__", ""),
            start=self._start,
            description=self.description or inspect.getdoc(function) or "",
            arguments=None if takes_any else declared,
            rate=self.rate,
            max_calls=self.max_calls,
            timeout=self.timeout,
        )

    def _start(self, arguments: str, reply: Callable[[str, str], None]) -> None:
        """The thread is Python's own, so that an exit in mid-call is as safe as for any other."""
        import threading

        def work() -> None:
            reply(*self._call(arguments))

        threading.Thread(target=work, name="thawbox-tool", daemon=True).start()

    def _call(self, arguments: str) -> tuple[str, str]:
        import inspect
        import json

        given = json.loads(arguments)
        if fault := _check(self.function, given):
            return "invalid", fault
        try:
            result = self.function(**given)
            if inspect.iscoroutine(result):
                import asyncio

                result = asyncio.run(result)
            return "done", json.dumps(result, allow_nan=False)
        except Refusal as refusal:
            return "forbidden", str(refusal).encode(errors="replace").decode()
        except BaseException:
            import logging

            # Its text may hold what the guest must not see.
            logging.getLogger("thawbox").exception("the tool %r failed", self.function)
            return "failed", ""


Function = Tool | Callable[..., Any]
Tools = Sequence[Function] | Mapping[str, Function] | _native.Tools


def gather(tools: Tools | None, policy: StrPath | None) -> _native.Tools | None:
    if isinstance(tools, _native.Tools):
        _granted.add(tools)
        return tools
    if isinstance(tools, Mapping):
        chosen = [replace(_as_tool(tool), name=name) for name, tool in tools.items()]
    else:
        chosen = [_as_tool(tool) for tool in tools or ()]
    if not chosen and policy is None:
        return None
    granted = _native.Tools(policy, [tool._pack() for tool in chosen])
    _granted.add(granted)
    return granted


# Those that a sandbox or a pool holds.
_granted: weakref.WeakSet[_native.Tools] = weakref.WeakSet()
os.register_at_fork(after_in_child=_granted.clear)


@atexit.register
def _settle() -> None:
    """Cancels the calls under way, and lets their tools end and be recorded."""
    _native.begin_exit()
    for tools in list(_granted):
        tools.settle()


def _as_tool(function: Function) -> Tool:
    return function if isinstance(function, Tool) else Tool(function)


def _bound(function: Callable[..., Any]) -> set[str]:
    """The keywords that `partial` has fixed. Python would let a caller replace them."""
    return {*function.keywords, *_bound(function.func)} if isinstance(function, partial) else set()


def _declare(function: Callable[..., Any]) -> tuple[list[tuple[str, str, bool]], bool]:
    """Each parameter's name and type, and whether it is optional; and whether it takes others."""
    import inspect

    parameters = inspect.signature(function).parameters.values()
    declared = [
        (it.name, _kind(it.annotation), it.default is not it.empty or _allows_none(it.annotation))
        for it in parameters
        if it.kind in (it.POSITIONAL_OR_KEYWORD, it.KEYWORD_ONLY)
        and it.name not in _bound(function)
    ]
    return declared, any(it.kind is it.VAR_KEYWORD for it in parameters)


def _check(function: Callable[..., Any], given: dict[str, Any]) -> str | None:
    """Says what is wrong with the arguments. A null stands for the default, if there is one."""
    import inspect

    if fixed := sorted(_bound(function) & given.keys()):
        return f"there is no argument {fixed[0]!r}"
    parameters = inspect.signature(function).parameters
    for name, kind, is_optional in _declare(function)[0]:
        if given.get(name) is None and is_optional:
            default = parameters[name].default
            given[name] = None if default is inspect.Parameter.empty else default
        elif name not in given:
            return f"the argument {name!r} is missing"
        elif kind not in ("any", found := _KINDS.get(type(given[name]).__name__)):
            if (kind, found) != ("number", "integer"):
                return f"the argument {name!r} must be of the type {kind}"
    return None


def _members(annotation: object) -> set[str]:
    """The names of the types that it allows, read from its text, as it may be only a string."""
    import re

    text = annotation.__name__ if isinstance(annotation, type) else str(annotation)
    text = re.sub(r"^Optional\[(.*)\]$", r"\1 | None", text.replace("typing.", ""))
    while (outer := re.sub(r"\[[^][]*\]", "", text)) != text:
        text = outer
    return {name.strip().lower() for name in text.split("|")}


def _allows_none(annotation: object) -> bool:
    return "none" in _members(annotation)


def _kind(annotation: object) -> str:
    members = _members(annotation) - {"none"}
    return _KINDS.get(members.pop(), "any") if len(members) == 1 else "any"
