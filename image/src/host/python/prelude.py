"""Comes before each script that the image builder has an interpreter run.

Scripts run under -I -S, so that no installed package's start-up code runs on the host. This does
the one part of the site module's work that they need: it enters the virtual environment.
"""

import os
import sys

_prefix = os.path.dirname(os.path.dirname(os.path.abspath(sys.executable)))
if os.path.isfile(os.path.join(_prefix, "pyvenv.cfg")):
    sys.prefix = sys.exec_prefix = _prefix
