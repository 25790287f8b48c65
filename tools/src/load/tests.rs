//! Mistakes in a policy.

use super::*;

fn read(text: &str) -> Result<Tools> {
    let variable = &|name: &str| (name == "KEY").then(|| "sk-12345".into());
    let (path, real) = ("p.toml".as_ref(), "/p.toml".into());
    read_document(&Document { path, real, text, variable, secrets: RefCell::default() })
}

const SOUND: &str = r#"audit = "log"
[tools.api]
kind = "http"
base_url = "https://api.example/v1"
methods = ["GET", "post"]
headers = { Authorization = "Bearer ${KEY}" }
rate = "10/min"
[tools.find]
kind = "sql"
database = "postgres://me:${KEY}@db.example/shop"
statement = "select :id::int, ':no' -- :no"
arguments.id = { type = "integer", min = 1 }
timeout = 5
[tools.mail]
kind = "email"
server = "smtp://mail.example"
from = "Shop <shop@example.com>"
allow = ["*@example.com"]
[network]
allow = [
    "pypi.org",
    "*.example.com:443",
]
"#;

#[test]
fn a_mistake_names_its_line_and_key() {
    let list = read(SOUND).unwrap().list();
    assert_eq!(
        list[1]["arguments"].to_string(),
        r#"{"id":{"min":1.0,"required":true,"type":"integer"}}"#
    );
    for (old, new, expected) in [
        ("audit", "adit", "line 1: adit: unknown key"),
        ("\"log\"", "log", "line 1: audit: "),
        ("tools.api", "tools.\"a b\"", "line 2: tools.a b: \"a b\" cannot name a tool"),
        ("\"http\"", "\"ftp\"", "line 3: tools.api.kind: use"),
        ("https://api", "file://api", "line 4: tools.api.base_url: "),
        ("\"post\"", "\"TRACE\"", "line 5: tools.api.methods: "),
        ("r ${KEY}", "r ${NONE}", "line 6: tools.api.headers.Authorization: the variable NONE"),
        ("r ${KEY}", "r ${KEY}\\n-", "line 6: tools.api.headers.Authorization: "),
        ("10/min", "10/fortnight", "line 7: tools.api.rate: write a rate"),
        ("10/min", "0/min", "line 7: tools.api.rate: a rate is"),
        ("statement", "statment", "line 11: tools.find.statment: unknown key"),
        ("statement = ", "#", "line 8: tools.find.statement: it is missing"),
        ("/shop", "/shop?colour=red", "line 10: tools.find.database: "),
        (
            "postgres://me:${KEY}@db.example/shop",
            "sqlite:none.db",
            "line 10: tools.find.database: ",
        ),
        ("::int,", "; drop table t; select", "line 11: tools.find.statement: "),
        ("arguments.id", "arguments.key", "line 12: tools.find.arguments.key: "),
        ("min =", "least =", "line 12: tools.find.arguments.id.least: unknown key"),
        ("min = 1", "min = 1, max = 0", "line 12: tools.find.arguments.id: its least"),
        ("min = 1", "one_of = ['1']", "line 12: tools.find.arguments.id: the choice"),
        ("\"integer\"", "\"string\"", "line 12: tools.find.arguments.id: only a number"),
        ("\"log\"", "\"~/log\"", "line 1: audit: it must name a file in a folder"),
        ("timeout = 5", "timeout = true", "line 13: tools.find.timeout: "),
        ("Shop <shop@example.com>", "shop", "line 17: tools.mail.from: "),
        ("*@example.com", "example.com", "line 18: tools.mail.allow: "),
        ("*.example.com:443", "https://example.com", "line 22: network.allow: "),
    ] {
        assert_eq!(SOUND.matches(old).count(), 1, "{old}");
        let message = read(&SOUND.replace(old, new)).unwrap_err().to_string();
        assert!(message.starts_with(&format!("p.toml, {expected}")), "{message}");
        assert!(!message.contains("sk-12345"), "{message}");
    }
}

#[test]
fn a_garbled_policy_never_panics() {
    let (mut random, mut refused) = (fastrand::Rng::with_seed(9), 0);
    for _ in 0..300 {
        let mut letters = Vec::from_iter(SOUND[..SOUND.find("[network]").unwrap()].chars());
        let at = random.usize(..letters.len());
        letters[at] =
            random.choice(['"', '$', '{', '}', ':', '\'', 'é', '\n', '/', '*', '@']).unwrap();
        refused +=
            usize::from(read(&String::from_iter(letters)).is_err_and(|it| it.line.is_some()));
    }
    assert!(refused > 150, "{refused}");
}

#[test]
fn files_are_read_as_editors_save_them() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let text = "\u{feff}[tools.date]\r\nkind = 'command'\r\ncommand = 'date'\r\n";
    for bytes in [text.into(), Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes))] {
        fs::write(&file, bytes).unwrap();
        assert_eq!(load(&file).unwrap().list()[0]["name"], "date");
    }
    fs::write(&file, b"# tea\n# caf\xe9\n").unwrap();
    assert!(load(&file).unwrap_err().to_string().contains("line 2 is not UTF-8"));
    assert!(load("/dev/zero").unwrap_err().to_string().contains("1 MiB"));
}

#[test]
fn two_tools_cannot_share_a_urls_variable() {
    let http = |name: &str, more: &str| {
        format!("[tools.{name}]\nkind = 'http'\nbase_url = 'https://api.example/'\n{more}\n")
    };
    for (first, second) in [
        (http("a-b", ""), http("a_b", "")),
        (http("a-b", "url_env = 'URL'"), http("c", "url_env = 'URL'")),
        (http("a-b", "url_env = 'THAWBOX_C_URL'"), http("c", "")),
    ] {
        let message = read(&(first + &second)).unwrap_err().to_string();
        assert!(message.contains("the tools \"a-b\" and"), "{message}");
    }
    read(&(http("a", "key_env = 'KEY'") + &http("b", "key_env = 'KEY'"))).unwrap();
}
