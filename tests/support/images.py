"""The image of Debian that `make test` makes, and a registry on loopback."""

import contextlib
import subprocess
from pathlib import Path

import pytest

from . import COMMAND, daemon, free_port


def debian_layout():
    layout = Path(COMMAND).parents[1] / "tmp/debian/layout"
    if not layout.exists():
        pytest.skip("only root can make the image of Debian, with scripts/debian-image")
    return layout


@contextlib.contextmanager
def registry(folder, images, login=None):
    """Serves OCI layouts by name, and yields its address. `login` is a user and a password."""
    port = free_port()
    config = f"version: 0.1\nhttp: {{addr: '127.0.0.1:{port}'}}\n"
    config += "storage: {filesystem: {rootdirectory: data}}\n"
    copy = ["skopeo", "--insecure-policy", "copy", "--quiet", "--dest-tls-verify=false"]
    if login:
        subprocess.run(["htpasswd", "-Bbc", "users", *login], cwd=folder, check=True)
        config += "auth: {htpasswd: {realm: test, path: users}}\n"
        copy.append(f"--dest-creds={':'.join(login)}")
    (folder / "config.yml").write_text(config)
    with daemon(["docker-registry", "serve", "config.yml"], port, cwd=folder):
        for name, layout in images.items():
            subprocess.run(
                [*copy, f"oci:{layout}", f"docker://127.0.0.1:{port}/{name}"], check=True
            )
        yield f"127.0.0.1:{port}"
