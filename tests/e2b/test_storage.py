"""What a server stores of its sandboxes, and what it does when it cannot."""

import contextlib
import hashlib
import json
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import e2b
import pytest
from e2b import Sandbox, SandboxState
from support import Server, eventually, thawbox

MIB = 1 << 20


def room_taken(folder):
    """Files with several names count once."""
    return int(subprocess.check_output(["du", "-sB1", folder]).split()[0])


def workers_of(server):
    children = Path(f"/proc/{server.process.pid}/task").glob("*/children")
    return [int(pid) for file in children for pid in file.read_text().split()]


def private_memory(pids):
    lines = (line for pid in pids for line in open(f"/proc/{pid}/smaps_rollup"))
    return sum(int(line.split()[1]) << 10 for line in lines if line.startswith("Anonymous:"))


@pytest.fixture
def store(home, tmp_path, monkeypatch):
    """A store with `default`, on a small file system of its own."""
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=512m", "store", tmp_path], check=True)
    try:
        (tmp_path / "templates").mkdir()
        subprocess.run(["cp", "-a", home / "templates/default", tmp_path / "templates"], check=True)
        monkeypatch.setenv("THAWBOX_HOME", str(tmp_path))
        yield tmp_path
    finally:
        subprocess.run(["umount", "--lazy", tmp_path], check=True)


def fill(store):
    with contextlib.suppress(OSError), open(store / "ballast", "wb", buffering=0) as ballast:
        while True:
            ballast.write(bytes(MIB))
    assert os.statvfs(store).f_bavail == 0
    return store / "ballast"


def test_a_pause_stores_what_changed_and_resumed_sandboxes_share(store):
    before = room_taken(store)
    with Server() as first:
        boxes = [Sandbox.create() for _ in range(12)]
        boxes += boxes[0].fork(count=7)
        boxes += boxes[-1].fork(count=1)
        for number, box in enumerate(boxes):
            box.files.write("number", str(number))
        boxes[1].create_snapshot()
        first.process.terminate()
        assert first.process.wait() == 0

    for _ in range(2):
        with Server(node=first.node) as server:
            for number, box in enumerate(boxes):
                assert Sandbox.connect(box.sandbox_id).files.read("number") == str(number)
            assert len(workers_of(server)) == 2
            assert private_memory(workers_of(server)) < len(boxes) * 4 * MIB
            server.process.terminate()
            assert server.process.wait() == 0
        assert room_taken(store) - before < len(boxes) * 2 * MIB


def io_of(pid: int, counter: str) -> int:
    lines = Path(f"/proc/{pid}/io").read_text().splitlines()
    return int(dict(line.split(": ") for line in lines)[counter])


def test_the_fiftieth_pause_or_fork_costs_what_the_first_does(store: Path) -> None:
    with Server() as first:
        box, digest, written = Sandbox.create(), hashlib.md5(), []
        for number in range(50):
            box.files.write(f"{number:02}", data := os.urandom(MIB))
            digest.update(data)
            before = io_of(first.process.pid, "wchar")
            if number % 5 == 3:
                box, parent = box.fork(count=1)[0], box
                parent.kill()
            else:
                box.pause()
                box.connect()
            written.append(io_of(first.process.pid, "wchar") - before)
            assert private_memory(workers_of(first)) < 24 * MIB
        # Now and then a step also merges up to 24 MiB of earlier layers.
        assert min(written) > MIB and max(written) < (6 + 24) * MIB, written
        assert sum(written) < 6 * MIB * len(written), written
        box.pause()
        folder = store / "nodes" / first.node / "paused"
        assert len(list(folder.glob("templates/*/*.layer"))) <= 32
        assert not list(folder.glob("templates/*/*.snap.flat")) + list(folder.glob("staging/*"))
    with Server(node=first.node):
        printed = Sandbox.connect(box.sandbox_id).commands.run("cat ?? | md5sum").stdout
        assert printed.split()[0] == digest.hexdigest()


def test_a_pause_that_a_crash_met_counts_only_if_it_is_whole(store: Path) -> None:
    with Server() as first:
        boxes = {fate: Sandbox.create() for fate in ("whole", "record", "snapshot", "older")}
        for box in boxes.values():
            box.files.write("kept", "yes")
            box.pause()
    paused = store / "nodes" / first.node / "paused"
    for fate, box in boxes.items():
        folder = paused / "templates" / box.sandbox_id
        build = json.loads((folder / "manifest.json").read_text())["build"] + (fate == "older")
        record = paused / "records" / f"{box.sandbox_id}.json"
        record = record.rename(record.with_suffix(f".{build}.pending"))
        if fate == "record":
            os.truncate(record, 20)
        if fate == "snapshot":
            with next(folder.glob("live-*.snap")).open("r+b") as file:
                os.pwrite(file.fileno(), os.urandom(4096), 8192)
    with Server(node=first.node):
        whole = boxes["whole"].sandbox_id
        assert [it.name for it in paused.glob("records/*")] == [f"{whole}.json"]
        assert [it.name for it in paused.glob("templates/*")] == [whole]
        assert Sandbox.connect(whole).files.read("kept") == "yes"


def test_pauses_share_one_copy_of_a_template_that_was_removed(store):
    with Server():
        boxes = [Sandbox.create() for _ in range(3)]
        thawbox("rm", "default")
        for box in boxes:
            box.pause()
        images = list(store.glob("nodes/*/paused/templates/*/*.erofs"))
        assert len(images) == 3 and len({it.stat().st_ino for it in images}) == 1
        assert boxes[0].connect().commands.run("echo hi").stdout == "hi\n"


def test_gc_clears_what_a_killed_server_left(store):
    with Server() as first:
        kept, resumed = Sandbox.create(), Sandbox.create()
        for box in (kept, resumed):
            box.commands.run("head -c 4M /dev/urandom >noise")
            box.pause()
        resumed.connect()
        paused = store / "nodes" / first.node / "paused"
        # As a pause leaves them that is killed before it is whole.
        (paused / "staging/half").mkdir()
        (paused / "locks/half").touch()
        (paused / "staging/half/snapshot").write_bytes(os.urandom(MIB))
        assert thawbox("gc").out == "freed 1M\n"
        assert resumed.commands.run("wc -c <noise").stdout == f"{4 * MIB}\n"
        assert (paused / "templates" / resumed.sandbox_id).exists()
    (paused / "records/.tmpHalf").touch()
    before = room_taken(store)
    assert thawbox("gc").out.startswith("freed 4.") and before - room_taken(store) > 4 * MIB
    left = {
        it.stem for kind in ("staging", "templates", "records") for it in paused.glob(f"{kind}/*")
    }
    assert left == {kept.sandbox_id}
    with Server(node=first.node):
        assert (
            Sandbox.connect(kept.sandbox_id).commands.run("wc -c <noise").stdout == f"{4 * MIB}\n"
        )


def test_a_disk_comes_through_a_pause_a_fork_and_a_restart():
    check = "cksum <big | cmp - sum && df -BM --output=size . | tail -1"
    with Server("--max-disk", "20G") as first:
        refused = thawbox("create", "--remote", first.url, "--disk", "21G", status=125)
        assert "--max-disk" in refused.err
        made = thawbox("create", "--remote", first.url, "-m", "64M", "--disk", "80M")
        box = Sandbox.connect(made.out.strip())
        box.commands.run("head -c 60M /dev/urandom | tee big | cksum >sum")
        (copy,) = box.fork(count=1)
        box.pause()
        copy.pause()
    with Server(node=first.node):
        for resumed in (Sandbox.connect(it.sandbox_id) for it in (box, copy)):
            assert resumed.commands.run(check).stdout.strip() == "80M"


def test_a_sandbox_that_cannot_be_paused_runs_on_until_it_can(store):
    with Server() as server:
        box = Sandbox.create(lifecycle={"on_timeout": "pause"})
        box.files.write("kept", "yes")
        ballast = fill(store)
        with pytest.raises(e2b.SandboxException, match="No space left"):
            box.pause()
        box.set_timeout(1)
        eventually(lambda: "cannot pause a sandbox yet" in server.logged())
        assert box.files.read("kept") == "yes"
        ballast.unlink()
        eventually(lambda: box.get_info().state == SandboxState.PAUSED)
        assert box.connect().files.read("kept") == "yes"


@pytest.mark.parametrize("step", [Sandbox.create_snapshot, Sandbox.pause])
def test_requests_at_once_keep_to_the_limit_on_what_is_stored(step):
    with Server("--max-stored", "2"), ThreadPoolExecutor(8) as threads:
        boxes = [Sandbox.create() for _ in range(8)]
        tries = [threads.submit(step, box) for box in boxes]
        refusals = [str(it.exception()) for it in tries if it.exception()]
        assert len(refusals) == 6 and all("--max-stored" in it for it in refusals)


def test_a_server_that_stops_on_a_full_disk_waits_for_room(store):
    with Server("--drain", "5m") as first:
        box = Sandbox.create()
        box.files.write("kept", "yes")
        ballast = fill(store)
        first.process.terminate()
        eventually(lambda: "cannot store a sandbox" in first.logged())
        ballast.unlink()
        assert first.process.wait() == 0
    with Server(node=first.node):
        assert Sandbox.connect(box.sandbox_id).files.read("kept") == "yes"


@pytest.mark.parametrize("drain", ["1s", "5m"])
def test_a_server_names_the_sandboxes_that_it_loses(store, drain):
    with Server("--drain", drain) as server:
        safe, *doomed = (Sandbox.create() for _ in range(3))
        safe.pause()
        fill(store)
        server.process.terminate()
        if drain == "5m":
            eventually(lambda: server.logged().count("cannot store a sandbox") >= 2)
            server.process.send_signal(signal.SIGINT)
        assert server.process.wait() == 125
        last = server.logged().splitlines()[-1]
    assert last.startswith("thawbox: 2 of 2 sandboxes are lost") and "No space left" in last
    assert all(box.sandbox_id in last for box in doomed) and safe.sandbox_id not in last
