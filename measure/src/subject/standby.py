"""A started Python that waits to run some code, as a template's runtime does.

Its arguments are the code, the modules to import first, and perhaps a socket. With a socket it
forks for each connection, and never runs the code itself. Without one it waits for a byte of input.
It imports little, since every page makes a fork or a checkpoint dearer.
"""

import _socket
import os
import select
import sys

code, modules, *place = sys.argv[1:]
del sys.argv[1:]
for module in filter(None, modules.split(",")):
    __import__(module)


def run() -> str:
    """Returns what went wrong, if anything. As in a sandbox, Python is not finalised."""
    try:
        exec(compile(code, "<string>", "exec"), {"__name__": "__main__"})
    except SystemExit as stop:
        return f"ended with status {stop.code}" if stop.code else ""
    except BaseException as error:
        return f"raised {error!r}"
    finally:
        sys.stdout.flush()
    return ""


def serve(path: str) -> None:
    listener = _socket.socket(_socket.AF_UNIX)
    listener.bind(path)
    listener.listen(4096)
    print("ready", flush=True)
    children = 0
    for number in range(sys.maxsize):
        # Each fork starts in an empty folder, as a sandbox does.
        os.mkdir(f"{path}.{number}")
        os.chdir(f"{path}.{number}")
        if 0 in select.select([0, listener.fileno()], [], [])[0]:
            return
        connection = listener._accept()[0]  # type: ignore[attr-defined]
        if os.fork() == 0:
            os.dup2(connection, 0)
            os.dup2(connection, 1)
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            os.write(connection, b"\0ended\0" + run().encode(errors="replace"))
            os._exit(0)
        os.close(connection)
        children += 1
        while children and os.waitpid(-1, os.WNOHANG)[0]:
            children -= 1


if place:
    serve(place[0])
else:
    print("ready", flush=True)
    os.read(0, 1)
    complaint = run()
    os.write(2, complaint.encode(errors="replace"))
    os._exit(bool(complaint))
