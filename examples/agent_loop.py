"""An agent that answers by writing Python, in a sandbox whose one way out is a tool.

It needs the package `openai`, and any server with that API: set OPENAI_API_KEY, and perhaps
OPENAI_BASE_URL and MODEL.
"""

from __future__ import annotations

import os
import re
import sys
from typing import Any

from openai import OpenAI

from thawbox import Refusal, Sandbox, Tool

MAX_TURNS = 8
STOCK = {"bolts": 120, "nuts": 80, "washers": 0}
INSTRUCTIONS = """To run Python, reply with one ```python block, and you will be shown its output.
In it, `from thawbox_tools import call_tool`, and `call_tool("stock", part=NAME)` gives a count.
The parts are bolts, nuts and washers. When you know the answer, reply with no code."""


def stock(part: str) -> int:
    """How many of a part are in stock."""
    if part not in STOCK:
        raise Refusal(f"there is no part {part!r}")
    return STOCK[part]


def answer(question: str) -> str:
    client, model = OpenAI(), os.environ.get("MODEL", "gpt-4o-mini")
    messages: list[Any] = [
        {"role": "system", "content": INSTRUCTIONS},
        {"role": "user", "content": question},
    ]
    with Sandbox(tools=[Tool(stock, max_calls=20)]) as sandbox:
        for _ in range(MAX_TURNS):
            completion = client.chat.completions.create(model=model, messages=messages)
            reply = completion.choices[0].message.content or ""
            code = re.search(r"```python\n(.*?)```", reply, re.DOTALL)
            if not code:
                return reply
            result = sandbox.eval(code[1], timeout=30, max_output="8K")
            messages.append({"role": "assistant", "content": reply})
            messages.append({"role": "user", "content": result.stdout + result.stderr})
    return "The model has not finished."


if __name__ == "__main__":
    print(answer(sys.argv[1]))
