#!/usr/bin/python3
"""Runs CPython's own tests on the host and in a sandbox, and compares them case by case.

Fails if, in any module, fewer than 97% of the cases that pass on the host pass in the guest, or if
a case hangs or crashes there. A whole run writes results/cpython.md.
"""

from __future__ import annotations

import argparse
import json
import os
import platform
import queue
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

ROOT = Path(__file__).resolve().parent.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
WORK = TARGET / "conformance"
REPORT = ROOT / "results" / "cpython.md"
RUNNER = ROOT / "scripts" / "run_cpython_cases.py"
RUNNER_INSIDE = f"/tmp/{RUNNER.name}"
PYTHON = "/usr/bin/python3"
TEMPLATE = "cpython-tests"
# Programs without which some cases are skipped. The guest has them if the host does.
HELPERS = ["zip", "unzip"]
ENVIRONMENT = {"PATH": "/usr/bin:/bin", "HOME": "/tmp", "LANG": "C.UTF-8"}

# The slowest come first, so that jobs end together.
MODULES = """
    test_multiprocessing_fork test_asyncio test_signal test_socket test_subprocess test_io
    test_threading test_epoll test_os test_posix test_select test_time test_shutil test_tempfile
    test_pathlib test_pty test_mmap test_fcntl
""".split()
QUICK_MODULES = "test_os test_posix test_shutil test_tempfile test_mmap test_fcntl".split()
# Of test_socket, only Unix sockets, TCP and UDP are compared.
OTHER_PROTOCOLS = re.compile(
    r"^test\.test_socket\.\w*(UDPLITE|SCTP|CAN|ISOTP|J1939|RDS|TIPC|VSOCK|Qipcrtr|Bluetooth|Crypto)"
)
REQUIRED_SHARE = 0.97
# The seconds of silence after which a case counts as hung. The slowest sleeps for about 40.
PATIENCE = 90


class Result(NamedTuple):
    outcome: str
    detail: str = ""


Results = dict[str, Result]


def on_host() -> list[str]:
    variables = [word for pair in ENVIRONMENT.items() for word in ("--setenv", *pair)]
    return [
        *("bwrap", "--unshare-all", "--die-with-parent", "--new-session", "--clearenv", *variables),
        *("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp"),
        *("--ro-bind", str(RUNNER), RUNNER_INSIDE, "--chdir", "/tmp"),
    ]


def in_guest(thawbox: Path) -> list[str]:
    return [
        *(str(thawbox), "run", "--template", TEMPLATE, "--timeout", "0", "--workdir", "/tmp"),
        *(f"--env={name}={value}" for name, value in ENVIRONMENT.items()),
        *("--copy-in", f"{RUNNER}:{RUNNER_INSIDE}", "--"),
    ]


def lines_of(stream: IO[str]) -> Iterator[str]:
    """Yields the stream's lines, and raises `queue.Empty` if one is too long in coming."""
    lines: queue.SimpleQueue[str] = queue.SimpleQueue()

    def read() -> None:
        for line in stream:
            lines.put(line)
        lines.put("")

    threading.Thread(target=read, daemon=True).start()
    return iter(lambda: lines.get(timeout=PATIENCE), "")


def run_once(launcher: list[str], module: str, request: str) -> tuple[Results, Result | None]:
    """Returns what the runner reported, and what cut it short, if anything did."""
    results: Results = {}
    command = [*launcher, PYTHON, RUNNER_INSIDE, module]
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, text=True) as runner:
            assert runner.stdin and runner.stdout
            try:
                with runner.stdin:
                    runner.stdin.write(request)
                for line in lines_of(runner.stdout):
                    case, outcome, detail = json.loads(line)
                    results[case] = Result(outcome, detail)
                ending = "crashed"
            except BrokenPipeError:
                ending = "crashed"
            except queue.Empty:
                runner.kill()
                ending = "hung"
        log.seek(0)
        if results.pop("", None) and runner.returncode == 0:
            return results, None
        return results, Result(ending, f"{log.read()[-4000:]}\nexit status {runner.returncode}")


def run_cases(launcher: list[str], module: str, cases: list[str]) -> Results:
    """Runs the cases, and starts afresh after each one that hangs or crashes."""
    results: Results = {}
    while remaining := [case for case in cases if case not in results]:
        reported, accident = run_once(launcher, module, json.dumps(remaining))
        results |= reported
        if accident is None:
            break
        # An accident between cases, in a fixture or at exit, is laid to the nearest case.
        results[list(reported)[-1] if reported else remaining[0]] = accident
    return {case: results.get(case, Result("not run", "its fixture failed")) for case in cases}


@dataclass
class Comparison:
    """One module: the cases that pass on the host, and how each fared in the guest."""

    module: str
    guest: Results

    @property
    def differences(self) -> Results:
        return {case: result for case, result in self.guest.items() if result.outcome != "passed"}

    @property
    def passed(self) -> int:
        return len(self.guest) - len(self.differences)

    @property
    def accidents(self) -> int:
        return sum(result.outcome in ("hung", "crashed") for result in self.guest.values())

    @property
    def share(self) -> float:
        return self.passed / len(self.guest)

    @property
    def is_good(self) -> bool:
        return self.share >= REQUIRED_SHARE and self.accidents == 0

    def row(self) -> str:
        counts = f"{len(self.guest):,} | {self.passed:,} | {self.share:.1%} | {self.accidents}"
        return f"| {self.module} | {counts} |"


def passing_on_host(module: str) -> list[str]:
    listed, accident = run_once(on_host(), module, "")
    if accident:
        sys.exit(f"cannot load {module} on the host:\n{accident.detail}")
    cases = [case for case in listed if not OTHER_PROTOCOLS.match(case)]
    results = run_cases(on_host(), module, cases)
    passing = [case for case in cases if results[case].outcome == "passed"]
    return passing or sys.exit(f"no case of {module} passes on the host")


def compare(module: str, options: argparse.Namespace) -> Comparison:
    record = WORK / f"{module}.json"
    results: Results = {}
    if (options.reuse_host or options.only_differing) and record.exists():
        results = {case: Result(*it) for case, it in json.loads(record.read_text()).items()}
        cases = list(Comparison(module, results).differences if options.only_differing else results)
    else:
        cases = passing_on_host(module)
    results |= run_cases(in_guest(options.thawbox), module, cases)
    record.write_text(json.dumps(results, indent=1))

    comparison = Comparison(module, results)
    lines = [f"{module}: {comparison.passed} of {len(results)} ({comparison.share:.1%})"]
    lines += [f"    {case} {summary(result)}" for case, result in comparison.differences.items()]
    print("\n".join(lines), flush=True)
    return comparison


def summary(result: Result) -> str:
    """The outcome with the line that says why: a traceback's exception, or the last one."""
    lines = result.detail.strip().splitlines() or [""]
    exceptions = [line for line in lines if re.match(r"[\w.]*(Error|Exception)\b", line)]
    return f"{result.outcome}: {(exceptions or lines)[-1][:160]}"


def report(comparisons: list[Comparison], version: str) -> str:
    whole = Comparison("**All**", {c: r for it in comparisons for c, r in it.guest.items()})
    lines = [
        "# CPython's tests in the guest\n",
        f"`make conformance` runs the test suite of Python {version} on the host (Linux",
        f"{platform.release()}, under `bwrap --unshare-all` with a read-only root), and then runs",
        "the cases that passed there in a sandbox. A case that the guest skips counts against it.",
        "Of `test_socket`, only Unix sockets, TCP and UDP are compared.\n",
        "| Module | Pass on the host | Pass in the guest | Share | Hangs and crashes |",
        "|---|--:|--:|--:|--:|",
        *(it.row() for it in sorted(comparisons, key=lambda it: it.module)),
        whole.row(),
    ]
    if whole.differences:
        lines += ["\n## Cases that differ\n", "| Case | In the guest |", "|---|---|"]
    for case, result in sorted(whole.differences.items()):
        reason = summary(result).replace("|", r"\|").replace("`", "'")
        lines.append(f"| `{case.removeprefix('test.')}` | `{reason}` |")
    return "\n".join(lines) + "\n"


def build_template(thawbox: Path, version: str, cpus: int) -> None:
    package = "libpython{}.{}-testsuite".format(*version.split("."))
    command = [str(thawbox), "build", TEMPLATE, "--with-package", package, f"--cpus={cpus}"]
    command += [f"--with={it}" for it in HELPERS if shutil.which(it, path=ENVIRONMENT["PATH"])]
    if subprocess.run(command).returncode != 0:
        sys.exit(f"cannot build a template with Debian's {package}")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("modules", nargs="*", help="compare only these, such as test_os")
    add("--quick", action="store_true", help="compare a few modules, in under a minute")
    add("--thawbox", type=Path, default=TARGET / "debug" / "thawbox", help="the command to test")
    add("--jobs", type=int, default=os.cpu_count(), help="how many modules run at once")
    add("--cpus", type=int, default=1, help="how many CPUs the guest has")
    add("--reuse-host", action="store_true", help="keep the last run's host side and template")
    add("--only-differing", action="store_true", help="rerun only what differed in the last run")
    options = parser.parse_args()
    if not options.thawbox.is_file():
        parser.error(f"{options.thawbox} is missing: run `cargo build`, or give --thawbox")
    return options


def main() -> int:
    options = parse_options()
    modules = options.modules or (QUICK_MODULES if options.quick else MODULES)
    version = subprocess.check_output([PYTHON, "--version"], text=True).split()[1]
    store = WORK / "store"
    os.environ["THAWBOX_HOME"] = str(store)
    if not (store.exists() and (options.reuse_host or options.only_differing)):
        build_template(options.thawbox, version, options.cpus)
    with ThreadPoolExecutor(options.jobs) as pool:
        comparisons = list(pool.map(lambda module: compare(module, options), modules))
    if modules is MODULES and options.cpus == 1 and not options.only_differing:
        REPORT.parent.mkdir(exist_ok=True)
        REPORT.write_text(report(comparisons, version))
    if bad := [it.module for it in comparisons if not it.is_good]:
        print(f"Below {REQUIRED_SHARE:.0%}, hung or crashed: {' '.join(bad)}. Details: {WORK}")
    return int(bool(bad))


if __name__ == "__main__":
    sys.exit(main())
