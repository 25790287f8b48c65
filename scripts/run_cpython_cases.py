"""Runs cases of one module of CPython's test suite, on the host and in the guest alike.

The argument names the module, and standard input is a JSON list of the cases to run. Without that
input it only lists the module's cases. Standard output gets a JSON array as each case starts and as
it ends, so that whoever reads can tell which case hung or crashed.
"""

from __future__ import annotations

import gc
import importlib
import json
import os
import sys
import tempfile
import unittest
from collections.abc import Iterator


def flatten(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for test in suite:
        if isinstance(test, unittest.TestSuite):
            yield from flatten(test)
        else:
            yield test


class Reporter(unittest.TestResult):
    def __init__(self, channel: int) -> None:
        super().__init__()
        self.channel = channel

    def send(self, case: str, outcome: str, detail: str = "") -> None:
        os.write(self.channel, json.dumps([case, outcome, detail]).encode() + b"\n")

    def startTest(self, test: unittest.TestCase) -> None:
        self.failures, self.errors, self.skipped = [], [], []
        self.send(test.id(), "started")

    def stopTest(self, test: unittest.TestCase) -> None:
        problems = [trace for _, trace in self.failures + self.errors]
        # A case whose subtests were skipped in part has still run.
        skips = [reason for skipped, reason in self.skipped if skipped is test]
        if problems:
            self.send(test.id(), "failed", problems[0])
        elif skips:
            self.send(test.id(), "skipped", skips[0])
        else:
            self.send(test.id(), "passed")


def main() -> None:
    reporter = Reporter(os.dup(sys.stdout.fileno()))
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    wanted = sys.stdin.read()
    os.chdir(tempfile.mkdtemp())
    # As `python3 -m test` has it: quiet, with no network and nothing very large or slow.
    vars(importlib.import_module("test.support")).update(use_resources=[], verbose=0)
    module = importlib.import_module(f"test.{sys.argv[1]}")
    cases = {case.id(): case for case in flatten(unittest.TestLoader().loadTestsFromModule(module))}
    # Many cases collect garbage, and would spend most of their time looking at the other cases.
    gc.freeze()
    if wanted:
        unittest.TestSuite(cases[name] for name in json.loads(wanted) if name in cases)(reporter)
    else:
        for name in cases:
            reporter.send(name, "listed")
    reporter.send("", "finished")


if __name__ == "__main__":
    main()
