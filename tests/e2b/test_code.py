"""`run_code`, through E2B's own client."""

import base64

import e2b
import pytest
from e2b_code_interpreter import Sandbox


@pytest.fixture
def box(server):
    with Sandbox.create() as box:
        yield box


def test_state_lasts_and_the_last_expression_is_the_result(box):
    first = box.run_code("import os, sys\nx = 20\nprint('é'); print('e', file=sys.stderr)")
    assert (first.logs.stdout, first.logs.stderr, first.results) == (["é\n"], ["e\n"], [])
    second = box.run_code("def f():\n    return x * 2\nf() + 2")
    assert (second.text, second.execution_count) == ("42", 2)
    assert box.run_code("x;").results == []
    assert (
        box.run_code("os.getcwd(), os.environ['A']", envs={"A": "1"}).text == "('/home/user', '1')"
    )
    assert box.run_code("'A' in os.environ").text == "False"
    assert box.run_code("import asyncio\nawait asyncio.sleep(0, 5)").text == "5"
    rich = box.run_code("class T:\n    def _repr_html_(self): return '<b>'\nT()")
    assert rich.results[0].html == "<b>"
    with Sandbox.create() as other:
        assert other.run_code("x").error.name == "NameError"


def test_children_and_shell_lines_are_heard(box):
    code = """import multiprocessing, os
def square(n): return n * n
os.system("echo child")
!echo shell
child = multiprocessing.Process(target=print, args=("forked",))
child.start(); child.join()
with multiprocessing.Pool(2) as pool: print(pool.map(square, [2, 3]))"""
    ran = box.run_code(code)
    assert (ran.error, "".join(ran.logs.stdout)) == (None, "child\nshell\nforked\n[4, 9]\n")


def test_errors_have_tracebacks_and_cost_no_state(box):
    error = box.run_code("x = 1\ndef f():\n    return x / 0\nf()").error
    assert (error.name, error.value) == ("ZeroDivisionError", "division by zero")
    assert "return x / 0" in error.traceback and "<string>" not in error.traceback
    for code, name in [
        ("def", "SyntaxError"),
        ("raise SystemExit", "SystemExit"),
        ("input()", "EOFError"),
    ]:
        assert box.run_code(code).error.name == name
    with pytest.raises(e2b.TimeoutException):
        box.run_code("while True: pass", timeout=1)
    assert box.run_code("x").text == "1"


def test_an_interpreter_that_dies_is_replaced(box):
    assert "status 7" in box.run_code("import os; os._exit(7)").error.value
    assert box.run_code("1 + 1").text == "2"


def test_every_interpreter_is_a_fork_of_the_runtime_that_waits(box):
    # The collector does not list what is older than the template's snapshot.
    code = "import gc, json; any(it is json for it in gc.get_objects())"
    assert box.run_code(code).text == "False"
    assert box.run_code(code, context=box.create_code_context()).text == "False"


def test_contexts_are_apart(box):
    context = box.create_code_context(cwd="/tmp")
    box.run_code("x = 1")
    assert box.run_code("import os; x = 2; os.getcwd()", context=context).text == "/tmp"
    assert box.run_code("x").text == "1"
    listed = [(it.language, it.id == context.id) for it in box.list_code_contexts()]
    assert listed == [("python", False), ("javascript", False), ("python", True)]
    box.restart_code_context(context)
    assert box.run_code("x", context=context).error.name == "NameError"
    box.remove_code_context(context)
    with pytest.raises(e2b.NotFoundException):
        box.run_code("1", context=context)
    with pytest.raises(e2b.SandboxException, match="does not support the language"):
        box.run_code("1", language="r")


def test_figures_and_javascript(server, full):
    with Sandbox.create(full) as box:
        shown = box.run_code(
            "import matplotlib.pyplot as plt\nplt.plot([1, 3, 2]); plt.show()", timeout=200
        )
        left_open = box.run_code("plt.bar([1], [2]);")
        for ran in (shown, left_open):
            assert ran.error is None and ran.logs.stderr == []
            assert [base64.b64decode(it.png)[:4] for it in ran.results] == [b"\x89PNG"]

        assert box.run_code(
            "const a = await Promise.resolve(2); console.log(a)", language="js"
        ).logs.stdout == ["2\n"]
        assert box.run_code("({ b: a * 21 })", language="js").text == "{ b: 42 }"
        assert box.run_code("null.x", language="js").error.name == "TypeError"
        child = "require('child_process').execSync('printf \"end\\n\\nx\"', {stdio: 'inherit'}); 1"
        ran = box.run_code(child, language="js")
        assert ("".join(ran.logs.stdout), ran.text) == ("end\n\nx", "1")
        with pytest.raises(e2b.TimeoutException):
            box.run_code("await new Promise(() => {})", language="js", timeout=0.5)
        assert box.run_code("a", language="js").text == "2"

        assert box.run_code("plt.title('$\\\\bad{$');").error.name == "ValueError"
        assert box.run_code("1").error is None


def test_odd_cells_cost_no_state(box):
    box.run_code("    import asyncio, codecs, sys\n    x = 1")
    assert box.run_code("raise ValueError('\\udcff')").error.name == "ValueError"
    assert box.run_code("print('a\\u2028b')").logs.stdout == ["a\u2028b\n"]
    assert len("".join(box.run_code("print('\\1' * 12_000_000)").logs.stdout)) == 12_000_001
    with pytest.raises(e2b.TimeoutException):
        box.run_code("while True: await asyncio.sleep(.01); print('old')", timeout=0.5)
    assert box.run_code("await asyncio.sleep(.1)").logs.stdout == []
    box.run_code("sys.stdout = codecs.getwriter('utf-8')(sys.stdout.detach())")
    assert box.run_code("print(x)").logs.stdout == ["1\n"]


def test_a_cell_that_a_pause_has_cut_off_is_interrupted(box):
    code = "import time\nx = 1\nprint()\nwhile True: time.sleep(.01)"
    with pytest.raises(e2b.TimeoutException, match="while the request was in progress"):
        box.run_code(code, on_stdout=lambda _: box.pause())
    assert box.connect().run_code("x").text == "1"


def test_a_cell_whose_sandbox_is_killed_raises(box):
    with pytest.raises(e2b.TimeoutException, match="killed"):
        box.run_code("import time; print(); time.sleep(99)", on_stdout=lambda _: box.kill())
