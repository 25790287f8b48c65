"""Makes so many things of one kind, uses and removes them, and prints the nanoseconds taken."""

import mmap
import os
import sys
import time


def files(count: int) -> None:
    for number in range(count):
        with open(f"file{number}", "wb") as file:
            file.write(b"x")
    names = os.listdir()
    assert sum(os.stat(name).st_size for name in names) == count
    for name in names:
        os.unlink(name)


def processes(count: int) -> None:
    reader, writer = os.pipe()
    actions = [(os.POSIX_SPAWN_DUP2, reader, 0)]
    children = [os.posix_spawnp("cat", ["cat"], {}, file_actions=actions) for _ in range(count)]
    os.close(writer)
    assert not any(os.waitpid(child, 0)[1] for child in children)


def mappings(count: int) -> None:
    # Neighbours differ in their protection, so that they cannot be merged.
    kinds = [mmap.PROT_READ, mmap.PROT_READ | mmap.PROT_WRITE]
    maps = [mmap.mmap(-1, 4096, mmap.MAP_PRIVATE, kinds[number % 2]) for number in range(count)]
    assert not any(mapping[0] for mapping in maps)
    for mapping in maps:
        mapping.close()


work = {"files": files, "processes": processes, "mappings": mappings}[sys.argv[1]]
started = time.perf_counter_ns()
work(int(sys.argv[2]))
print(time.perf_counter_ns() - started)
