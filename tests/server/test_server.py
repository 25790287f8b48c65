"""The server's guards, limits and own routes."""

import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest
from e2b import Sandbox
from support import Server, eventually, thawbox


def running(server):
    lines = server.ask("/metrics").body.decode().splitlines()
    return next(
        int(it.split()[1]) for it in lines if it.startswith('thawbox_sandboxes{state="running"}')
    )


def test_a_one_shot_run_matches_the_openapi_file(server):
    document = json.loads(server.ask("/v1/openapi.json").body)

    def check(name, value):
        jsonschema.validate(value, {**document, "$ref": f"#/components/schemas/{name}"})
        return value

    job = {"code": "open('b', 'w').write(input() + open('a').read()); print(2)", "stdin": "x"}
    job = check(
        "Job", job | {"files": {"a": {"base64": "eQ=="}}, "collect": ["b"], "timeout": "30s"}
    )
    result = check("Result", json.loads(server.ask("/v1/run", job).body))
    assert (result["stdout"], result["files"]) == ("2\n", {"b": "xy"})
    lines = server.ask("/v1/run", job | {"stream": {"copy_out": ["b"]}}).body.splitlines()
    events = [next(iter(check("Event", json.loads(line)))) for line in lines]
    assert [it for it in events if it != "stdout"] == ["id", "entry", "data", "copied", "result"]

    assert check("Limits", json.loads(server.ask("/v1/limits").body))["max_upload"] == 1 << 30
    entry = {"path": "", "kind": "file", "mode": 0o644}
    cat = {"command": ["cat", "a"]}
    whole = check("Job", cat | {"copy_in": [{"to": "a", "entries": [entry | {"content": "z"}]}]})
    lines = [{"archive": {"to": "a"}}, {"entry": entry | {"size": 1}}]
    lines = [cat, *(check("UploadLine", line) for line in lines)]
    upload = "".join(json.dumps(line) + "\n" for line in lines).encode() + b"z"
    for body, kind in [(whole, "application/json"), (upload, "application/x-thawbox-upload")]:
        answer = server.ask(
            "/v1/run", body, headers={"X-API-KEY": server.key, "Content-Type": kind}
        )
        assert json.loads(answer.body)["stdout"] == "z"

    refusal = check("Failure", json.loads(server.ask("/v1/run", {"code": "", "polcy": 1}).body))
    fields = refusal["message"].partition("the fields are ")[2].split(", ")
    assert set(fields) == set(document["components"]["schemas"]["Job"]["properties"])


@pytest.mark.parametrize(
    "path, body, status, words",
    [
        ("/v1/run", b"\xff", 400, "not UTF-8"),
        ("/v1/run", {"code": "", "template": "../x"}, 400, "cannot name a template"),
        ("/v1/run", {"code": "", "memory": "64G"}, 400, "--max-memory"),
        ("/sandboxes", b"{", 400, "JSON is not valid"),
        ("/sandboxes", {"timeout": -1}, 400, "JSON is not valid"),
        ("/sandboxes", {"envVars": {"A=B": ""}}, 400, "A=B"),
        ("/sandboxes", {"cpuCount": 999}, 400, "--max-cpus"),
        ("/sandboxes", {"cpuCount": 0}, 400, "from 1 to 64"),
        ("/v1/run", {"code": "", "cpus": 999}, 400, "--max-cpus"),
        ("/sandboxes/%ff/pause", {}, 400, "UTF-8"),
        ("/v2/sandboxes?limit=0", None, 400, "limit"),
    ],
)
def test_bad_requests_name_their_cause(server, path, body, status, words):
    response = server.ask(path, body)
    assert json.loads(response.body)["code"] == response.status == status
    assert words in json.loads(response.body)["message"]


def test_a_token_opens_one_sandbox_and_nothing_else(server):
    with Sandbox.create() as one, Sandbox.create() as other:
        for port, path in [("49983", "/files?path=/etc/passwd"), ("49999", "/contexts")]:
            for token, status in [
                (one.traffic_access_token, 200),
                (other.traffic_access_token, 401),
                (server.key, 401),
                ("", 401),
            ]:
                headers = {
                    "E2b-Sandbox-Id": one.sandbox_id,
                    "E2b-Sandbox-Port": port,
                    "X-Access-Token": token,
                }
                assert server.ask(path, headers=headers).status == status
        for path in ("/sandboxes", "/metrics", "/files?path=/etc/passwd"):
            assert server.ask(path, headers={"X-API-KEY": one.traffic_access_token}).status == 401
        log = server.logged()
        assert one.traffic_access_token not in log and server.key not in log
    records = [json.loads(line) for line in log.splitlines()]
    assert any(it.get("event") == "created" and it["sandbox"] == one.sandbox_id for it in records)


def test_without_a_key_only_local_programs_are_served():
    assert (
        "set a key"
        in thawbox("serve", "--listen", "0.0.0.0:0", status=125, env={"THAWBOX_API_KEY": ""}).err
    )
    with Server(key=None) as server:
        assert server.ask("/sandboxes").status == 200
        for headers in (
            {"Host": "rebound.example"},
            {"Origin": "https://page.example"},
            {"Origin": "null"},
        ):
            assert server.ask("/v1/run", {"code": ""}, headers=headers).status == 403
        assert (
            "--node"
            in thawbox("serve", "--listen", "127.0.0.1:0", "--node", server.node, status=125).err
        )


def test_limits_on_sandboxes_and_bodies():
    with Server("--max-sandboxes", "1", "--max-upload", "100K", "--max-stored", "1") as server:
        box = Sandbox.create()
        for path, body in [("/sandboxes", {}), ("/v1/run", {"code": ""})]:
            refusal = server.ask(path, body)
            assert (refusal.status, refusal.headers["Retry-After"]) == (429, "1")
        box.files.write("kept", "old")
        with pytest.raises(Exception, match="larger than the 102400 bytes"):
            box.files.write("kept", bytes(10 << 20), gzip=True)
        assert box.files.read("kept") == "old"
        box.pause()
        assert server.ask("/v1/run", {"code": "#" * 110_000}).status == 413
        with pytest.raises(Exception, match="--max-stored"):
            Sandbox.create().pause()


def test_a_run_ends_with_its_client_and_its_vm_is_in_a_jailed_worker():
    with Server(key=None) as server:
        body = b'{"command": ["sleep", "600"]}'
        with socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2]))) as client:
            client.sendall(
                b"POST /v1/run HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s"
                % (len(body), body)
            )
            eventually(lambda: running(server) == 1)
        eventually(lambda: running(server) == 0)
        Sandbox.create()
        with open(f"/proc/{server.process.pid}/maps") as maps:
            assert "kvm" not in maps.read()


def test_a_drain_lets_runs_finish():
    with Server("--drain", "60s") as server, ThreadPoolExecutor(1) as threads:
        run = threads.submit(
            server.ask, "/v1/run", {"command": ["sh", "-c", "sleep 1; echo whole"]}
        )
        eventually(lambda: running(server) == 1)
        server.process.send_signal(signal.SIGTERM)
        assert json.loads(run.result().body)["stdout"] == "whole\n"
        assert server.process.wait() == 0


def test_a_template_that_is_replaced_or_removed_is_noticed_at_once(server):
    job = {"template": "changing", "command": ["cat", "/version"]}
    for version in "12":
        thawbox("build", "changing", "--run", f"printf {version} >/version")
        for _ in range(2):
            assert json.loads(server.ask("/v1/run", job).body)["stdout"] == version
    thawbox("rm", "changing")
    assert server.ask("/v1/run", job).status == 404
