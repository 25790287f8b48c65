//! `thawbox batch`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Home, THAWBOX, expect, finish, finish_with_input, wait};
use crate::{batch, parse_lines, to_lines};

fn results(options: &[&str], lines: &[Value]) -> Vec<Value> {
    parse_lines(&batch(options, to_lines(lines)).stdout())
}

fn column(results: &[Value], field: &str) -> Value {
    results.iter().map(|result| result[field].clone()).collect()
}

/// In a process group of its own, as a shell starts it.
fn start(options: &[&str], lines: &[Value]) -> Child {
    let mut command = Home::shared().command(&["batch"]);
    let mut child = command.args(options).stdin(Stdio::piped()).process_group(0).spawn().unwrap();
    child.stdin.as_mut().unwrap().write_all(to_lines(lines).as_bytes()).unwrap();
    child
}

fn stuck(id: usize) -> Value {
    json!({"id": id, "command": ["sleep", "600"]})
}

#[test]
fn each_field_has_its_effect() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("shared"), "for all").unwrap();
    let copy = format!("{}:.", folder.path().display());
    let results = results(
        &["-e", "A=option", "-e", "B=option", "-w", "/job", "--copy-in", &copy],
        &[
            json!({"id": "a", "code": "print(input())", "stdin": "é\n", "env": null}),
            json!({"id": [1], "command": ["sh", "-c", "echo $A $B; pwd; exit 3"], "env": {"B": "line"}}),
            json!({"command": ["cat", "-", "shared"], "stdin": {"base64": "/w=="}}),
            json!({"id": 4, "code": "while True: pass", "timeout": 0.05}),
            json!({"id": 5, "code": "x = b'x' * (99 << 20)", "memory": "64M", "timeout": "1m"}),
            json!({"id": 6, "command": ["bin/go"], "files": {"bin/go": "#!/bin/sh\necho went"}}),
        ],
    );
    assert_eq!(column(&results, "id"), json!(["a", [1], null, 4, 5, 6]));
    assert_eq!(column(&results, "exit_code"), json!([0, 3, 0, 124, 137, 0]));
    let stdout = json!(["é\n", "option line\n/job\n", "\u{fffd}for all", "", "", "went\n"]);
    assert_eq!(column(&results, "stdout"), stdout);
    assert_eq!([&results[3]["outcome"], &results[4]["outcome"]], ["timeout", "out_of_memory"]);
}

#[test]
fn files_are_collected_within_a_bound() {
    let script =
        "ln out/a out/b; ln -s /etc/passwd out/link; head -c 9999 /dev/zero > big; sleep 600";
    let line = json!({
        "command": ["sh", "-c", script],
        "timeout": "1s",
        "files": {"out/a": "é", "/tmp/raw": {"base64": "/w=="}},
        "collect": ["out/", "missing", "big", "/tmp/raw"],
    });
    let result = &results(&["--max-copy-size", "4K"], &[line])[0];
    let files = json!({
        "out/a": "é", "out/b": "é", "out/link": null, "missing": null, "big": null, "/tmp/raw": "\u{fffd}",
    });
    assert_eq!((&result["files"], &result["truncated"]), (&files, &json!(true)));
    assert_eq!(result["files_base64"], json!({"/tmp/raw": "/w=="}));
}

#[test]
fn a_bad_line_gets_an_error_and_the_rest_run() {
    let long = vec![b'x'; 65 << 20];
    let bad: [(&[u8], &str); 14] = [
        (b"[1]", "not a JSON object"),
        (br#"{"code": "1""#, "not valid JSON"),
        (b"{\"code\": \"\xe9\"}", "not UTF-8"),
        (br#"{"id": 4}"#, "needs `code` or `command`"),
        (br#"{"code": "", "command": ["a"]}"#, "both"),
        (br#"{"command": []}"#, "empty"),
        (br#"{"command": "ls -l"}"#, "`command` must be a list"),
        (br#"{"code": "", "timout": 1}"#, "unknown field \"timout\""),
        (br#"{"code": "", "timeout": -1}"#, "`timeout` cannot be \"-1\""),
        (br#"{"code": "", "memory": "lots"}"#, "512M"),
        (br#"{"code": "", "env": {"A": 1}}"#, "`env`"),
        (br#"{"code": "", "files": {"a": {"base64": "?"}}}"#, "Base64"),
        (br#"{"command": ["nope"]}"#, "no such program"),
        (&long, "longer than 64M"),
    ];
    let good = br#"{"id": 123456789012345678901234567890, "code": "print(1)"}"#;
    let lines = Vec::from_iter(bad.iter().map(|(line, _)| *line).chain([&good[..]]));
    let finished = batch(&[], lines.join(&b'\n'));
    finished.complains(125, &["14 of 15"]);
    let results = parse_lines(&finished.text());
    for (index, ((_, word), result)) in bad.iter().zip(&results).enumerate() {
        assert_eq!((&result["outcome"], &result["line"]), (&json!("error"), &json!(index + 1)));
        assert!(result["error"].as_str().unwrap().contains(word), "{word} in {result}");
    }
    assert_eq!((&results[3]["id"], &results[14]["stdout"]), (&json!(4), &json!("1\n")));
    assert!(finished.text().contains(r#"{"id":123456789012345678901234567890,"#));
}

#[test]
fn input_is_read_however_it_was_saved() {
    let plain = to_lines(&[1, 2].map(|id| json!({"id": id, "code": format!("print('é🦀{id}')")})));
    let windows = format!("\u{feff}{}", plain.replace('\n', "\r\n"));
    for input in [
        plain.trim_end().into(),
        format!("\n{}", plain.replace('\n', "\n \t\n\n")).into_bytes(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        windows.into_bytes(),
    ] {
        let results = parse_lines(&batch(&[], input).stdout());
        assert_eq!(column(&results, "stdout"), json!(["é🦀1\n", "é🦀2\n"]));
    }
    assert_eq!(batch(&[], "").stdout(), "");
}

#[test]
fn results_keep_their_order_and_queueing_costs_no_timeout() {
    let slow = json!({"id": 0, "command": ["sleep", "2.5"]});
    let quick = json!({"id": 1, "code": "", "timeout": "2s"});
    let results = results(&["-j", "1"], &[slow, quick]);
    assert_eq!(column(&results, "exit_code"), json!([0, 0]));

    let line = |id| json!({"id": id, "code": format!("import time; time.sleep({id} % 3 / 500)")});
    let results = self::results(&["-j", "4"], &Vec::from_iter((0..600).map(line)));
    assert_eq!(column(&results, "id"), Value::from_iter(0..600));
}

#[test]
fn it_answers_line_by_line_on_one_vm() {
    let mut child = start(&["-j", "4"], &[]);
    let mut answers = BufReader::new(child.stdout.take().unwrap()).lines();
    for id in 0..20 {
        let line = json!({"id": id, "code": "open('only once', 'x')"});
        write!(child.stdin.as_mut().unwrap(), "{line}\r\n").unwrap();
        let result = &parse_lines(&answers.next().unwrap().unwrap())[0];
        assert_eq!((&result["id"], &result["exit_code"]), (&json!(id), &json!(0)));
        assert_eq!(result["restore"]["rewound"], id > 0);
    }
    wait(child).status(0);
}

#[test]
fn many_jobs_run_in_workers_past_a_low_limit_on_files() {
    let line = json!({"code": "import time; time.sleep(0.3); print('woke')"});
    let mut command = Home::shared().program("sh");
    command.args(["-c", "ulimit -Sn 32 && exec \"$0\" batch -j 40", THAWBOX]);
    let finished = finish_with_input(&mut command, to_lines(&vec![line; 40]).as_bytes());
    assert_eq!(column(&parse_lines(&finished.stdout()), "stdout"), Value::from(vec!["woke\n"; 40]));
}

#[test]
fn lines_wait_for_descriptors() {
    let kinds = [
        json!({"code": "import time; time.sleep(0.2)"}),
        json!({"command": ["sleep", "0.2"]}),
        json!({"command": ["sleep", "600"], "timeout": "0.2s"}),
    ];
    let lines = to_lines(&Vec::from_iter(kinds.into_iter().cycle().take(60)));
    for (files, jobs) in [(44, 16), (64, 60), (140, 200)] {
        let mut command = Home::shared().program("sh");
        command.args(["-c", &format!("ulimit -n {files} && exec \"$0\" batch -j {jobs}"), THAWBOX]);
        let finished = finish_with_input(&mut command, lines.as_bytes());
        finished.complains(0, &["lines at once", "ulimit -n"]);
        assert_eq!(
            column(&parse_lines(&finished.text()), "exit_code"),
            json!([0, 0, 124].repeat(20))
        );
    }
}

#[test]
fn ctrl_c_leaves_only_whole_results() {
    for jobs in ["3", "20"] {
        let lines = [stuck(0), stuck(1), json!({"id": 2, "code": ""})];
        let mut child = start(&["--unordered", "-j", jobs], &lines);
        expect(child.stdout.as_mut().unwrap(), "{\"id\":2,");
        expect(child.stdout.as_mut().unwrap(), "\n");
        kill_process_group(Pid::from_child(&child), Signal::INT).unwrap();
        let finished = wait(child);
        finished.complains(130, &["after 1 results", "--resume"]);
        assert_eq!(finished.text(), "");
    }
}

#[test]
fn a_closed_output_ends_it() {
    let mut child = start(&[], &[json!({"code": ""}), stuck(1)]);
    expect(&mut child.stdout.take().unwrap(), "\n");
    assert_eq!(wait(child).status(141).stderr(), "");
}

#[test]
fn resuming_mends_the_file_wherever_it_was_cut() {
    let folder = TempDir::new().unwrap();
    let (input, output) = (folder.path().join("in"), folder.path().join("out"));
    let ids = [json!(1), json!("é"), json!({"a": 1})];
    let lines = to_lines(&ids.clone().map(|id| json!({"id": id, "code": "print('é')"})));
    fs::write(&input, lines).unwrap();
    let resume = || {
        let file = File::options().create(true).append(true).open(&output).unwrap();
        let mut command = Home::shared().command(&["batch", "--resume"]);
        finish(command.args([&output, &input]).stdout(file)).stdout();
        fs::read_to_string(&output).unwrap()
    };
    let whole = resume();
    let second = whole.find('\n').unwrap() + 1;
    for len in [1, second - 2, second - 1, second, second + 8, second + 50, whole.len()] {
        fs::write(&output, &whole.as_bytes()[..len]).unwrap();
        let mended = resume();
        assert_eq!(column(&parse_lines(&mended), "id"), json!(ids), "cut at {len}");
        assert!(len < second - 1 || mended.starts_with(&whole[..second]));
    }

    let cut = &whole[..second + 50];
    fs::write(&output, cut).unwrap();
    let rest = batch(&["--resume", output.to_str().unwrap()], fs::read(&input).unwrap());
    assert_eq!(column(&parse_lines(&rest.stdout()), "id"), json!(ids[1..]));
    assert_eq!(fs::read_to_string(&output).unwrap(), cut);
}

#[test]
fn what_cannot_work_is_refused() {
    let home = Home::shared();
    for options in [&["-t"][..], &["--copy-out", "a:b"], &["--strace"], &["--force"], &["-j", "0"]]
    {
        home.thawbox(&[&["batch"], options].concat()).status(2);
    }
    home.thawbox(&["batch", "/no/such"]).complains(125, &["/no/such"]);
    home.thawbox(&["batch", "/"]).complains(125, &["directory"]);
    home.thawbox(&["batch", "-T", "nope"]).complains(125, &["no template"]);

    let file = tempfile::NamedTempFile::new().unwrap();
    let mut command = home.command(&["batch", file.path().to_str().unwrap()]);
    finish(command.stdout(file.reopen().unwrap())).complains(125, &["is the output too"]);
}

#[test]
fn resuming_retries_what_a_killed_worker_lost_and_nothing_else() {
    let folder = TempDir::new().unwrap();
    let (output, policy) = (folder.path().join("out"), folder.path().join("policy.toml"));
    // The first call marks that it has come, and hangs.
    let tool = "command = ['sh', '-c', 'test -e came || { touch came; sleep 600; }']";
    fs::write(&policy, format!("[tools.wait]\nkind = 'command'\ntimeout = '10m'\n{tool}")).unwrap();
    let lines = [
        json!({"id": 1, "command": ["false"]}),
        json!({"id": 2, "command": ["nope"]}),
        json!({"id": 3, "cod": ""}),
        json!({"id": 4, "command": ["call-tool", "wait"]}),
    ];
    let options =
        ["-j", "1", "--policy", policy.to_str().unwrap(), "--resume", output.to_str().unwrap()];
    let child = start(&options, &lines);
    while !folder.path().join("came").exists() {
        thread::sleep(Duration::from_millis(10));
    }
    for task in fs::read_dir(format!("/proc/{}/task", child.id())).unwrap() {
        let children =
            fs::read_to_string(task.unwrap().path().join("children")).unwrap_or_default();
        for pid in children.split_whitespace() {
            if fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|it| it.ends_with("thawbox")) {
                kill_process(Pid::from_raw(pid.parse().unwrap()).unwrap(), Signal::KILL).unwrap();
            }
        }
    }
    let mut written = wait(child).status(125).text();
    assert_eq!(column(&parse_lines(&written), "exit_code"), json!([1, 127, 125, 125]));

    for retried in [json!([4]), json!([])] {
        fs::write(&output, &written).unwrap();
        let finished = batch(&options, to_lines(&lines));
        finished.complains(125, &["2 lines were not run again"]);
        assert_eq!(column(&parse_lines(&finished.text()), "id"), retried);
        written += &finished.text();
    }
    assert_eq!(parse_lines(&written)[4]["exit_code"], 0);
}

/// The most memory that a process has held, in MiB. How much of its program is mapped depends on the
/// page cache, and does not count.
fn peak_memory(child: &Child) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
    let field = |name| {
        let line = status.lines().find(|line| line.starts_with(name)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap()
    };
    (field("VmHWM:") - field("RssFile:")) >> 10
}

#[test]
fn a_line_of_many_items_is_refused_before_they_are_read() {
    let mut child = start(&[], &[]);
    let mut answers = BufReader::new(child.stdout.take().unwrap()).lines();
    let list = format!("[{}\"\"]", "\"\",".repeat(4 << 20));
    let fields = String::from_iter((0..1 << 20).map(|name| format!("\"{name}\":0,")));
    let lines = ["command", "collect", "stdin", "timeout"].map(|it| format!("{{\"{it}\":{list}}}"));
    for line in lines.into_iter().chain([format!("{{{fields}\"id\":0}}")]) {
        writeln!(child.stdin.as_mut().unwrap(), "{line}").unwrap();
        let answer = answers.next().unwrap().unwrap();
        assert!(answer.contains("has more than"), "{answer}");
    }
    assert!(peak_memory(&child) < 90, "{} MiB", peak_memory(&child));
    wait(child).status(125);
}

#[test]
fn a_result_waits_unencoded() {
    // In JSON, these 24 MiB are 144.
    let script = "head -c 12M /dev/zero; head -c 12M /dev/zero >file";
    let line = json!({"command": ["sh", "-c", script], "collect": ["file"]});
    let mut child = start(&[], &[line]);
    let mut answer = String::new();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut answer).unwrap();
    assert_eq!(answer.len() >> 20, 144);
    assert!(peak_memory(&child) < 140, "{} MiB", peak_memory(&child));
    wait(child).status(0);
}
