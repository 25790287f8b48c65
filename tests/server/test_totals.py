"""A server keeps all its sandboxes within its totals for memory and for disk."""

import contextlib
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import e2b
import pytest
from e2b_code_interpreter import Sandbox
from support import Server, eventually, thawbox
from test_memory import HOG, create, value
from test_resources import MIB, workers_memory
from test_server import running

TOTAL = 400 * MIB


def small_server(*options: str) -> Server:
    thawbox("eval", "-c", "")
    return Server(*options or ("--total-memory", str(TOTAL)))


def gauge(server: Server, name: str, kind: str) -> int:
    lines = server.ask("/metrics").body.decode().splitlines()
    return next(int(it.split()[1]) for it in lines if it.startswith(f'{name}{{kind="{kind}"}}'))


@contextlib.contextmanager
def never_far_past_its_total(server: Server):
    """The margin is for a busy test host, where the server's watcher may wait for a core."""
    seen, is_done = [], threading.Event()

    def watch():
        while not is_done.wait(0.01):
            with contextlib.suppress(OSError):
                seen.append(workers_memory(server))

    with ThreadPoolExecutor() as threads:
        threads.submit(watch)
        try:
            yield
        finally:
            is_done.set()
    assert TOTAL // 2 < max(seen) < TOTAL + 200 * MIB


def test_the_totals_come_from_the_host_and_bad_ones_are_refused(server):
    with open("/proc/meminfo") as meminfo:
        whole = int(meminfo.readline().split()[1]) << 10
    assert 0 < gauge(server, "thawbox_memory_bytes", "total") < whole
    assert gauge(server, "thawbox_disk_bytes", "total") > 0
    assert "--total-memory" in thawbox("serve", "--total-memory", "1M", status=125).err


def test_many_idle_sandboxes_fit_and_past_the_total_new_ones_are_refused():
    with small_server() as server:
        boxes = [Sandbox.create() for _ in range(12)]
        refusal = server.ask("/sandboxes", {"memoryMB": 2048})
        assert refusal.status == 400 and b"--total-memory" in refusal.body

        # A client waits for this command, so its sandbox is not paused.
        size = TOTAL * 94 // 100 - gauge(server, "thawbox_memory_bytes", "used") - 8 * MIB
        boxes[0].commands.run(
            f"python3 -c \"x = b'x' * {size}; input()\"", background=True, stdin=True, timeout=0
        )
        eventually(lambda: server.ask("/v1/run", {"command": ["true"]}).status == 429)
        with pytest.raises(e2b.RateLimitException, match="raise --total-memory"):
            Sandbox.create()
        copies = json.loads(server.ask(f"/sandboxes/{boxes[1].sandbox_id}/fork", {}).body)
        assert copies[0]["error"]["code"] == 429
        boxes[2].pause()
        assert server.ask(f"/sandboxes/{boxes[2].sandbox_id}/connect", {}).status == 429

        boxes[0].kill()
        eventually(lambda: server.ask("/v1/run", {"command": ["true"]}).status == 200)


def test_idle_sandboxes_make_room_and_lose_nothing():
    with small_server() as server:
        fill = "import os, zlib; x = os.urandom(4096) * ({} << 8); zlib.crc32(x)".format
        oldest, idle, busy = (Sandbox.create() for _ in range(3))
        value(oldest, fill(20))
        digest = value(idle, fill(180))
        time.sleep(1.1)
        with never_far_past_its_total(server):
            value(busy, fill(240))
        assert running(server) == 1 and idle.get_info().state == e2b.SandboxState.RUNNING
        oldest.pause()
        assert oldest.get_info().state == e2b.SandboxState.PAUSED
        assert value(idle, "zlib.crc32(x)") == digest


def test_hogs_lose_their_process_and_nothing_else():
    with small_server() as server, never_far_past_its_total(server):
        bystander, *boxes = [create(server) for _ in range(3)]
        value(bystander, "x = 5")
        with ThreadPoolExecutor() as threads:
            cells = [threads.submit(box.run_code, HOG) for box in boxes]
            run = json.loads(server.ask("/v1/run", {"code": HOG}).body)
        assert run["outcome"] == "out_of_memory" and "--total-memory" in run["advice"]
        assert all("--total-memory" in cell.result().error.value for cell in cells)
        assert [value(box, "6 * 7") for box in boxes] == ["42", "42"]
        assert value(bystander, "x") == "5"


def test_a_kernel_that_takes_ram_behind_its_own_back_is_ended():
    # A program can reach its kernel's map of RAM. This one has the host add some, and fills it.
    code = """if 1:
        import ctypes
        DIRECT_MAP, GROW, RAM = 0xffff_9000_0000_0000, 0x20_0018, 32 << 30
        for _ in range(10): ctypes.memmove(DIRECT_MAP + GROW, bytes(8), 8)
        for at in range(128, 1024): ctypes.memset(DIRECT_MAP + RAM + (at << 20), 1, 1 << 20)"""
    with small_server() as server, never_far_past_its_total(server):
        run = json.loads(server.ask("/v1/run", {"code": code}).body)
        assert "--total-memory" in run.get("error", "") + run.get("advice", ""), run
        eventually(lambda: workers_memory(server) < 100 * MIB)
        assert server.ask("/v1/run", {"command": ["true"]}).status == 200


def test_writers_share_the_total_for_disk_and_get_enospc():
    with small_server("--total-disk", "200M") as server:
        first, second = (create(server, memoryMB=64) for _ in range(2))
        write = "head -c 150M /dev/zero >/tmp/file"
        first.commands.run(write)
        with pytest.raises(e2b.CommandExitException, match="No space left") as failure:
            second.commands.run(write)
        assert "--total-disk" in failure.value.stderr
        assert 190 * MIB < gauge(server, "thawbox_disk_bytes", "used") <= 200 * MIB
        refusal = server.ask("/sandboxes", {})
        assert refusal.status == 429 and b"--total-disk" in refusal.body
        refusal = server.ask(f"/sandboxes/{first.sandbox_id}/snapshots", {})
        assert refusal.status == 507 and b"--total-disk" in refusal.body

        first.commands.run("rm /tmp/file")
        second.commands.run("head -c 100M /dev/urandom >/tmp/file")
        second.pause()
        eventually(lambda: 90 * MIB < gauge(server, "thawbox_disk_bytes", "used") < 150 * MIB)
        with pytest.raises(e2b.CommandExitException, match="No space left"):
            first.commands.run(write)
        second.kill()
        eventually(lambda: first.commands.run(write + "; echo $?").stdout == "0\n")


def test_a_snapshot_that_is_removed_counts_while_it_is_used_and_nobody_is_killed_for_it():
    with small_server("--total-disk", "300M") as server:
        original = create(server, memoryMB=64)
        original.commands.run("head -c 100M /dev/urandom >/tmp/old")
        name = original.create_snapshot().snapshot_id
        copy = Sandbox.create(name)
        original.kill()
        Sandbox.delete_snapshot(name)
        time.sleep(1.5)
        assert gauge(server, "thawbox_disk_bytes", "used") > 85 * MIB
        # The old file's pages are the snapshot's, so new ones in their place need room too.
        overwrite = "dd if=/dev/zero of=/tmp/old bs=1M count=100 conv=notrunc"
        done = copy.commands.run(f"cat /dev/zero >/tmp/new; {overwrite}; echo $?")
        assert done.stdout == "1\n" and "--total-disk" in done.stderr
