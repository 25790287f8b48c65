"""Commands, terminals and files, through E2B's own clients."""

import asyncio
import io
import os
import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import e2b
import pytest
from e2b import AsyncSandbox, CommandExitException, FileType, PtySize, Sandbox
from support import GIT_COMMIT, ROOT, eventually, fetch


@pytest.fixture
def box(server):
    with Sandbox.create(envs={"FROM_CREATE": "a b"}) as box:
        yield box


def test_a_command_has_its_user_variables_and_folder(box):
    script = 'echo "$(id -un) $HOME $PWD $FROM_CREATE $OWN"'
    assert box.commands.run(script).stdout == "user /home/user /home/user a b \n"
    ran = box.commands.run(script, user="root", cwd="/tmp", envs={"OWN": "é'$x"})
    assert ran.stdout == "root /root /tmp a b é'$x\n"
    with pytest.raises(CommandExitException) as failure:
        box.commands.run("echo out; echo err >&2; exit 3")
    assert (failure.value.exit_code, failure.value.stdout, failure.value.stderr) == (
        3,
        "out\n",
        "err\n",
    )
    with pytest.raises(e2b.InvalidArgumentException, match="/nowhere"):
        box.commands.run("true", cwd="/nowhere")
    with pytest.raises(e2b.AuthenticationException, match="nobody-here"):
        box.commands.run("true", user="nobody-here")


def test_output_comes_while_the_command_runs(box):
    seen = []

    def release(text):
        seen.append(text)
        box.files.write("/tmp/go", "")

    box.commands.run("echo 1; until [ -e /tmp/go ]; do sleep .01; done; echo 2", on_stdout=release)
    assert seen == ["1\n", "2\n"]
    assert len(box.commands.run("head -c 5000000 /dev/zero | tr '\\0' x").stdout) == 5_000_000


def test_background_commands_take_input_and_signals(box):
    cat = box.commands.run("cat", background=True, stdin=True)
    sleeper = box.commands.run("sleep 600", background=True)
    assert {it.pid: it.args[-1] for it in box.commands.list()} == {
        cat.pid: "cat",
        sleeper.pid: "sleep 600",
    }
    cat.disconnect()
    again = box.commands.connect(cat.pid)
    box.commands.send_stdin(cat.pid, "héllo\n")
    box.commands.close_stdin(cat.pid)
    assert again.wait().stdout == "héllo\n"
    assert sleeper.kill()
    with pytest.raises(CommandExitException, match="-1"):
        sleeper.wait()
    assert not box.commands.kill(sleeper.pid) and box.commands.list() == []


def test_a_command_has_gone_when_kill_returns(box):
    for _ in range(20):
        terminal = box.pty.create(PtySize(rows=24, cols=80))
        assert terminal.kill() and box.commands.list() == []
        assert not box.files.exists(f"/proc/{terminal.pid}")


def test_a_signal_gives_the_same_code_whether_or_not_a_shell_waits(box):
    for script in ("sh -c 'kill -TERM $$'", "sh -c 'kill -TERM $$'; exit $?"):
        with pytest.raises(CommandExitException) as failure:
            box.commands.run(script)
        assert failure.value.exit_code == 143


def test_a_command_is_killed_at_its_timeout(box):
    with pytest.raises(e2b.TimeoutException):
        box.commands.run("sleep 600", timeout=0.5)
    eventually(lambda: box.commands.list() == [])


def test_a_terminal(box):
    terminal, screen = box.pty.create(PtySize(rows=24, cols=80)), []
    box.pty.resize(terminal.pid, PtySize(rows=31, cols=101))
    box.pty.send_stdin(terminal.pid, b"sleep .2; stty size; exit 0\n")
    terminal.wait(on_pty=screen.append)
    assert b"31 101\r\n" in b"".join(screen)


def test_files_come_back_as_they_went_in(box):
    content = random.Random(1).randbytes(6 << 20)
    written = box.files.write("a b/ü&?.bin", content)
    assert (written.name, written.path) == ("ü&?.bin", "/home/user/a b/ü&?.bin")
    assert box.files.read(written.path, format="bytes") == content
    box.files.write("stream", io.BytesIO(content), gzip=True)
    assert b"".join(box.files.read("~/stream", format="stream")) == content
    box.files.write_files([{"path": "d/1", "data": "one"}, {"path": "d/e/2", "data": ""}])
    assert [box.files.read(name) for name in ("d/1", "d/e/2")] == ["one", ""]
    # What the client has made is its user's.
    box.commands.run("chmod 700 d/1 && ln -s d/1 link && touch d/e/3")
    box.files.write("link", "through")
    assert box.files.read("link") == box.files.read("d/1") == "through"
    info = box.files.get_info("d/1")
    assert (info.size, info.permissions, info.owner, info.type) == (
        7,
        "-rwx------",
        "user",
        FileType.FILE,
    )
    assert abs(info.modified_time.timestamp() - time.time()) < 600
    assert box.files.get_info("link").symlink_target == "/home/user/d/1"


def test_names(box):
    assert box.files.make_dir("x/y") and not box.files.make_dir("x/y")
    box.files.write("x/y/z", "1")
    assert [it.name for it in box.files.list("x")] == ["y"]
    assert [it.path for it in box.files.list("x", depth=2)] == [
        "/home/user/x/y",
        "/home/user/x/y/z",
    ]
    assert box.files.rename("x/y", "new/place").type == FileType.DIR
    assert box.files.exists("new/place/z") and not box.files.exists("x/y")
    box.files.remove("new")
    for call in (box.files.read, box.files.list, box.files.get_info):
        with pytest.raises(e2b.NotFoundException, match="new"):
            call("new")
    for call in (lambda: box.files.read("x"), lambda: box.files.write("x", "1")):
        with pytest.raises(e2b.InvalidArgumentException, match="folder"):
            call()


def test_signed_urls(box):
    box.files.write("/tmp/a", "signed")
    url = box.download_url("/tmp/a", use_signature_expiration=60)
    assert fetch(url).body == b"signed"
    assert fetch(url.replace("%2Fa", "%2Fb")).status == 401
    assert fetch(url, b"no").status == 401
    assert fetch(box.download_url("/tmp/a", use_signature_expiration=-5)).status == 401
    assert fetch(box.upload_url("/tmp/b"), b"up").status == 200
    assert box.files.read("/tmp/b") == "up"


def test_a_server_in_the_guest_is_reached_without_our_secrets(server, box):
    echo = """if 1:
        import http.server as h
        class Echo(h.BaseHTTPRequestHandler):
            def do_GET(s): s.send_response(200); s.end_headers(); s.wfile.write(bytes(s.headers))
        h.HTTPServer(("127.0.0.1", 8000), Echo).serve_forever()"""
    headers = {
        "E2b-Sandbox-Id": box.sandbox_id,
        "E2b-Sandbox-Port": "8000",
        "X-API-KEY": server.key,
    }
    assert server.ask("/", headers=headers).status == 401
    headers["X-Access-Token"] = box.traffic_access_token
    assert b"port is not open" in server.ask("/", headers=headers).body
    box.files.write("echo.py", echo)
    box.commands.run("python3 echo.py", background=True)
    seen = eventually(lambda: (it := server.ask("/", headers=headers)).status == 200 and it.body)
    assert b"8000" in seen and server.key.encode() not in seen
    assert box.traffic_access_token.encode() not in seen


def test_the_async_client(server):
    async def main():
        async with await AsyncSandbox.create() as box:
            events = asyncio.Queue()
            watcher = await box.files.watch_dir("/tmp", events.put_nowait)
            ran = await asyncio.gather(
                *(box.commands.run(f"echo {n} | tee /tmp/f") for n in range(20))
            )
            assert [int(it.stdout) for it in ran] == list(range(20))
            assert (await asyncio.wait_for(events.get(), 60)).name == "f"
            await watcher.stop()

    asyncio.run(main())


def test_the_npm_client(server):
    env = {**os.environ, "NODE_PATH": str(ROOT / "target/clients/node_modules")}
    done = subprocess.run(
        ["node", ROOT / "tests/e2b/client.js"], env=env, capture_output=True, timeout=120
    )
    assert (done.stdout, done.returncode) == (b"done\n", 0), done.stderr.decode()


def test_a_hundred_creates_at_once(server, full):
    def version(_):
        return (box := Sandbox.create(full)), box.commands.run("node -v").stdout

    with ThreadPoolExecutor(100) as threads:
        boxes, versions = zip(*threads.map(version, range(100)), strict=True)
        assert all(threads.map(lambda box: box.kill(), boxes))
    assert set(versions) == {subprocess.check_output(["node", "-v"], text=True)}


def test_editing_a_repository_of_200_mb(server, full, tmp_path):
    (tmp_path / "repo").mkdir()
    (tmp_path / "repo/calc.py").write_text("def add(a, b):\n    return a - b\n")
    (tmp_path / "repo/test_calc.py").write_text(
        "import calc\ndef test_add(): assert calc.add(2, 3) == 5\n"
    )
    for n in range(100):
        (tmp_path / f"repo/data{n}").write_bytes(random.Random(n).randbytes(1 << 20))
    commit = f"git -c core.compression=0 add . && {GIT_COMMIT}"
    subprocess.run(
        f"git init -q && {commit} && tar -cf ../repo.tar .",
        shell=True,
        cwd=tmp_path / "repo",
        check=True,
    )
    assert (tmp_path / "repo.tar").stat().st_size > 200e6

    with Sandbox.create(full, timeout=600) as box, open(tmp_path / "repo.tar", "rb") as archive:
        box.files.write("repo.tar", archive, request_timeout=300)
        box.commands.run("mkdir repo && tar -xf repo.tar -C repo && rm repo.tar", timeout=300)
        with pytest.raises(CommandExitException):
            box.commands.run("python3 -B -m pytest -q", cwd="repo")
        box.files.write("repo/calc.py", box.files.read("repo/calc.py").replace("-", "+"))
        assert "1 passed" in box.commands.run("python3 -B -m pytest -q", cwd="repo").stdout
        diff = box.commands.run("git diff", cwd="repo", timeout=300).stdout
    assert diff.endswith("-    return a - b\n+    return a + b\n") and diff.count("diff --git") == 1


def test_what_a_command_leaves_in_the_background_can_go_on_writing(box):
    box.commands.run("(until [ -e go ]; do sleep .01; done; seq 100000 && touch done) &")
    box.files.write("go", "")
    eventually(lambda: box.files.exists("done"))


def test_a_command_whose_output_nobody_reads_can_be_killed(box):
    noisy = box.commands.run("yes", background=True, timeout=0)
    time.sleep(2)
    assert noisy.kill()
    eventually(lambda: box.commands.list() == [])


def test_devices_stay_devices(box):
    with pytest.raises(e2b.InvalidArgumentException, match="kernel's"):
        box.files.write("/dev/null", "x")
    assert box.commands.run("echo a >/dev/null; cat /dev/null").stdout == ""
    assert not box.files.exists("/etc/passwd/below")
