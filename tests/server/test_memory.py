"""Memory that comes back, what is said when it runs out, and E2B's metrics."""

import asyncio
import datetime
import json
import os
import time

import e2b
import pytest
from e2b_code_interpreter import Sandbox
from mcp import ClientSession, StdioServerParameters, stdio_client
from support import COMMAND, eventually, thawbox
from test_resources import MIB, memory, warm_server, workers_memory

import thawbox as package

SLACK = 32 * MIB
HOG = "held = []\nwhile True: held.append(b'x' * 1_000_000)"
# A 64 KiB piece of each MiB stays, so that no huge page is wholly free.
FILL = """import mmap, os, zlib
m = mmap.mmap(-1, 200 << 20, mmap.MAP_PRIVATE)
for n in range(200): m.write(os.urandom(4096) * 256)
digest = lambda: zlib.crc32(b''.join(m[n << 20:(n << 20) + 65536] for n in range(200)))
digest()"""
PUNCH = "for n in range(200): m.madvise(mmap.MADV_DONTNEED, (n << 20) + 65536, (1 << 20) - 65536)"
KEPT = 200 * 65536


def create(server, **fields) -> Sandbox:
    return Sandbox.connect(json.loads(server.ask("/sandboxes", fields).body)["sandboxID"])


def value(box: Sandbox, code: str) -> str:
    execution = box.run_code(code)
    assert execution.error is None, execution.error
    return execution.text


def test_what_a_command_used_comes_back_though_a_timer_ticks():
    with warm_server() as server, Sandbox.create() as box:
        box.commands.run("while sleep 0.2; do :; done", background=True, timeout=0)
        before = workers_memory(server)
        box.commands.run("python3 -c \"b'x' * (400 << 20)\"")
        assert workers_memory(server) > before + 300 * MIB
        eventually(lambda: workers_memory(server) < before + SLACK)
        check = "python3 -c 'print(bytearray(300 << 20).count(0) >> 20)'"
        assert box.commands.run(check).stdout == "300\n"


def test_parts_of_blocks_come_back_before_and_after_a_pause():
    with warm_server() as server, Sandbox.create() as box:
        value(box, "1")
        most = workers_memory(server) + KEPT + SLACK
        for is_resumed in (False, True):
            digest = value(box, FILL)
            if is_resumed:
                box.pause()
                box.connect()
                value(box, "for n in range(0, len(m), 4096): m[n] = m[n]")
            assert workers_memory(server) > most + 100 * MIB
            value(box, PUNCH)
            eventually(lambda: workers_memory(server) < most)
            box.pause()
            box.connect()
            assert value(box, "digest()") == digest
            assert value(box, "m[65536:1 << 20].count(0)") == str(MIB - 65536)
            assert value(box, "m.close(); bytearray(200 << 20).count(0) >> 20") == "200"


def test_a_python_sandbox_gives_memory_back_and_a_snapshot_does_not_keep_it():
    with package.Sandbox(jail=False) as box:
        before = memory(os.getpid(), "RssAnon")
        box.run("head -c 200M /dev/urandom >/dev/shm/f").check()
        assert memory(os.getpid(), "RssAnon") > before + 150 * MIB
        box.snapshot("heavy")
        box.run("rm /dev/shm/f").check()
        eventually(lambda: memory(os.getpid(), "RssAnon") < before + SLACK)
        box.snapshot("light")
    [stored] = json.loads(thawbox("inspect", "--json", "light").out)["snapshots"].values()
    assert stored["own_bytes"] + stored["shared_bytes"] < 64 * MIB < stored["zero_bytes"]
    assert thawbox("run", "-T", "light", "ls", "/dev/shm").out == ""
    thawbox("rm", "heavy", "light")


def test_metrics_follow_present_use_within_the_times_asked_for(server):
    with Sandbox.create() as box:
        value(box, "import time; x = b'x' * (200 << 20); _ = open('f', 'wb').write(x[:50 << 20])")
        time.sleep(1)
        value(box, "end = time.time() + 1.2\nwhile time.time() < end: pass")
        busy = box.get_metrics()[-1]
        value(box, "del x; import os; os.remove('f')")
        time.sleep(2)
        middle = datetime.datetime.fromtimestamp(int(time.time()) - 1, datetime.UTC)
        calm = box.get_metrics()[-1]
        assert busy.mem_used > calm.mem_used + 190 * MIB and busy.mem_total == 1024 * MIB
        assert busy.disk_used >= 50 * MIB > 10 * calm.disk_used and busy.disk_total == 10240 * MIB
        assert busy.cpu_used_pct > calm.cpu_used_pct

        box.pause()
        history = box.get_metrics()
        assert any(it.mem_used > 200 * MIB for it in history)
        early, late = box.get_metrics(end=middle), box.get_metrics(start=middle)
        assert early[0] == history[0] and early[-1].timestamp.timestamp() < middle.timestamp() + 1
        assert late[-1] == history[-1] and late[0].timestamp >= middle
        assert server.ask(f"/sandboxes/{box.sandbox_id}/metrics?start=soon").status == 400


def test_e2bs_commands_and_code_are_told_of_the_limit(server):
    told = "ran out of its 128M of memory, and python3 was killed; raise the limit with `memoryMB`"
    with create(server, memoryMB=128) as box:
        box.files.write("/tmp/hog.py", HOG)
        with pytest.raises(e2b.CommandExitException) as failure:
            box.commands.run("exec python3 /tmp/hog.py")
        assert told in failure.value.stderr and told in failure.value.error
        assert told in box.commands.run("python3 /tmp/hog.py; true").stderr
        assert told in "".join(box.run_code("!python3 /tmp/hog.py").logs.stderr)
        assert told in box.run_code(HOG).error.value


def test_each_other_front_end_names_its_own_option(server):
    told = "ran out of its 128M of memory, and python3 was killed; raise the limit with "
    job = {"code": HOG, "memory": "128M"}
    assert told + "the request's `memory`" in json.loads(server.ask("/v1/run", job).body)["advice"]
    result = json.loads(thawbox("batch", stdin=json.dumps(job).encode()).out)
    assert told + "the job's `memory`, or --memory" in result["advice"]
    with package.Sandbox(memory="128M") as box, pytest.raises(package.Failed) as failure:
        box.eval(HOG).check()
    assert told + "the `memory` argument" in str(failure.value)

    async def through_mcp():
        mcp = StdioServerParameters(command=COMMAND, args=["mcp", "-m128M"], env=dict(os.environ))
        with open(os.devnull, "w") as log:
            async with stdio_client(mcp, log) as streams, ClientSession(*streams) as session:
                await session.initialize()
                command = f'python3 -c "{HOG}"; true'
                calls = [("run_code", {"code": HOG}), ("run_command", {"command": command})]
                return [(await session.call_tool(*call)).content[0].text for call in calls]

    assert all(told + "--memory, on the command line" in it for it in asyncio.run(through_mcp()))
