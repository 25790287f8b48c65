"""`thawbox mcp`, through the official client."""

import asyncio
import base64
import contextlib
import os

from mcp import ClientSession, StdioServerParameters, stdio_client
from support import COMMAND, eventually, fetch, is_listening


@contextlib.asynccontextmanager
async def connect(*options):
    server = StdioServerParameters(
        command=COMMAND, args=["mcp", *map(str, options)], env=dict(os.environ)
    )
    with open(os.devnull, "w") as log:
        async with stdio_client(server, log) as streams, ClientSession(*streams) as session:
            session.greeting = await session.initialize()
            yield session


async def text(session, tool, fails=False, **arguments):
    result = await session.call_tool(tool, arguments)
    assert result.is_error == fails, result.content
    return result.content[0].text


def test_fresh_and_lasting_sandboxes():
    async def main():
        async with connect("-e", "A=1", "--max-output", "200") as session:
            names = [tool.name for tool in (await session.list_tools()).tools]
            assert names == ["run_code", "run_command", "read_file", "write_file", "close_sandbox"]
            assert await text(session, "run_code", code="x = 1; print('a'); x + 1") == "a\n2"
            assert "NameError" in await text(session, "run_code", True, code="x")
            await text(session, "run_code", code="x = 5", sandbox="s")
            assert await text(session, "run_code", code="x", sandbox="s") == "5"

            await text(session, "write_file", sandbox="s", path="d/é.txt", content="é" * 150)
            first = await text(session, "read_file", sandbox="s", path="d/é.txt")
            assert first == "é" * 100 + "\n[the file has 300 bytes; read on with offset 200]"
            assert (
                await text(session, "read_file", sandbox="s", path="d/é.txt", offset=200)
                == "é" * 50
            )
            assert "does not exist" in await text(session, "read_file", True, path="d/é.txt")

            assert (
                await text(session, "run_command", command="cat; echo $A", stdin="in ") == "in 1\n"
            )
            long = await text(session, "run_command", True, command="seq 100000; exit 2")
            assert long.startswith("1\n2\n") and long.endswith("100000\n[exit status 2]")
            assert "588695 bytes are left out" in long
            slow = await text(
                session, "run_command", True, command="echo 1; sleep 600", timeout=1, sandbox="s"
            )
            assert slow == "1\n[stopped at its timeout of 1s]"
            assert "timeout" in await text(
                session, "run_code", True, code="while 1: pass", timeout=0.5, sandbox="s"
            )
            assert await text(session, "run_code", code="x", sandbox="s") == "5"

            assert "unknown field `cmd`" in await text(session, "run_command", True, cmd="ls")
            await text(session, "close_sandbox", sandbox="s")
            assert "NameError" in await text(session, "run_code", True, code="x", sandbox="s")

    asyncio.run(main())


def test_a_result_says_whether_the_runtime_was_warm(full):
    async def run(session, **arguments):
        result = await session.call_tool("run_code", {"code": "1", **arguments})
        return result.content[0].text, result.meta

    async def main():
        async with connect("-T", full) as session:
            for arguments in {}, {"sandbox": "s"}, {"sandbox": "s"}:
                assert await run(session, **arguments) == ("1", {"warm": True})
            cold = {"warm": False, "cold_reason": "the template has no runtime for this language"}
            assert await run(session, language="javascript") == ("1", cold)
            assert (await session.call_tool("run_command", {"command": "true"})).meta is None

        async with connect("-e", "TZ=UTC") as session:
            reason = "the run changes TZ, which was read as the runtime started"
            said = f"1\n[the interpreter started cold: {reason}]"
            assert await run(session, sandbox="s") == (said, {"warm": False, "cold_reason": reason})
            assert await run(session, sandbox="s") == ("1", {"warm": True})

    asyncio.run(main())


def test_cells_have_magics_and_other_languages():
    async def main():
        async with connect() as session:
            shown = (
                "from IPython.display import Markdown\nr = !echo a\ndisplay(Markdown('# b')); r[0]"
            )
            assert await text(session, "run_code", code=shown) == "# b\n'a'"
            failed = await text(session, "run_code", True, code="echo a; false", language="bash")
            assert failed == "a\nExitStatus: 1"

    asyncio.run(main())


def test_images_come_back_as_images(full):
    async def main():
        async with connect("-T", full) as session:
            code = "import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.savefig('a.png')"
            drawn = await session.call_tool("run_code", {"code": code, "sandbox": "s"})
            read = await session.call_tool("read_file", {"path": "a.png", "sandbox": "s"})
            for (image,) in (drawn.content, read.content):
                assert (
                    image.mime_type == "image/png"
                    and base64.b64decode(image.data)[:4] == b"\x89PNG"
                )

    asyncio.run(main())


def test_copies_tools_and_exports(tmp_path):
    (tmp_path / "given.txt").write_text("given")
    (tmp_path / "p.toml").write_text('[tools.echo]\nkind = "command"\ncommand = ["cat"]\n')
    (tmp_path / "elsewhere").mkdir()
    out = tmp_path / "out"
    options = [
        "--copy-in",
        f"{tmp_path}/given.txt:.",
        "--policy",
        tmp_path / "p.toml",
        "--export",
        out,
    ]

    async def main():
        async with connect(*options) as session:
            assert '"name":"echo"' in session.greeting.instructions
            assert (
                await text(session, "run_command", command="""call-tool echo '{"a":1}'""")
                == '{"a":1}\n'
            )
            script = "mkdir d; cp given.txt d/a; ln d/a d/b; ln -s /etc/passwd d/leak"
            await text(session, "run_command", command=script, sandbox="s")
            assert "left out" in await text(session, "export_files", sandbox="s", path="d")
            assert {it.name: it.read_text() for it in (out / "d").iterdir()} == {
                "a": "given",
                "b": "given",
            }
            await text(session, "export_files", sandbox="s", path="given.txt")
            assert "overwrite" in await text(
                session, "export_files", True, sandbox="s", path="given.txt"
            )
            await text(session, "export_files", sandbox="s", path="given.txt", overwrite=True)

            (out / "door").symlink_to(tmp_path / "elsewhere")
            for name in ("..", "../x", str(tmp_path / "x"), "door/x", "door", ".git", ""):
                await text(session, "export_files", True, sandbox="s", path="d", name=name)
            assert not any((tmp_path / "elsewhere").iterdir()) and not (tmp_path / "x").exists()

    asyncio.run(main())


def test_output_from_the_background_comes_once_with_a_later_answer() -> None:
    async def main() -> None:
        async with connect() as session:

            async def run(command: str) -> str:
                return await text(session, "run_command", command=command, sandbox="s")

            assert await run("mkfifo go; (cat go; echo late >&2) & echo hi") == "hi\n"
            answers = [await run("echo ready >go")]
            while "late" not in answers[-1]:
                assert len(answers) < 1000
                answers.append(await run("sleep .05"))
            assert "[from the background:\n" in answers[-1]
            assert "".join(answers).count("ready") == 1
            assert await run("echo own") == "own\n"

    asyncio.run(main())


def test_a_model_that_may_publishes_a_port():
    async def main():
        async with connect("--allow-ports") as session:

            async def publish(port, fails=False, sandbox="s"):
                return await text(session, "publish_port", fails, sandbox=sandbox, port=port)

            serve = "echo hi >a; python3 -m http.server >/dev/null 2>&1 &"
            wait = "until (: </dev/tcp/127.0.0.1/8000) 2>/dev/null; do sleep 0.05; done"
            await text(session, "run_command", command=serve + wait, sandbox="s")
            answer = await publish(8000)
            url = answer.strip("[").split()[0]
            assert url.startswith("http://127.0.0.1:") and fetch(f"{url}/a").body == b"hi\n"
            assert await publish(8000) == answer
            assert "no sandbox" in await publish(8000, True, "other")
            assert "cannot be 0" in await publish(0, True)
            assert len({await publish(port) for port in range(1, 8)}) == 7
            assert "8 ports" in await publish(8, True)
            await text(session, "close_sandbox", sandbox="s")
            eventually(lambda: not is_listening(int(url.rpartition(":")[2])))

    asyncio.run(main())
