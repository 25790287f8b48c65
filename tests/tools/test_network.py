"""The `http` tool and `[network] allow`, against servers of the tests' own on loopback."""

import functools
import http.server
import json
import ssl
import subprocess
import sysconfig
import threading
import zipfile

import pytest
from support import call_tools, thawbox, web_server

SECRET = "sk-live-0123456789abcdef"


def http_policy(folder, base, more=""):
    text = f'[tools.api]\nkind = "http"\nbase_url = "{base}/v1"\nmethods = ["GET", "POST"]\n'
    (folder / "p.toml").write_text(f'{text}headers.Authorization = "Bearer {SECRET}"\n{more}')
    return folder / "p.toml"


def test_no_path_or_redirect_leaves_the_base(tmp_path):
    seen = []

    def handle(request):
        seen.append(request.path)
        if "?to=" in request.path:
            return request.reply(b"", 302, Location=request.path.partition("?to=")[2])
        request.reply(
            {
                "key": request.headers["Authorization"],
                "is_right": SECRET in request.headers["Authorization"],
            }
        )

    with web_server(handle) as base, web_server(lambda it: seen.append("elsewhere")) as other:
        tricks = [
            "../admin",
            "a/../../admin",
            "%2e%2e/admin",
            "..%2fadmin",
            "a\\..\\..\\admin",
            "..;/admin",
            "%252e%252e/admin",
        ]
        tricks += [
            f"{other}/",
            other.removeprefix("http:"),
            "go?to=/admin",
            f"go?to={other}/v1/",
            "go?to=/v1x",
        ]
        calls = [("api", {"path": path}) for path in ["go?to=/v1/in", *tricks]]
        answers = call_tools(http_policy(tmp_path, base), *calls, ("api", {"method": "DELETE"}))
    assert answers[0]["status"] == 200 and "true" in json.dumps(answers[0])
    assert answers[-1] == "forbidden" and SECRET not in json.dumps(answers)
    assert all(
        path.startswith("/v1/") and "admin" not in path.partition("?")[0] for path in seen
    ), seen


def test_an_unmodified_model_sdk_streams_without_its_key(tmp_path):
    heard, keys = threading.Event(), []

    def handle(request):
        keys.append(request.headers["Authorization"])
        if request.path == "/v1/heard":
            heard.set()
            return request.reply({})
        request.reply(b"", Content_Type="text/event-stream")
        for word in ("first", "second"):
            chunk = {"id": "1", "choices": [{"index": 0, "delta": {"content": word}}]}
            request.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())
            # The second word is sent only once the guest has had the first.
            assert heard.wait(120)
        request.wfile.write(b"data: [DONE]\n\n")

    code = """if 1:
        import sys; sys.path.insert(0, "/opt/sdk")
        from openai import OpenAI
        from thawbox_tools import call_tool
        for chunk in OpenAI().chat.completions.create(model="m", messages=[], stream=True):
            print(chunk.choices[0].delta.content)
            call_tool("api", path="heard")"""
    # The tests' own packages, whose Python is the guest's.
    copies = [
        f"--copy-in={sysconfig.get_path('purelib')}:/opt/sdk",
        "--exclude=ray",
        "--exclude=e2b*",
    ]
    with web_server(handle) as base:
        path = http_policy(
            tmp_path, base, 'url_env = "OPENAI_BASE_URL"\nkey_env = "OPENAI_API_KEY"\n'
        )
        assert thawbox("eval", "--policy", path, *copies, "-c", code).out == "first\nsecond\n"
        assert SECRET not in thawbox("run", "--policy", path, "env").out
    assert set(keys) == {f"Bearer {SECRET}"}


@pytest.fixture
def site(tmp_path):
    """An HTTPS server with a package index and a git repository, and its certificate."""
    root = tmp_path / "site"
    (root / "simple/tiny").mkdir(parents=True)
    with zipfile.ZipFile(root / "simple/tiny/tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "ANSWER = 42")
        wheel.writestr(
            "tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n"
        )
        wheel.writestr(
            "tiny-1.dist-info/WHEEL",
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        )
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    script = """git init -q work && echo cloned >work/file && git -C work add . &&
        git -C work -c user.name=t -c user.email=t@example.org commit -qm 1 &&
        git clone -q --bare work site/repo.git && git -C site/repo.git update-server-info &&
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=site \
            -addext subjectAltName=IP:127.0.0.2 -keyout key.pem -out cert.pem"""
    subprocess.run(script, shell=True, cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=root)
    with http.server.ThreadingHTTPServer(("127.0.0.2", 0), handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"127.0.0.2:{server.server_port}", {"SSL_CERT_FILE": str(tmp_path / "cert.pem")}
        server.shutdown()


def test_warm_runtimes_trust_the_hosts_roots(site, tmp_path):
    address, env = site
    (tmp_path / "p.toml").write_text(f'[network]\nallow = ["{address}"]\n')
    thawbox("build", "warm-node", "--runtime", "node")
    python = f"""import urllib.request
print(urllib.request.urlopen("https://{address}/repo.git/HEAD").status)"""
    node = f"""const {{ port }} = new URL(process.env.https_proxy);
const tunnel = {{ host: "127.0.0.1", port, method: "CONNECT", path: "{address}" }};
require("http").request(tunnel).end().on("connect", (_, socket) => {{
  const createConnection = () => require("tls").connect({{ socket, host: "127.0.0.2" }});
  require("https").get("https://{address}/repo.git/HEAD", {{ createConnection }}, (answer) =>
    console.log(answer.resume().statusCode));
}});"""
    (tmp_path / "early.py").write_text("import ssl; context = ssl.create_default_context()")
    thawbox("build", "early-tls", "--copy-in", f"{tmp_path}/early.py:.", "--preload", "early")
    early = "import early\n" + python.replace('HEAD"', 'HEAD", context=early.context')
    for template, code in ("default", python), ("early-tls", early), ("warm-node", node):
        options = ["-T", template, "--policy", tmp_path / "p.toml", "--json"]
        result = json.loads(thawbox("eval", *options, "-c", code, env=env).out)
        assert (result["warm"], result["stdout"]) == (True, "200\n"), result


def test_pip_and_git_work_through_the_proxy(site, full, tmp_path):
    address, env = site
    (tmp_path / "p.toml").write_text(f'[network]\nallow = ["{address}"]\n')
    pip = "PYTHONPATH=$(ls /usr/share/python-wheels/pip-*) python3 -m pip"
    pip += f" install -q --target /opt/x -i https://{address}/simple tiny"
    script = f"{pip} && git clone -q https://{address}/repo.git && cat repo/file /opt/x/tiny.py"
    done = thawbox("run", "-T", full, "--policy", tmp_path / "p.toml", "sh", "-c", script, env=env)
    assert done.out == "cloned\nANSWER = 42"

    fetch = f"import urllib.request as u; u.urlretrieve('https://{address}/repo.git/HEAD', '/head')"
    build = [
        "build",
        "fetched",
        "--from",
        "template:default",
        "--runtime",
        "none",
        "--run",
        f'python3 -c "{fetch}"',
    ]
    thawbox(*build, "--policy", tmp_path / "p.toml", env=env)
    assert thawbox("run", "-T", "fetched", "cat", "/head").out.startswith("ref:")


def test_the_proxy_refuses_what_is_not_listed(tmp_path):
    seen = []
    with web_server(lambda it: it.reply(b"allowed")) as allowed, web_server(seen.append) as other:
        port = other.rpartition(":")[2]
        # A name does not stand for a private address that it leads to.
        (tmp_path / "p.toml").write_text(
            f'audit = "log"\n[network]\nallow = ["{allowed[7:]}", "localhost:{port}"]\n'
        )
        code = """if 1:
            import http.client, sys
            for url in sys.argv[1:]:
                proxy = http.client.HTTPConnection("127.0.0.1", 880)
                proxy.request("GET", url)
                print(proxy.getresponse().status)"""
        urls = [
            allowed,
            other,
            f"http://localhost:{port}",
            f"http://2130706433:{port}",
            f"http://[::ffff:127.0.0.1]:{port}",
        ]
        assert (
            thawbox("eval", "--policy", tmp_path / "p.toml", "-c", code, *urls).out.split()
            == ["200"] + ["403"] * 4
        )
    assert seen == [] and (tmp_path / "log").read_text().count('"refused"') == 4


def test_a_base_urls_secrets_and_query_are_kept(tmp_path, monkeypatch):
    seen = []

    def handle(request):
        seen.append((request.command, request.path))
        places = {"away": "/botTOKEN-123/v1/other", "get": request.path.replace("get", "other")}
        status, place = next(
            ((307 if it == "away" else 302, places[it]) for it in places if it in request.path),
            (404, "/"),
        )
        request.reply(request.path, status, Location=place)

    monkeypatch.setenv("TOKEN", "TOKEN-123")
    monkeypatch.setenv("KEY", "abc+def/ghi==")
    with web_server(handle) as base:
        url = base + "/bot${TOKEN}/v1?tenant=a&key=${KEY}"
        (tmp_path / "p.toml").write_text(
            f'[tools.api]\nkind = "http"\nbase_url = "{url}"\nmethods = ["POST"]\n'
        )
        answers = call_tools(
            tmp_path / "p.toml", *[("api", {"path": it}) for it in ("x", "away", "get")]
        )
    assert answers[0]["json"] == "/bot[secret]/v1/x?tenant=a&key=[secret]"
    assert answers[1:] == ["forbidden"] * 2 and len(seen) == 3


@pytest.mark.parametrize("call", ["call_tool('api')", "urlopen(environ['THAWBOX_API_URL'])"])
def test_a_request_ends_with_its_sandbox(tmp_path, call):
    with web_server(lambda request: request.rfile.read()) as base:
        path = http_policy(tmp_path, base)
        path.write_text('audit = "log"\n' + path.read_text())
        imports = (
            "from os import environ; from thawbox_tools import *; from urllib.request import *"
        )
        done = thawbox(
            "eval", "--policy", path, "--timeout", 3, "-c", f"{imports}; {call}", status=124
        )
    assert [json.loads(it)["event"] for it in (tmp_path / "log").open()] == ["call", "failed"], (
        done.err
    )
