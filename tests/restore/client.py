"""Plays a Firecracker VM, over a real userfaultfd: client.py SOCKET MEMORY STEP...

It exits with an error as soon as its memory holds what it should not.
"""

import ctypes
import fcntl
import json
import mmap
import os
import random
import socket
import struct
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PAGE, HUGE = 4096, 2 << 20
SYS_USERFAULTFD, USER_MODE_ONLY = 323, 1
UFFDIO_API, UFFDIO_REGISTER = 0xC018AA3F, 0xC020AA00
EVENT_REMOVE, MODE_MISSING = 1 << 3, 1

# Calls through it release the interpreter's lock, so threads can wait for pages together.
libc = ctypes.CDLL(None, use_errno=True)
expected = bytearray(Path(sys.argv[2]).read_bytes())
half, pages = len(expected) // 2, len(expected) // PAGE
room = mmap.mmap(-1, len(expected) + 2 * HUGE, flags=mmap.MAP_PRIVATE)
base = -(-ctypes.addressof(ctypes.c_char.from_buffer(room)) // HUGE) * HUGE
# The file's second half lies first, and there is a gap between the two.
starts = [base + half + HUGE, base]
connection = socket.socket(socket.AF_UNIX)


def address(page):
    region, offset = divmod(page * PAGE, half)
    return ctypes.c_void_p(starts[region] + offset)


def connect(key="page_size", page_size=PAGE, shift=0):
    uffd = libc.syscall(SYS_USERFAULTFD, os.O_NONBLOCK | USER_MODE_ONLY)
    assert uffd >= 0, os.strerror(ctypes.get_errno())
    fcntl.ioctl(uffd, UFFDIO_API, struct.pack("3Q", 0xAA, EVENT_REMOVE, 0))
    regions = []
    for index, start in enumerate(starts):
        fcntl.ioctl(uffd, UFFDIO_REGISTER, struct.pack("4Q", start, half, MODE_MISSING, 0))
        region = {"base_host_virt_addr": start, "size": half, "offset": index * half + shift}
        regions.append(region | {key: page_size})
    text = json.dumps(regions).encode()
    connection.connect(sys.argv[1])
    socket.send_fds(connection, [text[:40]], [uffd])
    connection.sendall(text[40:])
    # With only the server's copy left, a server that lets go gives zeros, which `read` notices.
    os.close(uffd)


def hang_up():
    connection.close()


def read(*numbers):
    data = ctypes.create_string_buffer(PAGE)
    for page in numbers or range(pages):
        libc.memcpy(data, address(page), ctypes.c_size_t(PAGE))
        assert data.raw == expected[page * PAGE : (page + 1) * PAGE], f"page {page} is wrong"


def write(page):
    libc.memset(address(page), 0xEE, ctypes.c_size_t(PAGE))
    expected[page * PAGE : (page + 1) * PAGE] = b"\xee" * PAGE


def remove(page, count=1):
    assert libc.madvise(address(page), ctypes.c_size_t(count * PAGE), mmap.MADV_DONTNEED) == 0
    expected[page * PAGE : (page + count) * PAGE] = bytes(count * PAGE)


def storm(seed):
    """Some threads fault on the same pages, while others change and remove pages of their own."""

    def work(thread):
        chance = random.Random(seed + thread)
        for step in range(200):
            if thread < 3:
                read(8 * step)
            else:
                chance.choice([read, write, remove])(8 * chance.randrange(pages // 8) + thread)

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(work, range(6)))


def await_pages(*numbers):
    """Returns once these pages have come without a touch."""
    flag = ctypes.c_ubyte()
    for page in numbers:
        while libc.mincore(address(page), ctypes.c_size_t(PAGE), ctypes.byref(flag)) == 0:
            if flag.value & 1:
                break


def pause():
    print("paused", flush=True)
    sys.stdin.readline()


ACTIONS = [connect, hang_up, read, write, remove, storm, await_pages, pause]
for name, *words in map(str.split, sys.argv[3:]):
    action = next(action for action in ACTIONS if action.__name__ == name)
    action(*(int(word) if word.isdigit() else word for word in words))
