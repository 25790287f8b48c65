"""Double-entry accounts in a text file of `payer payee amount` lines."""

from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple


class Transfer(NamedTuple):
    payer: str
    payee: str
    amount: Decimal


def parse(line: str) -> Transfer:
    payer, payee, text = line.split()
    amount = Decimal(text)
    if amount <= 0:
        raise ValueError(f"{amount} is not positive")
    return Transfer(payer, payee, amount)


def load(path: Path) -> list[Transfer]:
    return [parse(line) for line in path.read_text().splitlines()]


def save(path: Path, transfers: Iterable[Transfer]) -> None:
    draft = path.with_suffix(".draft")
    draft.write_text("".join(f"{payer} {payee} {amount}\n" for payer, payee, amount in transfers))
    draft.replace(path)


def balances(transfers: Iterable[Transfer]) -> dict[str, Decimal]:
    totals: dict[str, Decimal] = defaultdict(Decimal)
    for payer, payee, amount in transfers:
        totals[payer] -= amount
        totals[payee] += amount
    return dict(sorted(totals.items()))
