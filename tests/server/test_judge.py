"""`/run_code`, through SandboxFusion's own client and as verl calls it."""

import base64
import concurrent.futures
import json
import os
import random
import shutil
import subprocess
import sys
import time

import pytest
import requests
from sandbox_fusion import RunCodeRequest, run_code
from support import KEY, ROOT, Server, eventually, thawbox

pytestmark = pytest.mark.filterwarnings("ignore:The `dict` method is deprecated")

DOUBLING = {
    "python": "print(2 * int(input()))",
    "bash": "read n; echo $((2 * n))",
    "nodejs": "console.log(2 * require('fs').readFileSync(0, 'utf8'))",
    "cpp": '#include <cstdio>\nint main() { int n; scanf("%d", &n); printf("%d\\n", 2 * n); }',
    "go": 'package main\nimport "fmt"\nfunc main() { n := 0; fmt.Scan(&n); fmt.Println(2 * n) }',
    "java": "public class Main { public static void main(String[] a) {"
    " System.out.println(2 * new java.util.Scanner(System.in).nextInt()); } }",
    "rust": "fn main() { let n = std::io::stdin().lines().next().unwrap().unwrap();"
    ' println!("{}", 2 * n.parse::<i32>().unwrap()); }',
}
COMPILERS = {"cpp": "g++", "go": "go", "java": "javac", "rust": "rustc"}


@pytest.fixture(scope="module")
def languages():
    programs = ["node", *filter(shutil.which, COMPILERS.values())]
    options = ["--with-package=python3-pytest", *(f"--with={it}" for it in programs)]
    thawbox("build", "languages", *options)
    yield "/judge/languages"
    thawbox("rm", "languages")


def address(server, path="", key=KEY):
    return server.url.replace("//", f"//:{key}@") + path


def judge(server, code, language="python", path="", **fields):
    request = RunCodeRequest(code=code, language=language, **fields)
    return run_code(request, endpoint=address(server, path), max_attempts=1)


def post(server, code, path="", key=KEY, **fields):
    """As verl does: no client library, no header with a key, and a limit on memory."""
    job = {"code": code, "language": "python", "stdin": None, "memory_limit_MB": 1024}
    job |= {"compile_timeout": 10, "run_timeout": 10, "files": {}, "fetch_files": [], **fields}
    return requests.post(address(server, path + "/run_code", key), json.dumps(job), timeout=120)


@pytest.mark.parametrize("language", DOUBLING)
def test_each_language(server, languages, language):
    if not shutil.which(COMPILERS.get(language, "sh")):
        pytest.skip(f"this host has no {COMPILERS[language]}")
    limits = {"compile_timeout": 120, "run_timeout": 60}
    right = judge(server, DOUBLING[language], language, languages, stdin="21\n", **limits)
    assert (right.status, right.run_result.stdout) == ("Success", "42\n"), right
    assert (right.compile_result is not None) == (language in COMPILERS)

    wrong = judge(server, "} no (", language, languages, **limits)
    step = wrong.compile_result or wrong.run_result
    assert (wrong.status, step.status) == ("Failed", "Finished") and step.return_code > 0
    assert step.stderr and (wrong.run_result is None) == (language in COMPILERS)


def test_pytest(server, languages):
    files = {"mine.py": base64.b64encode(b"N = 2").decode()}
    for claim, status in ("N == 2", "Success"), ("N == 3", "Failed"):
        code = f"from mine import N\ndef test_it(): assert {claim}"
        assert judge(server, code, "pytest", languages, files=files).status == status


def test_a_compiler_has_a_limit_of_its_own(server, languages):
    slow = judge(server, "#include <regex>\nint main() {}", "cpp", languages, compile_timeout=0.02)
    assert (slow.status, slow.compile_result.status) == ("Failed", "TimeLimitExceeded")
    assert slow.run_result is None


def test_statuses(server):
    def outcome(code, **fields):
        answer = post(server, code, **fields).json()
        step = answer["run_result"]
        return answer["status"], step["status"], step["return_code"], step["stdout"]

    assert outcome("print('é')") == ("Success", "Finished", 0, "é\n")
    assert outcome("input()") == ("Failed", "Finished", 1, "")
    aborts = "import os; os.write(1, b'\\xff'); os.abort()"
    assert outcome(aborts) == (
        "Failed",
        "Finished",
        -6,
        "�",
    )
    for wait in "while 1: pass", "import time; time.sleep(9)":
        late = outcome(f"print(1, flush=True)\n{wait}", run_timeout=0.3)
        assert late == ("Failed", "TimeLimitExceeded", None, "1\n")
    hog = "print(len(bytearray(b'x') * (300 << 20)))"
    assert outcome(hog, memory_limit_MB=128) == ("Failed", "Finished", -9, "")
    assert outcome(hog, memory_limit_MB=-1)[0] == "Success"


def test_a_limit_on_memory_is_also_that_of_the_stack(server, languages):
    python = """import functools, sys; sys.setrecursionlimit(10**6)
depth = functools.cache(lambda n: n and 1 + depth(n - 1)); print(depth(100_000))"""
    cpp = """#include <cstdio>
int depth(int n) { volatile char room[999] = {1}; return n ? *room + depth(n - 1) : 0; }
int main() { printf("%d\\n", depth(100000)); }"""
    for code, language in (python, "python"), (cpp, "cpp"):
        deep, usual = (
            post(server, code, languages, language=language, memory_limit_MB=limit).json()
            for limit in (1024, -1)
        )
        assert deep["run_result"]["stdout"] == "100000\n" and usual["status"] == "Failed"


def test_files_go_in_and_out_and_are_forgotten(server):
    data = random.Random(1).randbytes(200_000)
    code = """import os, pathlib
data = (pathlib.Path(__file__).parent / "in/data").read_bytes()
pathlib.Path("out").write_bytes(data[::-1]); os.mkfifo("pipe"); os.symlink("out", "link")"""
    files = {"in/data": base64.encodebytes(data).decode(), "skipped": None}
    names = ["out", "link", "in", "pipe", "absent", "skipped"]
    answer = judge(server, code, files=files, fetch_files=names)
    assert answer.status == "Success", answer
    fetched = {name: base64.b64decode(it) for name, it in answer.files.items()}
    assert fetched == {"out": data[::-1], "link": data[::-1]}
    assert judge(server, "import os; print(os.listdir())").run_result.stdout == "[]\n"


def test_what_is_not_the_programs_fault(server):
    missing = post(server, "int main() {}", language="cpp").json()
    assert missing["status"] == "SandboxError" and "--with g++" in missing["message"]
    for fields, status, word in [
        ({"language": "cobol"}, 400, "`python`"),
        ({"files": {"a": "!"}}, 400, "Base64"),
        ({"run_timeout": -1}, 400, "timeout"),
        ({"memory_limit_MB": 1 << 60}, 400, "--max-memory"),
        ({"path": "/judge/absent"}, 404, "absent"),
        ({"key": "wrong"}, 401, "key"),
    ]:
        refusal = post(server, "", **fields)
        assert refusal.status_code == status and word in refusal.json()["message"], refusal.text
    assert requests.get(address(server, "/v1/ping")).json() == "pong"
    assert KEY not in server.logged()


def test_requests_queue_and_each_gets_its_own_verdict():
    def doubles(number):
        answer = post(server, DOUBLING["python"], stdin=str(number), compile_timeout=100)
        return answer.json()["run_result"]["stdout"]

    with Server("--max-sandboxes", "2") as server:
        with concurrent.futures.ThreadPoolExecutor(64) as clients:
            assert list(clients.map(doubles, range(300))) == [f"{2 * n}\n" for n in range(300)]


def test_a_request_that_has_waited_too_long_gets_504():
    with Server("--max-sandboxes", "1") as server:
        box = thawbox("create").out.strip()
        assert post(server, "", compile_timeout=0, run_timeout=0).status_code == 504
        with concurrent.futures.ThreadPoolExecutor() as clients:
            waiting = clients.submit(post, server, "print(1)")
            time.sleep(0.2)
            thawbox("kill", box)
            assert waiting.result().json()["status"] == "Success"


def test_loops_neither_hold_others_up_nor_use_up_their_time():
    crowd = 5 * len(os.sched_getaffinity(0))
    with concurrent.futures.ThreadPoolExecutor(crowd) as clients, Server() as server:
        loops = [
            clients.submit(post, server, "while 1: pass", run_timeout=99) for _ in range(crowd)
        ]
        running = f'sandboxes{{state="running"}} {crowd}'.encode()
        eventually(lambda: running in server.ask("/metrics").body)
        work = "sum(range(10**7))"
        own = post(server, work).json()["run_result"]["execution_time"]
        started = time.monotonic()
        assert post(server, work, run_timeout=2.5 * own).json()["status"] == "Success"
        assert time.monotonic() - started > 2.5 * own and not any(it.done() for it in loops)


def test_the_example_scores_a_folder(server):
    words = [sys.executable, "score.py", "contest", address(server)]
    assert subprocess.check_output(words, cwd=ROOT / "examples", text=True).splitlines() == [
        "correct.py: 4 of 4",
        "correct.sh: 4 of 4",
        "crashes.py: 2 of 4 (runtime error)",
        "off_by_one.py: 1 of 4 (wrong answer)",
        "too_slow.py: 3 of 4 (time limit)",
    ]
