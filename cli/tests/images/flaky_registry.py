"""Serves the layout in this folder as a registry that wants a token, behind an index for two
platforms. The first request for the layer is refused, and the second is cut short."""

import base64
import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

ADDRESS = sys.argv[1]
LOG = Path("downloads")
CUT = 100_000


def index():
    entry = json.loads(Path("layout/index.json").read_text())["manifests"][0]
    foreign = {**entry, "digest": "sha256:" + "0" * 64}
    entries = [
        {**foreign, "platform": {"os": "linux", "architecture": "arm64"}},
        {**entry, "platform": {"os": "linux", "architecture": "amd64"}},
    ]
    return json.dumps({"schemaVersion": 2, "manifests": entries}).encode()


class Handler(BaseHTTPRequestHandler):
    def answer(self, status, body=b"", sent=None):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        if status == 401:
            self.send_header("WWW-Authenticate", f'Bearer realm="http://{ADDRESS}/token"')
        self.end_headers()
        self.wfile.write(body[:sent])

    def do_GET(self):
        given = self.headers["Authorization"]
        if self.path.startswith("/token"):
            is_known = given == "Basic " + base64.b64encode(b"me:word").decode()
            return self.answer(200, b'{"token": "pass"}') if is_known else self.answer(401)
        if given != "Bearer pass":
            return self.answer(401)
        if self.path.endswith("/latest"):
            return self.answer(200, index())
        body = Path("layout/blobs/sha256", self.path.rpartition(":")[2]).read_bytes()
        if len(body) < CUT:
            return self.answer(200, body)
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        with LOG.open("a+") as log:
            log.seek(0)
            turn = len(log.readlines())
            print(f"from {start}" if turn else "busy", file=log)
        if turn == 0:
            return self.answer(503)
        return self.answer(206 if start else 200, body[start:], CUT if turn == 1 else None)


host, port = ADDRESS.split(":")
HTTPServer((host, int(port)), Handler).serve_forever()
