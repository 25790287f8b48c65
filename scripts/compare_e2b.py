#!/usr/bin/python3
"""Runs E2B's own Python tests, and Inspect AI's sandbox self-check, against a server on loopback.

SDK and INTERPRETER are checkouts of github.com/e2b-dev/E2B and of e2b-dev/code-interpreter. Only
their tests are used. The clients are those of --python, which must be 3.12 or later and have the
packages in scripts/e2b_suites/requirements.txt. Everything runs under scripts/offline.

Run `make clients` first: the interpreter's template takes its TypeScript from there.

Fails if less than 95% of one of E2B's suites passes. A whole run writes results/e2b.md.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path

from e2b_suites import registry, report, selection
from e2b_suites.selection import Part, Result

ROOT = Path(__file__).resolve().parent.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
REPORT = ROOT / "results" / "e2b.md"
REQUIRED_SHARE = 0.95
DOMAIN = "boxes.localhost"
FIRST_TLS_PORT = 8443
# The tests ask for `https://` and a port's name, so the server is behind a proxy, as it would be.
PROXY = """
daemon off; master_process off; pid nginx.pid; error_log stderr error;
events {{}}
http {{
    access_log off; client_body_temp_path .; proxy_temp_path .;
    fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate ../certificate.pem; ssl_certificate_key ../key.pem;
        location / {{ proxy_pass {url}; proxy_http_version 1.1; proxy_set_header Host $http_host; }}
    }}
}}
"""


def make_certificate(work: Path) -> None:
    command = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out certificate.pem"
    names = ["-subj", f"/CN={DOMAIN}", "-addext", f"subjectAltName=DNS:*.{DOMAIN}"]
    subprocess.run(command.split() + names, cwd=work, check=True, capture_output=True)


@contextmanager
def serve(thawbox: Path, folder: Path, port: int) -> Iterator[str]:
    """Yields the URL of a new server, which logs to `server.log` in `folder`."""
    command = [str(thawbox), "serve", "--listen=127.0.0.1:0", f"--domain={DOMAIN}:{port}"]
    command += [f"--node={folder.name}", registry.SERVER_OPTION, *selection.SERVER_OPTIONS]
    with (folder / "server.log").open("w") as log:
        started = [subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log)]
    try:
        url = started[0].stdout.readline().decode().strip() if started[0].stdout else ""
        if not url:
            sys.exit(f"the server did not start: see {log.name}")
        (folder / "nginx.conf").write_text(PROXY.format(port=port, url=url))
        nginx = shutil.which("nginx") or "/usr/sbin/nginx"
        started.append(subprocess.Popen([nginx, "-e", "stderr", "-p", folder, "-c", "nginx.conf"]))
        yield url
    finally:
        for process in started:
            process.kill()
            process.wait()


def run(part: Part, options: argparse.Namespace) -> list[Result]:
    """A part has a server to itself, so that its log tells which tests have talked to it."""
    folder, source = options.work / part.name, options.sources[part.suite]
    for stale in (folder, options.work / "store" / "nodes" / part.name):
        shutil.rmtree(stale, ignore_errors=True)
    folder.mkdir()
    command = [options.python, "-B", "-m", "pytest", "-q", "--tb=short", "-k", options.keywords]
    command += ["-p", "e2b_suites.plugin", "-p", "no:cacheprovider", f"--rootdir={source}"]
    command += ["-o", "addopts=--import-mode=importlib", "-o", "asyncio_mode=auto"]
    command += ["-o", f"timeout={selection.PATIENCE}", "--continue-on-collection-errors"]
    command += [str(source / it) for it in part.folders]
    port = FIRST_TLS_PORT + selection.PARTS.index(part)
    with serve(options.thawbox, folder, port) as url, (folder / "pytest.log").open("w") as log:
        settings = {
            "E2B_API_URL": url,
            "E2B_SANDBOX_URL": url,
            "E2B_VOLUME_API_URL": url,
            "E2B_API_KEY": "e2b_" + "0" * 40,
            "PYTHONPATH": str(ROOT / "scripts"),
            "SSL_CERT_FILE": str(options.work / "certificate.pem"),
        }
        subprocess.run(command, cwd=folder, env=os.environ | settings, stdout=log, stderr=log)
    if not (folder / "results.json").exists():
        sys.exit(f"pytest did not finish: see {log.name}")
    return [Result(*it) for it in json.loads((folder / "results.json").read_text())]


def describe_sources(options: argparse.Namespace) -> dict[str, str]:
    """The commit of each checkout, and the version of each client."""

    def ask(*command: str | Path) -> str:
        return subprocess.check_output(command, text=True).strip()

    code = "import importlib.metadata as it, sys; print(it.version(sys.argv[1]))"
    versions = {name: ask(options.python, "-c", code, name) for name in report.CLIENTS}
    checkouts = {"sdk": options.sdk, "interpreter": options.interpreter}
    return versions | {
        name: ask("git", "-C", it, "log", "-1", "--format=%h") for name, it in checkouts.items()
    }


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add, names = parser.add_argument, [part.name for part in selection.PARTS]
    add("sdk", type=Path, metavar="SDK")
    add("interpreter", type=Path, metavar="INTERPRETER")
    add("--part", action="append", choices=names, help="run only this part; can be repeated")
    add("-k", dest="keywords", default="", help="run only the tests that pytest's -k chooses")
    add("--python", type=os.path.abspath, default=sys.executable, help="has the clients")
    add("--thawbox", type=Path, default=TARGET / "debug" / "thawbox", help="the command to test")
    add("--work", type=Path, default=TARGET / "e2b", help="keeps the store and each part's logs")
    add("--jobs", type=int, default=os.cpu_count(), help="how many parts run at once")
    options = parser.parse_args()
    options.work, options.thawbox = options.work.resolve(), options.thawbox.resolve()
    options.sources = {
        selection.SDK: options.sdk.resolve() / "packages" / "python-sdk",
        selection.INTERPRETER: options.interpreter.resolve() / "python",
        selection.INSPECT: ROOT / "scripts" / "e2b_suites",
    }
    for source in options.sources.values():
        if not source.is_dir():
            parser.error(f"{source} is missing")
    return options


def main() -> int:
    options = parse_options()
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        return subprocess.call([ROOT / "scripts" / "offline", sys.executable, *sys.argv])
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith(("E2B_", "THAWBOX_")):
            del os.environ[name]
    os.environ["THAWBOX_HOME"] = str(options.work / "store")
    options.work.mkdir(parents=True, exist_ok=True)
    make_certificate(options.work)

    parts = [it for it in selection.PARTS if not options.part or it.name in options.part]
    for words in dict.fromkeys(words for part in parts for words in part.preparation):
        arguments = [it.format(clients=TARGET / "clients") for it in words.split()]
        subprocess.run([options.thawbox, *arguments], check=True)
    hub = registry.serve(TARGET / "tmp/debian/layout", options.work)
    pulls = any(part.name == "templates" for part in parts)
    with hub if pulls else nullcontext(), ThreadPoolExecutor(options.jobs) as pool:
        results = dict(zip(parts, pool.map(lambda it: run(it, options), parts), strict=True))

    for part, tests in results.items():
        for test in report.differences(tests):
            print(f"{test.name} {test.outcome}: {test.reason}")
        print(f"{part.name}: {report.score(tests)}. Details: {options.work / part.name}")
    if not options.part and not options.keywords:
        REPORT.write_text(report.page(results, describe_sources(options)))
    suites = (report.of_suite(results, it) for it in (selection.SDK, selection.INTERPRETER))
    return int(any(report.share(tests) < REQUIRED_SHARE for tests in suites))


if __name__ == "__main__":
    sys.exit(main())
