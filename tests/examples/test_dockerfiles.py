"""The Dockerfiles in examples/, as they are. Their base is the tests' own image of Debian, set to
install from a server on loopback.

They take minutes, so they run only after `scripts/example-packages target/tmp/debian`.
"""

import faulthandler
import subprocess
import sys

import pytest
from support import COMMAND, ROOT, daemon, free_port, thawbox
from support.images import debian_layout

EXAMPLES = ["coding-agent", "data-analysis"]


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    layout, port = debian_layout(), free_port()
    packages = layout.parent.with_name("debian-packages")
    if not (packages / "debs/Packages").exists():
        pytest.skip("their packages are missing; get them with scripts/example-packages")
    url, policy = f"http://127.0.0.1:{port}", tmp_path_factory.mktemp("policy") / "policy.toml"
    policy.write_text(f'[network]\nallow = ["127.0.0.1:{port}"]\n')
    sources = f"echo 'deb [trusted=yes] {url}/debs ./' >/etc/apt/sources.list"
    index = f"printf '[install]\\nno-index = true\\nfind-links = {url}/wheels/\\n' >/etc/pip.conf"
    # The image has a file there, for another test.
    skeleton = "rm /etc/skel && mkdir /etc/skel"
    thawbox(
        "build", "debian", "--from", layout, *(f"--run={it}" for it in (sources, index, skeleton))
    )

    def build(example, *options):
        # On a busy host this takes longer than pytest lets a test hang. Steps have a limit too.
        faulthandler.cancel_dump_traceback_later()
        words = [COMMAND, "build", example, ROOT / "examples" / example, "--policy", policy]
        base = "--build-context=debian:bookworm-slim=template:debian"
        subprocess.run([*words, base, "--timeout=15m", *options], check=True)

    with daemon([sys.executable, "-m", "http.server", "-b", "127.0.0.1", port], port, cwd=packages):
        yield build


@pytest.mark.parametrize("example", EXAMPLES)
def test_its_policy_loads_and_it_gets_as_far_as_its_base(example):
    folder = ROOT / "examples" / example
    options = [
        "--policy",
        folder / "policy.toml",
        "--build-context=debian:bookworm-slim=template:no",
    ]
    assert 'there is no template "no"' in thawbox("build", "it", folder, *options, status=125).err


def test_the_coding_agent(build):
    build("coding-agent")
    script = """set -e
        echo 'int main() { __builtin_puts("c++"); }' >a.cpp && make -s a && ./a
        echo 'def test(): pass' >test_a.py && python3 -m pytest -q | grep -o '1 passed'
        git init -q && git add a.cpp && git commit -qm first && git log --format=%an
        node -p 'JSON.stringify({a: 42})' | jq .a
        rg -l puts --glob '*.cpp' .; whoami; sudo whoami"""
    shown = thawbox("run", "-T", "coding-agent", "--", "bash", "-c", script).out
    assert shown.splitlines() == ["c++", "1 passed", "Agent", "42", "./a.cpp", "user", "root"]


def test_data_analysis(build):
    build("data-analysis", "--preload", "pandas,matplotlib.pyplot")
    code = """if 1:
        import IPython, pandas, scipy.stats, seaborn
        pandas.DataFrame({"a": [1, 2, 6]}).to_excel("a.xlsx")
        table = pandas.read_excel("a.xlsx")
        seaborn.lineplot(table.a).figure.savefig("a.png")
        print(scipy.stats.tmean(table.a), open("a.png", "rb").read(4)[1:])"""
    assert thawbox("eval", "-T", "data-analysis", "-c", code).out == "3.0 b'PNG'\n"
