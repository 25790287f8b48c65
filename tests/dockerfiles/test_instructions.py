"""What each instruction does to a template."""

import hashlib
import io
import os
import subprocess
import tarfile

from support import thawbox, web_server

BASE = "FROM template:default\n"


def test_stages_users_and_commands(project):
    text = r"""# syntax=docker/dockerfile:1
ARG BASE=template:default
FROM $BASE AS tools
ARG WORD=unset
RUN mkdir /out && echo "$WORD" >/out/word && ln /out/word /out/twin && chown 7:8 /out/word
FROM tools AS broken
RUN false
FROM --platform=$BUILDPLATFORM $BASE AS app
LABEL a=b
EXPOSE 80
RUN echo app:x:1500:1600::/home/app:/bin/sh >>/etc/passwd
COPY --from=tools /out /from
USER app
WORKDIR /srv/app
ENV GREETING="hello  there" PATH=/srv/app:$PATH
SHELL ["bash", "-euc"]
RUN [[ $HOME == /home/app ]] && id -u >id
RUN ["touch", "$GREETING"]
COPY --chmod=755 <<'EOF' greet
#!/bin/sh
echo "$GREETING" "$@" "${WORD-no argument}"
EOF
RUN <<EOF
#!/usr/bin/env python3
open("by-python", "w").write("1")
EOF
RUN cat <<A >a && cat <<-"B" >b
$GREETING
A
	$GREETING
	B
VOLUME /data
ENTRYPOINT ["greet"]
CMD ["you"]
FROM scratch
RUN false
"""
    project.build(text, "--target", "app", "--build-arg", "WORD=given", "--run", "touch on-top")
    assert thawbox("run", "-T", "built").out == "hello  there you no argument\n"
    listing = project.shell(
        "pwd; id -g; ls -d /data; ls; cat id a b; stat -c '%h %u:%g' /from/twin ."
    )
    assert listing.splitlines() == [
        *("/srv/app", "1600", "/data", "$GREETING", "a", "b", "by-python", "greet", "id", "on-top"),
        *("1500", "hello  there", "$GREETING", "2 7:8", "2 1500:1600"),
    ]
    assert project.shell("cat /from/word") == "given\n"


def test_copies_go_where_dockers_do(project):
    project.write(a="a", b="b", d__c="c", d__e__f="f", d__skip="", logs__x="", logs__keep__y="y")
    (project.folder / ".dockerignore").write_bytes(b"\xef\xbb\xbf**/skip\r\nlogs\r\n!**/y\r\n")
    (project.folder / "link").symlink_to("d/c")
    (project.folder / "d/link").symlink_to("../a")
    (project.folder / "a").chmod(0o640)
    project.build(
        BASE
        + """WORKDIR /o
        COPY a renamed
        COPY [ab] nothing* link many/
        COPY --link d folder
        COPY ["b", "folder"]
        COPY --chown=5 --chmod=go= d/e own/ed
        COPY logs logs
        COPY --parents d/./**/f parents
        COPY --exclude=e --exclude=l* d less
        COPY a /bin/"""
    )
    listing = project.shell("find . ! -type d -printf '%P %y\\n' | sort").splitlines()
    assert listing == [
        *("folder/b f", "folder/c f", "folder/e/f f", "folder/link l", "less/c f", "logs/keep/y f"),
        *("many/a f", "many/b f", "many/link f", "own/ed/f f", "parents/e/f f", "renamed f"),
    ]
    modes = project.shell("stat -c '%a %u:%g' renamed own own/ed/f /bin/a").splitlines()
    assert modes == ["640 0:0", "755 5:5", "600 5:5", "640 0:0"]
    assert "write /x/" in project.build(BASE + "COPY a b /x", status=125).err


def test_nothing_outside_the_context_is_reached(project, tmp_path):
    (tmp_path / "private").write_text("RUN host's own")
    project.write(private="context's own")
    for name, target in {"up": "../private", "root": tmp_path / "private", "out": tmp_path}.items():
        (project.folder / name).symlink_to(target)
    project.build(BASE + "COPY ../private up /o/\nCOPY o?t/* r*t /o/\nCOPY . /o/all")
    assert (
        project.shell("cat /o/private /o/up; ls /o") == "context's own" * 2 + "all\nprivate\nup\n"
    )
    assert project.shell("readlink /o/all/out") == f"{tmp_path}\n"
    for source in ["root", "out/private", tmp_path / "private"]:
        assert (
            "Dockerfile:2: there is no" in project.build(f"{BASE}COPY {source} /", status=125).err
        )
    for file in ["root", "out/private"]:
        error = project.build("", "-f", file, status=125).err
        assert "cannot read" in error and "host's own" not in error


def test_add_unpacks_tars_by_their_content(project):
    for kind in ["", "gz", "bz2", "xz"]:
        with tarfile.open(project.folder / f"t{kind}.data", f"w:{kind}") as archive:
            member = tarfile.TarInfo(f"../in/{kind or 'plain'}")
            member.size, member.uid = 2, 9
            archive.addfile(member, io.BytesIO(b"hi"))
    subprocess.run(
        ["zstd", "-q", "--rm", "t.data", "-o", "tz.data"], cwd=project.folder, check=True
    )
    project.write(**{"text.tar": "no tar"})
    project.build(BASE + "ADD *.data text.tar /o/\nCOPY txz.data /o/")
    listing = project.shell("cd /o; find . -type f -printf '%P %U\\n' | sort").splitlines()
    assert listing == ["in/bz2 9", "in/gz 9", "in/plain 9", "in/xz 9", "text.tar 0", "txz.data 0"]


def test_the_network_is_the_policys(project, tmp_path):
    bodies = [b"first"]
    with web_server(lambda it: it.reply(bodies[-1])) as url, web_server(lambda it: 1 / 0) as other:
        policy = tmp_path / "policy.toml"
        policy.write_text(f'[network]\nallow = ["{url.removeprefix("http://")}"]\n')
        get = f"""python3 -c 'import urllib.request as it; it.urlretrieve("{url}", "/got")'"""
        digest = hashlib.sha256(b"first").hexdigest()
        text = f"{BASE}ADD --checksum=sha256:{digest} {url}/a /o/\nRUN {get}\nADD {url}/b%20c?d /o/"
        assert "Dockerfile:2: a URL needs a --policy" in project.build(text, status=125).err
        project.build(text, "--policy", policy)
        bodies.append(b"second")
        assert project.build(text, "--policy", policy).ran == [3]
        assert project.shell("cat /got /o/a '/o/b c'; stat -c %a /o/a") == "firstfirstsecond600\n"
        refused = project.build(text, "--policy", policy, "--no-cache", status=125)
        assert "checksum is" in refused.err
        project.build(f"{BASE}RUN {get}", status=125)
        for line in [f"RUN --network=none {get}", f"ADD {other}/a /"]:
            assert "Dockerfile:2" in project.build(BASE + line, "--policy", policy, status=125).err


def test_mounts_leave_nothing_in_the_template(project, home):
    project.write(src__a="bound")
    text = (
        BASE
        + """ARG ROUND
        RUN mkdir /cache && echo hidden >/cache/file
        RUN --mount=type=cache,target=/cache --mount=type=tmpfs,target=/new/tmp \\
            --mount=source=src,target=/src --mount=type=secret,id=key \\
            --mount=type=secret,id=KEY,env=VALUE --mount=type=secret,id=optional \\
            echo $ROUND >>/cache/file && touch /new/tmp/x && ls /run/secrets >/seen && \\
            cat /cache/file /src/a >>/seen && [ "$(cat /run/secrets/key)" = "$VALUE" ]"""
    )
    secret = os.urandom(16).hex()
    (project.folder.parent / "key").write_text(secret)
    options = ["--secret", "id=key,src=../key", "--secret", "id=KEY"]
    for number, more, seen in [(1, [], "1\n"), (2, [], "1\n2\n"), (3, ["--no-cache"], "3\n")]:
        project.build(text, *options, *more, f"--build-arg=ROUND={number}", env={"KEY": secret})
        left = project.shell("cat /seen /cache/file; ls -d /new /src /run/secrets 2>/dev/null; :")
        assert left == f"key\n{seen}boundhidden\n"
    assert subprocess.run(["grep", "-rq", secret, home / "layers"]).returncode == 1


def test_a_stage_can_start_from_nothing_or_a_local_image(project, tmp_path):
    (tmp_path / "root/etc").mkdir(parents=True)
    (tmp_path / "root/etc/own").write_text("of the image")
    (tmp_path / "main.c").write_text('#include <stdio.h>\nint main() { puts("static"); }')
    subprocess.run(
        ["cc", "-static", "-o", project.folder / "main", tmp_path / "main.c"], check=True
    )
    text = 'FROM scratch\nCOPY main /\nCOPY --from=acme/base:1 / /\nRUN ["/main"]\nCMD ["./main"]'
    assert "static" in project.build(text, "--build-context", "acme/base:1=../root").err
    assert thawbox("run", "-T", "built", "--copy-out", f"/etc/own:{tmp_path}/").out == "static\n"
    assert (tmp_path / "own").read_text() == "of the image"


def test_a_failure_names_its_line_and_keeps_the_old_template(project):
    project.build(BASE + "RUN echo old >/state")
    error = project.build(BASE + "RUN echo new >/state\nRUN echo why >&2; exit 3", status=125).err
    assert "at Dockerfile:3 ended with status 3 (why)" in error
    project.build(BASE + "RUN sleep 60", "--timeout", "0.2s", status=124)
    assert "lacks the user" in project.build(BASE + "USER who\nRUN true", status=125).err
    refused = project.build(BASE + "RUN sleep 60\nRUN --mount=type=ssh true", status=125)
    assert refused.err == "thawbox: Dockerfile:3: --mount=type=ssh is not supported\n"
    assert project.shell("cat /state") == "old\n"
