//! Traces, working sets, cold starts, and files that fail under a running sandbox.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use rustix::fs::{Advice, fadvise};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Home, expect, finish, finish_with_input, run, wait};

pub fn a_trace_names_the_owner_of_each_page() {
    let folder = TempDir::new().unwrap();
    let owners = |verb: &str, words: &[&str]| {
        let arguments = [&[verb, "--restore", "uffd", "--fault-trace", "trace"], words].concat();
        Home::shared().thawbox_in(&folder, &arguments).stdout();
        let trace = fs::read_to_string(folder.path().join("trace")).unwrap();
        Vec::from_iter(
            trace.lines().skip(1).map(|row| row.splitn(4, ',').last().unwrap().to_owned()),
        )
    };
    let count = |owners: &[String], wanted: &str| owners.iter().filter(|it| *it == wanted).count();

    let of_code = owners("eval", &["-c", "print(6 * 7)"]);
    for owner in ["kernel,,,", "process,2,python3,[stack]", "process,2,python3,[anonymous]"] {
        assert!(count(&of_code, owner) > 0, "no {owner} in {of_code:?}");
    }
    assert!(of_code.iter().any(|it| it.starts_with("process,2,python3,/usr/bin/python3")));
    assert_eq!(count(&of_code, ",,,"), 0);

    // The run removes the file, so only the snapshot can tell whose pages those were.
    let fill = "head -c 409600 /dev/urandom >'a,b'";
    Home::shared().run(&["--snapshot", "filled", "sh", "-c", fill]).stdout();
    let of_file = owners("run", &["-T", "filled", "sh", "-c", "cat a,b >/dev/null; rm a,b"]);
    assert_eq!(count(&of_file, "file,,,/sandbox/a%2Cb"), 100, "{of_file:?}");

    // With no process in it, the idle snapshot has its copies of the image's pages as files.
    let of_command = owners("run", &["sh", "-c", "true"]);
    assert!(count(&of_command, "free,,,") > 0, "{of_command:?}");
    assert!(
        of_command.iter().any(|it| it.starts_with("file,,,/usr/lib") && it.contains("libc.so"))
    );
}

pub fn a_trace_becomes_a_working_set() {
    let folder = TempDir::new().unwrap();
    let eval = |options: &[&str]| {
        let arguments = [&["eval", "--json"], options, &["-c", "print(6 * 7)"]].concat();
        let result = Home::shared().thawbox_in(&folder, &arguments).status(0).json();
        assert_eq!(result["stdout"], "42\n");
        let count = |name| result["restore"][name].as_u64().unwrap();
        (result["restore"]["mode"].clone(), count("faults"), count("pages_prefetched"))
    };
    let (_, faults, _) = eval(&["--restore", "uffd", "--fault-trace", "trace.csv"]);
    let trace = fs::read_to_string(folder.path().join("trace.csv")).unwrap();
    let rows =
        trace.strip_prefix("time_us,page,latency_us,owner,pid,process,file\n").unwrap().lines();
    let numbers =
        |row: &str| Vec::from_iter(row.split(',').take(3).map(|it| it.parse::<f64>().unwrap()));
    let rows = Vec::from_iter(rows.map(numbers));
    assert!(faults > 50 && rows.len() as u64 == faults, "{faults} faults, {} rows", rows.len());
    assert!(rows.is_sorted_by_key(|row| row[0]) && rows.iter().all(|row| row[2] > 0.0));

    let (mode, fewer, _) = eval(&["--working-set", "trace.csv", "--fault-trace", "trace.csv"]);
    assert!(mode == "prefetch" && fewer < faults / 2, "{mode}: {fewer} of {faults}");

    let list = format!("\u{feff}# two\r\n{}\r\n\r\n{}\r\n", rows[1][1], rows[0][1]);
    fs::write(folder.path().join("list"), list).unwrap();
    assert_eq!(eval(&["--working-set", "list"]).2, 2);
    assert_eq!(eval(&["--fault-trace", "trace.csv"]).0, "prefetch");
    run(&["--fault-trace", "/missing/trace", "echo", "ran"]).complains(125, &["/missing/trace"]);
}

pub fn options_that_mean_nothing_are_misuse() {
    let modes = ["boot", "eager", "mmap"];
    let cases = modes.iter().flat_map(|&mode| [("--fault-trace", mode), ("--working-set", mode)]);
    for (option, mode) in cases.chain([("--working-set", "uffd")]) {
        let finished = Home::empty().run(&["--restore", mode, option, "/missing/file", "true"]);
        assert!(finished.status(2).stderr().contains(option));
    }
}

pub fn a_bad_working_set_is_named() {
    let list = tempfile::NamedTempFile::new().unwrap();
    let path = list.path().to_str().unwrap();
    for (text, what) in [("1\n\nten\n", "not a page number"), ("1\n#\n99999999\n", "outside")] {
        fs::write(path, text).unwrap();
        run(&["--working-set", path, "true"]).complains(125, &[path, "line 3", what]);
    }
    run(&["--working-set", "/missing/list", "true"]).complains(125, &["/missing/list"]);
}

pub fn a_read_that_fails_in_mid_run_ends_the_sandbox() {
    let home = Home::shared();
    for mode in ["uffd", "prefetch"] {
        let name = format!("fails-under-{mode}");
        run(&["--snapshot", &name, "--", "sh", "-c", "head -c 8M /dev/urandom >data"]).stdout();
        let script = "echo ready; read line; cksum data";
        let mut command =
            home.command(&["run", "-T", &name, "--restore", mode, "sh", "-c", script]);
        let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
        expect(child.stdout.as_mut().unwrap(), "ready\n");

        let snapshot = File::options().write(true).open(&home.files(&name, "snap")[0]).unwrap();
        snapshot.set_len(4096).unwrap();
        child.stdin.take().unwrap().write_all(b"go\n").unwrap();
        let finished = wait(child);
        finished.complains(125, &[&name, "truncated"]);
        assert_eq!(finished.text(), "");
        home.thawbox(&["rm", &name]).stdout();
    }
}

pub fn auto_is_cold_only_once() {
    let home = cold_home("cold-once");
    let eval = || home.thawbox(&["eval", "--json", "-c", "pass"]).status(0).json();
    let mode = |result: Value| result["restore"]["mode"].clone();
    assert_ne!(mode(eval()), "mmap");
    assert_eq!([mode(eval()), mode(eval())], ["mmap"; 2]);
}

/// Damages the flat copy of the warm snapshot as a disk would, and returns it.
fn rot(home: &Home) -> PathBuf {
    let mut copies = home.files("default", "flat").into_iter();
    let path = copies.find(|it| it.to_str().unwrap().contains("/warm-")).unwrap();
    let (mut bytes, sealed) = (fs::read(&path).unwrap(), fs::metadata(&path).unwrap().modified());
    let (right, wrong) = (b"division by zero", b"division by nine");
    for at in 0..bytes.len() - right.len() {
        if bytes[at] == right[0] && bytes[at..].starts_with(right) {
            bytes[at..][..wrong.len()].copy_from_slice(wrong);
        }
    }
    fs::write(&path, bytes).unwrap();
    File::open(&path).unwrap().set_modified(sealed.unwrap()).unwrap();
    path
}

const DIVIDE: &str = "try: 1 / 0\nexcept Exception as error: print(error)";

/// A store whose `default` holds the words that [`rot`] changes in its memory.
fn home_that_can_rot(name: &str) -> Home {
    let home = Home::at(Home::shared().path.with_extension(name));
    home.thawbox(&["build", "default", "--typical-code", DIVIDE]).status(0);
    home
}

pub fn verify_says_what_it_has_mended() {
    let home = home_that_can_rot("mended");
    let (path, eval) = (rot(&home), || home.thawbox(&["eval", "-c", DIVIDE]).stdout());
    assert_eq!(eval(), "division by nine\n");
    let report = home.thawbox(&["verify"]).stdout();
    assert!(
        report.starts_with("default: mended: ") && report.contains("wrong results"),
        "{report}"
    );
    assert!(report.contains(path.file_name().unwrap().to_str().unwrap()), "{report}");
    assert_eq!(eval(), "division by zero\n");
    assert!(path.exists());
    assert_eq!(home.thawbox(&["verify"]).stdout(), "default: ok\n");
}

pub fn a_flat_copy_is_checked_as_it_comes_from_the_disk() {
    let home = home_that_can_rot("rotten");
    let line = serde_json::json!({"code": DIVIDE}).to_string();
    for arguments in
        [&["eval", "-c", DIVIDE][..], &["eval", "--policy=/dev/null", "-c", DIVIDE], &["batch"]]
    {
        rot(&home);
        evict(&home);
        for _ in 0..3 {
            let said = finish_with_input(&mut home.command(arguments), line.as_bytes()).stdout();
            assert!(said.contains("division by zero"), "{arguments:?}: {said}");
        }
        assert_eq!(home.thawbox(&["verify"]).stdout(), "default: ok\n");
    }
}

pub fn a_cold_start_reads_little_of_the_image() {
    let home = cold_home("cold-image");
    home.run(&["--", "sh", "-c", "exec true"]).stdout();
    let cached = cached_bytes(home.files("default", "erofs"));
    assert!((1..2 << 20).contains(&cached), "{cached} bytes of the image were read");
}

/// A store of its own, on Cargo's disk, with nothing of `default` in the page cache.
fn cold_home(name: &str) -> Home {
    let home = Home::at(Home::shared().path.with_extension(name));
    home.run(&["true"]).stdout();
    evict(&home);
    home
}

fn evict(home: &Home) {
    let files = ["snap", "flat", "layer", "erofs"].map(|it| home.files("default", it)).concat();
    let is_cold = |_| {
        for file in files.iter().map(|path| File::open(path).unwrap()) {
            file.sync_data().unwrap();
            fadvise(&file, 0, None, Advice::DontNeed).unwrap();
        }
        cached_bytes(files.clone()) == 0
    };
    assert!((0..50).any(is_cold), "{} is not on a disk", home.path.display());
}

fn cached_bytes(files: Vec<PathBuf>) -> u64 {
    let sizes = finish(Command::new("fincore").args(["-bno", "RES"]).args(files)).stdout();
    sizes.split_whitespace().map(|size| size.parse::<u64>().unwrap()).sum()
}

/// Its jail forbids new rings, so more sandboxes than it has rings take turns.
pub fn a_jailed_batch_restores_in_every_mode() {
    let lines = "{\"code\": \"print(6 * 7)\"}\n".repeat(12);
    for (mode, jobs) in [("prefetch", 12), ("uffd", 2), ("mmap", 1), ("eager", 1), ("boot", 1)] {
        let mut batch = Home::shared().command(&["batch", "-j", "20", "--restore", mode]);
        let input = String::from_iter(lines.split_inclusive('\n').take(jobs));
        let results = finish_with_input(&mut batch, input.as_bytes()).stdout();
        assert_eq!(results.matches(r#""stdout":"42\n""#).count(), jobs, "{results}");
        assert_eq!(results.matches(&format!(r#""mode":"{mode}""#)).count(), jobs);
    }
}
