"""Prepares a project once, then tries several fixes at once, each in a copy of the whole VM."""

from __future__ import annotations

import asyncio

from thawbox import Sandbox

PROJECT = {
    "leap.py": "def is_leap(year):\n    return year % 4 == 0\n",
    "test_leap.py": (
        "from leap import is_leap\n"
        "assert [is_leap(y) for y in (1900, 2000, 2023, 2024)] == [False, True, False, True]\n"
    ),
}
FIXES = {
    "skip centuries": "sed -i 's/== 0/== 0 and year % 100 != 0/' leap.py",
    "start again": "rm leap.py",
    "the whole rule": "sed -i 's/== 0/== 0 and (year % 100 != 0 or year % 400 == 0)/' leap.py",
}


async def attempt(original: Sandbox, fix: str) -> bytes | None:
    """The fixed file, if the tests pass with it."""
    async with await original.fork_async() as branch:
        await branch.run_async(fix)
        tests = await branch.run_async(["python3", "-B", "test_leap.py"])
        return await branch.read_async("leap.py") if tests.ok else None


async def main() -> None:
    async with Sandbox() as original:
        for name, content in PROJECT.items():
            await original.write_async(name, content)
        outcomes = await asyncio.gather(*(attempt(original, fix) for fix in FIXES.values()))
        for name, fixed in zip(FIXES, outcomes, strict=True):
            print(f"{name}: {'passes' if fixed else 'fails'}")
        is_untouched = await original.read_async("leap.py") == PROJECT["leap.py"].encode()
        print(f"the original is {'untouched' if is_untouched else 'changed'}")


if __name__ == "__main__":
    asyncio.run(main())
