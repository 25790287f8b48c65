"""Keeping a sandbox's files and not its memory."""

import json
import random

import e2b
import e2b_code_interpreter
import pytest
from e2b import Sandbox, SandboxState
from support import Server, eventually, thawbox

BOOT_ID = "/proc/sys/kernel/random/boot_id"

CHANGES = """set -e
cd /usr/share; mkdir -p own/deep; echo 1 >own/deep/file; ln own/deep/file own/twin; mkfifo own/pipe
ln -s deep own/link; chown -h user own/link own/deep; chmod 2750 own/deep; chmod 4755 own/twin
touch -d 2001-01-01 own/deep/file own/deep; head -c 30M /dev/urandom >own/large
echo more >>/etc/passwd; chmod 700 /usr/share; rm /usr/bin/tac; mv /usr/bin/seq /usr/bin/moved
rm /usr/bin/nl; mkdir /usr/bin/nl; echo x >/usr/bin/nl/inner
cd /usr/lib/python3*/email; rm -r mime; echo x >mime; cd ..; rm -r xml; mkdir xml; touch xml/new
echo kept >/tmp/note; echo dropped >/dev/shm/note"""

DESCRIBE = """cd /; find / -xdev ! -path '/proc' ! -path /sys ! -path /dev \\
    \\( -type d -printf '%p %m %u %g %T@\\n' -o -printf '%p %y %m %u %g %T@ %s %l\\n' \\) | sort
cksum /etc/passwd /usr/bin/moved /usr/share/own/large; stat -c %h /usr/share/own/twin"""


def as_root(box, script):
    return box.commands.run(script, user="root").stdout


def leftovers(home, server):
    return list((home / "nodes" / server.node).glob("paused/*/reboot-*"))


def test_every_file_stays_and_nothing_else(home):
    secret = random.Random(1).randbytes(32).hex()
    with Server() as first:
        box = e2b_code_interpreter.Sandbox.create(envs={"A": "1"})
        as_root(box, CHANGES)
        box.run_code(f"x = '{secret}'")
        box.commands.run("sleep 600", background=True, timeout=0)
        boot, files = box.files.read(BOOT_ID), as_root(box, DESCRIBE)
        box.pause(keep_memory=False)
        stored = [it for it in (home / "nodes" / first.node).rglob("*") if it.is_file()]
        assert [it for it in stored if secret.encode() in it.read_bytes()] == []
        assert not leftovers(home, first)
    with Server(node=first.node):
        box = e2b_code_interpreter.Sandbox.connect(box.sandbox_id)
        assert box.commands.list() == [] and "sleep" not in as_root(box, "cat /proc/*/comm")
        assert set(as_root(box, DESCRIBE).splitlines()) == set(files.splitlines())
        assert box.files.read(BOOT_ID) != boot and not box.files.exists("/dev/shm/note")
        assert box.run_code("x").error.name == "NameError" and as_root(box, "echo $A") == "1\n"
        box.pause(keep_memory=False)
        assert set(as_root(box.connect(), DESCRIBE).splitlines()) == set(files.splitlines())


def test_the_boot_id_lasts_through_a_pause_but_not_into_a_copy(server):
    with Sandbox.create() as box:
        boot = box.files.read(BOOT_ID)
        for _ in range(2):
            box.pause()
            assert box.connect().files.read(BOOT_ID) == boot
        assert len({it.files.read(BOOT_ID) for it in (box, *box.fork(count=2))}) == 3


def test_the_limits_stay_and_the_files_still_count(server):
    made = thawbox("create", "--remote", server.url, "-m", "64M", "--disk", "100M").out.strip()
    box = Sandbox.connect(made)
    box.commands.run("head -c 90M /dev/urandom | tee big | cksum >sum")
    box.pause(keep_memory=False)
    box.connect().commands.run("cksum <big | cmp - sum")
    with pytest.raises(e2b.CommandExitException, match="No space left"):
        box.commands.run("head -c 20M /dev/urandom >more")
    assert box.get_info().memory_mb == 64 and box.kill()


def test_a_timeout_a_resume_and_a_snapshot_can_drop_it_too(server, home):
    def start(**options):
        box = Sandbox.create(**options)
        box.commands.run("echo 1 >note; exec sleep 600", background=True, timeout=0)
        eventually(lambda: box.files.exists("note") and box.files.read("note"))
        return box

    timed = start(lifecycle={"on_timeout": {"action": "pause", "keep_memory": False}})
    timed.set_timeout(0)
    eventually(lambda: timed.get_info().state == SandboxState.PAUSED)
    resumed, source = start(), start()
    resumed.pause()
    assert server.ask(f"/sandboxes/{resumed.sandbox_id}/connect", {"memory": False}).status == 201
    stored = server.ask(f"/sandboxes/{source.sandbox_id}/snapshots", {"memory": False})
    for box in (timed.connect(), resumed, Sandbox.create(json.loads(stored.body)["snapshotID"])):
        assert box.files.read("note") == "1\n" and "sleep" not in as_root(box, "cat /proc/*/comm")
        box.pause()
        assert box.connect().files.read("note") == "1\n" and box.kill()
    assert len(source.commands.list()) == 1 and not leftovers(home, server)


def test_sparse_files_keep_their_holes(server):
    make = """set -e; cd /tmp; put() { dd of=$1 oflag=seek_bytes seek=$2 conv=notrunc status=none; }
    truncate -s 1T empty huge; echo middle | put huge 500G; ln huge twin
    seq 100000 >mixed; seq 9000 | put mixed 3000001; echo end | put mixed 9000001
    truncate -s 5M /usr/bin/tac; echo far | put /usr/bin/nl 2M
    python3 -c 'import os; os.setxattr("mixed", "user.e2b.kind", b"sparse")'"""
    describe = """cd /tmp; stat -c '%n %s %b %h' empty huge twin mixed
    cksum mixed /usr/bin/tac /usr/bin/nl; dd if=huge iflag=skip_bytes skip=500G bs=6 count=1"""
    with Sandbox.create() as box:
        as_root(box, make)
        before = as_root(box, describe)
        assert before.startswith(f"empty {1 << 40} 0 1\n") and before.endswith("middle")
        box.pause(keep_memory=False)
        assert as_root(box.connect(), describe) == before
        assert box.files.get_info("/tmp/mixed").metadata == {"kind": "sparse"}


def test_a_pause_that_fails_loses_nothing(server):
    box = Sandbox.create(lifecycle={"on_timeout": {"action": "pause", "keep_memory": False}})
    # No archive can hold a path that is longer than Linux's longest.
    box.commands.run("mkdir -p deep/$(printf '%0200d/' $(seq 25))")
    reader = box.commands.run("head -n 1", background=True, stdin=True)
    with pytest.raises(e2b.SandboxException, match="deep.*too long"):
        box.pause(keep_memory=False)
    box.commands.send_stdin(reader.pid, "alive\n")
    assert reader.wait().stdout == "alive\n"
    box.set_timeout(0)
    eventually(lambda: box.get_info().state == SandboxState.PAUSED)
    assert b"so it is kept" in server.ask(f"/v2/sandboxes/{box.sandbox_id}/logs").body
    assert box.connect().files.exists("deep") and box.kill()


def test_volumes_are_mounted_again_and_an_overlay_is_not_lost(tmp_path):
    with Server(f"--volume={tmp_path}:out:rw", f"--volume={tmp_path}:scratch:overlay"):
        box = Sandbox.create(volume_mounts={"/v": "out"})
        box.files.write("/v/one", "1")
        box.pause(keep_memory=False)
        box.connect().commands.run("cp /v/one /v/two")
        assert (tmp_path / "two").read_text() == "1"
        with pytest.raises(e2b.SandboxException, match="overlay"):
            Sandbox.create(volume_mounts={"/v": "scratch"}).pause(keep_memory=False)
