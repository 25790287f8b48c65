"""What a command prints, and how it ends, while no client listens."""

import re
import signal
from collections.abc import Iterator

import e2b
import pytest
from e2b import CommandExitException, CommandHandle, Sandbox
from support import Server, eventually

WAIT = "until [ -e go ]; do sleep .01; done"


@pytest.fixture
def box(server: Server) -> Iterator[Sandbox]:
    with Sandbox.create(timeout=900) as box:
        yield box


def start(box: Sandbox, script: str) -> CommandHandle:
    return box.commands.run(script, background=True, timeout=0)


def await_end(box: Sandbox, command: CommandHandle) -> None:
    eventually(lambda: command.pid not in [it.pid for it in box.commands.list()], 240)


def ending(command: CommandHandle) -> tuple[int, str, str]:
    try:
        result = command.wait()
    except CommandExitException as failure:
        result = failure
    return result.exit_code, result.stdout, result.stderr


def test_whoever_connects_gets_all_the_output_and_the_result(box: Sandbox) -> None:
    command = start(box, f"echo early; {WAIT}; echo late; echo bad >&2; exit 3")
    command.disconnect()
    meanwhile = box.commands.connect(command.pid, timeout=0)
    box.files.write("go", "")
    await_end(box, command)
    assert not box.commands.kill(command.pid)
    for listener in (meanwhile, *(box.commands.connect(command.pid) for _ in range(2))):
        assert ending(listener) == (3, "early\nlate\n", "bad\n")
    with pytest.raises(e2b.NotFoundException):
        box.commands.connect(30000)


def test_a_command_need_not_be_waited_for_at_once(box: Sandbox) -> None:
    command = start(box, "yes 1234567 | head -c 8000000; exit 5")
    await_end(box, command)
    for listener in (command, box.commands.connect(command.pid)):
        assert ending(listener) == (5, "1234567\n" * 1_000_000, "")


def test_what_is_cut_is_counted_and_others_lose_nothing(box: Sandbox) -> None:
    quiet = start(box, "echo little")
    quiet.disconnect()
    # The first listener reads nothing, so the command leaves it behind.
    noisy = start(box, "yes 1234567 | head -c 64000000; echo last; exit 6")
    await_end(box, noisy)
    for listener in (noisy, box.commands.connect(noisy.pid, timeout=0)):
        code, out, err = ending(listener)
        note = re.fullmatch(r"\[thawbox: (\d+) bytes of earlier output were cut\]\n", err)
        assert note and (code, int(note[1]) + len(out)) == (6, 64_000_005)
        assert out.endswith("1234567\nlast\n") and len(out) > 30 << 20
    assert ending(box.commands.connect(quiet.pid)) == (0, "little\n", "")


def test_output_results_and_timeouts_survive_a_restart() -> None:
    with Server() as first:
        box = Sandbox.create()
        done, waiting = (
            start(box, "echo done; exit 4"),
            start(box, f"echo before; {WAIT}; echo after"),
        )
        counting = start(box, "seq 0 9; n=10; >begun; until [ -e go ]; do echo $((n++)); done")
        eventually(lambda: box.files.exists("begun"))
        await_end(box, done)
        limited = box.commands.run("sleep 600", background=True, timeout=5)
        for command in (done, waiting, counting, limited):
            command.disconnect()
        box.pause()
        first.process.send_signal(signal.SIGTERM)
        first.process.wait()
    with Server(node=first.node):
        box = Sandbox.connect(box.sandbox_id)
        box.files.write("go", "")
        assert ending(box.commands.connect(done.pid)) == (4, "done\n", "")
        assert ending(box.commands.connect(waiting.pid)) == (0, "before\nafter\n", "")
        await_end(box, limited)
        with pytest.raises(e2b.TimeoutException):
            box.commands.connect(limited.pid).wait()
        # It was printing at the moment of the pause.
        numbers = [int(it) for it in box.commands.connect(counting.pid).wait().stdout.split()[1:]]
        assert numbers == list(range(numbers[0], numbers[-1] + 1))
