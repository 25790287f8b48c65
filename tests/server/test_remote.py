"""`--remote`, and the commands for lasting sandboxes."""

import json
import os
import random
import signal
import subprocess

import pytest
from support import COMMAND, free_port, thawbox


@pytest.mark.parametrize(
    "words",
    [
        ["run", "-e", "A=é", "-w", "/tmp/w", "--", "sh", "-c", "cat; echo $A $PWD >&2; exit 3"],
        ["run", "--timeout", "300ms", "--", "sleep", "60"],
        ["run", "--max-output", "10", "--", "seq", "100"],
        ["run", "--", "no-such-program"],
        ["run", "-T", "no-such-template", "true"],
        [
            "eval",
            "-c",
            "import sys; print(len(sys.stdin.buffer.read()), sys.argv[1:]); 1 / 0",
            "a b",
        ],
    ],
)
def test_it_does_what_a_local_run_does(server, words):
    stdin = random.Random(0).randbytes(300_000)
    here = thawbox(*words, status=None, stdin=stdin)
    there = thawbox(
        words[0], "--remote", server.url, *words[1:], status=here.returncode, stdin=stdin
    )
    assert (there.stdout, there.err) == (here.stdout, here.err)


def test_paths_to_copy_are_the_clients(server, tmp_path):
    (tmp_path / "in/sub").mkdir(parents=True)
    (tmp_path / "in/sub/tool").write_bytes(b"#!/bin/sh\nprintf '\\377' >made\n")
    (tmp_path / "in/sub/tool").chmod(0o755)
    (tmp_path / "in/link").symlink_to("sub/tool")
    copies = ["-w", "work", "--copy-in", "in:.", "--copy-out", ".:out"]
    result = thawbox("run", "--remote", server.url, "--json", *copies, "./link", cwd=tmp_path)
    assert json.loads(result.out)["outcome"] == "exited"
    assert (tmp_path / "out/made").read_bytes() == b"\xff"
    assert os.readlink(tmp_path / "out/link") == "sub/tool" and os.access(
        tmp_path / "out/link", os.X_OK
    )
    assert (
        "--force"
        in thawbox("run", "--remote", server.url, *copies, "true", cwd=tmp_path, status=125).err
    )


def test_a_signal_reaches_the_command(server):
    script = "trap 'echo caught; exit 9' INT; echo ready; sleep 600 & wait"
    words = [COMMAND, "run", "--remote", server.url, "--", "bash", "-c", script]
    with subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as client:
        assert client.stdout.readline() == b"ready\n"
        client.send_signal(signal.SIGINT)
        assert (client.stdout.read(), client.wait()) == (b"caught\n", 9)


def test_a_batch(server):
    lines = [json.dumps({"id": n, "code": f"print({n} * 2)"}) for n in range(20)]
    lines += ["junk", '{"id": "x", "command": ["nothing"]}']
    done = thawbox(
        "batch", "--remote", server.url, "-j", "4", stdin="\n".join(lines).encode(), status=125
    )
    results = [json.loads(line) for line in done.out.splitlines()]
    assert [(it["id"], it["stdout"]) for it in results[:20]] == [
        (n, f"{n * 2}\n") for n in range(20)
    ]
    assert [(it["id"], it["line"], it["outcome"]) for it in results[20:]] == [
        (None, 21, "error"),
        ("x", 22, "error"),
    ]


def test_mistakes(server):
    for command in ("run", "batch"):
        assert (
            "--policy"
            in thawbox(command, "--remote", server.url, "--policy", "p", "x", status=2).err
        )
    assert "THAWBOX_API_KEY" in thawbox("ps", env={"THAWBOX_API_KEY": "wrong"}, status=125).err
    assert (
        "thawbox serve"
        in thawbox("run", "--remote", f"127.0.0.1:{free_port()}", "true", status=125).err
    )
    assert "ID:PATH" in thawbox("cp", "a", "b", status=125).err


def test_a_lasting_sandbox_from_a_shell(server, tmp_path):
    box = thawbox("create", "-e", "A=1", "-m", "256M").out.strip()
    assert thawbox("ps", "-q").out.split() == [box] and "running" in thawbox("ps").out
    (tmp_path / "a.txt").write_text("text")
    thawbox("cp", tmp_path / "a.txt", f"{box}:/tmp")
    thawbox(
        "exec", box, "sh", "-c", "mkdir d; cat /tmp/a.txt - >d/b; echo $A >>d/b", stdin=b" more "
    )
    thawbox("cp", f"{box}:d", tmp_path / "d")
    assert (tmp_path / "d/b").read_text() == "text more 1\n"
    assert thawbox("exec", "-t", box, "--", "sh", "-c", "tty; exit 4", status=4).out.startswith(
        "/dev/pts/"
    )
    assert "missing" in thawbox("cp", f"{box}:missing", tmp_path / "m", status=125).err
    assert "nothing" in thawbox("kill", "nothing", box, status=125).err
    assert thawbox("ps", "-q").out == ""
    assert box in thawbox("exec", box, "true", status=125).err


def test_stats_come_from_the_server(server):
    words = ["eval", "--remote", server.url, "--stats", "-c", "import os; os.getpgrp()"]
    assert " 1   getpgrp\n" in thawbox(*words, env=server.env).err
    result = json.loads(thawbox(*words, "--json", env=server.env).out)
    assert result["stats"]["syscalls"]["getpgrp"] == 1
