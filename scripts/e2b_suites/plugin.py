"""A plugin for pytest. It writes `results.json` beside `server.log`, where pytest is started."""

from __future__ import annotations

import json
import socket
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from .selection import LEFT_OUT, UNIT, Result, look_up

FOLDER = Path.cwd()
results: dict[str, Result] = {}


def pytest_configure() -> None:
    """Takes the names below `localhost` to mean loopback, as browsers do and glibc does not."""
    resolve = socket.getaddrinfo

    def getaddrinfo(host: str | bytes | None, *rest: Any, **named: Any) -> Any:
        name = host.decode() if isinstance(host, bytes) else host or ""
        return resolve("127.0.0.1" if name.endswith(".localhost") else host, *rest, **named)

    socket.getaddrinfo = getaddrinfo


def pytest_collectreport(report: pytest.CollectReport) -> None:
    if report.failed:
        reason = report.longreprtext.strip().rpartition("\n")[2]
        results[report.nodeid] = Result(report.nodeid, "failed", reason)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        if reason := look_up(LEFT_OUT, item.nodeid):
            results[item.nodeid] = Result(item.nodeid, "left out", reason)
    items[:] = [item for item in items if item.nodeid not in results]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    with (FOLDER / "server.log").open("rb") as log:
        log.seek(0, 2)
        is_handled = yield
        has_talked = b'"route":' in log.read()
    result = results[item.nodeid]
    # One that skips itself might have talked, so it counts.
    if not has_talked and result.outcome != "skipped":
        results[item.nodeid] = result._replace(outcome=UNIT)
    return is_handled


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    """A test passes only if its setup and its teardown do too."""
    earlier = results.get(report.nodeid)
    if earlier is None or earlier.outcome == "passed":
        crash = getattr(report.longrepr, "reprcrash", None)
        reason = crash.message if crash else report.longreprtext
        results[report.nodeid] = Result(report.nodeid, report.outcome, reason.split("\n")[0][:200])


def pytest_sessionfinish(exitstatus: int) -> None:
    codes = pytest.ExitCode
    if exitstatus in (codes.OK, codes.TESTS_FAILED, codes.NO_TESTS_COLLECTED):
        (FOLDER / "results.json").write_text(json.dumps(list(results.values()), indent=1))
