"""What a command prints, and how it ends, while no client listens."""

import re
import signal
import subprocess
from collections.abc import Iterator

import e2b
import e2b_code_interpreter
import pytest
from e2b import CommandExitException, CommandHandle, Sandbox
from support import COMMAND, Server, eventually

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


def test_what_a_command_leaves_in_the_background_adds_to_its_output(box: Sandbox) -> None:
    script = f"({WAIT}; seq 50000; rm go; {WAIT}; echo resumed >&2) & echo first; exit 2"
    command = start(box, script)
    assert ending(command) == (2, "first\n", "")
    box.files.write("go", "")
    out = "first\n" + "".join(f"{n + 1}\n" for n in range(50000))
    eventually(lambda: ending(box.commands.connect(command.pid)) == (2, out, ""))
    eventually(lambda: not box.files.exists("go"))
    box.pause()
    box.connect().files.write("go", "")
    eventually(lambda: ending(box.commands.connect(command.pid)) == (2, out, "resumed\n"))


def test_what_is_printed_between_cells_comes_with_the_next(server: Server) -> None:
    code = """if 1:
        import os, threading, time
        def report():
            while not os.path.exists("/tmp/go"): time.sleep(.01)
            print("late", flush=True)
            open("/tmp/done", "w").close()
        threading.Thread(target=report).start()"""
    with e2b_code_interpreter.Sandbox.create() as box:
        assert box.run_code(code).logs.stdout == []
        box.files.write("/tmp/go", "")
        eventually(lambda: box.files.exists("/tmp/done"))
        for expected in ("late\nown\n", "own\n"):
            assert "".join(box.run_code("print('own')").logs.stdout) == expected


def test_a_command_of_exec_is_kept_across_a_pause(box: Sandbox) -> None:
    script = f"echo $$; cd /tmp; {WAIT}; yes | head -c 1000000; exit 7"
    words = [COMMAND, "exec", box.sandbox_id, "sh", "-c", script]
    with subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as client:
        pid = int(client.stdout.readline())
        box.pause()
        assert client.wait() == 125
    assert [it.pid for it in box.connect().commands.list()] == [pid]
    box.files.write("/tmp/go", "")
    assert ending(box.commands.connect(pid)) == (7, "y\n" * 500_000, "")


def test_an_interpreter_that_ends_between_cells_is_reported(server: Server) -> None:
    with e2b_code_interpreter.Sandbox.create() as box:
        pid = box.run_code("import os; x = 1; os.getpid()").text
        box.commands.run(
            f"kill -9 {pid}; while [ -e /proc/{pid} ]; do sleep .01; done", user="root"
        )
        # The news may also reach the server only once the cell has been sent.
        cell = box.run_code("x")
        assert "the variables are lost" in "".join(cell.logs.stderr) + cell.error.value
        assert box.run_code("1").logs.stderr == []
