"""Waits, with its modules loaded, for code to run as `python3 -c` would."""

import gc
import os
import sys


def main() -> None:
    rehearsal, *preload = sys.argv[1:]
    for name in preload:
        __import__(name)
    exec(compile(rehearsal, "<string>", "exec"), {})
    sys.stdout.flush()
    gc.collect()
    gc.freeze()
    orders = b""
    while part := os.read(3, 16384):
        orders += part
    os.close(3)
    arguments, variables, orders = orders.split(b"\0", 2)
    *_, code = orders.split(b"\0", int(arguments) + int(variables))
    exec(compile(code, "<string>", "exec"), {"__name__": "__main__"})
    sys.stdout.flush()
    os._exit(0)


main()
