"""Chooses the system-call tests of the Linux Test Project that a sandbox is measured by."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

FOLDER = Path("testcases/kernel/syscalls")
LISTS = ("syscalls", "syscalls-ipc")

# Why a test is left out, by what its source says. The first reason that fits counts.
REASONS = {
    "reproduces a CVE": r"\bCVE\b",
    "fuzzes, or races to reproduce a bug": r"tst_fuzzy_sync|(?i:fuzz|syzk|syzbot)",
    "reproduces a crash": r"taint_check|(?i:\b(crash\w*|oops\w*|panics?|use.after.free)\b)",
    "needs a module": r"\.needs_drivers|tst_module_|tst_check_driver",
    "needs a device": (
        r"\.(needs_device|mount_device|format_device|all_filesystems)\s*=\s*(1|true)"
        r"|tst_acquire_device|tst_find_free_loopdev|tst_require_device"
    ),
}

# Why tests that pass on Linux do not pass in a sandbox, by their names.
CAUSES = {
    r"acct01": "No process accounting",
    r"bind02": "Any user may bind a low port, as in a container",
    r"bpf_.*": "No BPF",
    r"clock_gettime03|clock_nanosleep03|sysinfo03|timerfd04": "No time namespaces",
    r"clone303": "No control groups",
    r"futex_wake04|memfd_create0[34]": "No hugetlbfs",
    r"io_uring.*": "No io_uring",
    r"ioperm01|iopl01": "No I/O ports",
    r"landlock.*": "No Landlock",
    r"mincore03": "Pages are provided ahead of use, so untouched ones are resident",
    r"perf_event_open01": "No performance counters",
    r"pidfd_send_signal03": "An open `/proc/PID` stands for that number, even once it is reused",
    r"pkey01": "No protection keys",
    r"prctl10": "A program cannot be denied the CPU's time-stamp counter",
    r"ptrace11": "Process 1 has no thread to attach to",
}


@dataclass(frozen=True)
class Test:
    name: str
    command: str
    program: Path
    left_out_because: str | None


def listed(source: Path, name: str) -> Iterator[tuple[str, str]]:
    """The names and commands in one of the suite's own lists."""
    for line in (source / "runtest" / name).read_text().splitlines():
        if line.strip() and not line.startswith("#"):
            test, command = line.split(maxsplit=1)
            yield test, command.strip()


def tests(source: Path) -> list[Test]:
    """Every listed test whose program is in `FOLDER`, by name."""
    files = {it.name: it for it in (source / FOLDER).rglob("*") if it.suffix in (".c", ".sh")}
    known_cves = {command.split()[0] for _, command in listed(source, "cve")}
    found = []
    for name, command in dict(it for each in LISTS for it in listed(source, each)).items():
        program = command.split()[0]
        # Some are built twice more, for 16-bit ids and for 64-bit offsets.
        file = files.get(re.sub(r"_(16|64)$", "", program) + ".c")
        if file := files.get(program + ".c") or file or files.get(program):
            text = file.read_text(errors="replace") + " CVE" * (program in known_cves)
            reasons = (reason for reason, signs in REASONS.items() if re.search(signs, text))
            found.append(Test(name, command, file.with_name(program), next(reasons, None)))
    return sorted(found, key=lambda test: test.name)
