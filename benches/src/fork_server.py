"""Runs each line of input in a forked child, and then prints how many nanoseconds that took."""

import os
import sys
import time

for code in sys.stdin:
    started = time.perf_counter_ns()
    child = os.fork()
    if child == 0:
        exec(compile(code, "<string>", "exec"), {"__name__": "__main__"})
        sys.stdout.flush()
        os._exit(0)
    os.waitpid(child, 0)
    print(time.perf_counter_ns() - started, flush=True)
