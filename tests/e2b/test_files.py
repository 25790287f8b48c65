"""A guest's files through E2B's client: their metadata, links and changes."""

import asyncio
import json
import random

import e2b
import pytest
from e2b import AsyncSandbox, FileType, Sandbox
from support import Server, eventually, fetch


@pytest.fixture
def box(server):
    with Sandbox.create() as box:
        yield box


def python(box, code):
    box.files.write("/tmp/code.py", code)
    return box.commands.run("python3 /tmp/code.py").stdout


def events(watcher):
    return [f"{it.type.value} {it.name}" for it in watcher.get_new_events()]


def test_metadata_is_a_files_attributes_and_each_write_replaces_it(box):
    assert box.files.write("d/f", "1", metadata={"Who": "me", "b": "a b"}).metadata == {
        "who": "me",
        "b": "a b",
    }
    python(box, "import os; os.setxattr('d/f', 'user.own', b'1'); os.link('d/f', 'same')")
    assert python(box, "import os; print(os.getxattr('d/f', 'user.e2b.who'))") == "b'me'\n"
    box.pause(keep_memory=False)
    assert box.connect().files.list("d")[0].metadata == {"who": "me", "b": "a b"}
    box.files.write("d/f", "2", metadata={"c": "3"}, use_octet_stream=True)
    assert box.files.get_info("same").metadata == {"c": "3"}
    box.files.write("d/f", "3")
    assert python(box, "import os; print(os.listxattr('d/f'))") == "['user.own']\n"
    for bad in ({"k" * 247: ""}, {"a": "x" * 3000, "b": "x" * 3000}):
        with pytest.raises(e2b.InvalidArgumentException, match="metadata"):
            box.files.write("refused", "", metadata=bad)
    assert fetch(box.upload_url("refused"), b"", headers={"X-Metadata-A": "é"}).status == 400
    assert not box.files.exists("refused")


def test_a_link_leads_where_realpath_says(box):
    pick = random.Random(1).choice
    names = [f"l{number}" for number in range(40)]
    parts = [*names, *["d", "d", "..", "f", "."] * 12, "absent"]
    targets = [
        pick(["", "", "/home/user/t/"]) + "/".join(pick(parts) for _ in range(pick([1, 1, 2, 3])))
        for _ in names
    ]
    code = f"""if 1:
        import json, os
        os.makedirs("t/d/d"); os.chdir("t"); open("f", "w"); open("d/f", "w")
        for name, target in zip({names}, {targets}): os.symlink(target, name)
        where = lambda it: os.path.realpath(it) if os.path.exists(it) else os.readlink(it)
        print(json.dumps({{it: [where(it), os.path.isdir(it)] for it in {names}}}))"""
    expected = json.loads(python(box, code))
    links = [it for it in box.files.list("t") if it.symlink_target]
    assert {it.name: [it.symlink_target, it.type == FileType.DIR] for it in links} == expected
    assert 5 < sum(box.files.get_info(f"t/{it}").type == FileType.DIR for it in names) < 35
    assert box.files.get_info("t").size == int(box.commands.run("stat -c %s t").stdout)


def test_the_kernels_files_can_be_read_if_they_end(box):
    sleeper = box.commands.run("exec sleep 600", background=True)
    assert box.files.read("/proc/version") == box.commands.run("cat /proc/version").stdout
    eventually(lambda: box.files.read(f"/proc/{sleeper.pid}/cmdline") == "sleep\x00600\x00")
    assert box.files.read("/dev/null") == ""
    for endless in ("/dev/zero", "/dev/urandom", "/dev/ptmx"):
        with pytest.raises(e2b.InvalidArgumentException, match="read it with a command"):
            box.files.read(endless)
    # No process is the reader, which none of these files may count on.
    found = box.commands.run("find /proc /sys -type f 2>/dev/null; true", user="root").stdout
    paths, read = found.split(), 0
    for path in paths:
        try:
            read += len(box.files.read(path, format="bytes")) >= 0
        except (e2b.InvalidArgumentException, e2b.NotFoundException):
            pass
    assert read > len(paths) / 2 > 50 and box.is_running()


def test_a_watcher_tells_each_change_in_order(box):
    box.files.write("w/old", "1")
    deep, flat = box.files.watch_dir("w", recursive=True), box.files.watch_dir("w")
    python(
        box,
        """if 1:
        import os
        os.makedirs("w/a/b"); open("w/a/b/f", "w").write("1"); os.chmod("w/a/b/f", 0o600)
        os.rename("w/a", "w/c"); os.remove("w/c/b/f"); os.rename("w/c", "out"); os.mkdir("out/x")
        os.rename("out", "w/in"); os.rmdir("w/in/x"); os.remove("w/old")""",
    )
    expected = (
        "create a,create a/b,create a/b/f,write a/b/f,chmod a/b/f,rename a,create c,remove c/b/f,"
        "rename c,create in,remove in/x,remove old"
    ).split(",")
    assert events(deep) == expected and events(deep) == []
    assert events(flat) == [it for it in expected if "/" not in it]
    box.files.remove("w")
    assert events(flat) == ["remove in"]
    with pytest.raises(e2b.NotFoundException, match="/home/user/w"):
        flat.get_new_events()


def test_an_event_can_have_its_entry(box):
    watcher = box.files.watch_dir(".", include_entry=True)
    box.files.write("kept", "four", metadata={"a": "1"})
    box.commands.run("mkdir gone; rmdir gone")
    seen = {it.name: it.entry for it in watcher.get_new_events()}
    assert (seen["kept"].size, seen["kept"].metadata, seen["gone"]) == (4, {"a": "1"}, None)


def test_a_stream_of_events_loses_none_and_gives_its_place_back(server):
    async def main():
        async with await AsyncSandbox.create() as box:
            for _ in range(20):
                await (await box.files.watch_dir("/tmp", print)).stop()
            queue = asyncio.Queue()
            await box.files.watch_dir("/tmp", queue.put_nowait, recursive=True)
            code = "import os\nfor n in range(3000): os.mkdir(f'/tmp/{n}'); os.rmdir(f'/tmp/{n}')"
            await box.commands.run(f'python3 -c "{code}"')
            seen = [await asyncio.wait_for(queue.get(), 60) for _ in range(6000)]
            assert [it.name for it in seen] == [str(n // 2) for n in range(6000)]
            await box.pause()
            await box.connect()
            assert (await box.commands.run("echo resumed")).stdout == "resumed\n"

    asyncio.run(main())


def test_a_watcher_that_falls_too_far_behind_says_so(box):
    watcher = box.files.watch_dir(".", recursive=True)
    code = """if 1:
        import os
        folder = "/".join(["x" * 250] * 12); os.makedirs(folder); os.chdir(folder)
        for n in range(1000): os.mkdir("d"); os.rmdir("d")"""
    python(box, code)
    assert len(watcher.get_new_events()) > 1300
    with pytest.raises(e2b.SandboxException, match="later ones are lost"):
        watcher.get_new_events()
    for _ in range(15):
        box.files.watch_dir(".")
    with pytest.raises(e2b.InvalidArgumentException, match="16 watchers"):
        box.files.watch_dir(".")


def test_a_volume_shows_the_hosts_changes_and_keeps_no_metadata(tmp_path):
    (tmp_path / "old").mkdir()
    with Server(f"--volume={tmp_path}:v:rw"):
        box, seen = Sandbox.create(volume_mounts={"/v": "v"}), []
        watcher = box.files.watch_dir("/v", recursive=True, allow_network_mounts=True)

        def wait_for(event):
            eventually(lambda: seen.extend(events(watcher)) or event in seen)

        (tmp_path / "old/new").mkdir()
        wait_for("create old/new")
        (tmp_path / "old/new/hosts").write_text("1")
        wait_for("write old/new/hosts")
        box.commands.run("mv /v/old/new/hosts /v/old/own")
        assert events(watcher) == ["rename old/new/hosts", "create old/own"]
        with pytest.raises(e2b.SandboxException, match="metadata in a volume"):
            box.files.write("/v/marked", "", metadata={"a": "1"})
