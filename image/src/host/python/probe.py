"""Prints where this interpreter keeps things, as NUL-terminated fields."""

import os
import site
import sys
import sysconfig


def environment_settings() -> "dict[str, str]":
    if sys.prefix == sys.base_prefix:
        return {}
    with open(os.path.join(sys.prefix, "pyvenv.cfg"), "rb") as file:
        pairs = [os.fsdecode(line).partition("=") for line in file]
    return {key.strip().lower(): value.strip() for key, _, value in pairs}


def main() -> None:
    prefixes = [sys.prefix]
    if environment_settings().get("include-system-site-packages", "").lower() == "true":
        prefixes.append(sys.base_prefix)
    fields = [
        sys.executable,
        ".".join(map(str, sys.version_info[:3])),
        sys.implementation.cache_tag,
        sys.prefix if sys.prefix != sys.base_prefix else "",
        sysconfig.get_path("scripts"),
        sysconfig.get_config_var("WHEEL_PKG_DIR") or "",
        "\n".join(sys.path),
        "\n".join(site.getsitepackages(prefixes)),
        getattr(sys, "_base_executable", sys.executable),
    ]
    sys.stdout.buffer.write(b"".join(os.fsencode(field) + b"\0" for field in fields))


main()
