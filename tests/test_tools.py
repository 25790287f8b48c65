"""The policy's `sql`, `email` and `command` tools, against real servers."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from e2b import Sandbox
from services import PASSWORD
from support import ROOT, Server, call_tools, thawbox

STATUSES = "select status from orders order by id"


@pytest.fixture
def policy(tmp_path):
    def write(text):
        (tmp_path / "policy.toml").write_text(text)
        return tmp_path / "policy.toml"

    return write


def mail_policy(mail, more=""):
    return f"""{more}
        [tools.mail]
        kind = "email"
        server = "{mail.url}"
        from = "shop@example.com"
        allow = ["*@example.org"]
    """


def test_the_example_ships_an_order_and_emails_its_customer(database, mail, tmp_path):
    folder = shutil.copytree(ROOT / "examples/orders", tmp_path / "orders")
    options = {"cwd": folder, "env": {"SHOP_DATABASE": database.url, "SHOP_MAIL": mail.url}}
    assert (
        thawbox("eval", "--policy", "policy.toml", "ship.py", 7, **options).out
        == "order 7 is shipped\n"
    )
    assert (
        "not ready"
        in thawbox("eval", "--policy", "policy.toml", "ship.py", 8, status=1, **options).err
    )
    assert database.column(STATUSES) == ["shipped", "unpaid"]
    (message,) = mail.delivered()
    assert (message["X-RcptTo"], message["Subject"]) == (
        "buyer@example.org",
        "Order 7 is on its way",
    )
    log = (folder / "audit.jsonl").read_text()
    records = [(it["event"], it["tool"]) for it in map(json.loads, log.splitlines())]
    assert records[:4] == [
        (event, tool) for tool in ("ship_order", "email_customer") for event in ("call", "done")
    ]
    assert PASSWORD not in log


def test_sql_is_bound_and_limited(database, policy):
    def tool(name, statement, more=""):
        head = f'[tools.{name}]\nkind = "sql"\ndatabase = "{database.url}"\n'
        return f'{head}statement = "{statement}"\n{more}\n'

    endless = (
        "with recursive n(i) as (select 1 union all select i + 1 from n) select count(*) from n"
    )
    path = policy(
        tool("find", "select id, status from orders where email = :email")
        + tool("all", "update orders set status = :status", "max_rows = 1")
        + tool("one", "update orders set status = :status where id = 8")
        + tool("slow", endless, 'timeout = "300ms"')
    )
    answers = call_tools(
        path,
        ("find", {"email": "buyer@example.org"}),
        ("find", {"email": "' or ''='"}),
        ("find", {"email": ["x"]}),
        ("find", {"email": "x", "sql": "drop table orders"}),
        ("all", {"status": "lost"}),
        ("one", {"status": "é'; --"}),
        ("slow", {}),
        ("drop", {}),
    )
    assert answers[:2] == [[{"id": 7, "status": "paid"}], []]
    assert answers[2:] == ["invalid_arguments"] * 2 + [
        "too_large",
        {"rows_affected": 1},
        "timeout",
        "unknown_tool",
    ]
    assert " ".join(database.column(STATUSES)) == "paid é'; --"


def test_a_guests_text_adds_no_header_or_recipient(mail, policy):
    def letter(to="a@example.org", subject="s", body="b"):
        return "mail", {"to": to, "subject": subject, "body": body}

    body = "é\r\n.\r\nRCPT TO:<x@evil.example>\n.\nBcc: x@evil.example"
    refused = call_tools(
        policy(mail_policy(mail)),
        letter(to="x@evil.example"),
        letter(to="a@example.org.evil.example"),
        letter(to="a@example.org\r\nBcc: x@evil.example"),
        letter(to="a@example.org, x@evil.example"),
        letter(to=["a@example.org", "b@example.org"]),
        letter(subject="s\r\nBcc: x@evil.example"),
        letter(body=body),
    )[:-1]
    assert set(refused) <= {"forbidden", "invalid_arguments"}
    (message,) = mail.delivered()
    assert (message["X-RcptTo"], message["Bcc"]) == ("a@example.org", None)
    assert message.get_content().splitlines() == body.splitlines()


def test_fifty_processes_at_once_deliver_ten_messages(mail, policy):
    path = policy(mail_policy(mail, 'audit = "audit.jsonl"') + 'rate = "10/min"\n')
    call = ["call-tool", "mail", '{"to": "a@example.org", "subject": "s", "body": "b"}']
    with ThreadPoolExecutor(50) as threads:
        runs = list(
            threads.map(lambda _: thawbox("run", "--policy", path, *call, status=None), range(50))
        )
    refused = [run for run in runs if run.returncode != 0]
    assert len(mail.delivered()) == 10 and len(refused) == 40
    assert all(run.returncode == 1 and "retry in" in run.err for run in refused)
    events = [json.loads(line)["event"] for line in path.with_name("audit.jsonl").open()]
    assert sorted(events) == ["call"] * 10 + ["done"] * 10 + ["refused"] * 40


def test_a_call_that_cannot_be_audited_is_refused(mail, policy):
    path = policy(mail_policy(mail, 'audit = "/dev/full"'))
    assert call_tools(path, ("mail", {"to": "a@example.org", "subject": "", "body": ""})) == [
        "unavailable"
    ]
    assert mail.delivered() == []


def test_no_secret_is_in_a_guests_memory(postgres, policy, home):
    secret, marker = "sk-" + os.urandom(12).hex(), "marker-" + os.urandom(12).hex()
    path = policy(f"""
        [tools.leaky]
        kind = "command"
        command = ["sh", "-c", "echo $TOKEN {marker}"]
        env.TOKEN = "${{TOKEN}}"
        [tools.broken]
        kind = "sql"
        database = "{postgres[0]}"
        statement = "select * from nothing"
        [tools.api]
        kind = "http"
        base_url = "http://127.0.0.1:1/"
        headers.Authorization = "Bearer ${{TOKEN}}"
        key_env = "API_KEY"
    """)
    script = "(for it in leaky broken api; do call-tool $it; done; call-tool; env) >said 2>&1"
    thawbox(
        "run",
        "--policy",
        path,
        "--snapshot",
        "searched",
        "--",
        "sh",
        "-c",
        script,
        env={"TOKEN": secret},
    )
    memory = b"".join(it.read_bytes() for it in (home / "templates/searched").glob("*.snap"))
    # The marker shows that the search sees what the guest was told.
    assert marker.encode() in memory
    assert secret.encode() not in memory and PASSWORD.encode() not in memory
    assert "no tools" in thawbox("run", "-T", "searched", "call-tool", "leaky", status=1).err


COMMANDS = """
[tools.echo]
kind = "command"
command = ["cat"]
max_calls = 2
max_input = 100
[tools.stall]
kind = "command"
command = ["sleep", "600"]
timeout = "10m"
"""


def test_a_command_gets_json_and_no_shell(policy):
    call = ("echo", {"a": "$(id) `id`"})
    answers = call_tools(policy(COMMANDS), call, ("echo", {"a": "x" * 100}), call, call)
    assert answers == [call[1], "too_large", call[1], "call_limit"]


def test_a_slow_tool_stalls_neither_the_timeout_nor_others(policy):
    lines = b'{"id": 1, "command": ["call-tool", "stall"], "timeout": 3}\n'
    lines += b'{"id": 2, "command": ["call-tool", "echo"]}'
    done = thawbox("batch", "--policy", policy(COMMANDS), "-j", 2, "--unordered", stdin=lines)
    assert [(it["id"], it["outcome"]) for it in map(json.loads, done.out.splitlines())] == [
        (2, "exited"),
        (1, "timeout"),
    ]


def test_every_way_to_start_a_sandbox_takes_a_policy(policy, full):
    path, call = policy(COMMANDS), """call-tool echo '{"a":1}'"""
    script = "require('thawbox-tools').callTool('echo', {a: 1}).then(it => console.log(it.a))"
    assert thawbox("run", "-T", full, "--policy", path, "node", "-e", script).out == "1\n"
    thawbox(
        "build",
        "built",
        "--from",
        "template:default",
        "--runtime",
        "none",
        "--policy",
        path,
        "--run",
        f"{call} >/said",
    )
    assert json.loads(thawbox("run", "-T", "built", "cat", "/said").out) == {"a": 1}
    with Server("--policy", path) as server, Sandbox.create() as box:
        assert json.loads(box.commands.run(call).stdout) == {"a": 1}
        box.pause()
        assert json.loads(box.connect().commands.run(call).stdout) == {"a": 1}
        assert json.loads(thawbox("run", "--remote", server.url, "sh", "-c", call).out) == {"a": 1}
    thawbox("run", "sh", "-c", call, status=1)


def test_a_mistake_names_its_line_and_key(policy):
    error = thawbox(
        "run", "--policy", policy(COMMANDS.replace("max_calls", "max_cals")), "true", status=125
    ).err
    assert "line 5: tools.echo.max_cals: unknown key" in error
