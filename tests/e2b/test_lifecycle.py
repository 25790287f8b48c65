"""A sandbox's life, through E2B's own client."""

import datetime
import json
import signal

import e2b
import e2b_code_interpreter
import pytest
from e2b import Sandbox, SandboxQuery, SandboxState
from support import Server, eventually


def listed(limit=None, **query):
    pages, found = Sandbox.list(SandboxQuery(**query), limit=limit), []
    while pages.has_next:
        found += [it.sandbox_id for it in pages.next_items()]
    return found


def test_create_connect_and_kill(server):
    box = Sandbox.create(timeout=100, metadata={"who": "a&b=c %41"})
    assert box.sandbox_id.startswith(server.node + "-") and box.is_running()
    box.files.write("/tmp/mark", "1")
    assert Sandbox.connect(box.sandbox_id).files.read("/tmp/mark") == "1"
    info = box.get_info()
    assert (info.template_id, info.state, info.metadata) == (
        "default",
        SandboxState.RUNNING,
        {"who": "a&b=c %41"},
    )
    assert listed(metadata={"who": "a&b=c %41"}) == [box.sandbox_id]
    box.set_timeout(1000)
    assert box.get_info().end_at - info.started_at > datetime.timedelta(seconds=999)
    assert box.get_metrics()[0].mem_used > 0
    assert box.kill() and not box.kill() and not box.is_running()
    with pytest.raises(e2b.NotFoundException):
        Sandbox.connect(box.sandbox_id)
    with pytest.raises(e2b.SandboxException):
        box.commands.run("true")
    # It has the same VM, rewound.
    with Sandbox.create() as fresh:
        assert not fresh.files.exists("/tmp/mark")


def test_an_older_clients_connect_needs_the_key_and_not_the_token(server):
    with Sandbox.create() as box:
        path = f"/sandboxes/{box.sandbox_id}/connect"
        headers = {"E2b-Sandbox-Id": box.sandbox_id, "E2b-Sandbox-Port": "49983"}
        for secret, status in [
            ({"X-API-KEY": server.key}, 200),
            ({"X-Access-Token": box.traffic_access_token}, 401),
        ]:
            assert server.ask(path, {"timeout": 60}, headers=headers | secret).status == status


def test_listing_has_pages(server):
    boxes = [Sandbox.create(metadata={"set": "pages"}) for _ in range(5)]
    boxes[0].pause()
    ids = [box.sandbox_id for box in boxes]
    assert listed(limit=2, metadata={"set": "pages"}) == ids[::-1]
    assert listed(metadata={"set": "pages"}, state=[SandboxState.PAUSED]) == ids[:1]
    assert all(box.kill() for box in boxes)


def test_a_timeout_kills_or_pauses(server):
    doomed = Sandbox.create(timeout=600)
    spinner = doomed.commands.run("while :; do :; done", background=True, timeout=0)
    sleeper = Sandbox.create(lifecycle={"on_timeout": "pause", "auto_resume": True})
    sleeper.files.write("kept", "yes")
    doomed.set_timeout(1)
    sleeper.set_timeout(2)
    with pytest.raises(e2b.SandboxException):
        spinner.wait()
    assert not doomed.is_running()
    eventually(lambda: sleeper.get_info().state == SandboxState.PAUSED)
    assert sleeper.files.read("kept") == "yes"
    sleeper.kill()


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_paused_sandbox_survives_a_restart(ending):
    with Server() as first:
        box, awake = e2b_code_interpreter.Sandbox.create(envs={"A": "1"}), Sandbox.create()
        box.run_code("x = 41")
        awake.files.write("note", "awake")
        reader = box.commands.run("head -n 1", background=True, stdin=True)
        reader.disconnect()
        box.pause()
        assert not box.is_running()
        first.process.send_signal(ending)
        first.process.wait()
    with Server(node=first.node):
        for expected in ("42", "43"):
            box = e2b_code_interpreter.Sandbox.connect(box.sandbox_id)
            assert box.run_code("x += 1; x").text == expected
            box.pause()
        box = Sandbox.connect(box.sandbox_id)
        reader = box.commands.connect(reader.pid)
        box.commands.send_stdin(reader.pid, "still here\n")
        assert reader.wait().stdout == "still here\n"
        assert box.commands.run("echo $A").stdout == "1\n"
        if ending == signal.SIGTERM:
            assert Sandbox.connect(awake.sandbox_id).files.read("note") == "awake"
        else:
            assert awake.sandbox_id not in listed()


def test_snapshots_and_forks_are_independent(server, home):
    with Sandbox.create() as box:
        box.files.write("state", "before")
        snapshot = box.create_snapshot()
        forks = box.fork(count=2)
        box.files.write("state", "after")
        with pytest.raises(e2b.SandboxException, match="server's templates"):
            box.create_snapshot(name="default")
    assert [it.snapshot_id for it in Sandbox.list_snapshots().next_items()] == [
        snapshot.snapshot_id
    ]
    copies = [*forks, Sandbox.create(snapshot.snapshot_id)]
    assert Sandbox.delete_snapshot(snapshot.snapshot_id)
    for copy in copies:
        assert copy.commands.run("cat state; echo changed >state").stdout == "before"
        # Its own template has gone.
        copy.pause()
        assert copy.connect().files.read("state") == "changed\n"
        copy.kill()
    assert not Sandbox.delete_snapshot(snapshot.snapshot_id) and not Sandbox.delete_snapshot(
        "default"
    )
    for kind in ("templates", "locks"):
        assert list((home / "nodes" / server.node).glob(f"*/{kind}/*")) == []


def test_logs_tell_of_a_life_and_its_commands_through_a_restart():
    def messages(server, query=""):
        answer = server.ask(f"/v2/sandboxes/{box.sandbox_id}/logs?{query}")
        return [it["message"] for it in json.loads(answer.body)["logs"]]

    with Server() as first:
        box = Sandbox.create()
        box.commands.run("echo not logged")
        with pytest.raises(e2b.CommandExitException):
            box.commands.run("exit 3")
        (copy,) = box.fork(count=1)
        copy.commands.run("true")
        now = json.loads(first.ask(f"/sandboxes/metrics?sandbox_ids={box.sandbox_id},gone").body)
        assert [it["memUsed"] > 0 for it in now["sandboxes"].values()] == [True]
        box.pause()
    with Server(node=first.node) as server:
        Sandbox.connect(box.sandbox_id)
        commands = [f"command {it}" for n in (0, 3) for it in ("started", f"exited with {n}")]
        assert messages(server) == ["sandbox created", *commands, "sandbox resumed"]
        assert messages(server, "level=warn") == ["command exited with 3"]
        assert messages(server, "search=sandbox&direction=backward&limit=1") == ["sandbox resumed"]
        assert messages(server, f"cursor={10**15}") == []
        older = json.loads(server.ask(f"/sandboxes/{box.sandbox_id}/logs?start=0").body)
        assert older["logEntries"][3]["fields"]["command"].endswith("exit 3")
        assert "exit 3" in older["logs"][3]["line"]
        assert server.ask(f"/v2/sandboxes/{box.sandbox_id}/logs?level=loud").status == 400


def test_what_is_missing_or_unsupported_is_named(server):
    with pytest.raises(e2b.SandboxException, match="no-such-template"):
        Sandbox.create("no-such-template")
    with pytest.raises(e2b.SandboxException, match="mcp-gateway: command not found"):
        Sandbox.create("base", mcp={"fetch": {}})
    with pytest.raises(e2b.SandboxException, match="at most 86400 s"):
        Sandbox.create(timeout=10**6)
    with pytest.raises(e2b.AuthenticationException):
        Sandbox.create(api_key="e2b_" + "0" * 40)
    assert b"does not support GET /teams" in server.ask("/teams").body
