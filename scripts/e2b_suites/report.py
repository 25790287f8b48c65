"""Counts the results, and writes results/e2b.md."""

from __future__ import annotations

import re
from collections import Counter

from .selection import CAUSES, UNIT, Part, Result, look_up

CLIENTS = ("e2b", "e2b-code-interpreter", "inspect-ai", "inspect-sandboxes")

INTRODUCTION = """# E2B's own tests against the server

`scripts/compare_e2b.py` runs the Python tests of [E2B's SDK](https://github.com/e2b-dev/E2B) at `{sdk}` and of
[its code interpreter](https://github.com/e2b-dev/code-interpreter) at `{interpreter}`, unchanged, with the clients
`e2b` {e2b} and `e2b-code-interpreter` {e2b-code-interpreter}. It also runs the sandbox self-check of `inspect-ai` {inspect-ai}
through the E2B provider of `inspect-sandboxes` {inspect-sandboxes}.

The server has no key, and only loopback for a network. The names of guests' ports lead to it through nginx, since
the tests ask for them with TLS. A test counts if the server's log shows a request from it, or if it skips itself,
and a skip is no pass. The folders that hold only the clients' unit tests are not run.
A registry on loopback stands in for Docker Hub: it serves Debian 12 with Python as `ubuntu:22.04` and `e2bdev/base`.
"""  # noqa: E501

Results = dict[Part, list[Result]]


def counted(tests: list[Result]) -> list[Result]:
    return [it for it in tests if it.outcome not in ("left out", UNIT)]


def differences(tests: list[Result]) -> list[Result]:
    return [it for it in counted(tests) if it.outcome != "passed"]


def share(tests: list[Result]) -> float:
    return 1 - len(differences(tests)) / max(len(counted(tests)), 1)


def score(tests: list[Result]) -> str:
    total = len(counted(tests))
    return f"{total - len(differences(tests))} of {total}" + f", or {share(tests):.1%}" * (
        total > 0
    )


def of_suite(results: Results, suite: str) -> list[Result]:
    return [test for part, tests in results.items() if part.suite == suite for test in tests]


def short_name(test: Result) -> str:
    """The same for a test's sync and async forms."""
    name = re.sub(r"^tests/(a?sync|shared)/(sandbox_a?sync/)?|^inspect_check\.py::", "", test.name)
    return re.sub(r"_a?sync(?=[_/])", "", name)


def file_of(test: Result) -> str:
    return short_name(test).partition("::")[0]


def table(tests: list[Result], heading: str) -> list[str]:
    """Has one row for each reason."""
    names: dict[str, Counter[str]] = {}
    for test in tests:
        quoted = test.reason.replace("|", r"\|").replace("`", "'")
        cause = look_up(CAUSES, test.name) or f"{test.outcome.title()}: `{quoted}`"
        why = test.reason if test.outcome == "left out" else cause
        names.setdefault(why, Counter())[short_name(test)] += 1
    rows = [
        f"| {why[0].upper()}{why[1:]} | {some.total()} | {', '.join(f'`{it}`' for it in some)} |"
        for why, some in names.items()
    ]
    return ["", f"| {heading} | Count | Tests |", "|---|--:|---|", *rows] if rows else []


def row(title: str, tests: list[Result]) -> str:
    outcomes = Counter(test.outcome for test in tests)
    counts = (len(tests), outcomes["left out"], outcomes[UNIT])
    return f"| {title} | {' | '.join(map(str, counts))} | {score(tests)} |"


def page(results: Results, versions: dict[str, str]) -> str:
    suites = {part.suite: of_suite(results, part.suite) for part in results}
    lines = [INTRODUCTION.format_map(versions)]
    lines += [
        "| Suite | Tests | Left out | Never talk to a server | Pass |",
        "|---|--:|--:|--:|--:|",
    ]
    for suite, tests in suites.items():
        lines.append(row(f"**{suite}**", tests))
        parts = [part for part in results if part.suite == suite]
        lines += [row(f"of which `{it.name}`", results[it]) for it in parts if len(parts) > 1]
    for suite, tests in suites.items():
        lines += ["", f"## {suite}"]
        lines += table(differences(tests), "Why a test does not pass") or ["", "All pass."]
        lines += table([it for it in tests if it.outcome == "left out"], "Why it is left out")
        if broken := Counter(file_of(it) for it in tests if it.outcome == UNIT and it.reason):
            files = ", ".join(f"{count} in `{name}`" for name, count in broken.items())
            lines += ["", f"{broken.total()} tests that never talk to a server fail too: {files}."]
    return "\n".join(lines) + "\n"
