"""Does the work that each line of input names, and prints its nanoseconds."""

from __future__ import annotations

import functools
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import thawbox

URL = sys.argv[1]
os.environ.update(E2B_API_URL=URL, E2B_SANDBOX_URL=URL, E2B_API_KEY="e2b_0", NO_PROXY="127.0.0.1")


def pool() -> Callable[[], object]:
    one = thawbox.Pool(size=1, jail=False)
    return lambda: expect(one.eval("print(1+1)").stdout_bytes == b"2\n")


def e2b() -> Callable[[], object]:
    from e2b import Sandbox

    def work() -> None:
        box = Sandbox.create()
        expect(box.commands.run("echo 2").stdout == "2\n" and box.kill())

    return work


def burst(count: str) -> Callable[[], object]:
    from e2b import Sandbox

    def start(_: int) -> Sandbox:
        box = Sandbox.create("node")
        expect(box.commands.run("node -v").stdout.startswith("v"))
        return box

    def work() -> None:
        with ThreadPoolExecutor(int(count)) as threads:
            boxes = list(threads.map(start, range(int(count))))
            expect(all(threads.map(lambda box: box.kill(), boxes)))

    return work


def runc() -> Callable[[], object]:
    """The command that E2B's client sends, in runc's default container on the host's /usr."""
    bundle = Path(os.environ["THAWBOX_HOME"], f"bundle-{os.getpid()}")
    (bundle / "rootfs").mkdir(parents=True)
    for name in ("bin", "lib", "lib64"):
        (bundle / "rootfs" / name).symlink_to(f"usr/{name}")
    subprocess.run(["runc", "spec"], cwd=bundle, check=True)
    config = json.loads((bundle / "config.json").read_text())
    config["process"].update(terminal=False, args=["/bin/bash", "-l", "-c", "echo 2"])
    config["mounts"].append({"destination": "/usr", "source": "/usr", "options": ["rbind", "ro"]})
    (bundle / "config.json").write_text(json.dumps(config))
    command = ["runc", "run", "--bundle", str(bundle), bundle.name]
    return lambda: expect(subprocess.check_output(command, stdin=subprocess.DEVNULL) == b"2\n")


def expect(is_right: bool) -> None:
    if not is_right:
        sys.exit("a run gave the wrong answer")


@functools.cache
def prepare(line: str) -> Callable[[], object]:
    name, *arguments = line.split()
    makers: dict[str, Callable[..., Callable[[], object]]]
    makers = {"pool": pool, "e2b": e2b, "burst": burst, "runc": runc}
    return makers[name](*arguments)


for order in sys.stdin:
    work = prepare(order)
    started = time.perf_counter_ns()
    work()
    print(time.perf_counter_ns() - started, flush=True)
