"""Prints so many jobs for a judge, as JSON lines: code, input, and what it should print.

Each is one of the programs in solutions.txt with its own constant, names and input. One in ten is
broken, as a model's are. The seed is fixed, and the right outputs come from running them here.
"""

from __future__ import annotations

import contextlib
import io
import json
import random
import sys
from pathlib import Path

WORDS = "ant bee cat dog eel fox gnu hen level noon otto stats listen silent enlist".split()
MISTAKES = ["\nprint(total_)", "\nprint([][{K}])", "\nif True print()", "\nraise SystemExit({K})"]


def make_input(kind: str, chance: random.Random) -> str:
    count = chance.randint(5, 60)

    def numbers(how_many: int, most: int) -> str:
        return " ".join(str(chance.randint(1, most)) for _ in range(how_many))

    lines = {
        "number": lambda: [numbers(1, 500)],
        "numbers": lambda: [str(count), numbers(count, 200)],
        "words": lambda: [" ".join(chance.choices(WORDS, k=count))],
        "edges": lambda: [f"20 {count}", *(numbers(3, 20) for _ in range(count))],
        "grid": lambda: ["".join(chance.choices("..#", k=10)) for _ in range(10)],
    }[kind]()
    return "\n".join(lines) + "\n"


def run(code: str, stdin: str) -> tuple[str, bool]:
    sys.stdin = io.TextIOWrapper(io.BytesIO(stdin.encode()))
    with contextlib.redirect_stdout(io.StringIO()) as stdout:
        try:
            exec(code, {"__name__": "__main__"})
        except (Exception, SystemExit):
            return stdout.getvalue(), False
    return stdout.getvalue(), True


def main(count: int) -> None:
    chance = random.Random(1)
    text = Path(__file__).with_suffix(".txt").read_text()
    programs = [part.partition("\n") for part in text.split("## ")[1:]]
    for number in range(count):
        kind, _, code = programs[number % len(programs)]
        is_broken = chance.random() < 0.1
        code += chance.choice(MISTAKES) if is_broken else ""
        code = code.replace("{K}", str(chance.randint(2, 9))).replace("answer", f"answer{number}")
        stdin = make_input(kind, chance)
        stdout, succeeds = run(code, stdin)
        assert succeeds != is_broken, code
        print(json.dumps({"code": code, "stdin": stdin, "stdout": stdout, "succeeds": succeeds}))


if __name__ == "__main__":
    main(int(sys.argv[1]))
