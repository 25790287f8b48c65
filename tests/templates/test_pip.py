"""`build --pip` where the host may not run pip: for a package's source, and an image's Python."""

import os
import tarfile
import zipfile

import pytest
from support import DEBIAN, thawbox, web_server

# It needs no other package to build, and writes into the wheel where it was built.
BACKEND = r"""
import os, socket, zipfile

def build_wheel(folder, *_, **__):
    name = open("NAME").read()
    with socket.socket() as probe:
        reaches = probe.connect_ex(("127.0.0.1", int(os.environ.get("OTHER_PORT", 1)))) == 0
    with zipfile.ZipFile(f"{folder}/{name}-1-py3-none-any.whl", "w") as wheel:
        is_guest = "thawbox" in os.uname().release
        wheel.writestr(f"{name}.py", f"print({name!r}, {is_guest}, {reaches})")
        info = f"{name}-1.dist-info/"
        wheel.writestr(info + "METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        wheel.writestr(info + "WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(info + "RECORD", "")
    return f"{name}-1-py3-none-any.whl"
"""
PROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'


def project(folder, name):
    (folder := folder / name).mkdir(parents=True)
    for file, text in ("NAME", name), ("backend.py", BACKEND), ("pyproject.toml", PROJECT):
        (folder / file).write_text(text)
    return folder


@pytest.fixture
def index(tmp_path):
    """Serves `source`, which has no wheel, and `ready`, which has. Gives pip's settings for it."""
    (files := tmp_path / "files").mkdir()
    with tarfile.open(files / "source-1.tar.gz", "w:gz") as archive:
        archive.add(project(tmp_path, "source"), "source-1")
    with zipfile.ZipFile(files / "ready-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("ready.py", "print('ready')")
        info = "ready-1.dist-info/"
        wheel.writestr(info + "METADATA", "Metadata-Version: 2.1\nName: ready\nVersion: 1\n")
        wheel.writestr(info + "WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(info + "RECORD", "")

    def serve(request):
        name = request.path.strip("/").split("/")[-1]
        if (files / name).is_file():
            return request.reply((files / name).read_bytes(), Content_Type="binary/octet-stream")
        links = "".join(f'<a href="/{it.name}">{it.name}</a>' for it in files.glob(f"{name}-*"))
        request.reply(links.encode(), Content_Type="text/html")

    with web_server(serve) as url:
        settings = tmp_path / "pip.conf"
        settings.write_text(f"[global]\nindex-url = {url}/simple\n")
        yield {"PIP_CONFIG_FILE": str(settings), "PIP_FIND_LINKS": ""}


def test_a_package_without_a_wheel_is_built_in_a_sandbox(index, tmp_path):
    project(tmp_path / "work", "local")
    (tmp_path / "work/lists").mkdir()
    (tmp_path / "work/lists/more.txt").write_text("ready \\\r\n >=1  # a comment\r\n", "utf-16")
    with web_server(lambda request: request.reply(b"", 404)) as other:
        # A stranger's list can open none of the host's own ports.
        unused = f"absent @ {other}/absent-1.tar.gz ; python_version < '3'"
        (tmp_path / "work/lists/all.txt").write_text(f"-r more.txt\n-e ./local\n{unused}\n")
        options = ["--pip", "source", "--requirements", "lists/all.txt"]
        options += ["-e", f"OTHER_PORT={other.rpartition(':')[2]}"]
        thawbox("build", "pip-source", *options, env=index, cwd=tmp_path / "work")
    code = "import source, local, ready, os; print(os.listdir('/tmp'))"
    expected = "source True False\nlocal True False\nready\n[]\n"
    assert thawbox("eval", "-T", "pip-source", "-c", code).out == expected
    thawbox("rm", "pip-source")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make the image of Debian")
def test_an_images_own_python_gets_packages_though_it_has_no_pip(index, tmp_path):
    # With other bytes it is another program than the host's, whichever Debian that is.
    thawbox("build", "pip-image", "--from", DEBIAN, "--run", "echo >>/usr/bin/python3")
    options = ["--from", "template:pip-image", "--pip", "ready"]
    assert "pip install" in thawbox("build", "pip-image", *options, env=index).err
    assert thawbox("eval", "-T", "pip-image", "-c", "import ready").out == "ready\n"
    thawbox("rm", "pip-image")


def test_failures_name_their_cause(index):
    build = ["build", "pip-failed", "--from", "template:default"]

    def fails(*options, **env):
        return thawbox(*build, *options, env=index | env, status=125).err

    assert "No matching distribution found for absent" in fails("--pip", "absent")
    secret = fails(
        "--pip", "source", PIP_EXTRA_INDEX_URL="http://me:hunter2@127.0.0.1:1/", PIP_RETRIES="0"
    )
    assert "holds a password" in secret and "hunter2" not in secret
    assert "pip-failed" not in thawbox("ls", "-q").out
