"""Makes seeded random calls on connected sockets of each kind, and prints what each call gives."""

import errno
import fcntl
import random
import select
import socket
import struct
import sys
import termios


def tcp():
    with socket.create_server(("127.0.0.1", 0)) as server:
        pair = socket.create_connection(server.getsockname()), server.accept()[0]
    for end in pair:
        end.setsockopt(socket.SOL_TCP, socket.TCP_NODELAY, 1)
    return pair


def udp():
    pair = [socket.socket(type=socket.SOCK_DGRAM) for _ in range(2)]
    for end in pair:
        end.bind(("127.0.0.1", 0))
    for end, other in zip(pair, reversed(pair)):
        end.connect(other.getsockname())
    return pair


def poll(end):
    watcher = select.poll()
    watcher.register(end, select.POLLIN | select.POLLOUT | select.POLLRDHUP)
    return hex(sum(events for _, events in watcher.poll(0)))


KINDS = {
    "tcp": tcp,
    "udp": udp,
    "stream": socket.socketpair,
    "dgram": lambda: socket.socketpair(type=socket.SOCK_DGRAM),
    "seqpacket": lambda: socket.socketpair(type=socket.SOCK_SEQPACKET),
}
CALLS = {
    "send": lambda end: end.send(b"abc"),
    "send-more": lambda end: end.sendmsg([b"de", b"fgh"]),
    "send-nothing": lambda end: end.send(b""),
    "recv": lambda end: end.recv(99),
    "recv-less": lambda end: end.recvmsg(2)[:3],
    "peek": lambda end: end.recv(4, socket.MSG_PEEK),
    "poll": poll,
    "count": lambda end: fcntl.ioctl(end, termios.FIONREAD, bytes(4))[0],
    "error": lambda end: end.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR),
    "has-peer": lambda end: end.getpeername() is not None,
    "shut-read": lambda end: end.shutdown(socket.SHUT_RD),
    "shut-write": lambda end: end.shutdown(socket.SHUT_WR),
    "no-linger": lambda end: end.setsockopt(
        socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("2i", 1, 0)
    ),
    "close": lambda end: end.close(),
}

for seed in range(int(sys.argv[1])):
    dice = random.Random(seed)
    kind = dice.choice(list(KINDS))
    pair = KINDS[kind]()
    print(seed, kind, end=" ")
    for end in pair:
        end.setblocking(False)
    for name in dice.choices(list(CALLS), k=14):
        side = dice.randrange(2)
        # Versions of Linux differ on whether an unread empty packet counts as lost data.
        if pair[side].fileno() >= 0 and (kind, name) != ("seqpacket", "send-nothing"):
            try:
                result = CALLS[name](pair[side])
            except OSError as error:
                result = errno.errorcode[error.errno]
            print(f"{side}.{name}={result}".replace(" ", ""), end=" ")
    print()
    for end in pair:
        end.close()
