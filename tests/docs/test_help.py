"""Holds each command's `--help` against the list of commands, and against the manual."""

import re
import subprocess

import pytest
from support import COMMAND, ROOT


def help_of(*words):
    return subprocess.check_output([COMMAND, *words, "--help"], text=True)


@pytest.fixture(scope="module")
def summaries():
    listed = dict(re.findall(r"^  ([a-z-]+)  +(.*)", help_of().split("Options:")[0], re.MULTILINE))
    del listed["help"]
    assert "run" in listed
    return listed


def test_a_commands_help_begins_with_its_summary(summaries):
    assert {name: help_of(name).partition("\n")[0] for name in summaries} == summaries


def test_the_manual_names_every_option(summaries):
    manual = "".join(page.read_text() for page in (ROOT / "docs").rglob("*.md"))
    known = {"--help", *re.findall(r"(?<=[ `\[])--?[a-zA-Z][a-z-]*", manual)}
    for name in summaries:
        for forms in re.findall(r"^ +(?:(-\w), )?(--[a-z-]+)", help_of(name), re.MULTILINE):
            assert known.intersection(forms), f"{name} {forms[1]}"
