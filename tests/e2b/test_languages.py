"""Cells in bash, modules in JavaScript, and TypeScript."""

import functools
import random

import e2b
import pytest
from e2b_code_interpreter import Sandbox
from support import ROOT, thawbox
from support.cells import printed, run


@pytest.fixture
def box(server, full):
    with Sandbox.create(full) as box:
        yield box


def test_bash_keeps_its_state_and_reports_a_status(box):
    bash = functools.partial(box.run_code, language="bash")
    first = bash("cd /tmp; declare -A m=([a]=1); f() { echo $1; }; printf a; printf b >&2; cat")
    assert (first.logs.stdout, first.logs.stderr, first.error) == (["a"], ["b"], None)
    second = bash("f $PWD ; f ${m[a]}; (exit 3)")
    assert (second.logs.stdout, second.execution_count) == (["/tmp\n", "1\n"], 2)
    assert (second.error.name, second.error.value) == ("ExitStatus", "3")
    assert "syntax error" in "".join(bash("if").logs.stderr)
    for count in range(20):
        assert bash(f"echo {count} >&2").logs.stderr == [f"{count}\n"]
    assert bash("printf() { :; }; exec >/dev/null; echo hidden").logs.stdout == []
    assert bash("echo seen").logs.stdout == ["seen\n"]
    assert "status 7" in bash("exit 7").error.value
    assert printed(box, "pwd", language="bash") == "/home/user\n"


def test_bash_outlives_strict_mode_and_interrupts(box):
    bash = functools.partial(box.run_code, language="bash")
    strict = bash("x=1; set -euo pipefail; f() { false; echo no; }; false || echo yes; f; echo no")
    assert (strict.logs.stdout, strict.logs.stderr, strict.error.value) == (["yes\n"], [], "1")
    assert bash("set -e; [ a = b ] && echo no").error.name == "ExitStatus"
    assert bash("set -e; (false; echo no); echo no").logs.stdout == []
    assert bash("set -x; false; echo on; continue").logs.stdout == ["on\n"]
    for code in ("f() { while :; do sleep 9; done; }; f; x=2", "while :; do :; done; x=3"):
        with pytest.raises(e2b.TimeoutException):
            bash(code, timeout=0.5)
    last = bash("echo $x")
    assert (last.logs.stdout, last.logs.stderr, last.error) == (["1\n"], [], None)


def test_a_variable_for_one_bash_cell_stays_text(box):
    draw = random.Random(0).choices
    for _ in range(20):
        value = "".join(draw("a '\"\\$`()\n;*é!", k=12))
        assert printed(box, 'printf %s "$A"', language="bash", envs={"A": value}) == value
    assert printed(box, "echo ${A-unset}", language="bash") == "unset\n"
    for code, envs, cause in [(":", {"a;b": ""}, "cannot name"), ("\0", {}, "NUL")]:
        with pytest.raises(e2b.SandboxException, match=cause):
            box.run_code(code, language="bash", envs=envs)


def test_bash_goes_on_after_a_pause_in_a_cell(box):
    with pytest.raises(e2b.TimeoutException):
        box.run_code("x=1; echo; sleep 99", language="bash", on_stdout=lambda _: box.pause())
    after = box.connect().run_code("echo $x", language="bash")
    assert (after.logs.stdout, after.logs.stderr, after.error) == (["1\n"], [], None)


def test_javascript_imports(box):
    js = functools.partial(run, box, language="js")
    box.files.write("m.mjs", "export default 1; export const two = await Promise.resolve(2)")
    box.files.write("node_modules/old/index.js", "exports.three = 3")
    first = js("one + second\nimport one, {\n two as second } from './m.mjs'")
    assert (first.text, first.logs.stderr) == ("3", [])
    js("import * as path from 'node:path'; import { three } from 'old'; export const four = 4")
    assert js("path.basename('/a/b') + three + four").text == "b34"
    assert js("import one from './m.mjs'; (await import('./m.mjs')).two + one").text == "3"
    assert (
        js("export default function f() { return import.meta.dirname }; f()").text == "/home/user"
    )
    assert js("'import a from \"b\"' // import(").text == 'import a from "b"'
    for code, cause in [
        ("import { no } from 'fs'", "no export named 'no'"),
        ("import 'absent'", "Cannot find package 'absent'"),
        ("import 'fs'\nlet = = 1", "(2:6)"),
    ]:
        assert cause in box.run_code(code, language="js").error.value


def test_typescript_runs_or_names_what_it_needs(box):
    code = "import { EOL } from 'os'\ninterface A { n: number }\nconst a: A = { n: 2 }; a.n"
    ran = box.run_code(code, language="ts")
    if run(box, "'stripTypeScriptTypes' in require('module')", language="js").text == "true":
        assert (ran.text, ran.logs.stderr) == ("2", [])
        assert run(box, "(a.n as number) + EOL.length", language="typescript").text == "3"
    else:
        assert "needs Node 22.13 or later" in ran.error.value


def test_the_package_typescript_does_what_node_cannot(box):
    package = ROOT / "target/clients/node_modules/typescript"
    for name in ("package.json", "lib/typescript.js"):
        thawbox("cp", package / name, f"{box.sandbox_id}:/node_modules/typescript/{name}")
    ts = functools.partial(box.run_code, language="ts")
    first = ts("import { EOL } from 'os'\nenum Side { Left = 2 }\nconst a: Side = Side.Left")
    assert (first.error, first.logs.stderr) == (None, [])
    assert ts("const b: number = a").results == []
    assert ts("(b as number) + EOL.length").text == "3"
    assert ts("const c: = 1").error.name == "SyntaxError"
