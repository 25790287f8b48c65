"""Whom a server without a key serves, and the names of guests' ports."""

import json
import os
import subprocess
import urllib.parse

import pytest
from e2b import Sandbox
from support import Server, eventually, fetch, thawbox

NOBODY = 65534

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can ask as another user")


def curl(url: str, *options: str, user: int | None = None) -> tuple[int, str]:
    """The status and the body. curl takes every name below `localhost` for loopback."""
    words = ["curl", "-q", "--silent", "--show-error", "-g", "-w", "%{http_code}", *options, url]
    out = subprocess.check_output(words, user=user, cwd="/", text=True, timeout=120)
    return int(out[-3:]), out[:-3]


def serve_folder(box: Sandbox) -> str:
    """Starts a web server in the guest, and returns the URL of a file there."""
    box.files.write("site/files", "from the guest")
    box.commands.run("python3 -m http.server 3000", cwd="site", background=True, timeout=0)
    url = f"http://{box.get_host(3000)}/files"
    token = f"X-Access-Token: {box.traffic_access_token}"
    eventually(lambda: curl(url, "-H", token) == (200, "from the guest"))
    return url


@needs_root
@pytest.mark.parametrize("address", ["127.0.0.1", "[::1]", "[::ffff:127.0.0.1]"])
def test_without_a_key_other_users_are_refused(address: str) -> None:
    with Server(key=None, listen=f"{address}:0") as server:
        box = thawbox("create").out.strip()
        assert curl(server.url + "/sandboxes")[0] == 200
        for path, *options in [
            ["/sandboxes"],
            ["/metrics"],
            [f"/sandboxes/{box}"],
            [f"/sandboxes/{box}", "-X", "DELETE"],
            ["/v1/run", "-d", '{"code": ""}', "-H", "X-API-KEY: e2b_0"],
        ]:
            status, body = curl(server.url + path, *options, user=NOBODY)
            assert status == 403 and "only the user that it runs as" in body
        assert curl(server.url + "/health", user=NOBODY)[0] == 204
        assert thawbox("ps", "-q").out.split() == [box]


@needs_root
def test_a_client_that_has_hung_up_does_not_pass_for_root() -> None:
    with Server(key=None) as server:
        box = thawbox("create").out.strip()
        port = urllib.parse.urlsplit(server.url).port
        request = f"DELETE /sandboxes/{box} HTTP/1.1\\r\\nHost: localhost\\r\\n\\r\\n"
        script = f"for _ in {{1..50}}; do printf '{request}' >/dev/tcp/127.0.0.1/{port}; done"
        subprocess.run(["bash", "-c", script], user=NOBODY, cwd="/", check=True)
        assert thawbox("exec", box, "echo", "alive").out == "alive\n"


@needs_root
def test_what_the_owner_hands_over_opens_its_sandbox_to_another_user() -> None:
    with Server(key=None), Sandbox.create() as box:
        url = serve_folder(box)
        assert curl(url, user=NOBODY)[0] == 401
        token = f"X-Access-Token: {box.traffic_access_token}"
        assert curl(url, "-H", token, user=NOBODY) == (200, "from the guest")
        assert curl(box.download_url("site/files"), user=NOBODY) == (200, "from the guest")


def test_the_name_of_a_port_leads_to_it() -> None:
    with Server(key=None) as server, Sandbox.create() as box, Sandbox.create() as other:
        domain = f"localhost:{urllib.parse.urlsplit(server.url).port}"
        for each in (box, Sandbox.connect(box.sandbox_id), *box.fork()):
            assert each.get_host(3000) == f"3000-{each.sandbox_id}.{domain}"
        url = serve_folder(box)
        assert curl(url) == (200, "from the guest")
        for page, status in [(box.get_host(80), 200), (other.get_host(80), 403), ("a.test", 403)]:
            assert curl(url, "-H", f"Origin: http://{page}")[0] == status
        # A page from the guest reaches neither the API nor the sandbox's commands and files.
        assert curl(url.replace("/files", "/sandboxes"))[0] == 404
        assert curl(server.url + "/sandboxes", "-H", f"Origin: http://{box.get_host(80)}")[0] == 403
        assert curl(f"http://{box.get_host(49983)}/files?path=/etc/passwd")[0] == 401
        assert curl(f"http://{box.get_host(49999)}/contexts")[0] == 401


def test_with_a_key_no_port_is_public(server: Server) -> None:
    with Sandbox.create() as box:
        url = serve_folder(box)
        assert curl(url)[0] == 401
        assert curl(url, "-H", f"X-API-KEY: {server.key}")[0] == 200
        from_afar = {"Host": "boxes.example", "X-API-KEY": server.key}
        info = server.ask(f"/sandboxes/{box.sandbox_id}", headers=from_afar)
        assert json.loads(info.body)["domain"] == "thawbox.invalid"


def test_a_domain_of_the_operators() -> None:
    assert "not a domain" in thawbox("serve", "--domain", "http://a", status=125).err
    with Server("--domain", "boxes.example") as server, Sandbox.create() as box:
        assert box.get_host(80) == f"80-{box.sandbox_id}.boxes.example"
        box.files.write("/tmp/a", "named")
        by_name = {"Host": box.get_host(49983)}
        assert fetch(box.download_url("/tmp/a"), headers=by_name).body == b"named"
        by_name["X-Access-Token"] = box.traffic_access_token
        assert server.ask("/files?path=/tmp/a", headers=by_name).body == b"named"
