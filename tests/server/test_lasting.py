"""`exec -u`, `pause`, `resume`, `fork` and `snapshot`."""

import json

import pytest
from support import Server, thawbox


@pytest.fixture
def box(server):
    yield thawbox("create").out.strip()
    thawbox("kill", *thawbox("ps", "-q").out.split())


def states():
    return {row.split()[0]: row.split()[2] for row in thawbox("ps").out.splitlines()[1:]}


def shell(box, line, *options):
    return thawbox("exec", *options, box, "sh", "-c", line).out.strip()


def test_exec_runs_as_the_user_that_is_named(server, box):
    who = "echo $(id -u) $(id -g) $HOME $USER"
    assert shell(box, who, "-u", "user") == "1000 1000 /home/user user"
    assert shell(box, who, "-u", "1000:7", "-e", "HOME=/tmp") == "1000 7 /tmp user"
    assert shell(box, who, "-u", "4242") == "4242 4242 / 4242"
    assert "denied" in thawbox("exec", "-u", "user", box, "touch", "/etc/x", status=1).err
    for user, cause in [("nobody2", "no user"), ("", "cannot name"), ("user:x", "cannot name")]:
        refusal = thawbox("exec", "-u", user, box, "true", status=125).err
        assert cause in refusal and "THAWBOX_API_KEY" not in refusal
    fresh = server.ask("/v1/run", {"args": ["true"], "user": "user"})
    assert fresh.status == 400 and "lasting" in json.loads(fresh.body)["message"]


def test_a_paused_sandbox_goes_on_with_its_processes(box):
    pid = shell(box, "sleep 999 >/dev/null 2>&1 & echo $!")
    assert "nothing" in thawbox("pause", "nothing", box, status=125).err
    assert states() == {box: "paused"}
    assert "paused" in thawbox("exec", box, "true", status=125).err
    assert "above 0" in thawbox("resume", "--timeout", "0", box, status=125).err
    for _ in range(2):
        thawbox("resume", "--timeout", "10m", box)
        assert states() == {box: "running"}
    assert shell(box, f"cat /proc/{pid}/comm") == "sleep"


def test_forks_and_snapshots_start_alike_and_then_differ(box):
    shell(box, "echo 1 >note")
    forks = thawbox("fork", "-n", 2, box).out.split()
    assert thawbox("snapshot", box, "saved").out == "saved\n"
    unnamed = thawbox("snapshot", box).out.strip()
    assert sorted(thawbox("snapshot", "--list").out.split()) == ["saved", unnamed]
    shell(box, "echo 2 >note")
    copies = [*forks, thawbox("create", "-T", "saved").out.strip()]
    assert [shell(it, "cat note; echo 3 >note") for it in (*copies, box)] == ["1", "1", "1", "2"]
    thawbox("snapshot", "--rm", "saved")
    assert thawbox("snapshot", "--list").out.split() == [unnamed]
    assert "no snapshot" in thawbox("snapshot", "--rm", "default", status=125).err
    assert "from 1 to" in thawbox("fork", "-n", 0, box, status=125).err


def test_the_forks_that_fit_are_named():
    with Server("--max-sandboxes", "2"):
        box = thawbox("create").out.strip()
        forked = thawbox("fork", "-n", 2, box, status=125)
        assert sorted(states()) == sorted([box, *forked.out.split()]) and len(states()) == 2
        assert "sandboxes" in forked.err
