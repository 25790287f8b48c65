"""Compiles sources to bytecode files without running them.

Input: for each source, three 32-bit words (the lengths of its path and text, and its time), the
path and the text. Output: for each, a 32-bit length and the file, which is empty after an error.
"""

import marshal
import os
import struct
import sys
import warnings
from importlib.util import MAGIC_NUMBER


def bytecode(path: str, text: bytes, modified: int) -> bytes:
    try:
        code = compile(text, path, "exec", dont_inherit=True)
        return MAGIC_NUMBER + struct.pack("<III", 0, modified, len(text)) + marshal.dumps(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError, OverflowError):
        return b""


def main() -> None:
    warnings.simplefilter("ignore")
    read = sys.stdin.buffer.read
    for header in iter(lambda: read(12), b""):
        path_length, text_length, modified = struct.unpack("<III", header)
        file = bytecode(os.fsdecode(read(path_length)), read(text_length), modified)
        sys.stdout.buffer.write(struct.pack("<I", len(file)) + file)


main()
