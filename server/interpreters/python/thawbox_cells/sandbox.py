"""What an interpreter must do because it runs in a sandbox."""

from __future__ import annotations

import os
import signal
from time import monotonic, sleep

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# How long a cell that has started a process waits for all others to be idle, in seconds.
LINGER = 0.25


class Reseeder:
    """Reseeds the generators when it finds itself in a copy of the sandbox."""

    def __init__(self, generators: Any) -> None:
        self.generators = generators
        self.boot_file = os.open("/proc/sys/kernel/random/boot_id", os.O_RDONLY)
        self.boot = os.pread(self.boot_file, 64, 0)
        signal.signal(signal.SIGURG, self.check_early)

    def check(self) -> None:
        if (boot := os.pread(self.boot_file, 64, 0)) != self.boot:
            for reseed in self.generators.reseeders():
                reseed()
            self.generators.expire_native()
            self.boot = boot

    def check_early(self, *_: object) -> None:
        """For threads, which do not wait for the next cell. That cell reports a failure."""
        try:
            self.check()
        except Exception:
            pass


class Helpers:
    """The processes that a cell has started, whose output may still be on its way at the end."""

    def __init__(self) -> None:
        self.file = os.open("/proc/loadavg", os.O_RDONLY)
        self.last_pid = b""

    def read(self) -> list[bytes]:
        return os.pread(self.file, 64, 0).split()

    def begin(self) -> None:
        self.last_pid = self.read()[-1]

    def wait(self) -> None:
        end = monotonic() + (LINGER if self.read()[-1] != self.last_pid else 0)
        while monotonic() < end and not self.read()[-2].startswith(b"1/"):
            sleep(0.001)


def share_with(user: str) -> None:
    """Lets the user whom commands run as change what root's cells make."""
    if os.geteuid() == 0 and user != "0":
        # Git then trusts that user's repositories.
        os.environ.setdefault("SUDO_UID", user)
        try:
            with open("/proc/thawbox/co_owner", "w") as setting:
                setting.write(user)
        except OSError:
            # A stored sandbox keeps the kernel that it had.
            pass
