"""A started Python that waits for a byte of input and then runs some code, to be checkpointed.

Its arguments are the code, and the modules to import first. It imports nothing else, since every
page makes a checkpoint dearer.
"""

import os
import sys

source, *modules = sys.argv[1:]
del sys.argv[1:]
for module in modules:
    __import__(module)

print("ready", flush=True)
os.read(0, 1)
try:
    # Given text, `exec` needs none of the classes that the first call of `compile` builds.
    exec(source, {"__name__": "__main__"})
except SystemExit as stop:
    if stop.code:
        raise
sys.stdout.flush()
# As in a sandbox, Python is not finalised.
os._exit(0)
