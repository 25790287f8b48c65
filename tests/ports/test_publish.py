"""`--publish`, and the same in the Python package."""

import contextlib
import os
import socket
import time
from pathlib import Path

import pytest
from support import eventually, free_port, is_listening, ports, thawbox
from support.ports import SERVER, address_in, call, echoes, rest_of, running

from thawbox import Error, Pool, Sandbox


@contextlib.contextmanager
def published(*options):
    with running("eval", "-p", "0:7", *options, "-c", SERVER, "127.0.0.1:7") as process:
        process.address = address_in(process.stderr.readline())
        eventually(lambda: echoes(process.address))
        yield process


@pytest.mark.parametrize("has_policy", [False, True], ids=["jailed", "in_a_worker"])
def test_a_port_carries_tcp_as_it_is(tmp_path, has_policy):
    (tmp_path / "p.toml").write_text('[network]\nallow = ["a.test"]\n')
    options = ["--policy", tmp_path / "p.toml"] if has_policy else ["--copy-in", f"{tmp_path}:in"]
    with published(*options) as process:
        assert process.address[0] == "127.0.0.1"
        ports.check_halves(process.address)
        ports.check_a_clients_reset(process.address)
        ports.check_back_pressure(process.address)
        ports.check_many_at_once(process.address)
        threads = Path(f"/proc/{process.pid}/task").iterdir()
        assert has_policy or all("Seccomp:\t2" in (it / "status").read_text() for it in threads)


def test_any_address_of_the_host_leads_to_any_of_the_guest():
    port = free_port()
    mappings = [f"{port}:1", f"[::1]:{port}:2", "0.0.0.0:0:3", "[::]:0:4", "localhost:0:5"]
    listeners = ["127.0.0.1:1", "::1:2", "0.0.0.0:3", ":::4"]
    options = [f"--publish={it}" for it in mappings]
    with running("run", "--tty", *options, "python3", "-c", SERVER, *listeners) as process:
        lines = [process.stderr.readline() for _ in range(3)]
        assert lines[0].startswith("thawbox: port 3 is published at 0.0.0.0:")
        (_, any_v4), (_, any_v6), closed = map(address_in, lines)
        for address in ("127.0.0.1", port), ("::1", port), ("127.0.0.2", any_v4), ("::1", any_v6):
            eventually(lambda address=address: echoes(address))
        with pytest.raises(ConnectionRefusedError):
            call(("127.0.0.2", port), "echo")
        ports.assert_is_reset(closed)


def test_what_cannot_be_published_is_said_before_the_guest_runs():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        for options, status, words in [
            (["-p", "0:1", "-p", f"{port}:80"], 125, f"127.0.0.1:{port}: Address already in use"),
            (["-p", "192.0.2.1:0:80"], 125, "an address of this host"),
            (["-p", "80"], 2, "HOSTPORT:GUESTPORT"),
            (["-p", "80:0"], 2, "cannot be 0"),
            (["-p", "0:80", "--remote", f"127.0.0.1:{port}"], 125, "thawbox forward"),
        ]:
            done = thawbox("run", *options, "echo", "ran", status=status)
            assert words in done.err and "published" not in done.err and done.out == ""


def test_clients_past_the_limit_wait_for_a_place():
    with published() as process, contextlib.ExitStack() as stack:
        clients = [stack.enter_context(call(process.address, "echo\nhi")) for _ in range(257)]
        assert all(it.recv(3, socket.MSG_WAITALL) == b"hi\n" for it in clients[:256])
        clients[256].settimeout(0.3)
        with pytest.raises(TimeoutError):
            clients[256].recv(3)
        clients[0].close()
        clients[256].settimeout(60)
        assert clients[256].recv(3) == b"hi\n"


def test_what_a_server_sent_before_it_exited_is_delivered():
    with published("--snapshot", "served") as process:
        size, received = 12 << 20, 0
        with call(process.address, f"send-and-exit {size}") as client:
            # A slow reader keeps every buffer on the way full.
            while piece := client.recv(1 << 16):
                received += len(piece)
                time.sleep(0.002)
        assert (received, process.wait(60), process.stderr.read()) == (size, 0, "")
    assert not is_listening(process.address[1])
    thawbox("rm", "served")


def test_a_connection_that_outlasts_the_command_is_reset():
    script = 'python3 -c "$0" 127.0.0.1:7 >/dev/null 2>&1 & read line'
    reader, writer = os.pipe()
    with running("run", "-p", "0:7", "sh", "-c", script, SERVER, stdin=reader) as process:
        address = address_in(process.stderr.readline())
        eventually(lambda: echoes(address))
        client = call(address, "hear it")
        assert client.recv(5, socket.MSG_WAITALL) == b"go on"
        os.write(writer, b"\n")
        assert (process.wait(60), process.stderr.read()) == (0, "")
        with pytest.raises(ConnectionResetError):
            rest_of(client)
    os.close(reader), os.close(writer)


def start_server(box):
    box.write("server.py", SERVER)
    box.run("python3 server.py 127.0.0.1:7 >/dev/null 2>&1 &").check()


def test_in_python_a_port_stays_with_its_sandbox():
    with Sandbox() as box:
        start_server(box)
        address = box.publish(7)
        eventually(lambda: echoes(address))
        client = call(address, "echo")
        with box.fork() as copy:
            other = copy.publish(7, address="::1")
            assert echoes(other) and not copy.unpublish(address)
        client.sendall(b"goes on")
        assert client.recv(7, socket.MSG_WAITALL) == b"goes on"

        with pytest.raises(Error, match="already in use"):
            box.publish(7, address[1])
        for wrong in {"port": 0}, {"port": 7, "host_port": 65536}, {"port": 7, "address": "a.test"}:
            with pytest.raises(ValueError):
                box.publish(**wrong)
        assert box.unpublish(address) and not is_listening(address[1])
        with pytest.raises(ConnectionResetError):
            rest_of(client)
        assert box.publish(7, address[1]) == address and echoes(address)
    assert not is_listening(address[1])


def test_a_port_does_not_lead_to_the_next_sandbox_of_its_vm():
    with Pool(size=1) as pool:
        for _ in range(2):
            with pool.sandbox() as box:
                address = box.publish(7)
                ports.assert_is_reset(address)
                start_server(box)
                eventually(lambda address=address: echoes(address))
                client = call(address, "hear it")
                assert client.recv(5, socket.MSG_WAITALL) == b"go on"
            assert not is_listening(address[1])
            with pytest.raises(ConnectionResetError):
                rest_of(client)
        assert pool.stats()["rewound"] >= 1
