"""Does seeded random things below the working directory, and prints all that it sees.

Its arguments are the seed and the number of steps. Its links only ever name a sibling.
"""

import errno
import mmap
import os
import random
import stat
import sys
import zlib

rng = random.Random(int(sys.argv[1]))
files = []


def path():
    return "/".join([*rng.choices("abc", k=rng.choice([0, 0, 1, 1, 2])), rng.choice("abcde")])


def size():
    return rng.choice([0, 1, 100, 4095, 4096, 5000, 70_000, 600_000])


def describe(status):
    if stat.S_ISDIR(status.st_mode):
        return "folder"
    return oct(status.st_mode), status.st_size, status.st_nlink


def read(name):
    with open(name, "rb") as file:
        return zlib.crc32(file.read())


def open_file():
    extra = rng.choice([0, os.O_CREAT, os.O_CREAT, os.O_CREAT | os.O_EXCL, os.O_TRUNC, os.O_APPEND])
    files.append(os.open(path(), os.O_RDWR | extra, 0o644))
    if len(files) > 6:
        os.close(files.pop(rng.randrange(len(files))))


def through_mapping(fd):
    length, kind = os.fstat(fd).st_size, rng.choice([mmap.MAP_SHARED, mmap.MAP_PRIVATE])
    if not length:
        return None
    with mmap.mmap(fd, length, kind) as mapping:
        mapping[rng.randrange(length)] = rng.randrange(256)
        return zlib.crc32(mapping)


def set_mode(name):
    if os.path.isfile(name):
        os.chmod(name, rng.choice([0o600, 0o644, 0o755]))


def set_time(name):
    os.utime(name, ns=(0, rng.randrange(10**18)))
    return os.stat(name).st_mtime_ns


def link(old):
    if not os.path.islink(old):
        os.link(old, path())


ON_NAMES = {
    "open": open_file,
    "reopen": open_file,
    "mkdir": lambda: os.mkdir(path()),
    "rmdir": lambda: os.rmdir(path()),
    "unlink": lambda: os.unlink(path()),
    "rename": lambda: os.rename(path(), path()),
    "link": lambda: link(path()),
    "symlink": lambda: os.symlink(rng.choice("abcde"), os.path.dirname("./" + path()) + "/e"),
    "list": lambda: sorted(os.listdir(os.path.dirname(path()) or ".")),
    "lstat": lambda: describe(os.lstat(path())),
    "read": lambda: read(path()),
    "truncate": lambda: os.truncate(path(), size()),
    "chmod": lambda: set_mode(path()),
    "utime": lambda: set_time(path()),
}
ON_FILES = {
    "write": lambda fd: os.write(fd, rng.randbytes(size())),
    "pwrite": lambda fd: os.pwrite(fd, rng.randbytes(size()), size()),
    "pread": lambda fd: zlib.crc32(os.pread(fd, size(), size())),
    "ftruncate": lambda fd: os.ftruncate(fd, size()),
    "fallocate": lambda fd: os.posix_fallocate(fd, size(), size() + 1),
    "fstat": lambda fd: describe(os.fstat(fd)),
    "mmap": through_mapping,
}


def step():
    name = rng.choice([*ON_NAMES, *(ON_FILES if files else [])])
    try:
        return name, ON_FILES[name](rng.choice(files)) if name in ON_FILES else ON_NAMES[name]()
    except OSError as error:
        return name, errno.errorcode[error.errno]


def show(folder):
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.is_symlink():
            print(entry.path, "->", os.readlink(entry))
        elif entry.is_dir():
            print(entry.path)
            show(entry.path)
        else:
            print(entry.path, describe(entry.stat()), read(entry))


os.umask(0o022)
for _ in range(int(sys.argv[2])):
    print(*step())
show(".")
