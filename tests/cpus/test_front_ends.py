"""The number of CPUs through the Python package, a batch and the server."""

import json

from e2b import Sandbox as Remote
from support import Server, thawbox

from thawbox import Pool, Sandbox

ON_LAST = """import os, time
os.sched_setaffinity(0, {os.cpu_count() - 1})
while True: open("/tmp/alive", "w").close()"""
IS_ALIVE = "rm -f /tmp/alive; until [ -e /tmp/alive ]; do sleep 0.01; done; nproc"


def test_the_package_and_a_batch():
    with Sandbox(cpus=3) as box, box.fork() as copy, Pool(cpus=2) as pool:
        assert [it.run(["nproc"]).stdout for it in (box, copy, pool)] == ["3\n", "3\n", "2\n"]
    jobs = b'{"command": ["nproc"]}\n{"command": ["nproc"], "cpus": 5}\n'
    results = thawbox("batch", "--cpus", 4, stdin=jobs).out.splitlines()
    assert [json.loads(line)["stdout"] for line in results] == ["4\n", "5\n"]


def test_a_lasting_sandbox_keeps_its_cpus_and_their_work():
    with Server("--max-cpus", "3"):
        assert "--max-cpus" in thawbox("create", "--cpus", 4, status=125).err
        box = Remote.connect(thawbox("create", "--cpus", 3).out.strip())
        box.files.write("busy.py", ON_LAST)
        box.commands.run("python3 busy.py", background=True, timeout=0)
        for _ in range(3):
            assert box.commands.run(IS_ALIVE).stdout == "3\n"
            box.pause()
            box.connect()
        assert box.get_info().cpu_count == 3
        box.pause(keep_memory=False)
        assert box.connect().commands.run("nproc").stdout == "3\n"
