"""The Dockerfile and the manifest: their form, and their settings against a real server."""

import json
import os
import re
import shutil
import subprocess

import kubernetes_validate
import pod
import pytest
from e2b_code_interpreter import Sandbox
from pod import IMAGE, MANIFEST, POD, PREPARE, SERVER, SERVICE, STATEFUL_SET, STEPS
from support import KEY, ROOT, eventually, fetch, is_listening

OPTIONS = dict(it.split("=") for it in SERVER["args"][1:])
PORT = int(OPTIONS["--listen"].split(":")[1])
URL = f"http://127.0.0.1:{PORT}"
needs_runc = pytest.mark.skipif(
    os.geteuid() != 0 or not (shutil.which("runc") and pod.PROFILE.exists()),
    reason="containers need root, runc and the seccomp profile of containers-common",
)


@pytest.mark.parametrize("version", ["1.28", "1.37"])
def test_the_manifest_fits_the_schemas_of_kubernetes(version):
    for resource in MANIFEST:
        kubernetes_validate.validate(resource, version, strict=True)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate({**SERVICE, "spec": {"prots": []}}, version, strict=True)


def test_the_parts_agree():
    [port], [service_port] = SERVER["ports"], SERVICE["spec"]["ports"]
    assert port["containerPort"] == int(IMAGE["EXPOSE"]) == PORT
    assert service_port["targetPort"] == port["name"]
    labels = STATEFUL_SET["spec"]["template"]["metadata"]["labels"]
    assert SERVICE["spec"]["selector"] == STATEFUL_SET["spec"]["selector"]["matchLabels"] == labels
    assert IMAGE["USER"] == "{runAsUser}:{runAsGroup}".format(**POD["securityContext"])
    assert {"name": "store", "mountPath": IMAGE["VOLUME"]} in SERVER["volumeMounts"]

    rust = re.search(r'rust-version = "(.*)"', (ROOT / "Cargo.toml").read_text())[1]
    build, final = (value.split()[0] for name, value in STEPS if name == "FROM")
    # The command needs the C library that it was linked with.
    assert build == f"rust:{rust}-{final.split(':')[1].removesuffix('-slim')}"

    waiting = int(SERVER["lifecycle"]["preStop"]["exec"]["command"][1])
    draining = 2 * int(OPTIONS["--drain"].removesuffix("s"))
    # That leaves time to write all of the sandboxes' memory, at 50 MB/s.
    storing = pod.memory_limit(SERVER) / 50e6
    assert waiting + draining + storing < POD["terminationGracePeriodSeconds"]


def test_each_command_of_the_dockerfile_is_valid_shell():
    commands = [value for name, value in STEPS if name == "RUN"]
    assert len(commands) == 3
    for command in commands:
        subprocess.run(["sh", "-n", "-c", command], check=True)


@needs_runc
def test_the_image_needs_a_key_and_then_passes_its_health_check(tmp_path):
    bare = {name: value for name, value in SERVER.items() if name not in ("args", "env")}
    with pod.run(bare, tmp_path) as server:
        assert server.wait(60) == 125
    check = json.loads(IMAGE["HEALTHCHECK"].split("CMD")[1])
    assert subprocess.call(check) != 0
    keyed = {**bare, "env": [{"name": "THAWBOX_API_KEY"}]}
    with pod.run(keyed, tmp_path, THAWBOX_API_KEY=KEY) as server:
        assert server.stdout.readline() and subprocess.call(check) == 0


@needs_runc
def test_a_pod_serves_drains_and_hands_its_sandboxes_to_the_next(tmp_path, monkeypatch, capfd):
    for name, value in {"E2B_API_URL": URL, "E2B_SANDBOX_URL": URL, "E2B_API_KEY": KEY}.items():
        monkeypatch.setenv(name, value)
    with pod.run(PREPARE, tmp_path) as prepare:
        assert re.search(r"seccomp +ok", prepare.stdout.read()) and prepare.wait() == 0

    with pod.run(SERVER, tmp_path, POD_INDEX="0", THAWBOX_API_KEY=KEY) as server:
        assert server.stdout.readline()
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            # A kubelet has no key, and names the pod by its address.
            path, headers = SERVER[probe]["httpGet"]["path"], {"Host": f"10.1.2.3:{PORT}"}
            assert 200 <= fetch(URL + path, headers=headers).status < 400
        small = {"memoryMB": 128, "timeout": 600}
        made = json.loads(fetch(f"{URL}/sandboxes", small, headers={"X-API-KEY": KEY}).body)
        box = Sandbox.connect(made["sandboxID"])
        assert box.sandbox_id.startswith("n0-")
        # That is more than its memory, so the volume must hold nameless files.
        box.commands.run("yes | head -c 150M >big && rm big")

        def drain(_):
            server.terminate()
            eventually(lambda: not is_listening(PORT))

        last = box.run_code("import time; x = 42; print(); time.sleep(1); x", on_stdout=drain)
        assert last.text == "42" and server.wait(120) == 0
    [listening] = [it for it in capfd.readouterr().err.splitlines() if '"listening"' in it]
    assert int(re.search(r'"total_memory":(\d+)', listening)[1]) <= pod.memory_limit(SERVER) * 3 / 4

    with pod.run(SERVER, tmp_path, POD_INDEX="0", THAWBOX_API_KEY=KEY) as server:
        assert server.stdout.readline()
        assert Sandbox.connect(box.sandbox_id).run_code("x").text == "42"
