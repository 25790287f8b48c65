"""Stands in for Docker Hub, which the suites' templates start from."""

from __future__ import annotations

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# Nothing else listens in the suites' own network.
ADDRESS = "127.0.0.1:5000"
IMAGES = ("library/ubuntu:22.04", "e2bdev/base")
SERVER_OPTION = f"--allow-registry=docker.io={ADDRESS}"
CONFIG = f"""
version: 0.1
http: {{addr: '{ADDRESS}'}}
storage: {{filesystem: {{rootdirectory: registry}}}}
"""


@contextmanager
def serve(layout: Path, work: Path) -> Iterator[None]:
    """Serves one OCI layout as each of the images."""
    if not layout.exists():
        raise SystemExit(f"{layout} is missing; make it with scripts/debian-image")
    (work / "registry.yml").write_text(CONFIG)
    with (work / "registry.log").open("w") as log:
        command = ["docker-registry", "serve", "registry.yml"]
        process = subprocess.Popen(command, cwd=work, stdout=log, stderr=log)
    try:
        # The retries wait for it to listen.
        copy = ["skopeo", "--insecure-policy", "copy", "-q", "--retry-times=5"]
        for name in IMAGES:
            ends = ["--dest-tls-verify=false", f"oci:{layout}", f"docker://{ADDRESS}/{name}"]
            subprocess.run(copy + ends, check=True)
        yield
    finally:
        process.kill()
        process.wait()
