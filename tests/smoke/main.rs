//! The main job, on real KVM. This also runs under an emulated CPU, so it is lean and patient.

#[path = "../support/mod.rs"]
mod support;

use std::fs;
use std::net::TcpListener;
use std::time::{Duration, SystemTime};

use support::{Home, bash, finish, finish_with_input, only_in_guest, run};
use tempfile::NamedTempFile;

#[test]
fn python_hashes_json() {
    let code = "import json, hashlib; print(hashlib.sha256(json.dumps([1]).encode()).hexdigest())";
    let digest = "080a9ed428559ef602668b4c00f114f1a11c3f6b02a435f0bdc154578e4d7f22\n";
    assert_eq!(run(&["--", "python3", "-c", code]).stdout(), digest);
}

#[test]
fn bash_runs_a_pipeline() {
    assert_eq!(bash("seq 1000 | sort -rn | head -n 3").stdout(), "1000\n999\n998\n");
}

#[test]
fn each_restore_mode_runs_and_reports_its_own_counts() {
    for mode in ["auto", "boot", "eager", "mmap", "uffd", "prefetch"] {
        let finished = run(&["--json", "--restore", mode, "echo", "hi"]);
        let has_uffd = thawbox::doctor::userfaultfd().is_ok();
        let has_both = has_uffd && thawbox::doctor::io_uring().is_ok();
        if mode == "uffd" && !has_uffd || mode == "prefetch" && !has_both {
            eprintln!("this host lacks what {mode} needs; checking that it is refused");
            finished.complains(125, &["unavailable"]);
            continue;
        }
        let result = finished.status(0).json();
        assert_eq!((&result["outcome"], &result["stdout"]), (&"exited".into(), &"hi\n".into()));
        let ran = result["restore"]["mode"].as_str().unwrap();
        assert!(ran != "auto" && (ran == mode || mode == "auto"), "{result}");
        let is_positive = |pointer| result.pointer(pointer).unwrap().as_u64().unwrap() > 0;
        let has_prefetched = is_positive("/restore/pages_prefetched");
        assert!(mode == "auto" || has_prefetched == (mode == "prefetch"), "{result}");
        assert!(ran == "prefetch" || is_positive("/restore/faults") == (ran == "uffd"), "{result}");
        let measures = ["/cpu_us", "/peak_memory_bytes", "/timings_us/restore", "/timings_us/exec"];
        assert!(measures.into_iter().all(is_positive), "{result}");
    }
}

#[test]
fn streams_carry_bytes_and_stay_apart() {
    let input = Vec::from_iter((0..=255).cycle().take(600_000));
    let mut command = Home::shared().command(&["run", "sh", "-c", "cat; echo done >&2"]);
    let finished = finish_with_input(&mut command, &input);
    assert_eq!(finished.status(0).stderr(), "done\n");
    assert!(finished.0.stdout == input);
}

#[test]
fn the_exit_status_is_the_commands() {
    assert_eq!(bash("sleep 600 & exit 42").status(42).stderr(), "");
    bash("kill -TERM $$").status(143);
    run(&["no-such-program"]).complains(127, &["no-such-program", "--with"]);
    run(&["/etc/passwd"]).complains(126, &["/etc/passwd", "chmod"]);
}

#[test]
fn a_timeout_ends_a_busy_command() {
    let finished = run(&["--json", "--timeout", "1s", "sh", "-c", "while :; do :; done"]);
    finished.complains(124, &["--timeout"]);
    assert_eq!(finished.json()["outcome"], "timeout");
}

#[test]
fn no_memory_of_files_or_processes() {
    let look = "grep -ls 'LEFT[B]EHIND' /proc/[0-9]*/cmdline /tmp/* /dev/shm/* /etc/hosts | wc -l";
    // The process starts no child, which would bear the same name until its `exec`.
    let leave = "word=LEFT; word+=BEHIND; echo $word | tee /tmp/a /dev/shm/a >> /etc/hosts
        read -r < <(exec -a $word bash -c 'echo; kill -STOP $$; :')";
    assert_eq!(bash(&format!("{leave}\n{look}")).stdout(), "4\n");
    assert_eq!(bash(look).stdout(), "0\n");
}

#[test]
fn no_memory_of_ram() {
    // The guest's RAM is a mapping of these files, so a write that outlived it would be in them.
    let secret = "only-one-run-knows-this";
    let fill = format!("yes {secret} | head -c 1000000 > /tmp/fill");
    run(&["--restore", "mmap", "sh", "-c", &fill]).stdout();
    let home = Home::shared();
    let mut search = home.program("grep");
    search.args(["-rqF", "--exclude=*.erofs", "--", secret]).arg(&home.path);
    finish(&mut search).status(1);
}

#[test]
fn no_memory_of_randomness() {
    let draw = || bash("head -c 16 /dev/urandom | od -An -tx1; echo $SRANDOM$SRANDOM").stdout();
    let (first, second) = (draw(), draw());
    assert_eq!(first.lines().zip(second.lines()).filter(|(a, b)| a != b).count(), 2);
}

#[test]
fn no_memory_of_the_time() {
    let snapshot = &Home::shared().files("default", "snap")[0];
    let age = fs::metadata(snapshot).unwrap().modified().unwrap().elapsed().unwrap_or_default();
    std::thread::sleep(Duration::from_secs(3).saturating_sub(age));

    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    let (before, guest, after) = (now(), run(&["date", "+%s.%N"]).stdout(), now());
    let guest: f64 = guest.trim().parse().unwrap();
    assert!(before - 1.0 < guest && guest < after + 1.0, "{before} {guest} {after}");
}

#[test]
fn no_eyes_for_files_variables_processes_or_the_network() {
    let file = NamedTempFile::new().unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let (path, port) = (file.path().display(), listener.local_addr().unwrap().port());
    let script = format!(
        "test -e '{path}' && echo file
        env | grep HOST_SECRET
        grep -x bash /proc/$$/comm; grep -s -e thawbox -e smoke /proc/[0-9]*/comm
        (echo > /dev/tcp/127.0.0.1/{port}) 2>/dev/null && echo network
        echo blind"
    );
    let mut command = Home::shared().command(&["run", "bash", "-c", &script]);
    assert_eq!(finish(command.env("HOST_SECRET", "1")).stdout(), "bash\nblind\n");
    assert_eq!(listener.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}

#[test]
fn no_persistence_after_everything_is_removed() {
    let marker = NamedTempFile::new().unwrap();
    let stored =
        ["erofs", "snap", "json"].map(|kind| Home::shared().files("default", kind).remove(0));
    let paths = || stored.iter().map(AsRef::as_ref).chain(["/bin/ls".as_ref(), marker.path()]);
    let before = Vec::from_iter(paths().map(|path| fs::read(path).unwrap()));

    let destroy = "rm -rf --no-preserve-root / 2>/dev/null; test ! -e /usr/bin/ls && echo gone";
    assert_eq!(bash(&only_in_guest(marker.path(), destroy)).stdout(), "gone\n");

    assert_eq!(run(&["--", "ls", "/usr/bin/ls"]).stdout(), "/usr/bin/ls\n");
    assert!(paths().zip(before).all(|(path, bytes)| fs::read(path).unwrap() == bytes));
}

/// `tests/linux/rewriting` has the whole of this, which would take too long under an emulated CPU.
#[test]
fn system_calls_become_jumps_and_nothing_else_changes() {
    let folder = tempfile::TempDir::new().unwrap();
    let sources = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/linux/rewriting");
    support::prepare(
        &folder,
        &format!("cc -static '{sources}/calls.c' '{sources}/sites.S' -o calls"),
    );
    let scenarios = ["single_steps", "state", "signals", "restarts", "faults", "children"];
    let script = ["for scenario; do /calls $scenario; done", "sh"];
    let options = ["run", "--copy-in", "calls:/calls", "sh", "-c"];
    let finished =
        Home::shared().thawbox_in(&folder, &[&options[..], &script, &scenarios].concat());
    assert_eq!(finished.stdout(), "changed\n".repeat(scenarios.len()));
}

#[test]
fn two_cpus_run_threads_that_share_memory_and_signals() {
    let code = "import hashlib, mmap, os, signal, threading
def work(cpu):
    os.sched_setaffinity(0, {cpu})
    for _ in range(20):
        with mmap.mmap(-1, 1 << 16) as pages: pages[0] = 7; sums.add(hashlib.md5(pages).digest())
sums, threads = set(), [threading.Thread(target=work, args=[cpu]) for cpu in (0, 1)]
for step in threading.Thread.start, threading.Thread.join: list(map(step, threads))
ready, sign = os.pipe()
if not (child := os.fork()):
    os.sched_setaffinity(0, {1}); os.write(sign, b'.')
    while True: pass
os.read(ready, 1); os.kill(child, signal.SIGTERM)
print(len(sums), os.wait()[1])";
    assert_eq!(run(&["--cpus", "2", "python3", "-c", code]).stdout(), "1 15\n");
}
