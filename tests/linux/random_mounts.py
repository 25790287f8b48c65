"""Seeded random changes to mounts. Prints each outcome, and the tree that they leave."""

import ctypes
import os
import random

libc = ctypes.CDLL(None, use_errno=True)
BIND, MOVE, RECURSIVE = 0x1000, 0x2000, 0x4000
UNBINDABLE, PRIVATE, SLAVE, SHARED = (1 << bit for bit in range(17, 21))
NAMES = "ab"
CHANGES = ["new", "bind", "share", "unmount"] * 2 + ["bind", "propagate", "move"]


def mount(source: str, target: str, flags: int = 0) -> int:
    return (
        libc.mount(source.encode(), target.encode(), b"tmpfs", flags, None) and ctypes.get_errno()
    )


def mount_new(source: str, target: str) -> int:
    errno = mount(source, target)
    for folder in [] if errno else [f"{target}/{one}/{two}" for one in NAMES for two in NAMES]:
        os.makedirs(folder, exist_ok=True)
    return errno


def tree() -> list[str]:
    """Each mount's place, source and root, and the places of its peers and of its masters."""
    with open("/proc/self/mountinfo") as lines:
        rows = [line.split() for line in lines if " /tmp/top" in line]

    def members(tag: str) -> list[str]:
        return sorted(row[4] for row in rows if "shared:" + tag.partition(":")[2] in row)

    def describe(row: list[str]) -> str:
        tags = [(tag.partition(":")[0], members(tag)) for tag in row[6 : row.index("-")]]
        return f"{row[4]} {row[-2]} {row[3]} {tags}"

    return sorted(map(describe, rows))


def play(seed: int) -> None:
    rng = random.Random(seed)
    mount_new("top", "/tmp/top")
    for step in range(25):
        one, other = (
            "/".join(["/tmp/top", *rng.choices(NAMES, k=rng.choice([1, 1, 2]))]) for _ in "12"
        )
        recursive = rng.choice([0, RECURSIVE])
        kind = rng.choice(CHANGES)
        if kind == "new":
            errno = mount_new(f"fs{step}", one)
        elif kind == "bind":
            errno = mount(other, one, BIND | recursive)
        elif kind == "share":
            errno = mount("", one, SHARED | recursive)
        elif kind == "propagate":
            errno = mount("", one, rng.choice([UNBINDABLE, PRIVATE, SLAVE, SLAVE]) | recursive)
        elif kind == "move":
            errno = mount(other, one, MOVE)
        else:
            # What a lazy unmount takes from other mounts depends on the version of Linux.
            errno = libc.umount2(one.encode(), 0) and ctypes.get_errno()
        now = tree()
        print(seed, step, kind, recursive, other, one, errno, *now)
        if len(now) > 40:
            break
    mount("", "/tmp/top", PRIVATE | RECURSIVE)
    libc.umount2(b"/tmp/top", 2)


os.mkdir("/tmp/top")
for seed in range(40):
    play(seed)
