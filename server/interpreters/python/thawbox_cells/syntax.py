"""Turns IPython's syntax into calls of `Magics`.

Only a line that Python cannot read is changed, so `%` in an expression or `!` in a string stays.
"""

from __future__ import annotations

import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# The built-in name under which cells find them.
MAGICS = "__magics__"

CELL = re.compile(r"\s*%%(\w+)[ \t]*(.*)\n?((?s:.*))")
ESCAPE = re.compile(r"(\s*)([\w.,()\[\]* ]+=\s*)?(!!|!|%(?=[a-zA-Z]))(.*)", re.DOTALL)
HELP = re.compile(r"(\s*)(?:(\?\??)\s*([\w.]+)|([\w.]+)(\?\??))\s*")
BARE = re.compile(r"(\s*)((?:pip|cd|ls|cat|mkdir) +[^\s=(].*)")


def has_magics(source: str) -> bool:
    return bool(CELL.match(source)) or any(map(translate_line, source.split("\n")))


def translate(source: str, parse: Callable[[str], Any]) -> Any:
    """Returns the tree. Each line keeps its number."""
    if cell := CELL.match(source):
        return parse(f"{MAGICS}.cell{cell.groups()!r}")
    lines = re.split(r"\r\n?|\n", source)
    while True:
        try:
            return parse("\n".join(lines))
        except SyntaxError as error:
            first = last = min(error.lineno or 1, len(lines)) - 1
            while first > 0 and lines[first - 1].endswith("\\"):
                first -= 1
            while last + 1 < len(lines) and lines[last].endswith("\\"):
                last += 1
            call = translate_line(" ".join([it[:-1] for it in lines[first:last]] + [lines[last]]))
            if not call:
                if late := CELL.match(lines[first]):
                    error.msg = f"%%{late[1]} must be the first line of its cell"
                raise
            lines[first : last + 1] = [call] + [""] * (last - first)


def translate_line(line: str) -> str | None:
    if found := ESCAPE.fullmatch(line):
        indent, target, escape, text = found.groups("")
        if escape == "%":
            return f"{indent}{target}{MAGICS}.line({text!r})"
        method = "output_of" if target or escape == "!!" else "system"
        return f"{indent}{target}{MAGICS}.{method}({text!r})"
    if found := HELP.fullmatch(line):
        name, marks = found[3] or found[4], found[2] or found[5]
        return f"{found[1]}{MAGICS}.describe({name!r}, {marks == '??'})"
    if found := BARE.fullmatch(line):
        return f"{found[1]}{MAGICS}.line({found[2]!r})"
    return None
