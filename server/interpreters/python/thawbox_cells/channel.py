"""The way to the host, and the standard streams that lead into it.

The other side, which describes the messages, is server/src/guest/relay.rs.
"""

from __future__ import annotations

import codecs
import io
import json
import os
import select
import sys
import threading
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PIECE = 1 << 18


class Channel:
    """The way to the host. An interrupt never cuts a line in two."""

    def __init__(self) -> None:
        self.file = open(os.dup(1), "wb")  # noqa: SIM115 (it lasts as long as the process)
        self.lock = threading.RLock()
        self.is_running_cell = False
        self.writers = 0
        self.is_interrupted = False
        self.pid = os.getpid()
        self.order = ""
        self.streams = [Stream(self, "stdout", 1), Stream(self, "stderr", 2)]
        sys.stdout, sys.stderr = self.files = [
            io.TextIOWrapper(io.BufferedWriter(it), "utf-8", "backslashreplace", None, True)
            for it in self.streams
        ]
        threading.Thread(target=pump, args=(self.streams,), daemon=True).start()

    def write(self, line: str) -> None:
        is_main = threading.current_thread() is threading.main_thread()
        self.writers += is_main
        try:
            with self.lock:
                self.file.write(f"{self.order} {line}\n".encode(errors="replace"))
                self.file.flush()
        finally:
            self.writers -= is_main
        if is_main and self.is_interrupted:
            self.interrupt()

    def send(self, kind: str, **fields: object) -> None:
        self.write(json.dumps({"type": kind, **fields}, ensure_ascii=False))

    def flush(self) -> None:
        """Sends all that has been printed, so that it comes before the next message."""
        # The code may have replaced, detached or closed any of these.
        for file in (sys.stdout, sys.stderr, *self.files):
            try:
                file.flush()
            except Exception:
                continue
        for stream in self.streams:
            stream.drain()

    def interrupt(self, *_: object) -> None:
        self.is_interrupted = self.is_running_cell and self.writers > 0
        if self.is_running_cell and not self.writers:
            raise KeyboardInterrupt


class Stream(io.RawIOBase):
    """Standard output or error. What children and C code write to its descriptor is sent too."""

    def __init__(self, channel: Channel, name: str, number: int) -> None:
        self.channel, self.name, self.number = channel, name, number
        self.decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.pipe, inlet = os.pipe()
        os.set_blocking(self.pipe, False)
        os.dup2(inlet, number)
        os.close(inlet)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self.number

    def write(self, data: Any) -> int:
        if os.getpid() != self.channel.pid:
            return os.write(self.number, data)
        self.drain()
        self.send(bytes(data))
        return len(data)

    def send(self, data: bytes) -> None:
        text = self.decoder.decode(data)
        for start in range(0, len(text), PIECE):
            self.channel.send(self.name, text=text[start : start + PIECE], timestamp=time.time_ns())

    def drain(self) -> bool:
        """Sends what the pipe holds, and returns whether it is still open."""
        with self.channel.lock:
            try:
                data = os.read(self.pipe, 1 << 20)
            except BlockingIOError:
                return True
            self.send(data)
        return bool(data)


def pump(streams: list[Stream]) -> None:
    by_pipe = {stream.pipe: stream for stream in streams}
    while by_pipe:
        for pipe in select.select(list(by_pipe), [], [])[0]:
            if not by_pipe[pipe].drain():
                del by_pipe[pipe]
