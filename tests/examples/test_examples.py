"""The examples. That of the orders is in tests/tools."""

import json
import os
import subprocess
import sys
from pathlib import Path

from support import COMMAND, ROOT, daemon, fetch, free_port, web_server


def example(*words, **env):
    command = [sys.executable, *words]
    return subprocess.check_output(
        command, cwd=ROOT / "examples", env=os.environ | env, text=True
    ).splitlines()


def test_grading():
    assert example("grade.py", "solutions") == [
        "exits_early.py: fail (no answers)",
        "never_ends.py: fail (timeout)",
        "odd_only.py: fail (wrong answers)",
        "right.py: pass",
    ]


def test_branches():
    assert example("branches.py") == [
        "skip centuries: fails",
        "start again: fails",
        "the whole rule: passes",
        "the original is untouched",
    ]


def test_the_agent_loop_with_a_scripted_model():
    def model(request):
        last = json.loads(request.body)["messages"][-1]["content"]
        code = "from thawbox_tools import call_tool\nprint(call_tool('stock', part='nuts'))"
        reply = f"```python\n{code}\n```" if last.endswith("?") else f"There are {last.strip()}."
        request.reply({"choices": [{"message": {"role": "assistant", "content": reply}}]})

    with web_server(model) as url:
        assert example(
            "agent_loop.py", "How many nuts?", OPENAI_BASE_URL=url, OPENAI_API_KEY="x"
        ) == ["There are 80."]


def test_the_axum_service():
    port = free_port()
    with daemon([Path(COMMAND).parent / "examples/service", f"127.0.0.1:{port}"], port):
        url, code = f"http://127.0.0.1:{port}", b"open('mark', 'x'); print(6 * 7)"
        assert [fetch(url, code).body for _ in range(3)] == [b"42\n"] * 3
        assert fetch(url, b"1 / 0").status == 422
