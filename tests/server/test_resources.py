"""What large copies, and clients that stall, can take from a server."""

import contextlib
import json
import os
import random
import re
import socket
import subprocess
import urllib.parse
from http.client import HTTPResponse
from pathlib import Path

import e2b
import pytest
from e2b import Sandbox
from support import COMMAND, Server, eventually, thawbox
from test_server import running

MIB = 1 << 20
BOUND = 64 * MIB
LARGE = 150 * MIB


def memory(pid: int, field: str) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return sum(int(it) << 10 for it in re.findall(rf"^{field}:\s*(\d+)", status, re.MULTILINE))


def own_peak(pid: int) -> int:
    """Without the program's code, of which Linux maps more or less by how it has cached that."""
    return memory(pid, "VmHWM") - memory(pid, "RssFile")


def workers_memory(server: Server) -> int:
    lists = Path(f"/proc/{server.process.pid}/task").glob("*/children")
    workers = [int(pid) for it in lists for pid in it.read_text().split()]
    return sum(memory(pid, "RssAnon") for pid in workers)


def peak_of(*words: object, stdin: bytes = b"") -> tuple[int, str]:
    """The most memory of the command's own that is seen while it runs, and its output."""
    pipe = subprocess.PIPE
    with subprocess.Popen([COMMAND, *map(str, words)], stdin=pipe, stdout=pipe) as client:
        client.stdin.write(stdin)
        client.stdin.close()
        peaks = [0]
        eventually(lambda: peaks.append(own_peak(client.pid)) or client.poll() is not None, 600)
        assert client.returncode == 0 and max(peaks) > 0
        return max(peaks), client.stdout.read().decode()


def sparse(path: Path, size: int) -> Path:
    """Zeros, with other bytes here and there."""
    with path.open("wb") as file:
        file.truncate(size)
        for offset in range(0, size, 7 * MIB):
            os.pwrite(file.fileno(), random.Random(offset).randbytes(100), offset)
    return path


def warm_server() -> Server:
    """One that need not make the template's snapshots, for which it would run a guest itself."""
    thawbox("eval", "-c", "")
    return Server()


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return subprocess.check_output(["cksum"], stdin=file, text=True)


def connect(server: Server) -> socket.socket:
    address = urllib.parse.urlsplit(server.url)
    return socket.create_connection((address.hostname, address.port), timeout=120)


def post(server: Server, body: bytes | dict, length: int | None = None) -> socket.socket:
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    head = f"POST /v1/run HTTP/1.1\r\nHost: localhost\r\nX-API-KEY: {server.key}\r\n"
    client = connect(server)
    client.sendall(f"{head}Content-Length: {length or len(body)}\r\n\r\n".encode() + body)
    return client


def response(client: socket.socket) -> HTTPResponse:
    answer = HTTPResponse(client)
    answer.begin()
    return answer


def events(answer: HTTPResponse) -> list[dict]:
    return [json.loads(line) for line in answer if line.strip()]


def test_copies_are_streamed(tmp_path: Path) -> None:
    large = sparse(tmp_path / "large", LARGE)
    with warm_server() as server:
        box = thawbox("create").out.strip()
        assert peak_of("cp", large, f"{box}:large")[0] < BOUND
        assert peak_of("cp", f"{box}:large", tmp_path / "back")[0] < BOUND
        assert checksum(tmp_path / "back") == checksum(large)
        thawbox("kill", box)

        options = ["--remote", server.url, "--copy-in", f"{large}:large"]
        script = ["sh", "-c", "cksum <large"]
        peak, out = peak_of("run", *options, "--", *script)
        assert peak < BOUND and out == checksum(large)
        peak, out = peak_of("batch", *options, stdin=json.dumps({"command": script}).encode())
        assert peak < BOUND and json.loads(out)["stdout"] == checksum(large)

        assert own_peak(server.process.pid) < BOUND
        eventually(lambda: workers_memory(server) < BOUND)


def test_e2bs_files_are_streamed(tmp_path: Path) -> None:
    large = sparse(tmp_path / "large", LARGE)
    with warm_server() as server, Sandbox.create(timeout=900) as box, large.open("rb") as file:
        box.files.write("plain", file, request_timeout=600)
        form = ["curl", "-q", "--silent", "--fail", "-F", f"file=@{large}", box.upload_url("form")]
        subprocess.run(form, check=True, capture_output=True)
        for name in ("plain", "form"):
            assert box.commands.run(f"cksum <{name}", timeout=0).stdout == checksum(large)
        assert sum(map(len, box.files.read("form", format="stream"))) == LARGE
        assert own_peak(server.process.pid) < BOUND


def test_a_file_that_is_too_large_is_refused_before_it_is_sent(tmp_path: Path) -> None:
    large = sparse(tmp_path / "large", 800 * MIB)
    with Server("--max-upload", "500M") as server:
        small, roomy = (thawbox("create", "--disk", it).out.strip() for it in ("128M", "2G"))
        assert "sandbox's 128M" in thawbox("cp", large, f"{small}:", status=125).err
        refusal = thawbox("cp", large, f"{roomy}:", status=125).err
        assert all(it in refusal for it in ("copy 800M", "at most 500M", "--max-upload"))
        run = ["run", "--copy-in", f"{large}:a", "--disk", "256M"]
        here = thawbox(*run, "true", status=125).err
        assert thawbox(*run, "--remote", server.url, "true", status=125).err == here
        assert '/run"' not in server.logged()
        with pytest.raises(e2b.NotEnoughSpaceException, match="128 MiB"):
            Sandbox.connect(small).files.write("a", bytes(130 * MIB))
        # A client that sends it all before it reads still learns why.
        assert server.ask("/sandboxes", bytes(20 * MIB)).status == 413


def test_an_upload_that_breaks_off_changes_nothing(server: Server) -> None:
    # It has fewer bytes than its size says.
    short = "/sys/devices/system/cpu/online"
    box = thawbox("create").out.strip()
    thawbox("exec", box, "sh", "-c", "echo old >a")
    assert "shrank" in thawbox("cp", short, f"{box}:a", status=125).err
    assert thawbox("exec", box, "cat", "a").out == "old\n"
    headers = {"X-API-KEY": server.key, "Content-Type": "application/x-thawbox-upload"}
    result = server.ask("/v1/run", b'{"code": ""}\n{"entry": 1}\n', headers=headers)
    assert "upload is not valid" in json.loads(result.body)["error"]


def test_half_sent_bodies_hold_no_sandbox_and_little_memory() -> None:
    with Server("--max-sandboxes", "2") as server, contextlib.ExitStack() as stack:
        # The first code also makes the runtime's snapshot, which takes memory of its own.
        assert server.ask("/v1/run", {"code": ""}).status == 200
        before = memory(server.process.pid, "RssAnon")
        start, end = b'{"code": "print(1)"' + b" " * (3 * MIB), b"}"
        stalled = [stack.enter_context(post(server, start, len(start + end))) for _ in range(50)]
        assert server.ask("/v1/run", {"code": ""}).status == 200
        for client in stalled[:3]:
            client.sendall(end)
            assert json.load(response(client))["stdout"] == "1\n"
        assert memory(server.process.pid, "RssAnon") - before < BOUND


def test_a_stream_that_nobody_reads_frees_its_sandbox_at_the_end_of_its_run() -> None:
    with Server("--max-sandboxes", "1") as server:
        job = {"command": ["sh", "-c", "yes 1234567 | head -c 16000000"], "timeout": 0}
        with post(server, job | {"stream": {}}) as client:
            answer = response(client)
            eventually(lambda: running(server) == 0, 240)
            lines = events(answer)
        assert "".join(it.get("stdout", "") for it in lines) == "1234567\n" * 2_000_000
        assert lines[-1]["result"]["exit_code"] == 0

        terminal = {"terminal": {"rows": 24, "columns": 80}}
        with post(
            server, {"command": ["yes", "y" * 999], "timeout": 5, "stream": terminal}
        ) as client:
            answer = response(client)
            eventually(lambda: running(server) == 0)
            assert events(answer)[-1]["result"]["outcome"] == "timeout"


def test_an_endless_stream_that_nobody_reads_gives_way() -> None:
    stream = {"terminal": {"rows": 24, "columns": 80}}
    job = {"command": ["yes", "y" * 999], "timeout": 0, "stream": stream}
    with Server("--max-sandboxes", "1") as server, post(server, job) as client:
        answer = response(client)
        eventually(lambda: server.ask("/v1/run", {"code": ""}).status == 200, 240)
        assert "stopped reading" in events(answer)[-1]["result"]["error"]


def test_idle_connections_cannot_use_up_the_descriptors() -> None:
    with Server(prefix=["prlimit", "--nofile=128"]) as server, contextlib.ExitStack() as stack:
        with Sandbox.create() as box:
            waiting = box.commands.run("cat", background=True, stdin=True, timeout=0)
            for number in range(200):
                client = stack.enter_context(connect(server))
                client.sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n" * (number % 2))
            assert json.loads(server.ask("/v1/run", {"code": "print(1)"}).body)["stdout"] == "1\n"
            box.commands.send_stdin(waiting.pid, "spared")
            box.commands.close_stdin(waiting.pid)
            assert waiting.wait().stdout == "spared"
        assert "cannot accept" not in server.logged()


def test_headers_have_a_time_limit_and_idle_connections_a_longer_one(server: Server) -> None:
    request = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"
    with connect(server) as idle, connect(server) as slow, connect(server) as silent:
        for client in (idle, slow):
            client.sendall(request)
            assert response(client).status == 204
        slow.sendall(request[:20])
        assert slow.recv(1) == silent.recv(1) == b""
        idle.sendall(request)
        assert response(idle).status == 204
