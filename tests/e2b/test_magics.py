"""IPython's syntax in cells, in a template that has IPython and in one that lacks it."""

import e2b
import pytest
from e2b_code_interpreter import Sandbox
from support import thawbox
from support.cells import offer_wheel, printed, run

IS_REAL = "import builtins; hasattr(builtins, '__IPYTHON__')"


@pytest.fixture(params=["default", "notebook"])
def box(request, server, notebook):
    with Sandbox.create(request.param) as box:
        assert run(box, IS_REAL).text == str(request.param == notebook)
        yield box


def test_shell_lines_take_variables_and_give_lists(box):
    assert printed(box, "n = 3\n!echo {n + 1} $n {{n}} '$n'") == "4 3 {n} $n\n"
    assert printed(box, "!echo $HOME | awk '{print $1}'") == "/root\n"
    assert printed(box, "def f(k):\n    !echo {k}\nfor i in 1, 2: f(i)") == "1\n2\n"
    assert printed(box, "!echo a \\\n  b") == "a b\n"
    assert printed(box, "r = !echo a; echo b\nprint(list(r), r.s)") == "['a', 'b'] a b\n"
    failed = run(box, "!echo no >&2; exit 3\n_exit_code")
    assert (failed.logs.stderr, failed.text) == (["no\n"], "3")
    assert run(box, "s = '''\n!kept'''\n!true\n(7\n% 4, s)").text == "(3, '\\n!kept')"


def test_the_common_magics_work(box):
    assert printed(box, "%cd /tmp") == "/tmp\n" and run(box, "%pwd").text == "/tmp"
    assert printed(box, "%%writefile a.py\nimport sys\nz = sys.argv[1]") == "Writing a.py\n"
    assert printed(box, "%%writefile -a a.py\nz += '!'") == "Appending to a.py\n"
    assert printed(box, "%run a.py word\nprint(z)") == "word!\n"
    assert printed(box, "%env A=b\n!printenv A") == "env: A=b\nb\n"
    assert "a.py" in printed(box, "%matplotlib inline\n%ls")
    timed = run(box, "%%time\ny = 6\ny * 7")
    assert timed.text == "42" and "Wall time: " in "".join(timed.logs.stdout)
    assert run(box, "%time w = y + 1\nw").text == "7"
    assert "per loop" in printed(box, "%timeit -n 2 -r 2 y + 1")
    assert printed(box, "%%bash\nfor i in 1 2; do echo $i; done") == "1\n2\n"
    assert box.run_code("%%bash\nexit 2").error.name == "CalledProcessError"
    assert printed(box, "%%capture kept\nprint(1)\n!echo 2") == ""
    assert run(box, "kept.stdout.split()").results[0].json == ["1", "2"]


def test_a_question_mark_describes(box):
    run(box, "def f(a, b=2):\n    'Adds.'\n    return a + b")
    told = printed(box, "f?")
    assert "f(a, b=2)" in told and "Adds." in told and "\x1b" not in told
    assert "return a + b" in printed(box, "f??")
    assert "not found" in printed(box, "nothing?")


def test_pip_installs_what_the_next_line_imports(box):
    offer_wheel(box, "tiny")
    code = "%pip install -q --no-index --find-links /tmp/wheels tiny\nimport tiny\ntiny.ANSWER"
    assert run(box, code).text == "42"


def test_display_gives_results_in_order(box):
    ran = run(
        box,
        """from IPython.display import HTML, Markdown, display
display(HTML("<b>a</b>"), Markdown("# b"))
display({"text/latex": "c", "text/csv": "d"}, raw=True)
"e" """,
    )
    html, markdown, raw, last = ran.results
    assert (html.html, markdown.markdown, last.text) == ("<b>a</b>", "# b", "e")
    assert (raw.formats(), raw.extra) == (["latex", "text/csv"], {"text/csv": "d"})
    assert [it.is_main_result for it in ran.results] == [False, False, False, True]


def test_errors_show_only_the_cells_and_cost_no_state(box):
    error = box.run_code("x = 1\n!true\ndef f():\n    return x / 0\nf()").error
    assert error.name == "ZeroDivisionError" and "return x / 0" in error.traceback
    assert error.traceback.count('File "') == 2 and "\x1b" not in error.traceback
    assert box.run_code("!true\ndef").error.name == "SyntaxError"
    assert box.run_code("raise SystemExit(1)").error.name == "SystemExit"
    for code in ("while 1: pass", "!sleep 99", "import asyncio; await asyncio.sleep(99)"):
        with pytest.raises(e2b.TimeoutException):
            box.run_code(code, timeout=0.5)
    last = run(box, "x")
    assert (last.text, last.execution_count) == ("1", 8)


def test_what_needs_ipython_says_so(server):
    with Sandbox.create() as box:
        for code in ("%load_ext autoreload", "%%html\n<b>"):
            error = box.run_code(code).error
            assert error.name == "UsageError" and "needs IPython" in error.value
        assert "IPython" in box.run_code("from IPython.display import Audio").error.value
        assert "%%bash must be the first line" in box.run_code("# a\n%%bash\necho b").error.value


def test_real_ipython_is_warm_and_has_the_rest(server, notebook):
    with Sandbox.create(notebook) as box:
        # The collector does not list what is older than the template's snapshot.
        assert run(box, "import gc, IPython; IPython in gc.get_objects()").text == "False"
        assert run(box, "%%html\n<b>").results[0].html == "<b>\n"
        assert run(box, "%load_ext autoreload\nOut[1]").text == "False"
        assert box.run_code("%nothing").error.name == "UsageError"
        # What is held gives way to what is installed now.
        run(box, "!echo 'CHANGED = 1' >>{IPython.__file__}")
        later = box.create_code_context()
        assert run(box, "import IPython; IPython.CHANGED", context=later).text == "1"


def test_ipython_that_is_not_warm_takes_over_when_it_is_needed(server, notebook):
    # The variable has the interpreter start cold.
    with Sandbox.create(notebook, envs={"TZ": "UTC"}) as box:
        box.files.write("code.py", "raise ImportError")
        assert run(box, f"Out = 5; {IS_REAL}").text == "False"
        assert run(box, "%who_ls\nOut").text == "5" and run(box, IS_REAL).text == "True"
        other = box.create_code_context(cwd="/tmp")
        assert run(box, "import IPython as it; it.display.display(1)", context=other).results


def test_other_code_cannot_tell_that_ipython_is_held(notebook):
    code = """import os, sys, warnings
def state(): return sorted(os.listdir("/proc/self/fd")), warnings.filters, len(sys.meta_path)
print("IPython" in sys.modules, "asyncio" in sys.modules, state())
import asyncio, six
print(asyncio.run(asyncio.sleep(0, 1)), six.moves.range(2), state())"""
    fresh = thawbox("run", "-T", notebook, "python3", "-c", code).out
    assert thawbox("eval", "-T", notebook, "-c", code).out == fresh
