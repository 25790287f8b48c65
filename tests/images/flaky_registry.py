"""Serves the layout in this folder as a registry that wants a token, behind an index for two
platforms. The first request for the layer is refused, and the second is cut short.
The token server first answers with the statuses in the file `outages`. Each token serves once."""

import base64
import json
import sys
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qsl

ADDRESS = sys.argv[1]
LOG = Path("downloads")
OUTAGES = Path("outages")
CUT = 100_000
EXCHANGE = {
    "grant_type": "refresh_token",
    "refresh_token": "a+b/c=",
    "client_id": "thawbox",
    "service": "flaky",
    "scope": "repository:app:pull",
}
tokens: set[str] = set()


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
            self.send_header(
                "WWW-Authenticate", f'Bearer realm="http://{ADDRESS}/token",service="flaky"'
            )
        self.end_headers()
        self.wfile.write(body[:sent])

    def issue(self, field: str) -> None:
        if OUTAGES.exists() and (statuses := OUTAGES.read_text().split()):
            OUTAGES.write_text(" ".join(statuses[1:]))
            return self.answer(int(statuses[0]))
        token = uuid.uuid4().hex
        tokens.add(f"Bearer {token}")
        return self.answer(200, json.dumps({field: token, "expires_in": 0}).encode())

    def do_POST(self) -> None:
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        is_known = form == EXCHANGE and "Authorization" not in self.headers
        return self.issue("access_token") if is_known else self.answer(400)

    def do_GET(self):
        given = self.headers["Authorization"]
        if self.path.startswith("/token"):
            is_known = given == "Basic " + base64.b64encode(b"me:word").decode()
            return self.issue("token") if is_known else self.answer(401)
        if given not in tokens:
            return self.answer(401)
        tokens.remove(given)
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
