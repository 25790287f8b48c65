//! The gate, without a guest.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::task::Waker;
use std::{fs, thread};

use super::*;

fn ask(grant: &Grant, request: &str) -> String {
    let mut pending = grant.begin(request.into(), Waker::noop());
    loop {
        match pending.poll() {
            Some(answer) => return String::from_utf8(answer).unwrap(),
            None => thread::sleep(Duration::from_micros(200)),
        }
    }
}

fn echo() -> Tool {
    Tool::new(|call| Ok(call.arguments().clone().into()))
}

fn only(tool: Tool) -> Tools {
    Tools::new().add("it", tool).unwrap().clone()
}

#[test]
fn arguments_are_checked_before_a_call_counts() {
    let arguments = [
        Argument::new("n", Kind::Integer).range(1.0..=9.0),
        Argument::new("s", Kind::String).max_length(2).optional(),
        Argument::new("c", Kind::Scalar).one_of(["a"]).optional(),
    ];
    let tools = only(echo().arguments(arguments).max_calls(1).max_input(40));
    let grant = tools.grant();
    for (arguments, words) in [
        ("", "\"n\" is missing"),
        ("[1]", "JSON object"),
        (r#"{"n": 1.5}"#, "type integer"),
        (r#"{"n": 10}"#, "from 1 to 9"),
        (r#"{"n": 1, "s": "abc"}"#, "length of 3"),
        (r#"{"n": 1, "c": "b"}"#, "one of [\"a\"]"),
        (r#"{"n": 1, "x": 1}"#, "no argument \"x\""),
        (&" ".repeat(41), "at most 40 bytes"),
    ] {
        let answer = ask(&grant, &format!("it\n{arguments}"));
        assert!(answer.starts_with('-') && answer.contains(words), "{answer}");
    }
    let call = "it\n{\"n\":9,\"s\":\"éé\"}";
    assert_eq!(ask(&grant, call), "+{\"n\":9,\"s\":\"éé\"}");
    assert!(ask(&grant, call).starts_with("-call_limit -\n"));
    assert!(ask(&tools.grant(), call).starts_with('+'));
    assert!(ask(&grant, "other\n").ends_with("there are: it"));
}

#[test]
fn a_tool_that_fails_or_hangs_costs_only_its_call() {
    assert!(ask(&only(Tool::new(|_| panic!("a secret"))).grant(), "it").ends_with("has crashed"));
    assert!(ask(&only(echo().max_output(1)).grant(), "it").starts_with("-too_large"));

    let (release, released) = mpsc::channel::<()>();
    let released = std::sync::Mutex::new(released);
    let hangs = Tool::new(move |_| Ok(released.lock().unwrap().recv().is_ok().into()));
    let tools = only(hangs.timeout(Duration::from_millis(300)));
    assert!(ask(&tools.grant(), "it").starts_with("-timeout"));
    assert!(!tools.settle(Duration::ZERO));
    drop(release);
    assert!(tools.settle(Duration::from_secs(60)));
}

#[test]
fn no_window_holds_more_than_the_rate() {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(7));
    let period = Duration::from_secs(60);
    let rate = Rate::new(5, period, folder.path().join("a/b")).unwrap();
    let (mut now, mut admitted) = (Duration::from_secs(1 << 30), Vec::new());
    for _ in 0..300 {
        now += Duration::from_millis(random.u64(..15_000));
        let recent = Vec::from_iter(admitted.iter().filter(|&&then| now - then < period));
        let expected = (recent.len() == 5).then(|| *recent[0] + period - now);
        assert_eq!(rate.take_at(|| now).unwrap(), expected);
        admitted.extend(expected.is_none().then_some(now));
    }
    let long_ago = Duration::from_secs(1000);
    assert_eq!(rate.take_at(|| long_ago).unwrap(), Some(period));
    assert!((0..5).all(|_| rate.take_at(|| long_ago + period).unwrap().is_none()));
}

#[test]
fn the_log_comes_before_the_action_and_holds_no_secret() {
    let folder = tempfile::tempdir().unwrap();
    let (log, calls) = (folder.path().join("log"), Arc::new(AtomicUsize::new(0)));
    let (seen, counted) = (log.clone(), calls.clone());
    let mut tools = only(Tool::new(move |call| {
        counted.fetch_add(1, Ordering::Relaxed);
        assert!(fs::read_to_string(&seen).unwrap().lines().last().unwrap().contains("\"call\","));
        call.get("ok")
            .as_bool()
            .map(|_| json!({"hunter22": ["a hunter22"]}))
            .ok_or(Refusal::failed("hunter22?"))
    }));
    let grant = tools.audit(&log).hide("hunter22").grant();
    fs::write(&log, "{\"torn").unwrap();
    assert_eq!(ask(&grant, "it\n{\"ok\":true}"), r#"+{"[secret]":["a [secret]"]}"#);
    assert_eq!(ask(&grant, "it\n{\"x\":\"hunter22\"}"), "-failed -\n[secret]?");
    ask(&grant, "hunter22\n");

    let text = fs::read_to_string(&log).unwrap();
    let records = text.lines().skip(1).map(|line| serde_json::from_str::<Value>(line).unwrap());
    let events = Value::from_iter(
        records.map(|it| format!("{}{}", it["event"].as_str().unwrap(), it["call"])),
    );
    assert_eq!(events, json!(["call1", "done1", "call2", "failed2", "refused3"]));
    assert!(!text.contains("hunter22"));

    for unwritable in [folder.path(), "/dev/full".as_ref()] {
        assert!(ask(&tools.audit(unwritable).grant(), "it").starts_with("-unavailable"));
    }
    assert_eq!(calls.load(Ordering::Relaxed), 2);
}

#[test]
fn a_secret_is_hidden_however_a_stream_is_cut() {
    let mut secrets = Secrets::default();
    ["abcabd", "abcabd/\"x"].into_iter().for_each(|secret| secrets.add(secret));
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..300 {
        let parts = ["abcabd", "abc", "ab", "/\"x", "\\/\\\"x", " "];
        let text = String::from_iter((0..8).map(|_| parts[random.usize(..parts.len())]));
        let mut veil = secrets.veil();
        let mut passed =
            Vec::from_iter(text.as_bytes().chunks(random.usize(1..9)).flat_map(|it| veil.push(it)));
        passed.extend(veil.finish(b""));
        assert_eq!(String::from_utf8(passed).unwrap(), secrets.hide(&text));
    }
    assert_eq!(secrets.veil().push(b"data: 1\n\n"), b"data: 1\n\n");
}

#[test]
fn names_that_would_share_a_variable_are_refused() {
    for twin in ["a_b", "A-b"] {
        let error = Tools::new().add("a-b", echo()).unwrap().add(twin, echo()).unwrap_err();
        assert!(error.to_string().contains(&format!("\"a-b\" and {twin:?}")), "{error}");
    }
}

#[test]
fn an_exact_tool_keeps_every_digit_and_no_secret() {
    let mut tools = only(Tool::exact(|call| Ok(Json::Object(call.exact_arguments()))));
    let (grant, mut random) =
        (tools.hide("hunter22").hide("424242").grant(), fastrand::Rng::with_seed(5));
    for _ in 0..100 {
        let mut digits =
            || String::from_iter((0..random.usize(7..40)).map(|_| random.char('1'..='9')));
        let object = format!(r#"{{"a":[-{},{{"b":{}.{}0}}]}}"#, digits(), digits(), digits());
        assert_eq!(
            ask(&grant, &format!("it\n{}", object.replace(',', ",\n "))),
            format!("+{object}")
        );
    }
    let call = r#"{"hunter22": [424242, "\u0068unter22"], "a": {"b": 1, "b": 2}}"#;
    let answer = r#"+{"[secret]":["[secret]","[secret]"],"a":{"b":2}}"#;
    assert_eq!(ask(&grant, &format!("it\n{call}")), answer);
    assert_eq!(ask(&grant, "it\n"), "+{}");
    assert!(Json::parse(["[".repeat(9999), "]".repeat(9999)].concat().as_bytes()).is_err());
}
