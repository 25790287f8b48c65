"""Comes before each script that the image builder has an interpreter run.

Scripts run under -I -S, so that no installed package's start-up code runs on the host. This does
the one part of the site module's work that they need: it enters the virtual environment. It also
ends the script if the builder dies.
"""

import atexit
import os
import signal
import sys

_prefix = os.path.dirname(os.path.dirname(os.path.abspath(sys.executable)))
if os.path.isfile(os.path.join(_prefix, "pyvenv.cfg")):
    sys.prefix = sys.exec_prefix = _prefix

_builder = os.getppid()


def _end_if_orphaned(*_signal: object) -> None:
    """A builder that was killed can neither end this process nor remove its scratch folder."""
    if os.getppid() == _builder:
        return
    signal.setitimer(signal.ITIMER_REAL, 0)
    if "THAWBOX_SCRATCH" in os.environ:
        import shutil

        shutil.rmtree(os.environ["THAWBOX_SCRATCH"], ignore_errors=True)
    os._exit(1)


# A handler runs between the script's own steps, where a thread would race with its writes.
signal.signal(signal.SIGALRM, _end_if_orphaned)
signal.setitimer(signal.ITIMER_REAL, 0.1, 0.1)
atexit.register(_end_if_orphaned)
atexit.register(signal.setitimer, signal.ITIMER_REAL, 0)
