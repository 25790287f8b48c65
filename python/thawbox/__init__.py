"""Runs untrusted code in fresh KVM micro-VMs.

import thawbox

with thawbox.Sandbox() as box:
    print(box.eval("print(6 * 7)").stdout)
"""

from ._jobs import Failed, Job, Result, Stats
from ._native import VERSION, Busy, Error
from ._pool import Pool
from ._sandbox import Sandbox
from ._template import Template
from ._tools import Refusal, Tool
from ._volume import Volume

__version__ = VERSION

__all__ = [
    "Busy",
    "Error",
    "Failed",
    "Job",
    "Pool",
    "Refusal",
    "Result",
    "Sandbox",
    "Stats",
    "Template",
    "Tool",
    "Volume",
]
