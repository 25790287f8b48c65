"""Types seeded random keys at terminals in random modes, and prints what each side reads."""

import os
import random
import sys
import termios

IUTF8 = 0x4000
KEYS = [*map(chr, b"abZ_  .\t\t\r\n\0\1\3\4\x7f\x7f\x7f\x12\x15\x16\x17\x1a;"), "é", "€"]
MODES = {
    0: [IUTF8, "ICRNL", "IGNCR", "INLCR", "ISTRIP"],
    1: ["OPOST", "ONLCR", "OCRNL", "ONOCR", "ONLRET", "XTABS"],
    3: "ICANON ISIG IEXTEN NOFLSH ECHO ECHOE ECHOK ECHOKE ECHONL ECHOCTL ECHOPRT".split(),
}


def change_modes(dice, fd):
    settings = termios.tcgetattr(fd)
    for field, modes in MODES.items():
        for mode in modes:
            if dice.random() < 0.15:
                settings[field] ^= IUTF8 if mode == IUTF8 else getattr(termios, mode)
    # Linux miscounts the columns of the UTF-8 characters that it prints as erased.
    if settings[0] & IUTF8:
        settings[3] &= ~termios.ECHOPRT
    settings[6][termios.VEOL] = dice.choice([b"\0", b";"])
    termios.tcsetattr(fd, termios.TCSANOW, settings)


def drain(fd):
    """Linux digests input in the background, but catches up before it says that there is none."""
    pieces = []
    while True:
        try:
            pieces.append(os.read(fd, 4096))
        except BlockingIOError:
            return pieces


def show(slave, master):
    print(*drain(slave), b"".join(drain(master)), sep="|", end=" ")


for seed in range(int(sys.argv[1])):
    dice = random.Random(seed)
    master, slave = os.openpty()
    os.set_blocking(master, False)
    os.set_blocking(slave, False)
    change_modes(dice, slave)
    os.write(slave, "".join(dice.choices(KEYS, k=6)).encode())
    print(seed, b"".join(drain(master)), end=" ")
    for byte in "".join(dice.choices(KEYS, k=30)).encode():
        os.write(master, bytes([byte]))
        show(slave, master)
        if dice.random() < 0.1:
            change_modes(dice, slave)
            show(slave, master)
    print()
    os.close(master)
    os.close(slave)
