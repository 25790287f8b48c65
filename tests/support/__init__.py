"""Drives the real command, and starts servers on loopback."""

import contextlib
import http.server
import json
import os
import signal
import socket
import subprocess
import tempfile
import threading
import time
import urllib.error
import urllib.request
import uuid
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
COMMAND = os.environ["THAWBOX_COMMAND"]
DEBIAN = Path(COMMAND).parents[1] / "tmp/debian/layout"
GIT_COMMIT = "git -c user.name=t -c user.email=t@example.org commit -qm 1"
KEY = "e2b_" + "5" * 40


def thawbox(*words, status=0, stdin=b"", env=None, cwd=None):
    """Runs the command, checks its status unless that is None, and decodes its output."""
    done = subprocess.run(
        [COMMAND, *map(str, words)],
        input=stdin,
        capture_output=True,
        env={**os.environ, **(env or {})},
        cwd=cwd,
        timeout=240,
    )
    done.out, done.err = (it.decode(errors="replace") for it in (done.stdout, done.stderr))
    assert status in (None, done.returncode), (done.returncode, done.out[-2000:], done.err[-2000:])
    return done


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it has not come about"
        time.sleep(0.02)
    return value


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def daemon(words, port, stop=signal.SIGKILL, **options):
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(list(map(str, words)), stdout=log, stderr=log, **options)
        try:
            eventually(lambda: process.poll() is not None or is_listening(port))
            assert process.poll() is None, os.pread(log.fileno(), 4000, 0)
            yield process
        finally:
            process.send_signal(stop)
            process.wait()


@contextlib.contextmanager
def web_server(handler):
    """Yields its URL. `handler` is given each request's BaseHTTPRequestHandler."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            handler(self)

        do_POST = do_PUT = do_HEAD = do_DELETE = do_GET

        def reply(self, body, status=200, **headers):
            self.send_response(status)
            for name, value in {"Content_Type": "application/json", **headers}.items():
                self.send_header(name.replace("_", "-"), value)
            self.end_headers()
            self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def fetch(url, body=None, method=None, headers=None):
    """The response, whatever its status, with `body` read."""
    data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
    try:
        response = urllib.request.urlopen(
            urllib.request.Request(url, data, headers or {}, method=method), timeout=120
        )
    except urllib.error.HTTPError as error:
        response = error
    with response:
        response.body = response.read()
    return response


class Server:
    """A `thawbox serve` on loopback."""

    def __init__(self, *options, key=KEY, node=None, listen="127.0.0.1:0", prefix=()):
        self.node, self.log = node or uuid.uuid4().hex[:8], tempfile.TemporaryFile()
        words = [*prefix, COMMAND, "serve", "--listen", listen, "--node", self.node, *options]
        env = {**os.environ, "THAWBOX_API_KEY": key or ""}
        self.process = subprocess.Popen(words, stdout=subprocess.PIPE, stderr=self.log, env=env)
        self.url = self.process.stdout.readline().decode().strip()
        assert self.url, self.logged()
        self.key = key
        self.env = {"E2B_API_URL": self.url, "E2B_SANDBOX_URL": self.url, "E2B_API_KEY": KEY}
        self.env |= {"THAWBOX_URL": self.url, "THAWBOX_API_KEY": key or ""}

    def ask(self, path, body=None, method=None, headers=None):
        own = {"X-API-KEY": self.key} if self.key else {}
        return fetch(self.url + path, body, method, own if headers is None else headers)

    def logged(self):
        return os.pread(self.log.fileno(), 1 << 26, 0).decode()

    def __enter__(self):
        self.earlier = dict(os.environ)
        os.environ.update(self.env)
        return self

    def __exit__(self, *_):
        os.environ.clear()
        os.environ.update(self.earlier)
        self.process.kill()
        self.process.communicate()
        assert "panicked" not in self.logged()
        self.log.close()


def call_tools(policy, *calls):
    """Makes the calls in one sandbox. Gives each one's result, or the code of its refusal."""
    code = """if 1:
        import json, sys, thawbox_tools
        for name, arguments in json.load(sys.stdin):
            try: print(json.dumps(thawbox_tools.call_tool(name, **arguments)))
            except thawbox_tools.ToolError as error: print(json.dumps(error.code))"""
    done = thawbox("eval", "--policy", policy, "-c", code, stdin=json.dumps(calls).encode())
    return [json.loads(line) for line in done.out.splitlines()]
