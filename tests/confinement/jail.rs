//! Which of the command's processes are jailed, and what each option opens. The engine's own tests
//! try the jails at length.

use std::fs;

use tempfile::TempDir;

use crate::support::{Home, THAWBOX, expect, finish, prepare, wait};
use crate::{children_of, jailed_threads, open_batch};

#[test]
fn each_option_opens_only_what_it_needs() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("last_words.c"), include_str!("last_words.c")).unwrap();
    prepare(&folder, r#"cc -shared -fPIC -o words.so last_words.c; echo '{"code": ""}' > in"#);
    let allowed = |arguments: &str, jail| {
        let mut command = Home::shared().command(&Vec::from_iter(arguments.split(' ')));
        command.env("LD_PRELOAD", folder.path().join("words.so")).env("THAWBOX_JAIL", jail);
        let said = finish(command.current_dir(&folder)).status(0).stderr();
        said.rsplit('\n').next().unwrap().trim_end().to_owned()
    };
    for (arguments, expected) in [
        ("run true", ""),
        ("eval in", ""),
        ("batch in", ""),
        ("run --tty true", "set-terminal"),
        ("run --publish 0:80 true", "accept"),
        ("run --copy-in in:. true", "read"),
        ("batch --copy-in in:. in", "read"),
        ("batch --restore mmap in", "read"),
        ("run --copy-out .:out/ true", "add"),
        ("run --copy-out .:out/ --force true", "add remove"),
        ("run --snapshot saved true", "read add remove change"),
    ] {
        assert_eq!(allowed(arguments, ""), expected, "{arguments}");
    }
    assert_eq!(
        allowed("run true", "off"),
        "exec socket listen connect accept read add remove change set-terminal type"
    );
}

#[test]
fn every_thread_is_jailed_before_the_guest_first_runs() {
    let mut strace = Home::shared().program("strace");
    strace.args(["-f", "-e", "trace=seccomp,ioctl", THAWBOX, "run", "true"]);
    let calls = finish(&mut strace).status(0).stderr();
    // The entry that finishes the VM leaves before any instruction.
    let (before, after) = calls.split_once("seccomp(").unwrap();
    let entries = Vec::from_iter(before.lines().filter(|line| line.contains("KVM_RUN")));
    assert!(matches!(entries[..], [entry] if entry.contains("EINTR")), "{entries:?}");
    assert!(after.contains("KVM_RUN"));

    let home = Home::shared();
    let mut run = home.command(&["run", "sh", "-c", "echo ready; sleep 600"]).spawn().unwrap();
    expect(run.stdout.as_mut().unwrap(), "ready\n");
    let threads = jailed_threads(run.id());
    run.kill().and_then(|()| run.wait()).unwrap();
    assert!(threads.len() > 1 && !threads.contains(&false), "{threads:?}");
}

#[test]
fn a_worker_is_jailed_and_has_none_of_its_owners_secrets() {
    let batch = open_batch(&["-j", "17"]);
    let [worker] = children_of(batch.id())[..] else { panic!("it has not one worker") };
    let threads = jailed_threads(worker);
    assert!(threads.len() > 1 && !threads.contains(&false), "{threads:?}");
    let environment = fs::read_to_string(format!("/proc/{worker}/environ")).unwrap();
    assert!(environment.contains("PATH=") && !environment.contains("SECRET"));
    wait(batch).status(0);
}

#[test]
fn without_seccomp_nothing_runs_unless_the_jail_is_turned_off() {
    let without = |arguments: &[&str], jail| {
        let mut strace = Home::shared().program("strace");
        strace.args(["-f", "-o", "/dev/null", "-e", "trace=seccomp"]);
        strace.args(["-e", "inject=seccomp:error=ENOSYS", THAWBOX]);
        finish(strace.args(arguments).env("THAWBOX_JAIL", jail))
    };
    let refused = without(&["run", "echo", "ran"], "");
    refused.complains(125, &["seccomp", "THAWBOX_JAIL=off"]);
    assert_eq!(refused.text(), "");
    assert_eq!(without(&["run", "echo", "ran"], "off").stdout(), "ran\n");
    assert!(without(&["doctor"], "").status(125).text().contains("seccomp      missing"));

    let report = Home::shared().thawbox(&["doctor"]).stdout();
    let landlock = if thawbox::doctor::landlock().is_ok() { "ok" } else { "missing" };
    assert!(report.contains("seccomp      ok"), "{report}");
    assert!(report.contains(&format!("Landlock     {landlock}")), "{report}");
}

#[test]
fn copies_and_snapshots_work_with_the_first_landlock_or_none() {
    // Thawbox and the landlock crate each begin by asking for the version.
    for (answer, can_copy) in [("error=ENOSYS", false), ("retval=1:when=1..2", true)] {
        for options in ["--force", "--snapshot=plain"] {
            let folder = TempDir::new().unwrap();
            prepare(&folder, "mkdir -p in/deep; echo text > in/a; ln in/a in/deep/b");
            let mut strace = Home::shared().program("strace");
            strace.args(["-o", "calls", "-e"]);
            strace.arg(format!("inject=landlock_create_ruleset:{answer}"));
            strace.args([THAWBOX, "run", options, "--copy-in=in:.", "--copy-out=.:out", "true"]);
            finish(strace.current_dir(&folder)).status(0);
            assert_eq!(prepare(&folder, "cat out/a out/deep/b"), "text\ntext\n");
            // A process that could reach any file has its guest in a worker.
            let calls = fs::read_to_string(folder.path().join("calls")).unwrap();
            assert_eq!(calls.contains("KVM_RUN"), can_copy && options == "--force");
            assert!(calls.contains("seccomp("));
        }
    }
}

#[test]
fn without_landlock_a_batch_that_copies_has_its_guests_in_a_worker() {
    let folder = TempDir::new().unwrap();
    prepare(&folder, r#"echo '{"command": ["cat", "in"]}' > in"#);
    let mut strace = Home::shared().program("strace");
    strace.args(["-f", "-o", "calls", "-e", "inject=landlock_create_ruleset:error=ENOSYS"]);
    strace.args([THAWBOX, "batch", "--copy-in=in:.", "in"]);
    assert_eq!(finish(strace.current_dir(&folder)).json()["outcome"], "exited");
    assert!(fs::read_to_string(folder.path().join("calls")).unwrap().contains(r#""worker"]"#));
}

#[test]
fn the_store_is_private_whatever_the_umask() {
    let home = Home::empty();
    let script = r#"umask 0; mkdir -p "$THAWBOX_HOME/templates"
        "$0" run --restore mmap --snapshot live true
        "$0" export live "$THAWBOX_HOME/archive"; "$0" import "$THAWBOX_HOME/archive" again
        cd "$THAWBOX_HOME"; find . -mindepth 1 -perm /077; ls templates"#;
    let found = finish(home.program("sh").args(["-ec", script, THAWBOX])).stdout();
    assert_eq!(found, "again\ndefault\nlive\n");
}
