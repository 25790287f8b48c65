"""Every way of writing into a guest keeps what was there, and cells and commands share files."""

import asyncio
import json

import e2b
import pytest
from e2b_code_interpreter import Sandbox
from support import thawbox
from test_mcp import connect, text

import thawbox as package

STATE = "stat -c '%U %a %s' data; cat data; df --output=used . | tail -n 1"


def test_a_write_that_does_not_fit_leaves_the_old_file(server, tmp_path):
    name = thawbox("create", "--disk", "64M").out.strip()
    with Sandbox.connect(name) as box:
        box.files.write("data", "old\n")
        box.commands.run("head -c 20M /dev/zero >ballast")
        full = box.commands.run("cat /dev/zero >more; rm more")
        assert "64M of disk" in full.stderr and "diskSizeMB" in full.stderr
        before = box.commands.run(STATE).stdout
        with pytest.raises(e2b.SandboxException):
            box.files.write("data", bytes(52 << 20))
        assert box.commands.run(STATE).stdout == before

        (tmp_path / "data").write_bytes(bytes(52 << 20))
        copied = thawbox("cp", tmp_path / "data", f"{name}:/home/user/data", status=None)
        assert copied.returncode != 0 and "data" in copied.err
        assert box.commands.run(STATE).stdout == before

        box.commands.run("ln data twin")
        box.files.write("data", "new")
        assert box.files.read("twin") == "new"


def test_so_does_one_from_python(tmp_path):
    (tmp_path / "a").write_text("fits")
    (tmp_path / "data").write_bytes(bytes(52 << 20))
    with package.Sandbox(disk="32M") as box:
        box.write("data", "old\n")
        box.run("head -c 1M /dev/zero >/tmp/ballast").check()
        before = box.run(f"ls; {STATE}").check().stdout
        with pytest.raises(OSError, match="No space"):
            box.write("data", bytes(52 << 20))
        (tmp_path / "data").write_bytes(bytes(31 << 20))
        with pytest.raises(OSError, match="No space.*`disk`"):
            box.copy_in(tmp_path)
        assert box.run(f"ls; {STATE}").stdout == before


def test_so_does_one_through_mcp():
    async def main():
        async with connect("--disk", "32M") as session:
            where = {"sandbox": "s", "path": "data"}
            await text(session, "write_file", **where, content="old\n")
            nearly_fill = "cat /dev/zero >f; truncate -s -2M f"
            await text(session, "run_command", sandbox="s", command=nearly_fill)
            before = await text(session, "run_command", sandbox="s", command=STATE)
            refusal = await text(session, "write_file", True, **where, content="x" * (8 << 20))
            assert "space" in refusal
            assert await text(session, "run_command", sandbox="s", command=STATE) == before

    asyncio.run(main())


def test_a_batch_line_whose_file_does_not_fit_is_not_run(tmp_path):
    (tmp_path / "data").write_text("old\n")
    lines = [
        {"command": ["cat", "data"], "files": files} for files in ({"data": "x" * (52 << 20)}, {})
    ]
    words = ["batch", "-j1", "--disk", "32M", "--copy-in", f"{tmp_path}:."]
    done = thawbox(*words, stdin="\n".join(map(json.dumps, lines)).encode(), status=125)
    refused, after = map(json.loads, done.out.splitlines())
    assert "No space" in refused["error"] and (refused["stdout"], after["stdout"]) == ("", "old\n")


def test_a_command_is_heard_through_its_helper_and_has_its_users_groups(server):
    with Sandbox.create() as box:
        assert box.commands.run("exec > >(tee log); echo hello").stdout == "hello\n"
        cell = box.run_code("!bash -c 'exec > >(tee log); echo hello'")
        assert cell.logs.stdout == ["hello\n"]
        box.commands.run("echo team:x:77:user >>/etc/group", user="root")
        assert "team" in box.commands.run("id -Gn").stdout.split()


def test_cells_and_commands_change_each_others_files(server, full):
    with Sandbox.create(full) as box:

        def cell(code, **options):
            ran = box.run_code(code, **options)
            assert ran.error is None and ran.logs.stderr == [], ran
            return "".join(ran.logs.stdout)

        cell("""if 1:
            import os, subprocess, tempfile
            open("o.txt", "w").close()
            os.makedirs("/data/deep")
            os.rename(tempfile.mkdtemp(), "/tmp/private")
            os.system("git init -q by-cell")
            open("pid", "w").write(str(subprocess.Popen(["sleep", "600"]).pid))""")
        cell("require('fs').writeFileSync('j.txt', '', { mode: 0o600 })", language="js")
        box.commands.run("""set -e
            echo y >>o.txt; echo z >>j.txt; chmod +x o.txt; sed -i s/z/Z/ j.txt
            touch /data/deep/new /tmp/private/new; rm -r /tmp/private
            git -C by-cell status; git init -q by-command; kill $(cat pid)
            echo mine >mine; chmod 600 mine""")
        code = """if 1:
            for name in ("o.txt", "j.txt", "mine"): print(end=open(name, "r+").read())
            for name in ("by-cell", "by-command"): assert os.system(f"git -C {name} status -s") == 0
            open("/etc/hosts", "a").close()
            print(os.getuid(), os.stat("o.txt").st_uid)"""
        assert cell(code) == "y\nZ\nmine\n0 0\n"

        # No other user gains anything, and this one no more than the cell's own files.
        for command, user in [("echo >>o.txt", "nobody"), ("echo >>/etc/hosts", "user")]:
            with pytest.raises(e2b.CommandExitException, match="Permission denied"):
                box.commands.run(command, user=user, cwd="/home/user")
        box.commands.run("chmod u+s o.txt")
        assert cell("print(os.stat('o.txt').st_uid)") != "0\n"


def test_a_model_is_told_of_volumes_and_works_in_them(tmp_path):
    async def main():
        async with connect("-v", f"{tmp_path}:/project:rw") as session:
            told = session.greeting.instructions
            assert f"{tmp_path} at /project" in told and "real files" in told
            await text(session, "write_file", sandbox="s", path="/project/a", content="one\n")
            await text(session, "run_command", command="echo two >>/project/a")

    asyncio.run(main())
    assert (tmp_path / "a").read_text() == "one\ntwo\n"
