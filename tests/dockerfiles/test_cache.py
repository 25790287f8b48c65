"""A step is taken from the cache exactly when it would make the same."""

import json

from support import thawbox


def test_a_change_to_the_last_of_40_steps_reruns_only_that(project):
    steps = "FROM template:default\n" + "".join(
        f"RUN echo {it} >>/log; head -c {it % 5 // 4}M /dev/urandom >/{it}\n" for it in range(39)
    )
    assert project.build(steps + "RUN echo a >>/log").ran == list(range(1, 41))
    assert project.build(steps + "RUN echo b >>/log").ran == [40]
    assert project.shell("cat /log").split() == [*map(str, range(39)), "b"]
    assert len(json.loads(thawbox("inspect", "built", "--json").out)["image"]["layers"]) <= 4


def test_whatever_changes_a_result_reruns_its_step(project, tmp_path):
    project.write(d__a="1", unused="")
    thawbox("build", "parent", "--runtime=none", "--from=template:default")
    text = """FROM template:parent
        ARG OWNER=1 WHO=0
        COPY --chown=$OWNER d /d
        USER $WHO
        RUN --mount=source=unused,target=/unused date +%N >/tmp/time"""
    file, options = project.folder / "d/a", []
    policy = tmp_path / "policy.toml"
    policy.write_text('[network]\nallow = ["127.0.0.1:9"]\n')

    def ran(*more):
        options.extend(more)
        return project.build(text, *options).ran

    assert ran() == [1, 2]
    file.touch()
    project.write(other="")
    assert ran() == []
    file.write_text("2")
    assert ran() == [1, 2]
    file.chmod(0o755)
    assert ran() == [1, 2]
    file.rename(file.with_name("b"))
    assert ran() == [1, 2]
    assert ran("--build-arg=OWNER=2") == [1, 2]
    assert ran("--build-arg=WHO=3") == [2]
    project.write(unused="used")
    assert ran() == [2]
    assert ran("--policy", policy) == [2]
    thawbox("build", "parent", "--runtime=none", "--from=template:default", "--run=touch /new")
    assert ran() == [1, 2]


def test_a_step_that_ran_again_is_followed_by_none_of_before(project):
    first = "FROM template:default\nRUN date +%N >/first\n"
    project.build(first + "RUN cp /first /second")
    assert project.build(first, "--no-cache").ran == [1]
    assert project.build(first + "RUN cp /first /second").ran == [2]
    project.shell("cmp /first /second")


def test_gc_empties_the_cache_and_keeps_the_template(project, home):
    text = "FROM template:default\nRUN head -c 9M /dev/urandom >/big\nRUN mv /big /x; echo 1 >/x"
    thawbox("gc")
    project.build(text)
    assert "cached steps take" in thawbox("ls").err
    assert (
        json.loads(thawbox("inspect", "built", "--json").out)["image"]["layers"][0]["shared_with"]
        == 0
    )
    assert 9 <= float(thawbox("gc").out.removeprefix("freed ").rstrip("M\n")) < 20
    assert not list((home / "steps").iterdir()) and not thawbox("ls").err
    assert not [it for it in (home / "locks").iterdir() if len(it.name) == 64]
    assert project.shell("cat /x") == "1\n"
    assert project.build(text).ran == [1, 2]
