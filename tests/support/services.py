"""Real database and mail servers on loopback, as fixtures."""

import email
import email.policy
import os
import shutil
import signal
import sqlite3
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import ROOT, daemon, eventually, free_port

SHOP = (ROOT / "examples/orders/shop.sql").read_text()
PASSWORD = "pg-secret-5f1c9e7a"


@pytest.fixture
def mail(tmp_path):
    port, box = free_port(), tmp_path / "mail"
    words = ["/usr/bin/python3", "-m", "aiosmtpd", "-n", "-l", f"127.0.0.1:{port}"]

    def delivered():
        files = (box / "new").iterdir()
        return [
            email.message_from_bytes(it.read_bytes(), policy=email.policy.default) for it in files
        ]

    with daemon([*words, "-c", "aiosmtpd.handlers.Mailbox", box], port):
        yield SimpleNamespace(url=f"smtp://127.0.0.1:{port}", delivered=delivered)


@pytest.fixture(scope="session")
def postgres():
    programs, port = max(Path("/usr/lib/postgresql").glob("*/bin")), free_port()
    # It refuses to run as root.
    as_user = {"user": "postgres"} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(PASSWORD)
        if as_user:
            shutil.chown(folder, "postgres")
        setup = [
            programs / "initdb",
            "-N",
            "-U",
            "shop",
            "-A",
            "scram-sha-256",
            "--pwfile=password",
            "-E",
            "UTF8",
            "data",
        ]
        subprocess.run(setup, cwd=folder, check=True, capture_output=True, **as_user)
        words = [programs / "postgres", "-D", "data", "-F", "-h", "127.0.0.1", "-p", port, "-k", ""]
        url = f"postgres://shop:{PASSWORD}@127.0.0.1:{port}/postgres"
        with daemon(words, port, signal.SIGQUIT, cwd=folder, **as_user):
            eventually(
                lambda: subprocess.run([programs / "pg_isready", "-qd", url]).returncode == 0
            )
            yield (
                url,
                lambda sql: subprocess.check_output(
                    [programs / "psql", "-XAtqc", sql, url], text=True
                ).split(),
            )


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path):
    """The example's shop. `column` runs a query, and gives its one column as text."""
    if request.param == "postgres":
        url, column = request.getfixturevalue("postgres")
        column("drop table if exists orders;" + SHOP)
        yield SimpleNamespace(url=url, column=column, execute=column)
    else:
        connection = sqlite3.connect(tmp_path / "shop.db")
        connection.executescript(SHOP)
        yield SimpleNamespace(
            url=f"sqlite:{tmp_path}/shop.db",
            column=lambda sql: [str(row[0]) for row in connection.execute(sql)],
            execute=connection.executescript,
        )
        connection.close()
