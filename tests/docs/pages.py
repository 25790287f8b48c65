"""Reads the repository's Markdown: its examples, links and anchors.

An example is a fenced block. Its language says how it is tested:

    console   Each `$ ` line is a command, which `\\` continues. The lines below it are its output.
              It must succeed, unless the next command is `echo $?`.
    sh        It must succeed. Its output is not compared.
    python    It must succeed. If a `text` block follows at once, that is its output.
    rust      A doctest: see the end of engine/src/lib.rs.

In output, `...` stands for any text within a line, and on a line of its own for any lines.
A comment on the line above a block changes what is done with it:

    <!-- file: NAME -->          Save it under that name, for later examples.
    <!-- numbers vary -->        Compare the output without its numbers and their units.
    <!-- keeps running -->       Leave its command running, once it has printed what is shown.
    <!-- needs: CHECK, ... -->   Skip it unless `thawbox doctor` passes those checks.
    <!-- not tested: REASON -->  Report it as skipped.

One comment can hold several of these, with `; ` between them.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

MARKS = {"file", "numbers vary", "keeps running", "needs", "not tested"}
RUNNABLE = {"console", "sh", "python"}


@dataclass
class Example:
    line: int
    language: str
    text: str
    marks: dict[str, str]
    output: str | None = None


def parse(page: Path):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def examples(page: Path) -> list[Example]:
    tokens, found = parse(page), []
    for before, token, after in zip([None, *tokens], tokens, [*tokens[1:], None]):
        if token.type != "fence":
            continue
        example = Example(token.map[0] + 1, token.info, token.content, {})
        assert example.language, f"{page}:{example.line}: a block needs a language"
        if before and (comment := re.fullmatch(r"<!-- (.*) -->\n", before.content)):
            example.marks = dict(mark.partition(": ")[::2] for mark in comment[1].split("; "))
            assert example.marks.keys() <= MARKS, f"{page}:{example.line}: an unknown mark"
        if after and after.type == "fence" and after.info == "text":
            example.output = after.content
        if example.language in RUNNABLE or example.marks:
            found.append(example)
    return found


def commands(console: str) -> list[tuple[str, str]]:
    """Each command of a `console` block, with the output that is shown for it."""
    start, *parts = re.split(r"^\$ ((?:.*\\\n)*.*)\n", console, flags=re.MULTILINE)
    assert not start, "a console block begins with a command"
    return list(zip(parts[::2], parts[1::2]))


def matches(shown: str, printed: str, numbers_vary: bool = False) -> bool:
    def lines(text):
        if numbers_vary:
            text = re.sub(r"[-+~]?\d+(\.\d+)?( ?(ns|µs|ms|s|[KMG]iB|[KMGB])\b)?", "0", text)
            text = re.sub(r"(?m)^ +| +(?= )", "", text)
        return [line.rstrip() + "\n" for line in text.rstrip().splitlines()]

    pattern = "".join(
        r"(?:.*\n)*" if line.strip() == "..." else ".*".join(map(re.escape, line.split("...")))
        for line in lines(shown)
    )
    return re.fullmatch(pattern, "".join(lines(printed))) is not None


def links(page: Path) -> list[str]:
    inline = [child for token in parse(page) for child in token.children or []]
    return [
        it.attrs.get("href") or it.attrs["src"]
        for it in inline
        if it.tag in ("a", "img") and it.attrs
    ]


def anchors(page: Path) -> set[str]:
    """Those that GitHub gives to the page's headings."""
    tokens, found = parse(page), set()
    for opening, heading in zip(tokens, tokens[1:]):
        if opening.type == "heading_open":
            title = "".join(child.content for child in heading.children)
            name = anchor = re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")
            repeats = 0
            while anchor in found:
                repeats += 1
                anchor = f"{name}-{repeats}"
            found.add(anchor)
    return found
