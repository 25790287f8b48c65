"""Builds the wheel: maturin's, with the `thawbox` command added as a script."""

from __future__ import annotations

import json
import shutil
import subprocess
from pathlib import Path
from typing import Any

import maturin

HERE = Path(__file__).resolve().parent
# What is here goes into the wheel: see `data` in pyproject.toml.
DATA = HERE / "thawbox.data"


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    (DATA / "scripts").mkdir(parents=True, exist_ok=True)
    try:
        shutil.copy(build_command(), DATA / "scripts")
        return str(maturin.build_wheel(wheel_directory, config_settings, metadata_directory))
    finally:
        shutil.rmtree(DATA)


def build_command() -> str:
    cargo = ["cargo", "build", "--release", "--locked", "--package", "thawbox-cli"]
    cargo += ["--message-format", "json-render-diagnostics"]
    lines = subprocess.run(cargo, cwd=HERE, check=True, stdout=subprocess.PIPE).stdout.splitlines()
    return str([path for line in lines if (path := json.loads(line).get("executable"))][-1])
