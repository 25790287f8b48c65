"""Serves the layout in this folder from a second address, by two redirects. It asks for a password
if the file `asks` exists, and notes in `shown` where it was given one."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        place = "registry" if self.server is registry else "elsewhere"
        if "Authorization" in self.headers:
            with open("shown", "a") as shown:
                print(place, file=shown)
        status, headers, body = self.answer(place)
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def answer(self, place):
        if place == "elsewhere" and self.path.startswith("/last"):
            first = json.loads(Path("layout/index.json").read_text())["manifests"][0]["digest"]
            digest = (self.path if "sha256:" in self.path else first).partition("sha256:")[2]
            return 200, {}, Path("layout/blobs/sha256", digest).read_bytes()
        if place == "elsewhere":
            return 302, {"Location": f"/last{self.path}"}, b""
        if Path("asks").exists() and "Authorization" not in self.headers:
            return 401, {"WWW-Authenticate": 'Basic realm="it"'}, b""
        if self.path == "/v2/":
            return 200, {}, b""
        return 307, {"Location": f"http://127.0.0.1:{elsewhere.server_port}{self.path}"}, b""


host, port = sys.argv[1].split(":")
elsewhere = HTTPServer(("127.0.0.1", 0), Handler)
registry = HTTPServer((host, int(port)), Handler)
threading.Thread(target=elsewhere.serve_forever, daemon=True).start()
registry.serve_forever()
