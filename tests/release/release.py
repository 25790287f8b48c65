"""What the release has stored opens, whole, in today's build. `make test-release` runs this."""

import json
import os
import shutil
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
import support
from e2b import Sandbox, SandboxException
from e2b_code_interpreter import Sandbox as Notebook
from support import Server, thawbox

RELEASED = os.environ["THAWBOX_RELEASED"]

# Counts the requests that it has had, so only the very same process gives the right answer.
COUNTER = """
import itertools, socket
with socket.create_server(("127.0.0.1", 8000)) as server:
    for count in itertools.count(1):
        with server.accept()[0] as client:
            client.sendall(b"%d\\n" % count)
"""
ASK = "until cat </dev/tcp/127.0.0.1/8000; do sleep 0.1; done 2>/dev/null"


def store_templates(folder):
    (folder / "counter.py").write_text(COUNTER)
    step = "echo built >/mark; chown 7:8 /mark; chmod 640 /mark; ln -s mark /link"
    options = ["-m", "512M", "-e", "WHO=release", "-w", "/work", "--preload", "decimal"]
    thawbox("build", "built", *options, "--copy-in", f"{folder}/counter.py:/", "--run", step)
    thawbox("build", "packed", "--from", "template:built", "--compress")
    start = f"python3 /counter.py >/dev/null 2>&1 & echo live >note; {ASK}"
    assert thawbox("run", "-T", "built", "--snapshot", "live", "bash", "-c", start).out == "1\n"
    for name in ("built", "live"):
        thawbox("export", name, folder / f"{name}.tar")
        thawbox("push", name, f"file://{folder}/bucket/{name}")


def store_sandboxes():
    with Server() as server:
        paused, running = Notebook.create(envs={"A": "1"}, metadata={"b": "2"}), Sandbox.create()
        paused.run_code("import random; x = 41")
        reader = paused.commands.run("head -n 1", background=True, stdin=True)
        reader.disconnect()
        paused.files.write("note", "paused")
        running.files.write("note", "running")
        snapshot = paused.create_snapshot().snapshot_id
        paused.pause()
        server.process.terminate()
        assert server.process.wait() == 0
    ids = {"paused": paused.sandbox_id, "running": running.sandbox_id}
    return {"node": server.node, "reader": reader.pid, "snapshot": snapshot, **ids}


@pytest.fixture(scope="module")
def stored(home):
    """All of it is made by the release. Today's build then has that store."""
    folder = Path(tempfile.mkdtemp(dir=home.parent, prefix="released-"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("THAWBOX_HOME", str(folder / "store"))
        with pytest.MonkeyPatch.context() as release:
            release.setattr(support, "COMMAND", RELEASED)
            store_templates(folder)
            sandboxes = store_sandboxes()
        thawbox("gc")
        yield SimpleNamespace(folder=folder, **sandboxes)
    shutil.rmtree(folder)


def check_built(name):
    code = "import os, sys; print('decimal' in sys.modules, os.environ['WHO'], os.getcwd())"
    assert thawbox("eval", "-T", name, "-c", code).out == "True release /work\n"
    look = "stat -c '%u:%g %a' /mark; cat /link"
    assert thawbox("run", "-T", name, "sh", "-c", look).out == "7:8 640\nbuilt\n"
    assert json.loads(thawbox("inspect", "--json", name).out)["settings"]["memory"] == 512 << 20


def check_live(name, *options):
    check = thawbox("run", "-T", name, *options, "bash", "-c", f"cat note; {ASK}")
    assert check.out == "live\n2\n"


def test_every_template_is_sound(stored):
    assert thawbox("verify").out == "built: ok\ndefault: ok\nlive: ok\npacked: ok\n"


@pytest.mark.parametrize("name", ["built", "packed"])
def test_a_built_template(stored, name):
    check_built(name)


def test_a_live_template_has_its_process_in_every_place(stored, tmp_path):
    (tmp_path / "policy").write_text('[tools.hi]\nkind = "command"\ncommand = ["echo", "hi"]\n')
    for options in ([], ["--restore=eager"], ["--restore=mmap"], [f"--policy={tmp_path}/policy"]):
        check_live("live", *options)
    line = json.dumps({"command": ["bash", "-c", ASK]}) + "\n"
    results = thawbox("batch", "-T", "live", "-j", "1", stdin=line.encode() * 3).out.splitlines()
    assert [json.loads(it)["stdout"] for it in results] == ["2\n"] * 3
    called = thawbox("run", "-T", "live", f"--policy={tmp_path}/policy", "call-tool", "hi")
    assert "hi" in called.out


def test_the_kernel_of_a_live_template_does_all_that_it_did(stored, tmp_path):
    (tmp_path / "in").write_text("b\na\n")
    copies = [f"--copy-in={tmp_path}/in:note", f"--copy-out=sorted:{tmp_path}/out"]
    thawbox("run", "-T", "live", *copies, "sort", "-o", "sorted", "note")
    assert (tmp_path / "out").read_text() == "a\nb\n"
    assert thawbox("eval", "-T", "live", "-c", "print(input())", stdin=b"text").out == "text\n"
    assert "/dev/" in thawbox("run", "-T", "live", "--tty", "tty").out
    thawbox("run", "-T", "live", "--timeout", "1s", "sleep", "600", status=124)

    assert thawbox("run", "-T", "live", "--snapshot", "later", "bash", "-c", ASK).out == "2\n"
    assert thawbox("run", "-T", "later", "bash", "-c", ASK).out == "3\n"
    thawbox("build", "sealed", "--from", "template:live")
    assert thawbox("run", "-T", "sealed", "cat", "note").out == "live\n"
    thawbox("rm", "later", "sealed")


@pytest.mark.parametrize(
    "words", [("import", "{}/{}.tar"), ("pull", "file://{}/bucket/{}")], ids=["export", "bucket"]
)
def test_what_was_sent_elsewhere(stored, tmp_path, monkeypatch, words):
    monkeypatch.setenv("THAWBOX_HOME", str(tmp_path))
    for name in ("built", "live"):
        thawbox(words[0], words[1].format(stored.folder, name))
    check_built("built")
    check_live("live")


def test_a_servers_sandboxes(stored):
    with Server(node=stored.node) as server:
        assert Sandbox.connect(stored.running).files.read("note") == "running"
        assert Notebook.create(stored.snapshot).run_code("x").text == "41"

        box = Notebook.connect(stored.paused)
        assert box.get_info().metadata == {"b": "2"}
        assert box.run_code("x += 1; x").text == "42"
        assert box.commands.run("echo $A; cat note").stdout == "1\npaused"
        reader = box.commands.connect(stored.reader)
        box.commands.send_stdin(stored.reader, "still here\n")
        assert reader.wait().stdout == "still here\n"
        box.files.write("note", "again")
        fork = box.fork()[0]
        assert Notebook.connect(fork.sandbox_id).run_code("x").text == "42"
        context = box.create_code_context()
        assert box.run_code("lines = !echo {6 * 7}\nlines[0]", context=context).text == "42"
        assert box.run_code("echo $A", language="bash").logs.stdout == ["1\n"]
        server.process.terminate()
        assert server.process.wait() == 0
    with Server(node=stored.node):
        box = Notebook.connect(stored.paused)
        assert (box.run_code("x").text, box.files.read("note")) == ("42", "again")

        watcher = box.files.watch_dir(".", include_entry=True)
        box.commands.run("ln -s note link")
        assert [it.entry.symlink_target for it in watcher.get_new_events()] == ["/home/user/note"]
        with pytest.raises(SandboxException, match="release 0.1.0"):
            box.files.write("note", "refused", metadata={"a": "1"})
        box.pause(keep_memory=False)
        assert box.connect().files.write("new", "", metadata={"a": "1"}).metadata == {"a": "1"}
        assert (box.run_code("6 * 7").text, box.files.read("link")) == ("42", "again")
