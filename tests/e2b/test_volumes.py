"""The operator's folders, as E2B's clients and the other front ends see them."""

import json
import os
import re
from concurrent.futures import ThreadPoolExecutor

import e2b
import pytest
from e2b import Sandbox, Volume
from support import Server, eventually, fetch, thawbox

import thawbox as package


@pytest.fixture
def folders(tmp_path):
    for name in ("data", "out"):
        (tmp_path / name).mkdir()
    (tmp_path / "data/words").write_text("pear\napple\n")
    (tmp_path / "secret").write_text("hidden")
    return tmp_path


def offers(folders):
    modes = {"data": "data", "scratch": "data", "out": "out"}
    suffixes = {"data": "", "scratch": ":overlay", "out": ":rw"}
    return [f"--volume={folders / it}:{name}{suffixes[name]}" for name, it in modes.items()]


@pytest.fixture
def offering(folders):
    with Server(*offers(folders)) as server:
        os.environ["E2B_VOLUME_API_URL"] = server.url
        yield server


def test_a_client_mounts_what_is_offered_in_its_mode(offering, folders):
    assert [it.name for it in Volume.list()] == ["data", "out", "scratch"]
    mounts = {"/data": "data", "/out": Volume.connect("out"), "/work": "scratch"}
    box = Sandbox.create(volume_mounts=mounts)
    box.commands.run("sort /data/words >/out/sorted; rm /work/words; ! touch /data/new")
    box.files.write("/out/sent", "by the API")
    assert (folders / "out/sorted").read_text() == "apple\npear\n"
    assert (folders / "out/sent").read_text() == "by the API"
    assert os.listdir(folders / "data") == ["words"]
    assert {"name": "data", "path": "/data"} in box.get_info().volume_mounts
    assert not Sandbox.create().files.exists("/data/words")

    made = thawbox("create", "--remote", offering.url, "-v", "data:/d").out.strip()
    assert Sandbox.connect(made).files.read("/d/words") == "pear\napple\n"


def test_a_client_names_no_folder(offering, folders):
    for name in (str(folders), "..", "absent"):
        with pytest.raises(e2b.SandboxException, match="offers no volume"):
            Sandbox.create(volume_mounts={"/data": name})
    with pytest.raises(e2b.SandboxException, match="cannot mount"):
        Sandbox.create(volume_mounts={"/": "data"})
    for change, name, words in [
        (Volume.create, "out", "already"),
        (Volume.create, "../out", "cannot name"),
        (Volume.destroy, "out", "operator's"),
    ]:
        with pytest.raises(e2b.VolumeException, match=words):
            change(name)
    for bad in ("data:a/b", "absent:name"):
        thawbox("serve", "--listen", "127.0.0.1:0", f"--volume={folders}/{bad}", status=125)


def test_a_client_makes_a_volume_that_lasts_until_it_is_destroyed(home):
    with Server("--max-stored", "2") as first:
        os.environ["E2B_VOLUME_API_URL"] = first.url
        made, _ = Volume.create("records"), Volume.create("other")
        with pytest.raises(e2b.VolumeException, match="--max-stored"):
            Volume.create("third")
        made.write_file("/given", "in")
        box = Sandbox.create(volume_mounts={"/v": made})
        box.commands.run("mkdir -p /v/a/b; cp /v/given /v/a/b/copy; ln -s a/b /v/link")
        box.pause()
    thawbox("gc")
    with Server(node=first.node) as server:
        os.environ["E2B_VOLUME_API_URL"] = server.url
        assert Volume.connect("records").read_file("/link/copy") == "in"
        with pytest.raises(e2b.VolumeException, match=box.sandbox_id):
            Volume.destroy("records")
        Sandbox.kill(box.sandbox_id)
        assert Volume.destroy("records") and not Volume.destroy("records")
        assert os.listdir(home / "nodes" / server.node / "volumes") == ["other.volume"]
        assert Volume.create("records").list("/") == []


def test_a_clients_volume_counts_against_the_servers_disk():
    def fill():
        with Sandbox.create(volume_mounts={"/v": "big"}) as box:
            script = "cat /dev/zero >$(mktemp -p /v); du -sm /v | cut -f1"
            return int(box.commands.run(script).stdout)

    def used():
        line = re.search(r'disk_bytes{kind="used"} (\d+)', server.ask("/metrics").body.decode())
        return int(line[1]) >> 20

    with Server("--total-disk", "40M") as server:
        Volume.create("big")
        assert 30 < fill() <= 41
        eventually(lambda: used() > 30)
        Volume.destroy("big")
        eventually(lambda: used() < 5)


def test_sandboxes_share_what_is_left_of_the_servers_disk():
    def fill(box):
        script = 'cat /dev/zero >"$(mktemp -p /v)"; du -sm /v | cut -f1'
        return int(box.commands.run(script).stdout)

    with Server("--total-disk", "40M"), ThreadPoolExecutor() as threads:
        names = [Volume.create(name).name for name in ("one", "two", "three")]
        boxes = [Sandbox.create(volume_mounts={"/v": name}) for name in names]
        assert 35 < sum(threads.map(fill, boxes)) <= 43
        with pytest.raises(e2b.CommandExitException, match="No space left"):
            boxes[0].commands.run(
                "python3 -c 'import os; os.posix_fallocate(1, 0, 5 << 20)' >/v/more"
            )
        for box in boxes:
            box.commands.run("rm /v/*")
        assert 35 < fill(boxes[1]) <= 41


def test_mounts_outlast_a_pause_a_fork_and_a_restart_but_not_a_snapshot(folders):
    with Server(*offers(folders)) as first:
        box = Sandbox.create(volume_mounts={"/out": "out", "/work": "scratch"})
        box.commands.run("echo mine >/work/note; mkfifo /tmp/ask /tmp/answer")
        loop = "while read line </tmp/ask; do echo $line >&3; echo >/tmp/answer; done"
        box.commands.run(f"exec 3>>/out/log; {loop}", background=True, timeout=0)
        (copy,) = box.fork(count=1)
        stored = Sandbox.create(box.create_snapshot().snapshot_id)
        assert not stored.files.exists("/out/log")
        box.pause()
        first.process.terminate()
        assert first.process.wait() == 0
    with Server(node=first.node), pytest.raises(e2b.SandboxException, match='no volume "out"'):
        Sandbox.connect(box.sandbox_id)
    with Server(*offers(folders), node=first.node):
        for word, it in (("one", box), ("two", copy)):
            done = Sandbox.connect(it.sandbox_id).commands.run(
                f"echo {word} >/tmp/ask; cat /tmp/answer /work/note"
            )
            assert done.stdout == "\nmine\n"
    assert (folders / "out/log").read_text() == "one\ntwo\n"


def test_a_volumes_files_are_reached_without_a_sandbox(offering, folders):
    out, content = Volume.connect("out"), os.urandom(3 << 20)
    assert out.make_dir("/a/b", force=True, mode=0o750).mode == 0o750
    assert out.write_file("/a/b/file", content).size == len(content)
    assert out.update_metadata("/a/b/file", mode=0o600).mode == 0o600
    assert (folders / "out/a/b/file").read_bytes() == content
    assert out.read_file("a/b/file", format="bytes") == content
    listed = [(it.path, it.type.value) for it in out.list("/", depth=3)]
    assert listed == [("/a", "directory"), ("/a/b", "directory"), ("/a/b/file", "file")]
    with pytest.raises(e2b.VolumeException, match="exists"):
        out.write_file("/a/b/file", "new", force=False)
    for absent in (out.read_file, out.list, out.remove, out.make_dir):
        with pytest.raises(e2b.NotFoundException):
            absent("/absent/below")
    out.remove("/a")
    assert not out.exists("/a") and os.listdir(folders / "out") == []


def test_those_calls_keep_to_the_volume_and_its_mode(offering, folders):
    (folders / "out/link").symlink_to(folders)
    (folders / "out/.git").mkdir()
    out = Volume.connect("out")
    (folders / "out/up").symlink_to("../../etc")
    (folders / "out/near").symlink_to("./.git/../file")
    out.write_file("/near", "through")
    assert out.read_file("/near") == (folders / "out/file").read_text() == "through"
    assert not out.exists("/../secret") and out.get_info("/up").target == "../../etc"
    for path in ("/link/secret", "/up/passwd"):
        with pytest.raises(e2b.VolumeException, match="leads out"):
            out.read_file(path)
    for volume, path, reason in [
        (out, "/link/new", "leads out"),
        (out, "/.git/config", "Read-only"),
        (Volume.connect("data"), "/new", "not offered as rw"),
        (Volume.connect("scratch"), "/new", "not offered as rw"),
    ]:
        with pytest.raises(e2b.VolumeException, match=reason):
            volume.write_file(path, "x")
    url = f"{offering.url}/volumecontent/data/file?path=words"
    for token in ("", out.token, offering.key):
        assert fetch(url, None, None, {"Authorization": f"Bearer {token}"}).status == 401
    assert Volume.get_info("out").domain.endswith(".invalid")


def test_batch_and_python_mount_volumes(folders):
    copy = "cp /data/words /out/$0; rm /work/words && ! touch /data/new"
    lines = [{"command": ["sh", "-c", copy, name]} for name in ("first", "second")]
    mounts = [f"-v{folders}/{it}" for it in ("data:/data", "data:/work:overlay", "out:/out:rw")]
    done = thawbox("batch", "-j1", *mounts, stdin="\n".join(map(json.dumps, lines)).encode())
    assert [json.loads(it)["exit_code"] for it in done.out.splitlines()] == [0, 0]

    volumes = [
        package.Volume(folders / "data", "/data"),
        package.Volume(folders / "data", "/work", "overlay"),
        package.Volume(folders / "out", "/out", "rw"),
    ]
    with package.Sandbox(volumes=volumes) as box, box.fork() as fork:
        fork.run(["sh", "-c", copy, "fork"]).check()
    with package.Pool(size=1, volumes=volumes) as pool:
        for name in ("pool", "rewound"):
            pool.run(["sh", "-c", copy, name]).check()
    assert sorted(os.listdir(folders / "out")) == ["first", "fork", "pool", "rewound", "second"]
    with pytest.raises(ValueError, match="mode"):
        package.Sandbox(volumes=[package.Volume(folders, "/x", "write")])
    with pytest.raises(package.Error, match="absent"):
        package.Sandbox(volumes=[package.Volume(folders / "absent", "/x")])
