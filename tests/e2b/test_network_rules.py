"""A sandbox's `network` rules, which narrow the operator's policy."""

import json
import socket
import threading

import e2b
import pytest
from e2b import Sandbox
from support import Server, eventually, fetch, web_server

EVERYTHING = "0.0.0.0/0"

PROBE = """if 1:
    import json, socket, sys, thawbox_tools, urllib.request as web
    def works(attempt):
        try: return bool(attempt())
        except (OSError, thawbox_tools.ToolError): return False
    def direct(host, port): return lambda: socket.create_connection((host, port), 20)
    def by_proxy(host, port):
        link = socket.create_connection(("127.0.0.1", 880))
        link.sendall(f"CONNECT {host}:{port} HTTP/1.1\\r\\n\\r\\n".encode())
        return b" 200 " in link.recv(100)
    one, two, unlisted = json.loads(sys.argv[1])
    attempts = {
        "one": direct(*one), "two": direct(*two), "unlisted": direct(*unlisted),
        "name": lambda: by_proxy("localhost", one[1]),
        "tool": lambda: thawbox_tools.call_tool("say"),
        "relay": lambda: web.urlopen("http://127.0.0.1:880/api/"),
    }
    print(*(name for name, attempt in attempts.items() if works(attempt)))"""


def echo(listener):
    def serve(link):
        with link:
            while data := link.recv(100):
                link.sendall(data)

    while True:
        try:
            threading.Thread(target=serve, args=listener.accept()[:1], daemon=True).start()
        except OSError:
            return


@pytest.fixture(scope="module")
def places():
    listeners = [socket.create_server((f"127.0.0.{last}", 0)) for last in (1, 2, 3)]
    for listener in listeners:
        threading.Thread(target=echo, args=[listener], daemon=True).start()
    yield [it.getsockname() for it in listeners]
    for listener in listeners:
        listener.close()


@pytest.fixture(scope="module")
def policy(places, tmp_path_factory):
    path = tmp_path_factory.mktemp("policy") / "policy.toml"
    allowed = [f"{host}:{port}" for host, port in places[:2]] + ["localhost"]
    with web_server(lambda it: it.reply({})) as url:
        path.write_text(f"""
            network.allow = {json.dumps(allowed)}
            tools.say = {{ kind = "command", command = ["echo", "hi"] }}
            tools.api = {{ kind = "http", base_url = "{url}" }}""")
        yield f"--policy={path}"


@pytest.fixture(scope="module")
def server(policy):
    with Server(policy) as server:
        yield server


@pytest.fixture
def reached(places):
    def reached(box):
        box.files.write("probe.py", PROBE)
        return box.commands.run(f"python3 probe.py '{json.dumps(places)}'").stdout.strip()

    return reached


@pytest.mark.parametrize(
    "options, expected",
    [
        ({"allow_internet_access": False}, ""),
        ({}, "one two name tool relay"),
        ({"network": {"allow_out": [EVERYTHING]}}, "one two name tool relay"),
        ({"network": {"deny_out": ["127.0.0.1"]}}, "two"),
        ({"network": {"deny_out": ["127.0.0.2/31"]}}, "one name"),
        ({"network": {"deny_out": [EVERYTHING], "allow_out": ["127.0.0.0/8"]}}, "one two"),
        ({"network": {"allow_out": ["localhost"]}, "allow_internet_access": False}, "name"),
    ],
)
def test_rules_only_take_away(server, reached, options, expected):
    with Sandbox.create(**options) as box:
        assert reached(box) == expected


def test_rules_last_through_a_pause_a_fork_and_a_restart(policy, reached):
    with Server(policy) as first:
        box = Sandbox.create(network={"deny_out": ["127.0.0.1"]})
        same, changed = box.fork(count=2)
        changed.pause()
        Sandbox.update_network(changed.sandbox_id, {"deny_out": ["127.0.0.2"]})
        assert reached(same) == "two"
        box.pause(keep_memory=False)
        first.process.terminate()
        assert first.process.wait() == 0
    with Server(policy, node=first.node):
        boxes = [Sandbox.connect(it.sandbox_id) for it in (box, same, changed)]
        assert [reached(it) for it in boxes] == ["two", "two", "one name"]
        assert boxes[0].get_info().network["deny_out"] == ["127.0.0.1"]


def test_a_change_cuts_the_connections_that_it_denies(server, places, reached):
    with Sandbox.create() as box:
        talks = []
        for host, port in places[:2]:
            loop = "while read line; do echo $line >&3 && read -u 3 back || break; echo $back; done"
            script = f"trap '' PIPE; exec 3<>/dev/tcp/{host}/{port}; touch {host}; {loop}"
            talks.append(box.commands.run(script, background=True, stdin=True))
            eventually(lambda host=host: box.files.exists(host))
        box.update_network({"deny_out": ["127.0.0.1"]})
        for talk in talks:
            box.commands.send_stdin(talk.pid, "hello\n")
        box.commands.close_stdin(talks[1].pid)
        assert [it.wait().stdout for it in talks] == ["", "hello\n"]
        box.update_network({})
        assert reached(box) == "one two name tool relay"


@pytest.mark.parametrize(
    "network, status, words",
    [
        ({"allowOut": ["127.0.0.3"]}, 400, "127.0.0.3, which the server's --policy does not list"),
        ({"allowOut": ["absent.test"]}, 400, "absent.test"),
        ({"denyOut": ["localhost"]}, 400, "takes addresses, not localhost"),
        ({"denyOut": ["127.0.0.256"]}, 400, "127.0.0.256"),
        ({"denyOut": ["127.0.0.1"] * 1001}, 400, "1000 entries"),
        ({"maskRequestHost": "a\r\nb: c"}, 400, "maskRequestHost"),
        ({"allowPublicTraffic": True}, 501, "allowPublicTraffic"),
        ({"exposeLocalhostPorts": False}, 501, "exposeLocalhostPorts"),
        ({"rules": {"localhost": []}}, 501, "network.rules"),
        ({"egressProxy": {"address": "127.0.0.1:1"}}, 501, "network.egressProxy"),
        ({"notYetInvented": 1}, 501, "network.notYetInvented"),
    ],
)
def test_what_cannot_be_kept_is_refused_by_name(server, network, status, words):
    with Sandbox.create() as box:
        for answer in (
            server.ask("/sandboxes", {"network": network}),
            server.ask(f"/sandboxes/{box.sandbox_id}/network", network, "PUT"),
        ):
            assert answer.status == status and words in json.loads(answer.body)["message"]


def test_a_private_port_needs_the_token_and_can_be_shown_another_host():
    serve = """if 1:
        import http.server as h
        class Echo(h.BaseHTTPRequestHandler):
            def do_GET(s): s.send_response(200); s.end_headers(); s.wfile.write(bytes(s.headers))
        h.HTTPServer(("127.0.0.1", 8000), Echo).serve_forever()"""
    with Server(key=None) as server:
        network = {"allow_public_traffic": False, "mask_request_host": "inner.test:${PORT}"}
        box = Sandbox.create(network=network, allow_internet_access=False)
        box.files.write("serve.py", serve)
        box.commands.run("python3 serve.py", background=True)
        headers = {"Host": box.get_host(8000)}
        assert fetch(server.url, headers=headers).status == 403
        headers["E2B-Traffic-Access-Token"] = box.traffic_access_token
        eventually(lambda: b"Host: inner.test:8000" in fetch(server.url, headers=headers).body)
        with pytest.raises(e2b.SandboxException, match="does not list"):
            box.update_network({"allow_out": ["localhost"]})
