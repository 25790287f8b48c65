"""Calls all that psutil has, and then checks some of its answers against what this program did."""

import inspect
import os
import socket
import subprocess
import threading
import time

import psutil

NEED_ARGUMENTS = {"pid_exists", "wait_procs", "rlimit", "send_signal"}
CHANGE_THE_PROCESS = {"kill", "terminate", "suspend", "resume", "wait"}

me = psutil.Process()
functions = [it for it in psutil.__all__ if inspect.isfunction(getattr(psutil, it))]
methods = [it for it in dir(me) if it[0] != "_" and inspect.ismethod(getattr(me, it))]
for owner, names in (psutil, functions), (me, methods):
    for name in sorted(set(names) - NEED_ARGUMENTS - CHANGE_THE_PROCESS - {"disk_usage"}):
        getattr(owner, name)()
print("called", len(functions) > 20, len(methods) > 30, psutil.disk_usage(".").total > 0)

before = me.io_counters(), me.memory_full_info(), me.num_ctx_switches(), psutil.cpu_stats()
with open("data", "wb", 0) as file, socket.create_server(("127.0.0.1", 0)) as server:
    file.write(bytes(100_000))
    block = bytearray(b"x") * (32 << 20)
    for _ in range(5):
        time.sleep(0.001)
    print("written", me.io_counters().write_chars - before[0].write_chars)
    print("grown", 30 << 20 < me.memory_full_info().uss - before[1].uss < 40 << 20)
    print("waited", me.num_ctx_switches().voluntary - before[2].voluntary >= 5)
    print("switched", psutil.cpu_stats().ctx_switches > before[3].ctx_switches)
    print("open", [it.position for it in me.open_files() if it.path.endswith("/data")])
    print("listening", [(it.laddr == server.getsockname(), it.status) for it in me.connections()])

threading.Thread(target=time.sleep, args=[60], daemon=True).start()
print("threads", me.num_threads(), len(me.threads()))
print("mapped", any("libc" in it.path and it.rss > 0 for it in me.memory_maps()))
print("loopback", psutil.net_if_stats()["lo"].isup, "lo" in psutil.net_io_counters(pernic=True))


def reaches(process: psutil.Process, status: str) -> str:
    while process.status() != status:
        time.sleep(0.01)
    return status


child = psutil.Process(subprocess.Popen(["sleep", "60"], env={"A": "b"} | os.environ).pid)
print(reaches(child, "sleeping"), child.cmdline(), child.environ()["A"], me.children() == [child])
child.suspend()
print(reaches(child, "stopped"))
child.kill()
print(reaches(child, "zombie"), int(child.wait()))
