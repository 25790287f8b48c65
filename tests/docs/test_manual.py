"""Follows each page of the manual as a reader would: in order, in one shell and an empty folder.

pages.py says how an example is written.
"""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from pages import commands, examples, matches
from support import COMMAND, ROOT, eventually, thawbox

README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").rglob("*.md"))]


class Shell:
    """One bash, so that a command sees the variables of those before it."""

    def __init__(self, folder, store):
        self.folder, self.scratch = folder / "work", folder
        self.folder.mkdir()
        path = os.pathsep.join([str(Path(COMMAND).parent), os.environ["PATH"]])
        self.bash = subprocess.Popen(
            ["bash"],
            stdin=subprocess.PIPE,
            cwd=self.folder,
            env=os.environ | {"PATH": path, "THAWBOX_HOME": str(store)},
            text=True,
            start_new_session=True,
        )

    def start(self, command, ending):
        """Returns the file that takes its output."""
        descriptor, output = tempfile.mkstemp(dir=self.scratch)
        os.close(descriptor)
        # The first part gives `$?` the last command's status back.
        line = f"(exit ${{status:-0}}); eval {shlex.quote(command)} </dev/null &>{output} {ending}"
        print(line, file=self.bash.stdin, flush=True)
        return Path(output)

    def run(self, command):
        done = self.scratch / "status"
        done.write_text("")
        output = self.start(command, f"; status=$?; echo $status >{done}")
        return int(eventually(done.read_text, seconds=240)), output.read_text()

    def close(self):
        os.killpg(self.bash.pid, signal.SIGKILL)
        self.bash.communicate()


def follow(example, shell, place):
    def compare(shown, printed):
        is_same = matches(shown, printed, "numbers vary" in example.marks)
        assert is_same, f"{place} shows:\n{shown}\nbut it printed:\n{printed}"

    if name := example.marks.get("file"):
        (shell.folder / name).write_text(example.text)
    elif "keeps running" in example.marks:
        [(command, shown)] = commands(example.text)
        output = shell.start(command, "&")
        eventually(lambda: output.read_text().count("\n") >= shown.count("\n"))
        compare(shown, output.read_text())
    elif example.language == "console":
        steps = commands(example.text)
        for (command, shown), (following, _) in zip(steps, [*steps[1:], ("", "")], strict=True):
            status, printed = shell.run(command)
            assert status == 0 or following == "echo $?", f"{place}: {command}\n{printed}"
            compare(shown, printed)
    else:
        python = shlex.join([sys.executable, "-c", example.text])
        # A failure on any line counts, and must not end the shell.
        script = f"trap 'failed=1' ERR; failed=0\n{example.text}trap - ERR; (exit $failed)"
        status, printed = shell.run(python if example.language == "python" else script)
        assert status == 0, f"{place} failed:\n{printed}"
        if example.output is not None:
            compare(example.output, printed)


def name_of(page):
    return str(page.relative_to(ROOT))


def reason_to_skip(example):
    if needs := example.marks.get("needs"):
        passed = re.findall(r"(?m)^(\S+) +ok ", thawbox("doctor", status=None).out)
        if missing := set(needs.split(", ")) - set(passed):
            return f"this host lacks {', '.join(sorted(missing))}"
    return example.marks.get("not tested")


def cases():
    """One for each page with its examples, and a skipped one for each example that cannot run."""
    for page in PAGES:
        runnable = []
        for example in examples(page):
            if reason := reason_to_skip(example):
                place = f"{name_of(page)}:{example.line}"
                skip = pytest.mark.skip(reason=f"{place}: {reason}")
                yield pytest.param(page, [example], id=place, marks=skip)
            else:
                runnable.append(example)
        if runnable:
            yield pytest.param(page, runnable, id=name_of(page))


@pytest.mark.parametrize(("page", "steps"), list(cases()))
def test_examples(page, steps, home, tmp_path):
    # Beside the other store, as a cold start cannot be measured on a /tmp that is in memory.
    with tempfile.TemporaryDirectory(dir=home.parent, prefix="store-") as store:
        # The README shows the very first run. The other pages come after it.
        if page != README:
            subprocess.run(
                ["cp", "-al", "--parents", "templates/default", store], cwd=home, check=True
            )
        with contextlib.closing(Shell(tmp_path, store)) as shell:
            for example in steps:
                follow(example, shell, f"{name_of(page)}:{example.line}")


def test_every_page_with_rust_is_a_doctest():
    hooks = (ROOT / "engine/src/lib.rs").read_text()
    with_rust = [name_of(page) for page in PAGES if "```rust" in page.read_text()]
    assert with_rust
    assert [name for name in with_rust if f'include_str!("../../{name}")' not in hooks] == []


@pytest.mark.parametrize(
    ("shown", "printed", "numbers_vary", "is_same"),
    [
        ("a ... c\n...\nz\n", "a b c\nx\ny\nz\n", False, True),
        ("a ...\n", "a b\nc\n", False, False),
        ("", "a warning\n", False, False),
        ("took 1 ms\n", "took 2 ms\n", False, False),
        ("took   900 µs\n", "took 1.25 ms\n", True, True),
        ("took 1 ms\n", "lost 1 ms\n", True, False),
    ],
)
def test_only_what_is_marked_may_differ(shown, printed, numbers_vary, is_same):
    assert matches(shown, printed, numbers_vary) == is_same


@pytest.mark.parametrize(
    "block",
    [
        "sh\nfalse\ntrue",
        "console\n$ false",
        "console\n$ echo 1\n2",
        "python\nprint(1)\n```\n```text\n2",
    ],
)
def test_a_wrong_example_fails(block, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"```{block}\n```\n")
    [example] = examples(page)
    with contextlib.closing(Shell(tmp_path, tmp_path)) as shell, pytest.raises(AssertionError):
        follow(example, shell, "page.md")
