"""Programs that know of no proxy, under `[network] allow`.

The servers are the tests' own, on a further address of loopback, and so is the host's DNS server.
"""

import contextlib
import functools
import http.server
import json
import os
import socket
import socketserver
import struct
import subprocess
import threading
from pathlib import Path

import pytest
from e2b import Sandbox as Remote
from support import DEBIAN, Server, free_port, thawbox
from support.services import PASSWORD

from thawbox import Pool, Sandbox

ADDRESS = "192.0.2.7"

GUEST = """
import errno, socket

def ask(host, port):
    try:
        with socket.create_connection((host, port)) as server:
            server.sendall(b"GET /hello HTTP/1.0\\r\\n\\r\\n")
            print(server.makefile().read().split()[-1])
    except socket.gaierror as error:
        print("unknown" if error.errno == socket.EAI_NONAME else error)
    except OSError as error:
        print(errno.errorcode[error.errno])
"""


@contextlib.contextmanager
def serving(server):
    with server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def dns(tmp_path_factory):
    """Makes itself the host's DNS server, and yields the names that it is asked for."""
    asked = []

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            query, sender = self.request
            labels, at = [], 12
            while length := query[at]:
                labels.append(query[at + 1 : at + 1 + length].decode())
                at += 1 + length
            asked.append(".".join(labels))
            address = {"db": "127.0.0.1", "private": "127.0.0.9"}.get(labels[0], ADDRESS)
            count = int(query[at + 2] == 1 and labels[0] != "missing")
            record = bytes.fromhex("c00c 0001 0001 00000000 0004") + socket.inet_aton(address)
            header = query[:2] + bytes([0x85, 0x80, 0, 1, 0, count, 0, 0, 0, 0])
            sender.sendto(header + query[12 : at + 5] + record * count, self.client_address)

    settings = tmp_path_factory.mktemp("dns") / "resolv.conf"
    settings.write_text(f"nameserver {ADDRESS}\n")
    # scripts/offline has given the tests their own network and their own mounts.
    change_address = ["busybox", "ip", "address"]
    subprocess.run([*change_address, "add", f"{ADDRESS}/32", "dev", "lo"], check=True)
    subprocess.run(["busybox", "mount", "--bind", settings, "/etc/resolv.conf"], check=True)
    with serving(socketserver.UDPServer((ADDRESS, 53), Handler)):
        yield asked
    subprocess.run(["busybox", "umount", Path("/etc/resolv.conf").resolve()], check=True)
    subprocess.run([*change_address, "del", f"{ADDRESS}/32", "dev", "lo"], check=True)


@pytest.fixture
def site(dns, tmp_path):
    """Serves the folder `site`, and yields its port."""

    class Patient(http.server.ThreadingHTTPServer):
        request_queue_size = 256

    (tmp_path / "site").mkdir()
    (tmp_path / "site/hello").write_text("hello\n")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with serving(Patient((ADDRESS, 0), handler)) as server:
        # It has asked for its own name.
        dns.clear()
        yield server.server_port


def allowing(folder, *entries):
    (folder / "p.toml").write_text(f'audit = "log"\n[network]\nallow = {json.dumps(entries)}\n')
    return folder / "p.toml"


@pytest.fixture
def policy(site, tmp_path):
    return allowing(tmp_path, f"*.shop.test:{site}", f"{ADDRESS}:{site}")


def recorded(folder, event):
    records = [json.loads(line) for line in (folder / "log").open()]
    arguments = [it["arguments"] for it in records if it["event"] == event]
    return {(it["method"], it["host"]) for it in arguments}


def test_a_connection_is_decided_by_its_name_and_fails_for_its_true_reason(site, dns, tmp_path):
    down = free_port()
    policy = allowing(tmp_path, "*.shop.test", f"{ADDRESS}:{site}", f"{ADDRESS}:{down}")
    code = f"""{GUEST}
# A server on all of the guest's addresses gets nothing that is meant for another machine.
own = socket.create_server(("", {site}))
ask("www.shop.test", {site}), ask("WWW.Shop.test.", {site}), ask("{ADDRESS}", {site})
ask("www.shop.test", {down}), ask("private.shop.test", {site}), ask("missing.shop.test", {site})
print(socket.gethostbyaddr(socket.gethostbyname("www.shop.test"))[0])
print(len(socket.getaddrinfo("idle.shop.test", 1, socket.AF_INET, 1, 0, socket.AI_ADDRCONFIG)))"""
    result = json.loads(thawbox("eval", "--policy", policy, "--json", "-c", code).out)
    failures = ["ECONNREFUSED", "EACCES", "EHOSTUNREACH"]
    assert result["stdout"].split() == [*["hello"] * 3, *failures, "www.shop.test", "1"], result
    assert result["warm"] and "idle.shop.test" not in dns
    reached = [f"www.shop.test:{site}", f"{ADDRESS}:{site}", f"www.shop.test:{down}"]
    assert recorded(tmp_path, "call") == {("CONNECT", it) for it in reached}


def test_what_is_not_allowed_fails_and_is_never_looked_up(site, policy, dns, tmp_path):
    with socket.create_server((ADDRESS, 0)) as unlisted:
        other = unlisted.getsockname()[1]
        code = f"""{GUEST}
ask("other.test", {site}), ask("shop.test", {site})
ask("www.shop.test", {other}), ask("{ADDRESS}", {other})
# The host's own DNS server is not reached by its address either.
udp = socket.socket(type=socket.SOCK_DGRAM)
udp.sendto(b"id\\1\\0\\0\\1" + bytes(6) + b"\\6secret\\4test\\0\\0\\1\\0\\1", ("{ADDRESS}", 53))
print(udp.recv(512)[3] & 15, errno.errorcode[udp.connect_ex(("{ADDRESS}", {site}))])"""
        printed = thawbox("eval", "--policy", policy, "-c", code).out.split()
        unlisted.setblocking(False)
        pytest.raises(BlockingIOError, unlisted.accept)
    assert printed == ["unknown", "unknown", "EACCES", "EACCES", "3", "ENETUNREACH"] and dns == []
    names = {("LOOKUP", f"{it}.test") for it in ("other", "shop", "secret")}
    ports = {("CONNECT", f"{it}:{other}") for it in ("www.shop.test", ADDRESS)}
    assert recorded(tmp_path, "refused") == names | ports


def test_without_a_policy_there_is_no_name_and_no_route(site, dns):
    code = f'{GUEST}\nask("www.shop.test", {site}), ask("{ADDRESS}", {site})'
    assert thawbox("eval", "-c", code).out.split() == ["unknown", "ENETUNREACH"] and dns == []


def test_nodes_fetch_and_its_own_resolver(site, policy):
    thawbox("build", "direct-node", "--runtime", "node")
    # More connections than the host serves at once: the rest wait their turn.
    code = f"""
const get = async (n) => (await fetch(`http://n${{n % 3}}.shop.test:{site}/hello`)).text();
const dns = require("dns").promises;
(async () => {{
  console.log((await Promise.all(Array.from({{ length: 100 }}, (_, n) => get(n)))).join("").length);
  const [address] = await dns.resolve4("n0.shop.test");
  console.log(address === (await dns.lookup("n0.shop.test")).address);
  await fetch("http://other.test:{site}/").catch((error) => console.log(error.cause.code));
}})();"""
    options = ["-T", "direct-node", "--policy", policy, "--json"]
    result = json.loads(thawbox("eval", *options, "-c", code).out)
    assert (result["warm"], result["stdout"]) == (True, "600\ntrue\nENOTFOUND\n"), result


def test_musls_resolver(site, policy, tmp_path):
    source = """
        #include <netdb.h>
        #include <stdio.h>
        int main(int, char **words) {
            struct addrinfo *found, hints = {.ai_flags = AI_ADDRCONFIG, .ai_socktype = SOCK_STREAM};
            if (getaddrinfo(words[1], words[2], &hints, &found)) return 1;
            int server = socket(found->ai_family, SOCK_STREAM, 0);
            printf("%d ", connect(server, found->ai_addr, found->ai_addrlen));
            printf("%d", getaddrinfo("other.test", 0, &hints, &found) == EAI_NONAME);
        }"""
    compile = ["musl-gcc", "-std=gnu2x", "-static", "-xc", "-", "-o", tmp_path / "client"]
    subprocess.run(compile, input=source, text=True, check=True)
    options = ["--policy", policy, "--copy-in", f"{tmp_path}/client:/tmp/"]
    assert thawbox("run", *options, "/tmp/client", "www.shop.test", site).out == "0 1"


def test_psql_reaches_its_server_by_name(postgres, dns, tmp_path):
    port = postgres[0].rpartition(":")[2].partition("/")[0]
    psql = max(Path("/usr/lib/postgresql").glob("*/bin/psql"))
    thawbox("build", "direct-psql", "--runtime", "none", "--with", psql)
    policy = allowing(tmp_path, f"db.shop.test:{port}", f"127.0.0.1:{port}")
    url = f"postgres://shop:{PASSWORD}@db.shop.test:{port}/postgres"
    query = [psql, "-XAtc", "select 6 * 7", url]
    assert thawbox("run", "-T", "direct-psql", "--policy", policy, "--", *query).out == "42\n"
    assert recorded(tmp_path, "call") == {("CONNECT", f"db.shop.test:{port}")}


def test_a_template_that_was_stored_without_dns_gets_it(site, policy):
    # This leaves the file as release 0.1.0 wrote it.
    thawbox("build", "direct-old", "--run", "sed -i 's/ dns files$//' /etc/nsswitch.conf")
    code = f'{GUEST}\nask("www.shop.test", {site})'
    options = ["-T", "direct-old", "--policy", policy]
    result = json.loads(thawbox("eval", *options, "--json", "-c", code).out)
    assert (result["warm"], result["stdout"]) == (True, "hello\n"), result
    assert thawbox("run", *options, "python3", "-c", code).out == "hello\n"
    # What its owner has chosen stays, and so does having no such file.
    for change, answer in ("echo 'hosts: files' >", "unknown\n"), ("rm", "hello\n"):
        thawbox("build", "direct-old", "--run", f"{change} /etc/nsswitch.conf")
        assert thawbox("eval", *options, "-c", code).out == answer


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make the image of Debian")
def test_sudo_apt_get_install(site, policy, tmp_path):
    assert DEBIAN.exists(), f"run `scripts/debian-image {DEBIAN.parent}`, as `make test` does"
    repository = r"""
        mkdir -p p/DEBIAN p/usr/bin
        printf 'Package: greet\nVersion: 1\nArchitecture: all\n' >p/DEBIAN/control
        printf 'Maintainer: Thawbox\nDescription: greets\n' >>p/DEBIAN/control
        printf '#!/bin/sh\necho greetings\n' >p/usr/bin/greet
        chmod 755 p/DEBIAN p/usr/bin/greet
        dpkg-deb --build p site/greet.deb
        { cat p/DEBIAN/control; echo Filename: greet.deb; stat -c 'Size: %s' site/greet.deb
          echo SHA256: $(sha256sum <site/greet.deb | cut -c-64); } >site/Packages"""
    subprocess.run(["sh", "-ec", repository], cwd=tmp_path, check=True, capture_output=True)
    setup = f"""
        echo 'deb [trusted=yes] http://apt.shop.test:{site}/ ./' >/etc/apt/sources.list
        echo 'nameserver {ADDRESS}' >/etc/resolv.conf
        useradd agent; echo 'agent ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers
        su - -c 'apt-get update --error-on=any'"""
    base = ["--from", DEBIAN, "--runtime", "none", "--with-package", "sudo"]
    thawbox("build", "direct-apt", *base, "--policy", policy, "--run", setup)
    script = "id -un; sudo env | grep -ci proxy; sudo apt-get install -y greet >&2 && greet"
    options = ["-T", "direct-apt", "--policy", policy]
    assert thawbox("run", *options, "su", "agent", "-c", script).out == "agent\n0\ngreetings\n"


def test_an_address_keeps_its_name_in_a_fork_but_not_its_leave(site, policy, tmp_path):
    look = "import socket; print(*map(socket.gethostbyname, ['a.shop.test', 'b.shop.test']))"
    with Sandbox(policy=policy) as box:
        first, second = box.eval(look).stdout.split()
        code = (
            f'{GUEST}\nask("{second}", {site}), ask("b.shop.test", {site}), ask("{first}", {site})'
        )
        with box.fork() as copy:
            assert copy.eval(code).stdout == "hello\n" * 3
        stored = box.snapshot("direct-live")
    narrower = allowing(tmp_path, "a.shop.test", f"{ADDRESS}:{site}")
    with Sandbox(stored, policy=narrower) as later:
        assert later.eval(code).stdout.split() == ["EACCES", "unknown", "hello"]
    with Sandbox(stored) as later:
        assert later.eval(code).stdout.split() == ["ENETUNREACH", "unknown", "ENETUNREACH"]
    thawbox("rm", "direct-live")


def test_an_answer_that_is_cut_short_does_not_look_whole(dns, tmp_path):
    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.sendall(b"partial")
            if self.request.recv(1):
                self.request.setsockopt(
                    socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
                )
                self.request.close()

    with serving(socketserver.ThreadingTCPServer((ADDRESS, 0), Handler)) as server:
        port = server.server_address[1]
        client = f"""import socket
server = socket.create_connection(("www.shop.test", {port}))
print(server.recv(9).decode(), flush=True), server.send(input().encode())
try: server.recv(9)
except ConnectionResetError: print("reset")"""
        with Sandbox(policy=allowing(tmp_path, "www.shop.test", ADDRESS)) as box:
            box.write("client.py", client)
            assert box.run("echo x | python3 client.py").stdout == "partial\nreset\n"
            box.run("echo | python3 client.py >out 2>&1 & until [ -s out ]; do sleep 0.02; done")
            with box.fork() as copy:
                wait = "while [ $(wc -l <out) = 1 ]; do sleep 0.02; done; cat out"
                assert copy.run(wait, timeout=60).stdout == "partial\nreset\n"


def test_a_servers_sandbox_connects_before_and_after_a_pause(site, policy):
    with Server("--policy", policy), Remote.create() as box:
        look = "import socket; print(socket.gethostbyname('www.shop.test'))"
        address = box.commands.run(f'python3 -c "{look}"').stdout.strip()
        box.files.write(
            "/tmp/ask.py", f'{GUEST}\nask("{address}", {site}), ask("x.shop.test", {site})'
        )
        assert box.commands.run("python3 /tmp/ask.py").stdout == "hello\n" * 2
        box.pause()
        assert box.connect().commands.run("python3 /tmp/ask.py").stdout == "hello\n" * 2


def test_a_pools_next_run_has_none_of_the_last_ones_names(site, policy):
    with Pool(policy=policy, size=1) as pool:
        for name in "first.shop.test", "second.shop.test":
            code = f'{GUEST}\nask("{name}", {site}), print(socket.gethostbyname("{name}"))'
            assert pool.eval(code).stdout == "hello\n198.18.1.0\n"
