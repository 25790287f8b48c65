"""What a sandbox is asked to do, and what came of it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

from ._native import Error

StrPath = str | os.PathLike[str]
Outcome = Literal["exited", "signaled", "timeout", "out_of_memory", "crashed", "error"]


class Options(TypedDict, total=False):
    """The fields of a Job that `run` and `eval` take by keyword."""

    args: Sequence[str]
    stdin: str | bytes
    env: Mapping[str, str] | None
    workdir: StrPath
    timeout: float | None
    cpu_time: float | None
    max_output: int | str | None
    files: Mapping[str, str | bytes] | None
    collect: Sequence[str]
    stats: bool


@dataclass(slots=True)
class Job:
    """Code for the template's runtime, or else a command.

    A command is a program with its arguments, or a string for `/bin/sh`. Times are in seconds.
    `files` are put in first, and the paths in `collect` come back in `Result.files`. `stats` asks
    for `Result.stats`. Nothing is inherited from the host.
    """

    code: str | bytes | None = None
    command: str | Sequence[StrPath] | None = None
    args: Sequence[str] = ()
    stdin: str | bytes = b""
    env: Mapping[str, str] | None = None
    workdir: StrPath = ""
    timeout: float | None = 300
    cpu_time: float | None = None
    max_output: int | str | None = None
    files: Mapping[str, str | bytes] | None = None
    collect: Sequence[str] = ()
    stats: bool = False

    def __post_init__(self) -> None:
        if (self.code is None) == (self.command is None):
            raise ValueError("a job has either code or a command")
        if isinstance(self.args, str) or isinstance(self.collect, str):
            raise TypeError("args and collect are lists of strings")

    def _pack(self) -> tuple[Any, ...]:
        command = self.command or ()
        words = ("/bin/sh", "-c", "--", command, "sh") if isinstance(command, str) else command
        return (
            None if self.code is None else encode(self.code),
            [text(word, "a command's word") for word in (*words, *self.args)],
            encode(self.stdin or b""),
            [(name, text(it, name)) for name, it in self.env.items()] if self.env else (),
            self.workdir,
            (self.timeout, self.cpu_time, size(self.max_output)),
            [(name, encode(content)) for name, content in self.files.items()] if self.files else (),
            self.collect,
            self.stats,
        )


@dataclass(slots=True)
class Stats:
    """What a job's isolation has cost. The times are in seconds, and add up to its `cpu_time`."""

    syscalls: dict[str, int]
    page_faults: int
    exits: int
    kvm_exits: int | None
    program_time: float
    kernel_time: float
    host_time: float


@dataclass(slots=True)
class Result:
    """How a job ended. Only `map` gives the outcome "error"; other calls raise instead."""

    outcome: Outcome
    exit_code: int
    stdout_bytes: bytes = b""
    stderr_bytes: bytes = b""
    truncated: bool = False
    wall_time: float = 0
    cpu_time: float = 0
    peak_memory: int = 0
    files: dict[str, bytes] = field(default_factory=dict)
    error: str | None = None
    warm: bool | None = None
    cold_reason: str | None = None
    stats: Stats | None = None
    advice: str | None = None

    @property
    def stdout(self) -> str:
        """The output as text, with U+FFFD for what is not UTF-8."""
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        """The same for standard error."""
        return self.stderr_bytes.decode(errors="replace")

    @property
    def ok(self) -> bool:
        """Whether it exited with 0. That is the guest's word, and no proof that it did its work."""
        return self.exit_code == 0

    def check(self) -> Result:
        """Returns this result if it is ok, and otherwise raises Failed."""
        if not self.ok:
            raise Failed(self)
        return self


class Failed(Error):
    """Raised by `Result.check`."""

    def __init__(self, result: Result):
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        result = self.result
        last = result.error or result.stderr.strip().rpartition("\n")[2]
        ending = f"the job ended as {result.outcome!r}, with status {result.exit_code}"
        if result.advice:
            return f"{ending}: {result.advice}"
        return f"{ending}: {last[:200]!r}" if last else ending


def result_of(answer: tuple[Any, Any, str | None]) -> Result:
    fields, stats, advice = answer
    result = Result(*fields)
    result.advice = advice
    if stats:
        result.stats = Stats(*stats)
    return result


def failure(reason: object) -> Result:
    """The result of a job that could not be run."""
    return Result("error", 125, error=str(reason))


def each(jobs: Iterable[Job | str]) -> Iterator[Job | str]:
    if isinstance(jobs, str):
        raise TypeError("map takes a list of jobs, and not one string")
    return iter(jobs)


def text(value: StrPath, what: str) -> str:
    if not isinstance(value, (str, os.PathLike)):
        raise TypeError(f"{what} must be a string or a path, and is {value!r:.60}")
    return os.fspath(value)


def encode(content: str | bytes) -> bytes:
    if isinstance(content, str):
        return content.encode(errors="surrogateescape")
    if not isinstance(content, (bytes, bytearray)):
        raise TypeError(f"code, input and files are strings or bytes, and not {content!r:.60}")
    return content


def size(value: int | str | None) -> str | None:
    return None if value is None else str(value)
