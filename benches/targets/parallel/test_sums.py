"""Tests that compute, and write and read a file."""

import json
from pathlib import Path

import pytest


@pytest.mark.parametrize("seed", range(64))
def test_a_table_survives_a_file(seed: int, tmp_path: Path) -> None:
    table = {str(key): pow(key, seed + 2, 1_000_003) for key in range(20_000)}
    (tmp_path / "table.json").write_text(json.dumps(table))
    assert json.loads((tmp_path / "table.json").read_text()) == table
