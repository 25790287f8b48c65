"""Reads deploy/, and runs its containers under runc as a kubelet would have them run.

The image cannot be built here, so the host's /usr and /etc stand in for it, with the command in its
place. The seccomp profile is the default one of Podman and CRI-O.
"""

import contextlib
import json
import os
import re
import subprocess
import tempfile
import uuid
from pathlib import Path

import yaml
from dockerfile_parse import DockerfileParser
from support import COMMAND, ROOT

PROFILE = Path("/usr/share/containers/seccomp.json")
MANIFEST = list(yaml.safe_load_all((ROOT / "deploy/kubernetes.yaml").read_text()))
SERVICE, STATEFUL_SET = MANIFEST
POD = STATEFUL_SET["spec"]["template"]["spec"]
[PREPARE], [SERVER] = POD["initContainers"], POD["containers"]
with (ROOT / "deploy/Dockerfile").open("rb") as file:
    STEPS = [(it["instruction"], it["value"]) for it in DockerfileParser(fileobj=file).structure]
# Of each instruction, the last.
IMAGE = dict(STEPS)


def seccomp():
    """The rules that hold for a process with no capabilities on x86-64."""
    profile = json.loads(PROFILE.read_text())
    rules = [
        rule
        for rule in profile["syscalls"]
        if not rule.get("includes", {}).get("caps")
        and "amd64" in rule.get("includes", {}).get("arches", ["amd64"])
    ]
    return {**profile, "architectures": ["SCMP_ARCH_X86_64"], "syscalls": rules}


def process(container, values):
    """`values` has what the cluster would put into the container's variables."""
    env = dict(it.split("=", 1) for it in IMAGE["ENV"].split())
    env |= {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
    env |= {it["name"]: values[it["name"]] for it in container.get("env", [])}
    entry = json.loads(IMAGE["ENTRYPOINT"])
    words = container.get("command") or entry + container.get("args", json.loads(IMAGE["CMD"]))
    security = POD["securityContext"]
    user = {"uid": security["runAsUser"], "gid": security["runAsGroup"]}
    return {
        "args": [re.sub(r"\$\((\w+)\)", lambda it: env[it[1]], word) for word in words],
        "env": [f"{name}={value}" for name, value in env.items()],
        "user": {**user, "additionalGids": security["supplementalGroups"]},
        "cwd": "/",
        "capabilities": {},
        "noNewPrivileges": not container["securityContext"]["allowPrivilegeEscalation"],
    }


def mounts(container, volumes):
    def bind(source, destination, mode):
        return {"source": str(source), "destination": destination, "options": ["rbind", mode]}

    own = [("proc", "/proc"), ("tmpfs", "/dev"), ("sysfs", "/sys"), ("cgroup", "/sys/fs/cgroup")]
    return [
        *({"type": kind, "source": kind, "destination": path} for kind, path in own),
        *(bind(it, it, "ro") for it in ("/usr", "/etc", "/var/lib/dpkg")),
        {"type": "tmpfs", "source": "tmpfs", "destination": "/usr/local"},
        bind(COMMAND, IMAGE["COPY"].split()[-1], "ro"),
        *(bind(volumes / it["name"], it["mountPath"], "rw") for it in container["volumeMounts"]),
    ]


@contextlib.contextmanager
def run(container, volumes, **values):
    """Yields runc's process, which passes signals on, and ends as the container does."""
    security, kvm = POD["securityContext"], os.stat("/dev/kvm").st_rdev
    for mount in container["volumeMounts"]:
        (volumes / mount["name"]).mkdir(exist_ok=True)
        os.chown(volumes / mount["name"], 0, security["fsGroup"])
        os.chmod(volumes / mount["name"], 0o2770)
    device = {"type": "c", "major": os.major(kvm), "minor": os.minor(kvm)}
    owner = {"fileMode": 0o660, "uid": 0, "gid": security["supplementalGroups"][0]}
    config = {
        "ociVersion": "1.0.2",
        "root": {
            "path": "root",
            "readonly": container["securityContext"]["readOnlyRootFilesystem"],
        },
        "process": process(container, values),
        "mounts": mounts(container, volumes),
        "linux": {
            # It stays in the tests' network namespace, which has only loopback.
            "namespaces": [{"type": it} for it in ("pid", "mount", "ipc", "uts")],
            "devices": [{"path": "/dev/kvm", **device, **owner}],
            "resources": {
                "devices": [
                    {"allow": False, "access": "rwm"},
                    {"allow": True, "access": "rw", **device},
                ],
                "memory": {"limit": memory_limit(container)},
            },
            "seccomp": seccomp(),
        },
    }
    with tempfile.TemporaryDirectory(dir=volumes) as folder:
        bundle, name = Path(folder), f"thawbox-test-{uuid.uuid4().hex}"
        (bundle / "root").mkdir(mode=0o755)
        for link in ("bin", "sbin", "lib", "lib64"):
            (bundle / "root" / link).symlink_to(f"usr/{link}")
        (bundle / "config.json").write_text(json.dumps(config))
        runc = ["runc", "--root", bundle / "state"]
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
        with subprocess.Popen([*runc, "run", "-b", bundle, name], text=True, **streams) as running:
            try:
                yield running
            finally:
                subprocess.run([*runc, "delete", "--force", name], capture_output=True)


def memory_limit(container):
    return int(container["resources"]["limits"]["memory"].removesuffix("Gi")) << 30
