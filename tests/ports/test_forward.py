"""`thawbox forward`."""

import contextlib
import socket

import pytest
from e2b import Sandbox
from support import Server, eventually, free_port, ports, thawbox
from support.ports import SERVER, address_in, call, echoes, rest_of, running


@contextlib.contextmanager
def forwarded(**options):
    box = Sandbox.create(**options)
    box.files.write("server.py", SERVER)
    box.commands.run("python3 server.py ::1:7", background=True, timeout=0)
    with running("forward", box.sandbox_id, "0:7") as process:
        address = address_in(process.stdout.readline())
        eventually(lambda: echoes(address))
        yield box, address, process


def says(process, words):
    return any(words in line for line in process.stderr)


def test_a_tunnel_carries_tcp_as_it_is(server):
    with forwarded() as (box, address, _), box:
        ports.check_halves(address)
        ports.check_back_pressure(address)
        ports.check_many_at_once(address)


def test_a_port_outlasts_a_pause_but_not_its_sandbox(server):
    with forwarded() as (box, address, process):
        client = call(address, "hear it")
        assert client.recv(5, socket.MSG_WAITALL) == b"go on"
        box.pause()
        with pytest.raises(ConnectionResetError):
            rest_of(client)
        ports.assert_is_reset(address)
        assert says(process, "it is paused")
        box.connect()
        assert echoes(address)
        box.kill()
        ports.assert_is_reset(address)
        assert process.wait(60) == 125 and says(process, "there is no sandbox")


def test_a_client_resumes_a_sandbox_that_allows_it():
    lifecycle = {"on_timeout": "pause", "auto_resume": True}
    with Server(key=None), forwarded(lifecycle=lifecycle) as (box, address, _):
        box.pause()
        assert echoes(address)


def test_a_port_outlasts_a_restart_of_the_server():
    place = {"listen": f"127.0.0.1:{free_port()}", "node": "restarted"}
    with Server(**place) as first, forwarded() as (box, address, process):
        first.process.terminate()
        assert first.process.wait(60) == 0
        ports.assert_is_reset(address)
        assert says(process, "cannot reach")
        with Server(**place), box:
            assert echoes(address)


def test_what_is_refused_says_why(server):
    with Sandbox.create() as box:
        name, port = box.sandbox_id, free_port()
        wrong_key = {"THAWBOX_API_KEY": "wrong"}
        assert "key is wrong" in thawbox("forward", name, port, status=125, env=wrong_key).err
        assert "no sandbox" in thawbox("forward", "a-b", port, status=125).err
        assert "HOSTPORT:GUESTPORT" in thawbox("forward", name, "http", status=2).err
        with running("forward", name, port) as process:
            assert process.stdout.readline() == f"127.0.0.1:{port}\n"
            assert "already in use" in thawbox("forward", name, port, status=125).err
            ports.assert_is_reset(("127.0.0.1", port))
            assert says(process, f"its port is not open: {port}")

        route = f"/v1/sandboxes/{name}/ports/"
        assert server.ask(route + "7", headers={"Upgrade": "tcp"}).status == 401
        assert b"Upgrade: tcp" in server.ask(route + "7").body
        assert server.ask(route + "0").status == server.ask(route + "65536").status == 400
