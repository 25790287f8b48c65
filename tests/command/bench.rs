//! `thawbox bench`: that each part and peer runs, and that only right answers count. Nothing here
//! depends on how long anything takes.

use std::fs;
use std::path::Path;

use crate::support::{Finished, Home, expect, finish, prepare, wait};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;
use thawbox_measure::programs::Language;

const FEW: &str = "--parts starts --cache warm --modes pool --samples 5";

/// Runs it in `folder` with `options`, which are split at spaces, and then `more`.
fn bench(folder: &Path, options: &str, more: &[&str]) -> Finished {
    let words = ["bench"].into_iter().chain(options.split_whitespace()).chain(more.iter().copied());
    finish(
        Home::shared()
            .command(&Vec::from_iter(words))
            .current_dir(folder)
            .env_remove("FIRECRACKER"),
    )
}

fn load(path: impl AsRef<Path>) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

fn list<'a>(results: &'a Value, name: &str) -> impl Iterator<Item = &'a Value> {
    results[name].as_array().unwrap().iter()
}

fn subjects(results: &Value) -> Vec<&str> {
    list(results, "series").map(|series| series["subject"].as_str().unwrap()).collect()
}

#[test]
fn every_part_runs_with_every_mode_and_peer() {
    if crate::support::skips_without_namespaces("all") {
        return;
    }
    // A cold cache needs a template that nothing else is using.
    let home = Home::at(Path::new(env!("CARGO_TARGET_TMPDIR")).join("bench-cold"));
    let folder = TempDir::new().unwrap();
    let options = "bench --samples 1 --duration 5s --burst 3 --rate 1 --live 2 --working-sets 1M \
        --memory-sizes 128M,8G --changes 1M --pause 10ms --report out";
    let mut command = home.command(&Vec::from_iter(options.split_whitespace()));
    let table = finish(command.current_dir(&folder).env_remove("FIRECRACKER")).stdout();
    let results = load(folder.path().join("out/results.json"));

    let has = |wanted: Value| {
        let fits = |series: &Value| {
            wanted.as_object().unwrap().iter().all(|(name, it)| series[name] == *it)
        };
        assert!(list(&results, "series").any(fits), "no {wanted} in:\n{table}");
    };
    for subject in ["pool", "auto", "boot", "eager", "mmap", "cli", "process", "fork", "bubblewrap"]
    {
        has(json!({"part": "starts", "cache": "warm", "subject": subject}));
    }
    has(json!({"part": "starts", "cache": "cold", "subject": "eager", "restored_by": ["eager"]}));
    has(json!({"part": "starts", "subject": "pool", "restored_by": ["rewind"]}));
    for subject in ["pool", "auto", "cli", "process", "fork"] {
        has(json!({"part": "varied", "subject": subject}));
        has(json!({"part": "idle", "subject": subject, "size": 10}));
        has(json!({"part": "throughput", "subject": subject, "size": 1}));
        has(json!({"part": "throughput", "subject": subject, "size": results["host"]["cores"]}));
    }
    for part in ["checkpoint", "fork", "rollback"] {
        has(json!({"part": part, "subject": "auto", "size": 1 << 20}));
    }
    has(json!({"part": "rollback", "subject": "pool", "size": 1 << 20}));
    has(json!({"part": "burst", "subject": "fork", "size": 3, "turns": [0, 0, 0]}));
    has(json!({"part": "arrivals", "subject": "pool", "size": 1}));
    has(json!({"part": "memory", "subject": "auto", "size": 8_u64 << 30}));
    has(json!({"part": "working-set", "cache": "cold", "subject": "mmap", "size": 1 << 20}));
    has(json!({"part": "live", "subject": "pool", "size": 2}));
    let costs = "system-call fork-exec page-fault small-file computation glibc-call musl-call \
        create-remove dynamic-exec heap-touch";
    for cost in costs.split(' ') {
        has(json!({"subject": "auto", "cost": cost}));
        has(json!({"subject": "bubblewrap", "cost": cost}));
    }
    // Other tests free memory meanwhile, which spoils the sample of any one subject.
    has(json!({"cost": "memory", "unit": "bytes"}));
    for series in list(&results, "series").filter(|series| series["phases"] != json!({})) {
        let phases = series["phases"].as_object().unwrap().values();
        assert_eq!(series["samples"][0], phases.map(|it| it[0].as_u64().unwrap()).sum::<u64>());
    }
    for omission in list(&results, "omitted") {
        assert_eq!(omission["broke_down"], false, "{omission}");
        eprintln!("SKIPPED {omission}");
    }
    assert!(table.contains("$FIRECRACKER does not name its binary"), "{table}");

    let html = fs::read_to_string(folder.path().join("out/report.html")).unwrap();
    assert!(html.matches("<svg").count() >= 19 && !html.contains("src="));
    assert_eq!(home.thawbox(&["ls"]).stdout().matches("bench-").count(), 0);
}

#[test]
fn a_users_work_reaches_the_host_only_when_peers_are_named() {
    let folder = TempDir::new().unwrap();
    let marker = folder.path().join("marker");
    let script = format!("touch '{}' 2>/dev/null; echo '{{workdir}}'", marker.display());
    let run = |options: &str| {
        bench(folder.path(), &format!("{FEW} --json out {options}"), &["--", "sh", "-c", &script])
            .stdout();
        load(folder.path().join("out"))
    };
    assert_eq!(subjects(&run("")), ["pool"]);
    assert!(!marker.exists());
    let results = run("--peers process,fork");
    assert_eq!(subjects(&results), ["pool", "process"]);
    assert_eq!(results["series"][1]["samples"].as_array().unwrap().len(), 5);
    assert_eq!(results["omitted"][0]["reason"], "it runs only Python code");
    assert!(marker.exists());
}

#[test]
fn each_varied_program_is_run_and_checked() {
    let folder = TempDir::new().unwrap();
    // It prints what the first program does, whatever it is given.
    let first = Language::Python.held_out()[0].source;
    let command = json!(["sh", "-c", r#"python3 -c "$0""#, first]);
    let peer = format!("[[peer]]\nname='stuck'\nisolates=''\ncommand={command}");
    fs::write(folder.path().join("peers"), peer).unwrap();
    let options = "--parts varied --samples 4 --modes pool,cli --json - --peer-file peers \
        --peers process,fork,stuck";
    let results: Value =
        serde_json::from_str(&bench(folder.path(), options, &[]).stdout()).unwrap();
    assert_eq!(subjects(&results), ["pool", "cli", "process", "fork"]);
    assert!(list(&results, "series").all(|series| series["turns"] == json!([0, 0, 0, 0])));
    let blame = format!("{}: wrong answer", Language::Python.held_out()[1].name);
    assert!(results["omitted"][0]["reason"].as_str().unwrap().starts_with(&blame), "{results}");
}

#[test]
fn each_run_of_a_peer_starts_in_an_empty_folder() {
    let folder = TempDir::new().unwrap();
    let code =
        "import os, tempfile; os.mkdir('once'); tempfile.TemporaryFile(dir='/tmp'); print(1)";
    let options = format!("{FEW} --json - --peers process,fork,bubblewrap");
    let results = serde_json::from_str(&bench(folder.path(), &options, &["-c", code]).stdout());
    assert_eq!(subjects(&results.unwrap()), ["pool", "process", "fork", "bubblewrap"]);
}

/// The subjects that ran it, which must be all of Thawbox's and those that need no privilege.
#[track_caller]
fn ran_everywhere(folder: &Path, options: &str, more: &[&str]) -> Value {
    let options = format!(
        "--parts starts --cache warm --modes pool,auto,cli --samples 2 --json - {options} \
         --peers process,fork,bubblewrap,runc,gvisor,gvisor-restore"
    );
    let results: Value = serde_json::from_str(&bench(folder, &options, more).stdout()).unwrap();
    for omission in list(&results, "omitted") {
        let reason = omission["reason"].as_str().unwrap();
        assert!(!reason.contains("wrong answer") && !reason.contains("Error"), "{omission}");
        eprintln!("SKIPPED {omission}");
    }
    let usual = ["pool", "auto", "cli", "process", "fork", "bubblewrap"];
    assert!(subjects(&results).starts_with(&usual), "{results}");
    results
}

#[test]
fn every_subject_gets_the_variables() {
    if crate::support::skips_without_namespaces("peers") {
        return;
    }
    let folder = TempDir::new().unwrap();
    let code = "import os; print(os.environ['A'])";
    let results = ran_everywhere(folder.path(), "-e A=secret --expect secret", &["-c", code]);
    assert_eq!(results["inputs"], json!(["-e A"]));
}

#[test]
fn every_run_gets_the_templates_files_and_fresh_copies() {
    if crate::support::skips_without_namespaces("peers") {
        return;
    }
    let folder = TempDir::new().unwrap();
    prepare(&folder, "mkdir data; echo 1 >data/count; touch data/junk; echo given >note");
    let build = ["build", "peers", "--run", "mkdir /opt; echo built >/opt/made; echo kept >old"];
    Home::shared().thawbox(&[&build[..], &["-e", "B=template"]].concat()).stdout();
    Home::shared().run(&["-T", "peers", "--snapshot", "peers-live", "touch", "late"]).stdout();
    let code = "import os
for name in 'data/count', 'old', '/tmp/scratch', '/srv/more/count': print(2, file=open(name, 'a'))
names = 'data/count old /tmp/scratch /srv/more/count /opt/made /etc/note'.split()
print(*(''.join(open(name).read().split()) for name in names), *sorted(os.listdir('data')), end=' ')
print(os.getcwd(), os.environ['A'], os.environ['B'], os.path.exists('late'))";
    let options = "-T peers-live -m 256M -e A=run --copy-in data:data --copy-in data:/srv/more \
        --copy-in note:/etc/ --exclude junk";
    let answer = "12 kept2 2 12 built given count /sandbox run template True";
    ran_everywhere(folder.path(), options, &["-c", code, "--expect", answer]);
    assert_eq!(fs::read(folder.path().join("data/count")).unwrap(), b"1\n");
}

#[test]
fn no_peer_gets_a_template_or_a_copy_unless_it_is_named() {
    let folder = TempDir::new().unwrap();
    // It prints the sum only in a sandbox.
    let script = "#!/bin/sh\n[ -d /proc/thawbox ] && echo 2 || echo escaped";
    fs::write(folder.path().join("echo"), script).unwrap();
    prepare(&folder, "chmod +x echo");
    let build = "build untrusted --runtime none --copy-in echo:/opt/ -e PATH=/opt:/usr/bin:/bin";
    Home::shared().thawbox_in(&folder, &Vec::from_iter(build.split(' '))).stdout();
    let run = |options: &str| {
        let few = "--parts starts --cache warm --modes pool --samples 1 --json -";
        let finished = bench(folder.path(), &format!("{few} {options}"), &[]);
        assert!(finished.stderr().contains("with --peers"), "{}", finished.stderr());
        serde_json::from_str::<Value>(&finished.stdout()).unwrap()
    };
    let results = run("-T untrusted");
    assert!(subjects(&results).contains(&"process"), "{results}");
    assert!(!results.to_string().contains("escaped"), "{results}");
    assert_eq!(subjects(&run("--copy-in echo:.")), ["pool"]);
}

#[test]
fn thawbox_gets_the_limit_and_the_policy() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("policy"), "[tools.echo]\nkind='command'\ncommand=['cat']")
        .unwrap();
    let script = "call-tool echo '{}'; grep MemTotal /proc/meminfo | tr -d ' '";
    let options = "--parts starts --cache warm --modes pool,auto,cli --samples 2 --json - -m 128M \
        --policy policy --peers process";
    let more = ["--expect", "{}\nMemTotal:131072kB", "--", "sh", "-c", script];
    let results = serde_json::from_str(&bench(folder.path(), options, &more).stdout()).unwrap();
    assert_eq!(subjects(&results), ["pool", "auto", "cli"]);
    assert!(results["omitted"][0]["reason"].as_str().unwrap().starts_with("wrong answer"));
}

#[test]
fn fixed_operations_neither_run_nor_show_the_users_code() {
    let folder = TempDir::new().unwrap();
    let options = "--parts isolation --modes auto --peers process --samples 1 --duration 1s";
    let finished = bench(folder.path(), options, &["-c", "my_code / 0"]);
    let table = finished.stdout();
    assert!(!table.contains("my_code") && table.starts_with("Each part brings its own"), "{table}");
    let row = table.lines().find(|line| line.contains("glibc-call")).unwrap();
    assert!(row.contains("×)"), "{table}");
    assert!(finished.stderr().contains("do not run yours"));
}

#[test]
fn every_workload_gives_the_same_answer_on_the_host() {
    if crate::support::skips_without_namespaces("workloads") {
        return;
    }
    let (home, folder) = (Home::with_default(), TempDir::new().unwrap());
    let options = "bench --parts workloads --modes auto --peers process --samples 1 --report out";
    let table = home.thawbox_in(&folder, &Vec::from_iter(options.split(' '))).stdout();
    let results = load(folder.path().join("out/results.json"));
    assert_eq!((results["omitted"].clone(), subjects(&results).len()), (json!([]), 2 * 14));
    for row in ["make-g++", "geometric mean", "worst"] {
        let line = table.lines().find(|line| line.trim_start().starts_with(row));
        assert!(line.is_some_and(|line| line.contains('×')), "no {row} in:\n{table}");
    }
    assert!(!home.thawbox(&["ls"]).stdout().contains("bench-"));
}

#[test]
fn the_users_work_is_a_workload_on_one_core_that_writes_to_memory() {
    if crate::support::skips_without_namespaces("peers") {
        return;
    }
    let folder = TempDir::new().unwrap();
    let options = "--parts workloads --peers process --samples 2 --json - -- sh -c";
    let script = "nproc; pwd; [ -d /proc/thawbox ] || [ $(stat -f -c %T .) = tmpfs ]";
    let results: Value =
        serde_json::from_str(&bench(folder.path(), options, &[script]).stdout()).unwrap();
    assert_eq!(subjects(&results), ["pool", "auto", "process"]);
    assert!(list(&results, "series").all(|series| series["workload"] == "yours"), "{results}");
}

#[test]
fn a_peer_is_a_few_lines_and_its_wrong_answer_is_no_time() {
    let folder = TempDir::new().unwrap();
    let peers = [
        ("right", r#"["env", "A=1"]"#),
        ("wrong", r#"["echo", "3"]"#),
        ("absent", r#"["no-such-sandbox"]"#),
        ("failing", r#"["sh", "-c", "echo 2; echo no licence >&2; exit 3"]"#),
        ("hanging", r#"["sh", "-c", "sleep 999"]"#),
        ("tiring", r#"["sh", "-c", "echo >>../runs; [ $(wc -l <../runs) -le 5 ] && echo 2; :"]"#),
    ];
    let tables =
        peers.map(|(name, it)| format!("[[peer]]\nname='{name}'\nisolates=''\ncommand={it}\n"));
    let saved = format!("\u{feff}{}", tables.concat().replace('\n', "\r\n"));
    fs::write(folder.path().join("peers"), saved).unwrap();
    let names = peers.map(|(name, _)| name).join(",");
    let options = format!("{FEW} --timeout 5s --json out --peer-file peers --peers {names}");
    bench(folder.path(), &options, &[]).stdout();

    let results = load(folder.path().join("out"));
    assert_eq!(subjects(&results), ["pool", "right"]);
    let reasons = [
        "wrong answer: it printed \"3 python3",
        "no-such-sandbox is not installed",
        "it ended with exit status: 3: no licence",
        "it ran out of time",
        "wrong answer: it printed \"\"",
    ];
    assert_eq!(list(&results, "omitted").count(), reasons.len());
    for (omission, reason) in list(&results, "omitted").zip(reasons) {
        assert!(omission["reason"].as_str().unwrap().starts_with(reason), "{omission}");
        assert_eq!(omission["broke_down"], omission["subject"] == "tiring");
    }
}

#[test]
fn work_with_no_one_right_answer_is_refused() {
    let folder = TempDir::new().unwrap();
    let run = |more: &[&str]| bench(folder.path(), &format!("{FEW} --peers none"), more);
    let varying = "import os; print('id', os.urandom(9))";
    run(&["-c", varying]).complains(125, &["its output varies", "--expect"]);
    run(&["-c", varying, "--expect", "id b"]).stdout();
    run(&["-c", varying, "--expect", "none such"]).complains(125, &["wrong answer"]);
    run(&["-c", "1/0"]).complains(125, &["status 1", "ZeroDivisionError"]);
    run(&["--", "no-such-program"]).complains(127, &["no-such-program"]);
}

#[test]
fn bad_options_are_refused_before_anything_runs() {
    let folder = TempDir::new().unwrap();
    let run = |options| bench(folder.path(), options, &[]);
    run("--peers docker").complains(2, &["unknown peer \"docker\"", "bubblewrap"]);
    run("--burst 100000").complains(2, &["--burst", "4096"]);
    run("--parts burst --cache cold").complains(2, &["starts and working-set"]);
    let pointless = run("--parts starts --cache cold --modes pool --peers none");
    assert!(pointless.status(1).text().contains("a pool's VMs are never cold"));
    run("--changes 5G").complains(2, &["--changes"]);
    run("--pause 1h").complains(2, &["--pause", "60"]);
    run("--workloads git,rust").complains(2, &["unknown workload \"rust\"", "sqlite"]);
    run("--parts starts --workloads git").complains(2, &["--workloads", "--parts"]);
    run("--copy-in no-such:. --peers none").complains(125, &["cannot copy no-such"]);
    run("--policy no-such").complains(125, &["no-such"]);
    run("--samples 0").complains(2, &["--samples"]);
    run("--json no/such/folder").complains(125, &["cannot write no/such/folder"]);
    run("--peer-file /dev/zero").complains(125, &["larger than 1 MiB"]);
    run("-T none-such").complains(125, &["no template"]);
    run("compare /dev/zero b").complains(125, &["/dev/zero is not a result"]);
    assert!(run("--modes quick").status(2).stderr().contains("pool, auto"));
}

#[test]
fn compare_fails_for_a_regression_and_show_rewrites_a_result() {
    let folder = TempDir::new().unwrap();
    let run = |options: &str| bench(folder.path(), options, &[]);
    let table = run(&format!("{FEW} --peers none --report a --csv a.csv")).stdout();
    assert_eq!(run("show a --csv again.csv").stdout(), table);
    let [first, again] = ["a.csv", "again.csv"].map(|it| fs::read(folder.path().join(it)).unwrap());
    assert_eq!(first, again);

    let mut slower = load(folder.path().join("a/results.json"));
    slower["series"][0]["samples"] = json!(vec![1_u64 << 40; 5]);
    fs::write(folder.path().join("b"), slower.to_string()).unwrap();
    assert!(run("compare a a").stdout().contains("0 worse, 0 better"));
    assert!(run("compare a b").status(1).text().contains("REGRESSION"));
    assert!(run("compare b a").stdout().contains("0 worse, 1 better"));
}

#[test]
fn an_interrupted_run_keeps_what_it_has() {
    let folder = TempDir::new().unwrap();
    let options = "bench --parts starts,arrivals --cache warm --modes pool --peers none --json out \
        --duration 1h --samples 100 --rate 1";
    let mut command = Home::shared().command(&Vec::from_iter(options.split_whitespace()));
    let mut child = command.current_dir(&folder).env("TMPDIR", folder.path()).spawn().unwrap();
    expect(child.stderr.as_mut().unwrap(), "measuring arrivals");
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    assert!(wait(child).status(130).text().contains("interrupted"));
    assert_eq!(load(folder.path().join("out"))["series"][0]["summary"]["count"], 100);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1, "only the result is left");
}
