"""`push` and `pull`, with a folder and with a real S3 server."""

import json
import re
import signal
import subprocess

import pytest
from support import COMMAND, ROOT, daemon, eventually, free_port, thawbox, web_server


@pytest.fixture(scope="module")
def layered():
    thawbox("run", "--snapshot", "layered", "--", "sh", "-c", "echo kept >/note")
    return "layered"


def moved(done):
    number, unit = re.search(r"; ([\d.]+)(\w) (sent|fetched)", done.err).group(1, 2)
    return float(number) * 1024 ** "BKMG".index(unit)


def check_round_trip(base, layered, folder, env):
    whole = moved(thawbox("push", "default", f"{base}/default", env=env))
    assert moved(thawbox("push", "default", f"{base}/again", env=env)) == 0
    # Most of this is its own runtime's snapshot.
    assert 0 < moved(thawbox("push", layered, f"{base}/{layered}", env=env)) < whole / 3
    env = env | {"THAWBOX_HOME": str(folder / "store")}
    thawbox("pull", f"{base}/{layered}", env=env)
    assert thawbox("run", "-T", layered, "cat", "/note", env=env).out == "kept\n"
    assert moved(thawbox("pull", "--force", f"{base}/{layered}", env=env)) == 0
    assert "nothing" in thawbox("pull", f"{base}/nothing", env=env, status=125).err


def test_a_folder(layered, tmp_path):
    check_round_trip(f"file://{tmp_path}/bucket", layered, tmp_path, {})
    for chunk in (it for it in (tmp_path / "bucket/thawbox-chunks").rglob("*") if it.is_file()):
        content = bytearray(chunk.read_bytes())
        content[len(content) // 2] ^= 1
        chunk.write_bytes(content)
    env = {"THAWBOX_HOME": str(tmp_path / "other")}
    assert (
        "damaged" in thawbox("pull", f"file://{tmp_path}/bucket/default", env=env, status=125).err
    )
    assert "default" not in thawbox("ls", env=env).out


def test_an_interrupted_push_is_no_template(full, tmp_path):
    url = f"file://{tmp_path}/full"
    with subprocess.Popen([COMMAND, "push", full, url]) as push:
        eventually(lambda: any(it.is_file() for it in tmp_path.rglob("*")))
        push.kill()
    assert push.returncode == -signal.SIGKILL
    assert "no template" in thawbox("pull", url, "half", status=125).err


def test_get_and_put_are_enough_and_a_denial_is_named(tmp_path):
    objects, allowed = {}, {"GET", "HEAD", "PUT"}

    def like_amazon_without_list_bucket(request):
        if request.command not in allowed:
            return request.reply(b"", 403)
        if request.command == "PUT":
            objects[request.path] = request.body
            return request.reply(b"", ETag='"1"')
        if (body := objects.get(request.path)) is None:
            return request.reply(b"", 403)
        headers = {"ETag": '"1"', "Last_Modified": "Thu, 01 Jan 2026 00:00:00 GMT"}
        sent = body if request.command == "GET" else b""
        return request.reply(sent, Content_Length=len(body), **headers)

    with web_server(like_amazon_without_list_bucket) as url:
        env = {"AWS_ENDPOINT_URL": url, "AWS_REGION": "us-east-1"}
        env |= {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "secret"}
        elsewhere = env | {"THAWBOX_HOME": str(tmp_path)}

        def push(name, status=0):
            return thawbox("push", "default", f"s3://builds/{name}", env=env, status=status)

        assert moved(push("first")) > 0 and moved(push("second")) == 0
        thawbox("pull", "s3://builds/first", env=elsewhere)
        assert thawbox("run", "-T", "first", "echo", "hi", env=elsewhere).out == "hi\n"
        assert "is missing, or" in thawbox("pull", "s3://builds/no", env=elsewhere, status=125).err

        objects["/builds/notes"] = b"no template"
        assert "something other" in push("notes", 125).err
        allowed = {"GET", "HEAD"}
        assert "s3:PutObject" in push("third", 125).err
        allowed = {"PUT"}
        assert "s3:GetObject" in push("notes", 125).err
        assert objects["/builds/notes"] == b"no template"


def test_s3(layered, tmp_path):
    weed = ROOT / "target/seaweedfs/bin/weed"
    if not weed.exists():
        pytest.skip("seaweedfs is installed with micromamba, which this host lacks")
    identity = {
        "name": "t",
        "credentials": [{"accessKey": "id", "secretKey": "secret"}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (tmp_path / "s3.json").write_text(json.dumps({"identities": [identity]}))
    port = free_port() % 10000 + 10000
    words = [
        weed,
        "server",
        "-dir=.",
        "-ip=127.0.0.1",
        "-master.telemetry=false",
        "-master.raftHashicorp",
        "-master.volumeSizeLimitMB=200",
    ]
    words += ["-s3", f"-s3.port={port}", "-s3.config=s3.json"]
    env = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}", "AWS_REGION": "us-east-1"}
    with daemon(words, port, cwd=tmp_path):
        subprocess.run(
            [weed, "shell", "-master=127.0.0.1:9333"],
            input=b"s3.bucket.create -name builds\n",
            check=True,
        )
        assert "AWS_ACCESS_KEY_ID" in thawbox("pull", "s3://builds/a", env=env, status=125).err
        env |= {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "secret"}
        check_round_trip("s3://builds/templates", layered, tmp_path, env)
        wrong = env | {"AWS_SECRET_ACCESS_KEY": "wrong"}
        assert (
            "s3://builds"
            in thawbox("pull", "s3://builds/templates/default", "x", env=wrong, status=125).err
        )
