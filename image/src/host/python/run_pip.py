"""Runs pip so that it cannot start a program.

pip runs a package's code only in a child process, to build it from source. --only-binary does not
rule that out: a path, a URL, a line in a requirements file or a wheel's dependency can still ask
for a build. Arguments: where pip is, a folder of installed packages' metadata, and pip's own.
"""

import os
import runpy
import sys
import traceback

STARTS_A_PROGRAM = ("subprocess.", "os.exec", "os.fork", "os.posix_spawn", "os.spawn", "os.system")

NEEDS_A_BUILD = b"ERROR: a requirement is source code, which cannot be built on the host\n"


def refuse_programs(event: str, _arguments: "tuple[object, ...]") -> None:
    if not event.startswith(STARTS_A_PROGRAM):
        return
    if any(frame.name == "call_subprocess" for frame in traceback.extract_stack()):
        os.write(2, NEEDS_A_BUILD)
        os._exit(1)
    # pip also asks uname and the like for its user agent, and does without them.
    raise PermissionError("no program may be started while wheels are installed")


def main() -> None:
    sys.addaudithook(refuse_programs)
    sys.path += sys.argv[1:3]
    sys.argv = ["pip", *sys.argv[3:]]
    runpy.run_module("pip", run_name="__main__", alter_sys=True)


main()
