"""Prints the balances of the transfers on standard input."""

import sys
from collections.abc import Iterable

from . import balances, parse


def report(lines: Iterable[str]) -> None:
    for account, total in balances(map(parse, lines)).items():
        print(account, total)


if __name__ == "__main__":
    report(sys.stdin)
