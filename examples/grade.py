"""Grades a folder of generated solutions to one task: write `median(numbers)`.

The guest is given only the questions. Its exit status and any "passed" that it prints are the
solution's own word, so the answers are compared here, where the solution cannot reach them.
"""

from __future__ import annotations

import json
import random
import statistics
import sys
from pathlib import Path

from thawbox import Job, Pool, Result

HARNESS = """
import json, sys
questions = json.load(sys.stdin)
from solution import median
with open("answers.json", "w") as file:
    json.dump([median(numbers) for numbers in questions], file)
"""


def verdict(result: Result, expected: list[float]) -> str:
    if result.outcome != "exited":
        return f"fail ({result.outcome})"
    try:
        answers = json.loads(result.files["answers.json"])
    except (KeyError, ValueError, RecursionError):
        return "fail (no answers)"
    return "pass" if answers == expected else "fail (wrong answers)"


def main(folder: Path) -> None:
    questions = [random.sample(range(1000), size) for size in range(1, 20)]
    expected = [statistics.median(numbers) for numbers in questions]
    paths = sorted(folder.glob("*.py"))
    jobs = (
        Job(
            HARNESS,
            stdin=json.dumps(questions),
            files={"solution.py": path.read_bytes()},
            collect=["answers.json"],
            cpu_time=1,
            timeout=30,
        )
        for path in paths
    )
    with Pool() as pool:
        for path, result in zip(paths, pool.map(jobs), strict=True):
            print(f"{path.name}: {verdict(result, expected)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
