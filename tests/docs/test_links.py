"""Every relative link in the repository's Markdown leads to a file, and to a heading in it."""

import os
from pathlib import Path
from urllib.parse import unquote, urlsplit

from pages import anchors, links
from support import ROOT


def markdown():
    for folder, folders, files in os.walk(ROOT):
        folders[:] = [it for it in folders if it != "target" and not it.startswith(".")]
        yield from (Path(folder, it) for it in files if it.endswith(".md"))


def broken_links(page):
    for link in links(page):
        url = urlsplit(link)
        if url.scheme:
            continue
        target = page.parent / unquote(url.path) if url.path else page
        if not target.exists() or (url.fragment and unquote(url.fragment) not in anchors(target)):
            yield link


def test_links_resolve():
    pages = list(markdown())
    assert ROOT / "docs/guides/embed.md" in pages
    assert [f"{it.relative_to(ROOT)}: {link}" for it in pages for link in broken_links(it)] == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("# `--a` b's\n[1](#--a-bs) [2](a.md#c) ![3](b.svg) `[4](code.md)`\n")
    assert list(broken_links(page)) == ["a.md#c", "b.svg"]


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    listed = {index.parent / link for link in links(index)}
    assert set(index.parent.rglob("*.md")) - listed == {index}
