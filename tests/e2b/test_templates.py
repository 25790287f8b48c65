"""Templates that E2B's client builds."""

import base64
import json

import pytest
from e2b import BuildException, Sandbox, Template, wait_for_file, wait_for_port
from e2b.exceptions import FileUploadException, SandboxException, TemplateException
from support import Server, eventually, fetch, thawbox
from support.images import debian_layout, registry


def build(template, name, **options):
    """Returns its log."""
    log = []
    Template.build(template, name, on_build_logs=lambda it: log.append(it.message), **options)
    return log


def output(name, command):
    with Sandbox.create(name) as sandbox:
        return sandbox.commands.run(command).stdout


def failure(template, name="failed", **options):
    """The step at which its build fails, and why."""
    started = Template.build_in_background(template, name, **options)
    reason = eventually(lambda: Template.get_build_status(started).reason)
    return reason.step, reason.message


def base(folder="."):
    return Template(file_context_path=folder).from_base_image()


def test_steps_are_cached_and_the_start_command_is_running(server, tmp_path):
    (tmp_path / "site/deep").mkdir(parents=True)
    (tmp_path / "site/deep/page").write_text("first")
    (tmp_path / "site/other").write_text("")
    (tmp_path / "tool").write_text("#!/bin/sh\necho made $WORD")

    def template():
        return (
            base(tmp_path)
            .set_envs({"WORD": "at $HOME"})
            .copy("tool", "/usr/local/bin/", user="root", mode=0o755)
            .run_cmd("tool | tee made")
            .run_cmd("touch /etc/by-root", user="root")
            .set_workdir("www")
            .copy("site/*", ".")
            .set_start_cmd("echo $WORD; exec python3 -m http.server 8123", wait_for_port(8123))
        )

    log = build(template(), "web", memory_mb=512)
    assert "made at /home/user" in log and "[3/6] RUN tool | tee made" in log
    get = 'python3 -c \'import urllib.request as it; it.urlretrieve("%s", "/dev/stdout")\''
    get %= "http://localhost:8123/deep/page"
    with Sandbox.create("web") as sandbox:
        shown = sandbox.commands.run(f"whoami; pwd; echo [$WORD]; stat -c %U other; {get}").stdout
        assert shown.split() == ["user", "/home/user/www", "[]", "user", "first"]
        assert sandbox.files.read("/tmp/start.log").startswith("at /home/user\n")
        assert (sandbox.get_info().template_id, sandbox.get_info().memory_mb) == ("web", 512)

    (tmp_path / "site/deep/page").write_text("second")
    log = build(template(), "web")
    assert [it[:5] for it in log if it.startswith("[") and "cached" not in it] == ["[1/6]", "[6/6]"]
    assert output("web", get) == "second"

    child = Template().from_template("web").run_cmd("ls other").skip_cache().set_user("root")
    build(child, "child")
    assert (
        output("child", "whoami; pwd; cat ~user/made")
        == "root\n/home/user/www\nmade at /home/user\n"
    )
    assert [it for it in build(child, "child") if it.startswith("[")] == [
        "[1/2] RUN ls other (cached)",
        "[2/2] USER root",
    ]
    assert "[1/2] RUN ls other" in build(child, "child", skip_cache=True)


def test_tags_outlast_a_restart(home):
    def version(number):
        return base().run_cmd(f"echo {number} >version")

    with Server(node="tags"):
        first = Template.build(version(1), "app:v1")
        with pytest.raises(SandboxException, match="has no tag"):
            Sandbox.create("app")
        second = Template.build(version(2), "app", tags=["default", "stable"])
        assert Template.assign_tags("app:v1", "stable").build_id == first.build_id
    with Server(node="tags"):
        assert [output(it, "cat version") for it in ["app", "app:stable"]] == ["2\n", "1\n"]
        assert {it.tag: it.build_id for it in Template.get_tags("app")} == {
            "default": second.build_id,
            "stable": first.build_id,
            "v1": first.build_id,
        }
        names = ["app", "app:v1", "base", "app:v9", "none"]
        assert [Template.exists(it) for it in names] == [True, True, True, False, False]
        assert Template.get_build_status(first).status == "ready"
        assert [it.names for it in Template.list().next_items()] == [["app"]]
        assert Template.get_info("app").default_build.build_id == second.build_id
        with pytest.raises(TemplateException, match="is no tag"):
            Template.assign_tags("app", "../up")
        Template.remove_tags("app", ["v1", "stable"])
        assert [it.build_id for it in Template.list_builds("app").next_items()] == [second.build_id]
        with Sandbox.create("app") as sandbox:
            assert Template.delete("app") and not Template.delete("app")
            assert sandbox.commands.run("cat version").stdout == "2\n"
        assert not list((home / "nodes/tags/builds/templates").iterdir())


def test_a_failure_names_its_step(server):
    with pytest.raises(BuildException, match=r"step 2 \(RUN echo why.*status 3 \(why\)"):
        build(base().run_cmd("true").run_cmd("echo why >&2; exit 3"), "failed")
    assert failure(base().run_cmd("true", user="nobody-here"))[0] == "1"
    assert failure(Template().from_template("missing"))[0] == "base"
    assert failure(base().set_start_cmd("exit 4", wait_for_file("/never"))) == (
        "finalize",
        "the start command ended with status 4",
    )
    assert not Template.exists("failed")


def test_a_client_reaches_nothing_of_the_operators(server, tmp_path):
    for path in [str(tmp_path), f"oci:{tmp_path}", "-", "."]:
        assert "failed" in failure(Template().from_image(path))[1]
    assert "does not name an image" in failure(Template().from_image(str(tmp_path)))[1]
    assert "--allow-registry" in failure(Template().from_image(f"{server.url[7:]}/a"))[1]
    for name in ["default", "base", "../up"]:
        with pytest.raises(BuildException, match="400|409"):
            Template.build(base(), name)
    assert server.ask("/v3/templates", {"name": "waits"}).status == 202
    assert server.ask("/templates/waits/files/..%2Fup").status == 400
    url = json.loads(server.ask("/templates/waits/files/ab").body)["url"]
    assert fetch(url.replace("/waits/", "/waits/x"), b"", "PUT").status == 401
    assert fetch(url, b"", "PUT").status == 200


def test_images_come_from_allowed_registries_with_the_clients_login(tmp_path, monkeypatch):
    with registry(tmp_path, {"library/debian:12": debian_layout()}, ("me", "word")) as address:
        login = {"auth": base64.b64encode(b"me:word").decode()}
        (tmp_path / "config.json").write_text(json.dumps({"auths": {address: login}}))
        monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
        with Server(f"--allow-registry=docker.io={address}"):
            template = Template().from_image("debian:12", username="me", password="word")
            build(template.set_user("new").run_cmd("id -un >name"), "debian")
            assert output("debian", "cat name; echo $GREETING; id -un user") == "new\nhello\nuser\n"
            # That the image is in the cache by now is no reason to hand it out.
            dockerfile = Template().from_dockerfile("FROM debian:12\nRUN true")
            assert "without credentials" in failure(dockerfile)[1]


def test_commands_have_the_path_of_a_dockerfile_that_the_command_line_built(tmp_path):
    def build_from(name, base, path):
        text = f'FROM {base}\nENV PATH="{path}"'.encode()
        debian = f"--build-context=debian={debian_layout()}"
        thawbox("build", name, tmp_path, "-f", "-", "--runtime=none", debian, stdin=text)

    usual = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
    build_from("own-path", "debian", f"/opt/it's:{usual}")
    build_from("usual-path", "template:own-path", usual)
    with Server():
        assert output("own-path", "echo $PATH") == f"/opt/it's:{usual}\n"
        assert "/opt" not in output("usual-path", "echo $PATH")


def test_builds_have_limits(tmp_path):
    with Server("--max-builds=1", "--max-build-size=300M", "--max-upload=1K"):
        slow = Template.build_in_background(base().run_cmd("echo on; sleep 600"), "slow")
        eventually(
            lambda: "on" in [it.message for it in Template.get_build_status(slow).log_entries]
        )
        queued = Template.build_in_background(base().run_cmd("truncate -s 1G big"), "big")
        [entry] = eventually(lambda: Template.get_build_status(queued).log_entries)
        assert entry.message == "waiting for other builds to end"
        assert Template.delete("slow")
        assert (
            "more than 300M" in eventually(lambda: Template.get_build_status(queued).reason).message
        )
        assert "deleted" in Template.get_build_status(slow).reason.message
        (tmp_path / "file").write_bytes(bytes(4096))
        with pytest.raises(FileUploadException):
            build(base(tmp_path).copy("file", "file", gzip=False), "big")
        with pytest.raises(BuildException, match="--max-memory"):
            build(base(), "big", memory_mb=1 << 20)
    with Server("--build-timeout=2s"):
        assert "--build-timeout" in failure(base().run_cmd("sleep 600"))[1]
    with Server("--total-disk=100M"):
        assert "--total-disk" in failure(base())[1]
    with Server("--max-builds=0"), pytest.raises(BuildException, match="builds no templates"):
        build(base(), "any")
