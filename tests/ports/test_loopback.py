"""A policy that allows a port of the host's loopback."""

import json

import pytest
from support import eventually, free_port, ports, thawbox, web_server
from support.ports import address_in, running

from thawbox import Sandbox

GUEST = """
import http.server, socket, sys, threading, urllib.error, urllib.request

class Own(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200), self.end_headers(), self.wfile.write(b"guest")

def serve(port):
    server = http.server.HTTPServer(("127.0.0.1", port), Own)
    threading.Thread(target=server.serve_forever, daemon=True).start()

def get(port, host="127.0.0.1"):
    try:
        print(urllib.request.urlopen(f"http://{host}:{port}").read().decode())
    except urllib.error.URLError as error:
        print(type(error.reason).__name__)
"""


@pytest.fixture
def site():
    with web_server(lambda request: request.reply(b"host")) as url:
        yield int(url.rpartition(":")[2])


def allowing(folder, *entries):
    (folder / "p.toml").write_text(f'audit = "log"\n[network]\nallow = {json.dumps(entries)}\n')
    return folder / "p.toml"


def test_the_guest_has_its_own_ports_and_the_allowed_one(site, tmp_path):
    down, seen = free_port(), []
    policy = allowing(tmp_path, f"127.0.0.1:{site}", f"127.0.0.1:{down}", f"localhost:{site}")
    with web_server(seen.append) as unlisted:
        code = f"""{GUEST}
serve(8000), get(8000), get(8000, "localhost")
get({site}), get({site}, "localhost")
get({unlisted.rpartition(":")[2]}), get({down})
raw = socket.create_connection(("127.0.0.1", {site}))
raw.sendall(b"GET / HTTP/1.0\\r\\n\\r\\n")
print(raw.getpeername()[1] == {site}, raw.makefile().read()[-4:])
serve({site}), get({site})"""
        printed = thawbox("eval", "--policy", policy, "-c", code).out.split()
    refused = ["ConnectionRefusedError"] * 2
    assert printed == ["guest", "guest", "host", "host", *refused, "True", "host", "guest"]
    records = [json.loads(line) for line in (tmp_path / "log").open()]
    hosts = [it["arguments"]["host"] for it in records if it["event"] == "call"]
    assert hosts == [f"127.0.0.1:{port}" for port in (site, site, down, site)] and seen == []


def test_an_address_without_a_port_leaves_the_guest_its_own_too(site, tmp_path):
    code = f"{GUEST}\nget(8000), serve(8000), get(8000), get({site})"
    printed = thawbox("eval", "--policy", allowing(tmp_path, "127.0.0.1"), "-c", code).out
    assert printed.split() == ["ConnectionRefusedError", "guest", "host"]


def test_a_published_port_does_not_lead_back_to_the_host(site, tmp_path):
    policy = allowing(tmp_path, f"127.0.0.1:{site}")
    with running("run", "--policy", policy, "-p", f"0:{site}", "sh", "-c", "echo; sleep 60") as it:
        eventually(it.stdout.readline)
        ports.assert_is_reset(address_in(it.stderr.readline()), "GET / HTTP/1.0\r\n\r")


def test_a_fork_keeps_the_hosts_port_and_a_snapshot_does_not(site, tmp_path):
    code = f"{GUEST}\nget({site})"
    with Sandbox(policy=allowing(tmp_path, f"127.0.0.1:{site}")) as box, box.fork() as copy:
        stored = box.snapshot("diverted")
        assert box.eval(code).stdout == copy.eval(code).stdout == "host\n"
    with Sandbox(stored) as later:
        assert later.eval(code).stdout == "ConnectionRefusedError\n"
    thawbox("rm", "diverted")
