"""End-to-end tests with real clients and servers. `make test-clients` installs and runs them."""

import os
import shutil
import socket
import tempfile
from pathlib import Path

import pytest
from support import COMMAND, Server, thawbox

pytest_plugins = ["support.services"]


@pytest.fixture(scope="session", autouse=True)
def home():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run these with scripts/offline"
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith(("AWS_", "E2B_", "OPENAI_")):
            del os.environ[name]
    path = Path(tempfile.mkdtemp(dir=Path(COMMAND).parent, prefix="store-"))
    os.environ["THAWBOX_HOME"] = str(path)
    thawbox("run", "true")
    yield path
    shutil.rmtree(path)


@pytest.fixture(scope="session")
def full(home):
    """A template with Node, git, pytest, pip and matplotlib."""
    packages = ["git", "python3-pytest", "python3-matplotlib", "python3-pip-whl"]
    thawbox("build", "full", "--with", "node", *(f"--with-package={it}" for it in packages))
    return "full"


@pytest.fixture(scope="session")
def notebook(home):
    """A template with IPython, pandas and matplotlib."""
    packages = ["python3-ipython", "python3-pandas", "python3-matplotlib"]
    thawbox("build", "notebook", *(f"--with-package={it}" for it in packages))
    return "notebook"


@pytest.fixture(scope="module")
def server():
    with Server() as server:
        yield server
