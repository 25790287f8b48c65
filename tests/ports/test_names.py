"""Who can reach a port by its name from `get_host`. tests/server/test_gate.py has the basics."""

import contextlib
import http.client
import json
import os
import re
import shutil
import socket
import subprocess
import urllib.error
import urllib.parse
import urllib.request

import pytest
from e2b import Sandbox
from support import ROOT, Server, eventually, thawbox, web_server

PACKAGES = ROOT / "target/browser/node_modules"
BROWSER = shutil.which("chromium-headless-shell") or shutil.which("chromium")

# It answers with the request's head, and notes its path.
ECHO = """
import http.server

class Echo(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        print(self.path, file=open("/tmp/seen", "a"), flush=True)
        self.send_response(200), self.end_headers()
        self.wfile.write(self.requestline.encode() + b"\\n" + bytes(self.headers))

    do_POST = do_GET

http.server.ThreadingHTTPServer(("127.0.0.1", 8000), Echo).serve_forever()
"""


def get(server, host, path="/", **headers):
    connection = http.client.HTTPConnection(urllib.parse.urlsplit(server.url).netloc, timeout=60)
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    connection.request("GET", path, headers={"Host": host, **headers})
    with connection.getresponse() as response:
        response.text = response.read().decode()
    connection.close()
    return response


def wait_for(server, box, port):
    token = box.traffic_access_token
    eventually(lambda: get(server, box.get_host(port), X_Access_Token=token).status == 200)
    return box.get_host(port)


def start_echo(server, box):
    box.files.write("echo.py", ECHO)
    box.commands.run("python3 echo.py", background=True, timeout=0)
    return wait_for(server, box, 8000)


def test_a_cookie_opens_one_port_and_never_reaches_it(server):
    with Sandbox.create() as box, Sandbox.create() as other:
        host, token = start_echo(server, box), box.traffic_access_token
        assert "?thawbox-token=" in get(server, host).text
        for wrong in other.traffic_access_token, server.key, "":
            assert get(server, host, f"/?thawbox-token={wrong}").status == 401
        entry = get(server, host, f"//a.test/b?c=1&thawbox-token={token}&d")
        assert (entry.status, entry.headers["Location"]) == (303, "/a.test/b?c=1&d")
        cookie, *flags = entry.headers["Set-Cookie"].split("; ")
        assert {"HttpOnly", "SameSite=Strict"} <= set(flags) and token not in cookie

        seen = get(server, host, Cookie=f"a=1; thawbox-token=planted; {cookie}; b=2")
        assert seen.status == 200 and "Cookie: a=1; b=2\n" in seen.text
        assert "Cookie" not in get(server, host, Cookie=cookie).text
        for name in box.get_host(8001), other.get_host(8000), box.get_host(49983):
            assert get(server, name, Cookie=cookie).status == 401
        assert get(server, host, Cookie=cookie, Origin=f"http://{other.get_host(80)}").status == 403
        assert server.key not in get(server, host, Authorization=f"Bearer {server.key}").text

        box.pause()
        box.connect()
        assert get(server, host, Cookie=cookie).status == 200
        assert token not in server.logged() + box.files.read("/tmp/seen")


def test_an_answer_that_a_pause_cuts_short_does_not_look_whole(server):
    endless = ECHO.replace("do_POST = do_GET", "def finish(self): self.rfile.read()")
    with Sandbox.create() as box:
        box.files.write("echo.py", endless)
        box.commands.run("python3 echo.py", background=True, timeout=0)
        headers = {"Host": box.get_host(8000), "X-Access-Token": box.traffic_access_token}
        request = urllib.request.Request(server.url, headers=headers)

        def begin():
            with contextlib.suppress(urllib.error.HTTPError):
                return urllib.request.urlopen(request, timeout=60)

        with eventually(begin) as response:
            assert response.read(3) == b"GET"
            box.pause()
            with pytest.raises(http.client.IncompleteRead):
                response.read()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can ask as another user")
def test_a_cookie_is_no_use_to_another_user(server):
    with Sandbox.create() as box:
        host = start_echo(server, box)
        entry = get(server, host, f"/?thawbox-token={box.traffic_access_token}")
        cookie = entry.headers["Set-Cookie"].split(";")[0]
        curl = ["curl", "-q", "-so", "/dev/null", "-w", "%{http_code}", "-b", cookie, host]
        statuses = [subprocess.check_output(curl, user=it, cwd="/") for it in (0, 65534)]
        assert statuses == [b"200", b"401"]


@pytest.mark.parametrize(("own", "other"), [("127.0.0.1", "::1"), ("::1", "127.0.0.1")])
def test_nobody_else_can_listen_where_the_names_lead(own, other):
    def listen(port):
        family = socket.AF_INET6 if ":" in other else socket.AF_INET
        return socket.create_server((other, port), family=family)

    own = f"[{own}]" if ":" in own else own
    with Server(listen=f"{own}:0") as server, pytest.raises(OSError, match="already in use"):
        listen(urllib.parse.urlsplit(server.url).port)
    with listen(0) as taken:
        refusal = thawbox("serve", "--listen", f"{own}:{taken.getsockname()[1]}", status=125)
    assert "another program has" in refusal.err


def node_runs_vite():
    version = subprocess.check_output(["node", "-v"], text=True)
    return tuple(map(int, re.findall(r"\d+", version))) >= (20, 19)


@pytest.mark.skipif(not BROWSER, reason="there is no chromium on the PATH")
@pytest.mark.skipif(not node_runs_vite(), reason="Vite needs Node 20.19")
@pytest.mark.parametrize("key", [None, "e2b_1"], ids=["no_key", "key"])
def test_vite_reloads_in_a_browser_and_other_pages_are_kept_out(full, key):
    def blank(request):
        request.reply(b"<!doctype html>", Content_Type="text/html")

    with Server(key=key) as server, web_server(blank) as elsewhere:
        os.environ["E2B_API_KEY"] = key or "e2b_0"
        box, neighbour = Sandbox.create(full), Sandbox.create()
        thawbox("cp", "--exclude=playwright-core", PACKAGES, f"{box.sandbox_id}:/app/node_modules")
        page = '<!doctype html><h1></h1><script type="module" src="/main.js"></script>'
        box.files.write("/app/index.html", page)
        module = 'document.querySelector("h1").textContent = "first"; import.meta.hot.accept();'
        box.files.write("/app/main.js", module)
        vite = "node node_modules/vite/bin/vite.js"
        box.commands.run(vite, cwd="/app", user="root", background=True, timeout=0)
        plan = {
            "browser": BROWSER,
            "sandbox": box.sandbox_id,
            "login": f"?thawbox-token={box.traffic_access_token}" if key else "",
            "vite": f"http://{wait_for(server, box, 5173)}/",
            "echo": f"http://{start_echo(server, box)}/",
            "elsewhere": elsewhere,
            "neighbour": f"http://{start_echo(server, neighbour)}/"
            + (f"?thawbox-token={neighbour.traffic_access_token}" if key else ""),
        }
        env = {**os.environ, "NODE_PATH": f"{PACKAGES}:{ROOT}/target/clients/node_modules"}
        words = ["node", ROOT / "tests/ports/browser.js", json.dumps(plan)]
        done = subprocess.run(words, env=env, capture_output=True, text=True, timeout=240)
        assert (done.stdout, done.returncode) == ("done\n", 0), done.stderr
        seen = set(box.files.read("/tmp/seen").split())
        assert seen - {"/", "/favicon.ico"} == {"/confirmed", "/own-form"}
        # It is the server that has refused each page's eight tries, and not the browser.
        assert server.logged().count('"status":403') >= 3 * 8
