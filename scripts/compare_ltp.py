#!/usr/bin/python3
"""Runs the Linux Test Project's system-call tests on Linux in QEMU and in sandboxes, and compares.

SOURCE is a tree of the project in which those tests have been built. They change the machine that
they run on, so none runs on this host. Fails if fewer than 97% of those that pass on Linux pass in
a sandbox, or if one hangs there or crashes its kernel. A whole run writes results/ltp.md.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import ltp_selection
from ltp_selection import Test

ROOT = Path(__file__).resolve().parent.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
REPORT = ROOT / "results" / "ltp.md"
HOME_PAGE = "https://linux-test-project.readthedocs.io"
TEMPLATE = "ltp"
PACKAGES = "libaio1 libcap2 libacl1 libkeyutils1 libtirpc3 passwd util-linux mount iproute2"
MEMORY = "2G"
# Neither kernel is asked for its build's options: a test that needs a missing one just fails.
ENVIRONMENT = "PATH=/ltp:/usr/sbin:/usr/bin TMPDIR=/tmp KCONFIG_SKIP_CHECK=1 LTP_COLORIZE_OUTPUT=0"
# Linux's usual limit. Some tests take time by the square of it.
LIMITS = "ulimit -Sn 1024"
REQUIRED_SHARE = 0.97
# In seconds. Each test also has a limit of its own, which is nearly always lower.
PATIENCE = 400
# How many times longer a test may take on the emulated CPU.
EMULATION = 5
# The tests that share one emulated machine.
BATCH = 60
# The exit statuses of the suite, of `timeout` and of `thawbox run`.
OUTCOMES = {0: "passed", 32: "skipped", 124: "hung", 125: "crashed"}


class Result(NamedTuple):
    outcome: str
    output: str

    @staticmethod
    def of(status: int, output: str) -> Result:
        has_hung = "Test killed! (timeout?)" in output
        return Result("hung" if has_hung else OUTCOMES.get(status, "failed"), output[-20_000:])

    @property
    def reason(self) -> str:
        """The test's first complaint."""
        kinds = "TCONF" if self.outcome == "skipped" else "TFAIL|TBROK|TWARN"
        complaint = re.search(rf"(?:{kinds}) *: *(?:\S+\.c:\d+: )?(.*)", self.output)
        return (complaint[1] if complaint else self.output.strip().rpartition("\n")[2])[:160]


Results = dict[str, Result]


def gather_programs(source: Path, tests: list[Test], folder: Path) -> None:
    """Copies the chosen tests, and the programs beside them that they start, to one folder."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    programs = {test.program for test in tests if not test.left_out_because}
    if missing := sorted(str(it) for it in programs if not it.exists()):
        print(f"Not built, so not compared: {' '.join(missing)}")
    left_out = {test.program for test in tests} - programs
    folders = {it.parent for it in programs}
    for file in (file for it in folders for file in it.iterdir()):
        if file.is_file() and os.access(file, os.X_OK) and file not in left_out:
            shutil.copy(file, folder)


def on_linux(tests: list[Test], programs: Path) -> Results:
    """Runs tests one after another in one machine, and starts another if a test stops it."""
    script = ["mkdir /ltp", f"mount --bind {shlex.quote(str(programs))} /ltp"]
    script += ["mount -t tmpfs tmpfs /tmp", "cd /ltp", LIMITS, "echo @@ kernel $(uname -r)"]
    for test in tests:
        command_line = f"env -i {ENVIRONMENT} LTP_TIMEOUT_MUL={EMULATION} {test.command}"
        script.append(f"timeout -k 5 {PATIENCE} {command_line} 2>&1 | cat")
        script.append(f'echo "@@ {test.name} $PIPESTATUS"')
    settings = {"NESTED_KVM_CPUS": "1", "NESTED_KVM_MEMORY": MEMORY, "NESTED_KVM_TIMEOUT": "7200"}
    command = [str(ROOT / "scripts/nested-kvm"), "bash", "-c", "\n".join(script)]
    run = subprocess.run(command, env=os.environ | settings, stdout=subprocess.PIPE)
    ends = re.findall(r"(?s)(.*?)@@ (\S+) (\S+)\n", run.stdout.decode(errors="replace"))
    if not ends:
        sys.exit("Linux did not start")
    results = {name: Result.of(int(it), output) for output, name, it in ends if name != "kernel"}
    results["kernel"] = Result("", ends[0][2])
    if rest := [test for test in tests if test.name not in results]:
        results[rest[0].name] = Result("crashed", "the machine stopped")
    return results | (on_linux(rest[1:], programs) if rest[1:] else {})


def in_sandbox(test: Test, thawbox: Path) -> Result:
    command = [str(thawbox), "run", "--template", TEMPLATE, f"--timeout={PATIENCE}s", "-w", "/ltp"]
    # As on Linux, the test is a shell's child, and so leads no session.
    command += ["--", "bash", "-c", f"{LIMITS}; env -i {ENVIRONMENT} {test.command} 2>&1; exit"]
    run = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    return Result.of(run.returncode, (run.stdout + run.stderr).decode(errors="replace"))


def build_template(thawbox: Path, programs: Path) -> None:
    command = [str(thawbox), "build", TEMPLATE, "--runtime=none", f"--memory={MEMORY}"]
    command += [f"--with-package={it}" for it in PACKAGES.split()]
    command += [f"--copy-in={it}:{it}" for it in ("/etc/passwd", "/etc/group")]
    subprocess.run([*command, f"--copy-in={programs}:/ltp"], check=True)


def report(source: Path, tests: list[Test], linux: Results, sandbox: Results) -> str:
    version = (source / "VERSION").read_text().strip()
    outcomes = Counter(result.outcome for result in sandbox.values())
    left_out = Counter(test.left_out_because for test in tests if test.left_out_because)
    compared = len(tests) - left_out.total()
    lines = [
        "# The Linux Test Project in the guest\n",
        f"These are the system-call tests of [LTP]({HOME_PAGE}) {version}.",
        f"`scripts/compare_ltp.py` runs them on Debian's Linux {linux['kernel'].output} in QEMU,",
        "and runs each that passed there in a new sandbox. Both have one CPU, 2 GiB and the same",
        "programs. A test that skips itself in the sandbox counts against it. Several run at once,",
        "so one that complains of a late wake-up is run once more, alone.\n",
        "| Tests | Count |",
        "|---|--:|",
        f"| Listed by the suite | {len(tests):,} |",
        *(f"| Left out: {why} | {count:,} |" for why, count in left_out.most_common()),
        f"| Skip themselves or fail on Linux | {compared - len(sandbox):,} |",
        f"| Pass on Linux | {len(sandbox):,} |",
        f"| **Pass in a sandbox** | **{outcomes['passed']:,}, or {share(sandbox):.1%}** |",
        *(f"| {it.title()} in a sandbox | {outcomes[it]} |" for it in ("skipped", "failed")),
        *(f"| {it.title()} in a sandbox | {outcomes[it]} |" for it in ("hung", "crashed")),
        "\n## Tests that differ\n",
        "| Test | In a sandbox | Why |",
        "|---|---|---|",
    ]
    for name, result in differences(sandbox).items():
        complaint = result.reason.replace("|", r"\|").replace("`", "'")
        causes = (
            cause for names, cause in ltp_selection.CAUSES.items() if re.fullmatch(names, name)
        )
        lines.append(f"| {name} | {result.outcome} | {next(causes, f'`{complaint}`')} |")
    return "\n".join(lines) + "\n"


def differences(results: Results) -> Results:
    return {name: it for name, it in sorted(results.items()) if it.outcome != "passed"}


def share(results: Results) -> float:
    return 1 - len(differences(results)) / len(results)


def load(path: Path) -> Results:
    saved = json.loads(path.read_text()) if path.exists() else {}
    return {name: Result(*it) for name, it in saved.items()}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("source", type=Path, metavar="SOURCE")
    add(
        "patterns", nargs="*", help="run only the tests whose names begin so, and show their output"
    )
    add("--thawbox", type=Path, default=TARGET / "debug" / "thawbox", help="the command to test")
    add("--work", type=Path, default=TARGET / "ltp", help="keeps Linux's results for the next run")
    add("--jobs", type=int, default=2 * (os.cpu_count() or 1), help="how many guests run at once")
    add("--retry-linux", action="store_true", help="run again what failed on Linux")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    work = options.work.resolve()
    programs, listed = work / "programs", ltp_selection.tests(options.source)
    gather_programs(options.source, listed, programs)
    tests = [it for it in listed if not it.left_out_because and it.program.exists()]
    tests = [it for it in tests if it.name.startswith(tuple(options.patterns) or "")]

    linux = load(work / "linux.json")
    if options.retry_linux:
        linux = {name: it for name, it in linux.items() if it.outcome in ("passed", "skipped")}
    new = [test for test in tests if test.name not in linux]
    with ThreadPoolExecutor(options.jobs) as pool:
        batches = [new[start : start + BATCH] for start in range(0, len(new), BATCH)]
        for results in pool.map(lambda it: on_linux(it, programs), batches):
            linux |= results
            (work / "linux.json").write_text(json.dumps(linux, indent=1))

        os.environ["THAWBOX_HOME"] = str(work / "store")
        build_template(options.thawbox, programs)
        tests = [test for test in tests if linux[test.name].outcome == "passed"]
        outcomes = pool.map(lambda it: in_sandbox(it, options.thawbox), tests)
        sandbox = dict(zip((test.name for test in tests), outcomes, strict=True))
    # Some want a sleep to end within half a millisecond, which takes an idle host.
    for test in tests:
        if "slept for too long" in sandbox[test.name].output:
            sandbox[test.name] = in_sandbox(test, options.thawbox)
    (work / "sandbox.json").write_text(json.dumps(sandbox, indent=1))
    if not sandbox:
        sys.exit("no such test passes on Linux")

    for name, result in differences(sandbox).items():
        print(f"{name} {result.outcome}: {result.output if options.patterns else result.reason}")
    print(f"{share(sandbox):.1%} of {len(sandbox)} pass. Details: {work}")
    if not options.patterns:
        REPORT.write_text(report(options.source, listed, linux, sandbox))
    has_accident = any(it.outcome in ("hung", "crashed") for it in sandbox.values())
    return int(share(sandbox) < REQUIRED_SHARE or has_accident)


if __name__ == "__main__":
    sys.exit(main())
