"""The Python package."""

import asyncio
import functools
import os
import signal
import subprocess
import sys
import threading

import pytest
from support import eventually

import thawbox
from thawbox import Job, Pool, Refusal, Sandbox, Template, Tool


@pytest.fixture(params=[False, True], ids=["in_process", "jailed"])
def pool(request):
    with Pool(size=2, jail=request.param) as pool:
        yield pool


def test_each_job_of_a_pool_is_fresh(pool):
    code = "import os, random; print(os.path.exists('x'), random.random()); open('x', 'w')"
    seen = [pool.eval(code).check().stdout.split() for _ in range(5)]
    assert {it[0] for it in seen} == {"False"} and len({it[1] for it in seen}) == 5
    assert pool.stats()["rewound"] >= 4


def test_a_job_has_input_files_and_limits(pool):
    ran = pool.run(
        "cat - a >d/b; echo $A >&2; exit 3",
        stdin=b"\xff",
        files={"a": "é", "d/c": ""},
        env={"A": "1"},
        collect=["d", "none"],
    )
    assert (ran.exit_code, ran.stderr, ran.files) == (
        3,
        "1\n",
        {"d/b": b"\xff\xc3\xa9", "d/c": b""},
    )
    with pytest.raises(thawbox.Failed, match="status 3"):
        ran.check()
    assert pool.run(["sleep", "60"], timeout=0.1).outcome == "timeout"
    assert pool.run(["seq", "1000"], max_output=4).stdout == "1\n2\n"
    with pytest.raises(thawbox.Error, match="nothing"):
        pool.run(["nothing"])
    with pytest.raises(ValueError, match="timeout"):
        pool.eval("", timeout=-1)


def test_map_keeps_order_and_goes_on_after_an_error(pool):
    results = list(
        pool.map([*(f"print({n})" for n in range(50)), Job(command=["nothing"]), "print(0)"])
    )
    assert [it.stdout for it in results] == [f"{n}\n" for n in range(50)] + ["", "0\n"]
    assert results[50].outcome == "error"


def test_output_is_streamed_and_a_listeners_exception_ends_the_job(pool):
    def refuse(chunk):
        raise KeyError(chunk)

    with pytest.raises(KeyError, match="early"):
        pool.run("echo early; sleep 600", on_stdout=refuse)


def test_a_sandbox_keeps_files_and_branches(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a").write_text("1")
    with Template() as template, Sandbox(template, memory="256M") as box:
        box.copy_in(tmp_path / "in", "d")
        box.write("d/b", b"\0")
        with box.fork() as branch, box.snapshot("kept") as kept:
            box.run("echo 2 >d/a").check()
            assert branch.read("d/a") == Sandbox(kept).read("d/a") == b"1"
        box.copy_out("d", tmp_path / "out")
        with pytest.raises(FileNotFoundError):
            box.read("none")
    assert {it.name: it.read_bytes() for it in (tmp_path / "out").iterdir()} == {
        "a": b"2\n",
        "b": b"\0",
    }
    with pytest.raises(thawbox.Error, match="closed"):
        box.eval("")


def test_each_piece_of_code_is_warm_or_says_why_not(pool):
    with Sandbox() as sandbox:
        assert [sandbox.eval("1").warm for _ in range(3)] == [True] * 3
        assert sandbox.run("true").warm is None
    cold = pool.eval("1", env={"TZ": "UTC"})
    assert cold.warm is False and "TZ" in cold.cold_reason


def test_stats_come_when_asked_for(pool):
    code = "import os\nfor _ in range(5): os.getpgrp()"
    with Sandbox() as sandbox:
        results = [it.eval(code, stats=True) for it in (pool, sandbox)]
    for result in *results, *pool.map([thawbox.Job(code, stats=True)]):
        stats = result.stats
        assert isinstance(stats, thawbox.Stats) and stats.syscalls["getpgrp"] == 5
        whole = stats.program_time + stats.kernel_time + stats.host_time
        assert whole == pytest.approx(result.cpu_time)
    assert pool.eval(code).stats is None


def test_a_template_is_built_by_keywords():
    with Template.build(
        "mine", from_="template:default", env={"A": "x y"}, runtime="none"
    ) as built:
        assert Sandbox(built).run("echo $A").stdout == "x y\n"
    with pytest.raises(thawbox.Error, match="no-such"):
        Template("no-such")


def test_asyncio_runs_jobs_at_once_and_cancels_them(pool):
    async def main():
        started = asyncio.Event()
        stuck = asyncio.create_task(
            pool.run_async("echo; sleep 600", on_stdout=lambda _: started.set())
        )
        await started.wait()
        results = await asyncio.gather(*(pool.eval_async(f"print({n})") for n in range(10)))
        assert [int(it.stdout) for it in results] == list(range(10))
        stuck.cancel()

    asyncio.run(main())
    eventually(lambda: pool.stats()["busy"] == 0)


def test_a_full_pool_is_busy():
    with Pool(size=1) as pool, pool.sandbox(), pytest.raises(thawbox.Busy):
        pool.sandbox(wait=0)


def test_functions_are_tools(caplog):
    def add(a: int, b: int = 1):
        return {"sum": a + b}

    async def guard(reason: str):
        raise Refusal(reason) if reason else RuntimeError("secret")

    code = """if 1:
        from thawbox_tools import *
        calls = [("add", {"a": a}) for a in ("1", 2, 3)]
        for name, arguments in calls + [("guard", {"reason": it}) for it in ("no", "")]:
            try: print(call_tool(name, **arguments))
            except ToolError as it: print(it.code, "no" == str(it), "secret" in str(it))"""
    with Pool(tools=[Tool(add, rate="1/h"), guard]) as pool:
        assert pool.eval(code).check().stdout.splitlines() == [
            "invalid_arguments False False",
            "{'sum': 3}",
            "rate_limited False False",
            "forbidden True False",
            "failed False False",
        ]
    assert "secret" in caplog.text


def test_other_threads_run_while_a_call_waits():
    # The tool's thread can answer only if the caller has let go of the interpreter.
    asked, answered = threading.Event(), threading.Event()
    threading.Thread(target=lambda: asked.wait() and answered.set(), daemon=True).start()
    with Sandbox(tools={"meet": lambda: asked.set() or answered.wait(60)}) as box:
        assert box.run(["call-tool", "meet"]).stdout == "true\n"


@pytest.mark.parametrize(
    "runner", ["Pool()", "Pool(jail=False)", "Sandbox()", "Sandbox(jail=False)"]
)
def test_ctrl_c_ends_the_call_and_no_more(runner):
    script = f"""if 1:
        import signal, thawbox
        # A shell's background job inherits it ignored.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with thawbox.{runner} as it:
            try:
                it.eval("print(flush=True)\\nwhile 1: pass", on_stdout=lambda _: print(flush=True))
            except KeyboardInterrupt:
                print(it.eval("print(2)").stdout, end="")"""
    with subprocess.Popen(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, start_new_session=True
    ) as child:
        child.stdout.readline()
        os.killpg(child.pid, signal.SIGINT)
        assert child.communicate(timeout=60)[0] == b"2\n"


def test_a_child_of_fork_is_told_so_and_harms_nothing():
    script = """if 1:
        import os, sys, thawbox
        pool, box = thawbox.Pool(jail=True), thawbox.Sandbox()
        pool.eval("")
        if os.fork() == 0:
            for it in (pool, box):
                try: it.eval("")
                except thawbox.Error as error: print("os.fork" in str(error))
            print(thawbox.Pool().eval("print(1)").stdout, end="")
            sys.exit()
        os.wait()
        print(pool.eval("print(2)").stdout + box.eval("print(3)").stdout, end="")"""
    output = subprocess.check_output([sys.executable, "-uc", script], timeout=120, text=True)
    assert output.split() == ["True", "True", "1", "2", "3"]


def test_no_guest_is_in_this_process_unless_that_is_asked_for(tmp_path):
    script = """if 1:
        import glob, os, thawbox
        def holds_vm(pid):
            return any("kvm-vm" in os.path.realpath(it) for it in glob.glob(f"/proc/{pid}/fd/*"))
        def workers():
            lists = glob.glob("/proc/self/task/*/children")
            return [pid for it in lists for pid in open(it).read().split()]
        pool, box, other = thawbox.Pool(), thawbox.Sandbox(), thawbox.Sandbox()
        box.write("a", "1")
        forks = [box.fork().fork(), pool.sandbox().fork(), thawbox.Sandbox(box.snapshot("live"))]
        assert [it.run("cat a").stdout for it in forks] == ["1", "", "1"]
        assert not holds_vm("self") and len(workers()) == 2
        # Its worker speaks for no other sandbox.
        armed = thawbox.Sandbox(tools={"one": lambda: 1})
        assert armed.fork().run("call-tool one").stdout == "1\\n" and len(workers()) == 3
        assert all("NoNewPrivs:\\t1" in open(f"/proc/{pid}/status").read() for pid in workers())
        armed.close()
        assert len(workers()) == 2
        bare = thawbox.Sandbox(jail=False)
        assert holds_vm("self")"""
    env = {**os.environ, "THAWBOX_HOME": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], env=env, check=True, timeout=240)


def test_a_guest_cannot_replace_what_partial_has_fixed():
    def orders(user: str, limit: int | None = 5, **rest):
        return [user, limit]

    def call(arguments):
        return pool.run(["call-tool", "orders", arguments]).stdout.strip()

    with Pool(tools=[functools.partial(orders, user="alice")]) as pool:
        assert call('{"limit": null, "other": 1}') == '["alice",5]'
        assert call('{"user": "bob"}') == call('{"limit": "1"}') == ""


def test_misuse_is_named(pool):
    async def listener(_):
        pass

    for call, words in [
        (lambda: list(pool.map("print(1)")), "list of jobs"),
        (lambda: pool.run(["seq", 3]), "a command's word"),
        (lambda: pool.run("true", env={"NAME": 1}), "NAME must be a string"),
        (lambda: pool.run("true", on_stdout=listener), "_async"),
    ]:
        with pytest.raises(TypeError, match=words):
            call()


def test_an_exit_with_work_under_way_is_clean(tmp_path):
    policy = 'audit = "log"\n[tools.slow]\nkind = "command"\ncommand = ["sleep", "600"]\n'
    (tmp_path / "p.toml").write_text(policy)
    script = """if 1:
        import os, threading, time, thawbox
        def spin():
            while True: time.sleep(.001)
        pool = thawbox.Pool(size=4, policy="p.toml", tools=[thawbox.Tool(spin, timeout=.1)])
        pool.run("call-tool spin")
        for call in (lambda: pool.run("yes", on_stdout=len), lambda: pool.run("call-tool slow")):
            threading.Thread(target=call, daemon=True).start()
        results = pool.map(["pass"] + ["import time; time.sleep(600)"] * 20)
        next(results)
        while "slow" not in open("log").read(): time.sleep(.01)"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, timeout=120)
    records = [line for line in (tmp_path / "log").open() if "slow" in line]
    assert (done.returncode, len(records)) == (0, 2)
