"""Prints where this interpreter keeps things, as NUL-terminated fields.

It runs under -I -S, so that no installed package's start-up code runs on the host.
"""

import os
import sys


def enter_virtual_environment() -> None:
    """Does the part of the site module's work that decides where packages go."""
    prefix = os.path.dirname(os.path.dirname(os.path.abspath(sys.executable)))
    if os.path.isfile(os.path.join(prefix, "pyvenv.cfg")):
        sys.prefix = sys.exec_prefix = prefix


def main() -> None:
    enter_virtual_environment()
    import site
    import sysconfig

    paths = sysconfig.get_paths()
    base = [sys.base_prefix, sys.base_exec_prefix]
    fields = [
        sys.executable,
        ".".join(map(str, sys.version_info[:3])),
        sys.implementation.cache_tag,
        sys.prefix if sys.prefix != sys.base_prefix else "",
        paths["scripts"],
        sysconfig.get_config_var("WHEEL_PKG_DIR") or "",
        "\n".join(sys.path),
        "\n".join(site.getsitepackages()),
        "\n".join(site.getsitepackages(base)),
    ]
    sys.stdout.buffer.write(b"".join(os.fsencode(field) + b"\0" for field in fields))


main()
