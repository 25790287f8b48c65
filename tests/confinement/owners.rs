//! Nothing outlives its owner, even one that gets `SIGKILL`.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Child;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use tempfile::TempDir;

use crate::support::{Home, THAWBOX, expect, finish, prepare, wait};
use crate::{children_of, eventually, jailed_threads, open_batch};

fn watch(pid: u32) -> OwnedFd {
    pidfd_open(Pid::from_raw(pid.cast_signed()).unwrap(), PidfdFlags::empty()).unwrap()
}

/// Kills `owner`, and sees its children end by themselves. Returns how many it had. A VM is only
/// descriptors and mappings, so it goes with its process.
#[track_caller]
fn kill(mut owner: Child) -> usize {
    let children = Vec::from_iter(children_of(owner.id()).into_iter().map(watch));
    owner.kill().and_then(|()| owner.wait()).unwrap();
    for child in &children {
        let patience = Timespec { tv_sec: 60, tv_nsec: 0 };
        let has_ended = poll(&mut [PollFd::new(child, PollFlags::IN)], Some(&patience)) == Ok(1);
        let _ = pidfd_send_signal(child, Signal::KILL);
        assert!(has_ended, "a process outlived its owner");
    }
    children.len()
}

fn files_in(folder: impl AsRef<Path>) -> String {
    prepare(folder, "find . -type f | sort")
}

/// Whether the process has written to a file below `folder` that is still open.
fn is_writing_in(pid: u32, folder: &Path) -> bool {
    let mut descriptors = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
    descriptors.any(|it| {
        fs::read_link(it.path()).is_ok_and(|file| file.starts_with(folder))
            && fs::metadata(it.path()).is_ok_and(|file| file.is_file() && file.len() > 100)
    })
}

#[test]
fn a_killed_pool_leaves_no_worker_though_its_guests_are_busy() {
    let mut batch = open_batch(&["-j", "17"]);
    let mut input = batch.stdin.take().unwrap();
    let [spin, sleep] = ["while :; do :; done", "sleep 600"];
    for script in [spin].into_iter().chain([sleep; 16]) {
        writeln!(input, r#"{{"command": ["sh", "-c", "{script}"]}}"#).unwrap();
    }
    eventually("two workers", || children_of(batch.id()).len() == 2);
    assert_eq!(kill(batch), 2);
}

/// As it does if the owner has forked.
#[test]
fn a_worker_ends_with_its_owner_though_their_socket_stays_open() {
    let (_ours, theirs) = UnixStream::pair().unwrap();
    let mut owner = Home::empty().program("sh");
    owner.args(["-c", r#"exec 3<&0; "$0" worker <&3 & wait"#, THAWBOX]);
    let owner = owner.stdin(OwnedFd::from(theirs)).spawn().unwrap();
    let is_ready = |&worker: &u32| jailed_threads(worker) == [true];
    eventually("a worker", || children_of(owner.id()).iter().any(is_ready));
    assert_eq!(kill(owner), 1);
}

#[test]
fn a_batch_outlives_its_worker() {
    let mut batch = open_batch(&["-j", "17"]);
    let [worker] = children_of(batch.id())[..] else { panic!("it has not one worker") };
    let (mut input, output) = (batch.stdin.take().unwrap(), batch.stdout.take().unwrap());
    let mut results = BufReader::new(output).lines().map(Result::unwrap);
    // The code needs a second VM, and so shows as a further thread.
    let threads = jailed_threads(worker).len();
    writeln!(input, r#"{{"code": "import time; time.sleep(600)"}}"#).unwrap();
    eventually("a second VM", || jailed_threads(worker).len() > threads);
    pidfd_send_signal(watch(worker), Signal::KILL).unwrap();
    let failed = results.next().unwrap();
    assert!(failed.contains(r#""outcome":"error""#) && failed.contains("has ended"), "{failed}");

    writeln!(input, r#"{{"code": "print(6 * 7)"}}"#).unwrap();
    assert!(results.next().unwrap().contains(r#""stdout":"42\n""#));
    drop(input);
    wait(batch).complains(125, &["1 of 3 lines"]);
}

#[test]
fn a_run_killed_in_mid_copy_leaves_only_whole_files() {
    let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    prepare(&folder, "mkdir out tmp; echo host > out/b");
    let script = "echo whole > a; truncate -s 4000M b";
    let mut run = Home::shared().command(&["run", "--force", "--copy-out", ".:out", "sh", "-c"]);
    run.arg(script).current_dir(&folder).env("TMPDIR", folder.path().join("tmp"));
    let run = run.spawn().unwrap();
    let out = folder.path().join("out").canonicalize().unwrap();
    eventually("a part of b", || is_writing_in(run.id(), &out));
    assert_eq!(kill(run), 0);
    assert_eq!(files_in(&folder), "./out/a\n./out/b\n");
    assert_eq!(prepare(&folder, "cat out/*"), "whole\nhost\n");
}

#[test]
fn what_a_killed_build_leaves_goes_at_the_next_run() {
    let home = Home::empty();
    home.run(&["true"]).status(0);
    let stored = || prepare(&home.path, "find . -mindepth 2 ! -path './locks/*' | sort");
    let before = stored();
    let build = ["build", "t", "--from", "template:default", "--copy-in", "/etc/passwd:/new"];

    // The first sync ends the writing of the image, which has had no name until then.
    for (sync, leaves_files) in [(1, false), (3, true)] {
        let mut strace = home.program("strace");
        strace.args(["-o", "/dev/null", "-e", &format!("inject=fsync:signal=KILL:when={sync}")]);
        assert!(!finish(strace.arg(THAWBOX).args(build)).0.status.success());
        assert_eq!(!files_in(home.path.join("staging")).is_empty(), leaves_files);
        home.run(&["true"]).status(0);
        assert_eq!(stored(), before);
    }

    let step = ["--run", "echo re''ady; sleep 600"];
    let mut building = home.command(&[&build[..], &step].concat()).spawn().unwrap();
    expect(building.stderr.as_mut().unwrap(), "ready\n");
    let under_way = stored();
    home.run(&["true"]).status(0);
    assert!(stored() == under_way && under_way != before, "a live build keeps its files");
    assert_eq!(kill(building), 1);
    home.run(&["true"]).status(0);
    assert_eq!(stored(), before);
}

#[test]
fn a_killed_build_takes_pip_and_its_scratch_folder_along() {
    let folder = TempDir::new().unwrap();
    prepare(&folder, "mkdir tmp; mkfifo wanted");
    // While this is open, pip waits for the rest of its requirements.
    let _writer =
        fs::File::options().read(true).write(true).open(folder.path().join("wanted")).unwrap();
    let arguments = ["build", "piped", "--from", "template:default", "--requirements", "wanted"];
    let mut build = Home::shared().command(&arguments);
    let build =
        build.current_dir(&folder).env("TMPDIR", folder.path().join("tmp")).spawn().unwrap();
    let is_reading = |pid: &u32| {
        let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        descriptors.flat_map(|it| fs::read_link(it.path())).any(|file| file.ends_with("wanted"))
    };
    eventually("pip", || children_of(build.id()).iter().any(is_reading));
    assert_ne!(prepare(&folder, "ls -A tmp"), "");
    assert_eq!(kill(build), 1);
    assert_eq!(prepare(&folder, "ls -A tmp"), "");
}
