import random
import subprocess
import sys
from decimal import Decimal

import ledger
import pytest
from ledger.__main__ import report


@pytest.fixture(params=range(20))
def transfers(request):
    dice = random.Random(request.param)
    accounts = ["bank", "food", "rent", "wages"]
    return [
        ledger.Transfer(*dice.sample(accounts, 2), Decimal(dice.randint(1, 99999)) / 100)
        for _ in range(200)
    ]


def test_the_books_balance(transfers):
    assert sum(ledger.balances(transfers).values()) == 0


def test_what_is_saved_is_loaded(transfers, tmp_path):
    ledger.save(tmp_path / "books", transfers)
    assert ledger.load(tmp_path / "books") == transfers
    assert [path.name for path in tmp_path.iterdir()] == ["books"]


@pytest.mark.parametrize("line", ["", "bank rent", "bank rent 0", "bank rent -1"])
def test_a_bad_line_is_refused(line):
    with pytest.raises(ValueError):
        ledger.parse(line)


def test_the_report_is_sorted(capfd):
    report(["wages bank 10", "bank food 2.50"])
    assert capfd.readouterr().out == "bank 7.50\nfood 2.50\nwages -10\n"


@pytest.mark.parametrize(("text", "status"), [("bank rent 5\n", 0), ("nonsense\n", 1)])
def test_the_command_reports_failure(text, status):
    command = [sys.executable, "-m", "ledger"]
    assert subprocess.run(command, input=text, text=True, capture_output=True).returncode == status
