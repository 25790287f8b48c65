"""A TCP server for guests, and the checks that any way to its port must pass."""

import contextlib
import hashlib
import os
import random
import socket
import struct
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from . import COMMAND, eventually

# A client's first line says what it wants. The arguments are the addresses to listen on.
SERVER = """
import hashlib, os, socket, struct, sys, threading

last = {}

def serve(client):
    reader = client.makefile("rb")
    verb, *words = reader.readline().decode().split() or ["none"]
    if verb == "echo":
        while data := reader.read1(1 << 16):
            client.sendall(data)
    elif verb == "hash":
        client.sendall(hashlib.file_digest(reader, "sha256").digest())
    elif verb == "speak-first":
        client.sendall(b"bye")
        client.shutdown(socket.SHUT_WR)
        last[words[0]] = reader.read()
    elif verb == "hear":
        client.sendall(b"go on")
        try:
            last[words[0]] = reader.read()
        except ConnectionResetError:
            last[words[0]] = b"a reset"
    elif verb == "recall":
        client.sendall(last.get(words[0], b""))
    elif verb == "reset":
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    elif verb == "send-and-exit":
        client.sendall(b"x" * int(words[0]))
        os._exit(0)
    reader.close()
    client.close()

def listen(host, port):
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    server = socket.create_server((host, int(port)), family=family, backlog=512)
    while True:
        threading.Thread(target=serve, args=[server.accept()[0]]).start()

for address in sys.argv[1:]:
    threading.Thread(target=listen, args=address.rsplit(":", 1)).start()
"""


@contextlib.contextmanager
def running(*words, **options):
    """The command, with its output as text. It is killed afterwards."""
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([COMMAND, *map(str, words)], text=True, **streams | options) as process:
        try:
            yield process
        finally:
            process.kill()


def address_in(line):
    host, port = line.split()[-1].rsplit(":", 1)
    return host.strip("[]"), int(port)


def call(address, line):
    client = socket.create_connection(address, timeout=60)
    client.sendall(line.encode() + b"\n")
    return client


def rest_of(client):
    with client, client.makefile("rb") as reader:
        return reader.read()


def echoes(address):
    with contextlib.suppress(ConnectionError), call(address, "echo\nhi") as client:
        return client.recv(3, socket.MSG_WAITALL) == b"hi\n"


def assert_is_reset(address, line="echo"):
    with pytest.raises(ConnectionResetError):
        rest_of(call(address, line))


def check_halves(address):
    """Either side can end its half, and the other's goes on."""
    content = random.Random(1).randbytes(3 << 20)
    client = call(address, "hash")
    client.sendall(content)
    client.shutdown(socket.SHUT_WR)
    assert rest_of(client) == hashlib.sha256(content).digest()

    with call(address, "speak-first halves") as client:
        assert client.recv(9, socket.MSG_WAITALL) == b"bye"
        client.sendall(b"still heard")
    assert eventually(lambda: rest_of(call(address, "recall halves"))) == b"still heard"
    assert_is_reset(address, "reset")


def check_a_clients_reset(address):
    with call(address, "hear reset") as client:
        assert client.recv(5, socket.MSG_WAITALL) == b"go on"
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    assert eventually(lambda: rest_of(call(address, "recall reset"))) == b"a reset"


def check_back_pressure(address):
    """A client that does not read is held up, holds up no other, and loses nothing."""
    client, piece, sent = call(address, "echo"), os.urandom(1 << 16), bytearray()
    client.setblocking(False)
    last = time.monotonic()
    while time.monotonic() - last < 0.5:
        with contextlib.suppress(BlockingIOError):
            sent += piece[: client.send(piece)]
            last = time.monotonic()
        assert len(sent) < 128 << 20
        time.sleep(0.001)
    assert echoes(address)
    client.settimeout(60)
    client.shutdown(socket.SHUT_WR)
    assert rest_of(client) == sent


def check_many_at_once(address):
    def converse(seed):
        content = (source := random.Random(seed)).randbytes(source.randrange(100_000))
        client = call(address, "echo")
        client.sendall(content)
        client.shutdown(socket.SHUT_WR)
        return rest_of(client) == content

    with ThreadPoolExecutor(20) as threads:
        assert all(threads.map(converse, range(60)))
