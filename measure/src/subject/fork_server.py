"""A started Python that forks for each piece of code, and never runs any itself.

Its arguments are the modules to import first. A request is a line with a verb and a length, and
then that many bytes of code. A fork writes straight to this process's output.

    run      forks, waits, and then writes ENDED, the fork's status and the nanoseconds of it all
    hold     forks, and leaves the fork waiting for input
    release  kills and waits for the last fork that was held, and then writes as `run` does

A fork pays a fault for each page that it writes, and repeats whatever Python sets up on first use.
So as much as can be is done here: the first call of `compile` alone takes longer than three forks,
since it builds the classes of the syntax tree.
"""

import gc
import os
import sys
from time import perf_counter_ns

ENDED = b"\0ended\0"
SIGKILL = 9


def fork(source: str, stdin: int = 0) -> int:
    code = compile(source, "<string>", "exec")
    child = os.fork()
    if child:
        return child
    status = 1
    try:
        if stdin:
            os.dup2(stdin, 0)
        try:
            exec(code, {"__name__": "__main__"})
        except SystemExit as stop:
            if stop.code:
                raise
        sys.stdout.flush()
        status = 0
    except BaseException as error:
        os.write(2, repr(error).encode(errors="replace"))
    finally:
        # As in a sandbox, Python is not finalised.
        os._exit(status)


def serve() -> None:
    requests = open(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    silence, _never_written = os.pipe()
    held = []
    compile("", "<string>", "exec")
    # A collection in a fork would otherwise write to every object's page.
    gc.freeze()
    print("ready", flush=True)
    for line in requests:
        verb, length = line.split()
        source = requests.read(int(length)).decode()
        started = perf_counter_ns()
        if verb == b"hold":
            held.append(fork(source, silence))
            continue
        if verb == b"run":
            child = fork(source)
        else:
            child = held.pop()
            os.kill(child, SIGKILL)
        status = os.waitpid(child, 0)[1]
        elapsed = perf_counter_ns() - started
        os.write(1, b"%b%3d %16d" % (ENDED, os.waitstatus_to_exitcode(status), elapsed))


for module in sys.argv[1:]:
    __import__(module)
del sys.argv[1:]
serve()
