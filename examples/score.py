"""Scores a folder of solutions against the cases in its `cases.json`, through a server's judge.

    python examples/score.py examples/contest [URL]

The task in `contest` is to read a number, and print the sum of all from 1 up to it. A solution is
given only the input, and its output is compared here.
"""

from __future__ import annotations

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sandbox_fusion import RunCodeRequest, run_code

LANGUAGES = {
    ".cpp": "cpp",
    ".go": "go",
    ".java": "java",
    ".js": "nodejs",
    ".py": "python",
    ".rs": "rust",
    ".sh": "bash",
}


def fault(url: str, solution: Path, case: dict[str, str]) -> str | None:
    """What is wrong with a solution's answer to one case, if anything is."""
    request = RunCodeRequest(
        code=solution.read_text(encoding="utf-8-sig"),
        language=LANGUAGES[solution.suffix],
        stdin=case["input"],
        run_timeout=1,
    )
    run = run_code(request, endpoint=url).run_result
    if run is None:
        return "compile error"
    if run.status == "TimeLimitExceeded":
        return "time limit"
    if run.return_code != 0:
        return "runtime error"
    return None if run.stdout.split() == case["output"].split() else "wrong answer"


def main(folder: Path, url: str = "http://127.0.0.1:7329") -> None:
    cases = json.loads((folder / "cases.json").read_bytes())
    solutions = sorted(path for path in folder.iterdir() if path.suffix in LANGUAGES)
    with ThreadPoolExecutor(64) as clients:
        runs = {it: [clients.submit(fault, url, it, case) for case in cases] for it in solutions}
        for solution, results in runs.items():
            faults = [found for result in results if (found := result.result())]
            reason = f" ({faults[0]})" if faults else ""
            print(f"{solution.name}: {len(cases) - len(faults)} of {len(cases)}{reason}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
