"""The policy's `sql`, `email` and `command` tools, against real servers."""

import functools
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from e2b import Sandbox
from support import ROOT, Server, call_tools, thawbox
from support.services import PASSWORD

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


def sql_tool(url: str, name: str, statement: str, more: str = "") -> str:
    return f'[tools.{name}]\nkind = "sql"\ndatabase = "{url}"\nstatement = "{statement}"\n{more}\n'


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
    tool = functools.partial(sql_tool, database.url)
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


FAMILY = """
    drop table if exists child; drop table if exists parent; drop table if exists note;
    create table parent (id int primary key);
    create table child (parent int references parent on delete cascade);
    create table note (id int);
    insert into parent values (1), (2), (3);
    insert into child values (1), (1), (1), (2);
"""
PURGE = {
    "sqlite": "create trigger purge after insert on note begin delete from child; end;",
    "postgres": """
        create or replace function purge() returns trigger language plpgsql
            as 'begin delete from child; return null; end';
        create constraint trigger purge after insert on note initially deferred
            for each row execute function purge();
    """,
}


def test_max_rows_counts_triggers_and_cascades(database, policy):
    database.execute(FAMILY + PURGE[database.url.partition(":")[0]])
    tool = functools.partial(sql_tool, database.url, more="max_rows = 2")
    path = policy(
        tool("remove", "delete from parent where id = :id")
        + tool("returning", "delete from parent where id = 1 returning id")
        + tool("note", "insert into note values (1)")
    )
    calls = [("remove", {"id": 1}), ("returning", {}), ("note", {}), ("remove", {"id": 2})]
    assert call_tools(path, *calls) == ["too_large"] * 3 + [{"rows_affected": 2}]
    assert database.column("select parent from child") == ["1"] * 3
    assert database.column("select id from note") == []


def test_max_rows_counts_what_a_postgres_query_changes(postgres, policy):
    url, column = postgres
    column(
        FAMILY
        + """create or replace function wipe() returns int language sql
            as 'truncate child; select 1';
        drop role if exists clerk; create role clerk login password 'clerk-word';
        grant all on parent, child to clerk"""
    )
    clerk = url.replace(f"shop:{PASSWORD}", "clerk:clerk-word")
    tool = functools.partial(sql_tool, clerk, more="max_rows = 1")
    clause = "with gone as (delete from child where parent = :id) select 1 as done"
    path = policy(
        tool("clause", clause) + tool("wipe", "select wipe()") + tool("empty", "truncate child")
    )
    calls = [("clause", {"id": 1}), ("wipe", {}), ("empty", {}), ("clause", {"id": 2})]
    assert call_tools(path, *calls) == ["too_large", "forbidden", "forbidden", [{"done": 1}]]
    assert column("select parent from child") == ["1"] * 3


def test_numbers_keep_their_digits_both_ways(postgres, policy, full):
    whole, fraction = "123456789012345678901234567890", "0.1234567890123456789012345"
    numbers = f"[{whole},{fraction},0.5,7]"
    statement = f"select '{numbers}'::json a, :it::jsonb b, to_json(row({fraction})) c"
    path = policy(sql_tool(postgres[0], "sql", statement, 'arguments.it = "any"') + COMMANDS)

    def run(*words):
        return thawbox("run", "-T", full, "--policy", path, *words).out.strip()

    given = f'{{"it":{numbers}}}'
    row = f'[{{"a":{numbers},"b":{numbers},"c":{{"f1":{fraction}}}}}]'
    assert run("call-tool", "sql", given) == row
    assert run("call-tool", "echo", given) == given
    python = f"""import thawbox_tools
row = thawbox_tools.call_tool("sql", it=[{whole}])[0]
back = thawbox_tools.call_tool("sql", it={{1: (row["a"][1], None)}})[0]["b"]
print(*row["a"], *row["b"], row["a"][1] < 1, back)"""
    back = f"{{'1': [{fraction}, None]}}"
    assert run("python3", "-c", python) == f"{whole} {fraction} 0.5 7 {whole} True {back}"
    node = """const call = it => require("thawbox-tools").callToolSync("sql", {it})[0];
        const [whole, fraction, half, text] = call([...call(0).a.slice(0, 3), '"1e999']).b;
        console.log(`${whole} ${fraction}`, typeof half, text, fraction < 1)"""
    assert run("node", "-e", node) == f'{whole} {fraction} number "1e999 true'


def test_sqlite_values_that_json_lacks_are_not_lost(policy, tmp_path):
    (tmp_path / "empty.db").touch()
    statement = "select cast(x'e9' as text) a, -9e999 b, :c c"
    path = policy(sql_tool("sqlite:empty.db", "odd", statement))
    row = {"a": {"base64": "6Q=="}, "b": "-Infinity", "c": 0.21291890726713458}
    assert call_tools(path, ("odd", {"c": row["c"]})) == [[row]]


def test_postgres_beyond_loopback_needs_tls_unless_its_url_says_otherwise(postgres, policy):
    # This reaches the same server, by an address that is not loopback's.
    url = postgres[0].replace("127.0.0.1", "0.0.0.0")
    path = policy(
        sql_tool(url, "plain", "select 1 n")
        + sql_tool(postgres[0] + "?hostaddr=0.0.0.0", "renamed", "select 1 n")
        + sql_tool(url + "?sslmode=disable", "disable", "select 1 n")
        + sql_tool(url + "?application_name=a&sslmode=prefer", "prefer", "select 1 n")
    )
    for name in ("plain", "renamed"):
        error = thawbox("run", "--policy", path, "call-tool", name, status=1).err
        assert "does not support TLS" in error and "sslmode=disable" in error
    assert call_tools(path, ("disable", {}), ("prefer", {})) == [[{"n": 1}]] * 2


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
