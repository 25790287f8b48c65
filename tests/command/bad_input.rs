//! Each mistake and each unfit host gets one line with the remedy, and the documented status.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::support::{Home, THAWBOX, finish, prepare, run, wait};
use tempfile::TempDir;

/// `thawbox` with a `/dev` of its own and no privileges. `mounts` adds to it.
fn confined(home: &Home, mounts: &[&str], arguments: &[&str]) -> Command {
    let mut command = home.program("bwrap");
    command.args(["--unshare-user", "--uid", "1000", "--gid", "1000", "--cap-drop", "ALL"]);
    command.args(["--bind", "/", "/", "--dev", "/dev"]).args(mounts).arg(THAWBOX).args(arguments);
    command
}

#[test]
fn without_kvm_nothing_runs_on_the_host() {
    if crate::support::skips_without_namespaces("all") {
        return;
    }
    let folder = TempDir::new().unwrap();
    let (witness, forbidden) = (folder.path().join("witness"), folder.path().join("kvm"));
    File::create(&forbidden).unwrap().set_permissions(fs::Permissions::from_mode(0o000)).unwrap();
    let touch = ["run", "touch", witness.to_str().unwrap()];
    let locked = ["--bind", forbidden.to_str().unwrap(), "/dev/kvm"];

    for (mounts, remedy) in [(&[][..], "--device /dev/kvm"), (&locked, "usermod -aG kvm")] {
        for home in [&Home::empty(), Home::shared()] {
            finish(&mut confined(home, mounts, &touch)).complains(125, &["/dev/kvm", remedy]);
        }
        let report = finish(&mut confined(&Home::empty(), mounts, &["doctor"])).status(125).text();
        assert!(report.contains(remedy) && report.contains("cannot run"), "{report}");
    }
    assert!(!witness.exists());
}

#[test]
fn an_ordinary_user_needs_only_kvm() {
    if crate::support::skips_without_namespaces("all") {
        return;
    }
    let home = Home::empty();
    let thawbox = |arguments| {
        finish(&mut confined(&home, &["--dev-bind", "/dev/kvm", "/dev/kvm"], arguments))
    };
    assert_eq!(thawbox(&["run", "python3", "-c", "print(1 + 1)"]).stdout(), "2\n");
    assert_eq!(fs::metadata(&home.path).unwrap().permissions().mode() & 0o077, 0);

    let report = thawbox(&["doctor"]).stdout();
    let uffd = thawbox(&["run", "--restore", "uffd", "true"]);
    // A host may grant userfaultfd to everyone.
    if fs::read("/proc/sys/vm/unprivileged_userfaultfd").is_ok_and(|value| value == b"1\n") {
        uffd.stdout();
    } else {
        uffd.complains(125, &["userfaultfd", "sysctl"]);
        assert!(report.contains("userfaultfd  missing") && report.contains("sysctl"), "{report}");
    }
}

#[test]
fn two_first_runs_at_once_build_one_template() {
    let home = Home::empty();
    let children = ["a", "b"].map(|word| home.command(&["run", "echo", word]).spawn().unwrap());
    let [a, b] = children.map(wait);
    assert_eq!([a.stdout(), b.stdout()], ["a\n", "b\n"]);
    assert_eq!((a.stderr() + &b.stderr()).matches("building the template").count(), 1);
    assert_eq!(home.files("default", "erofs").len(), 1);
}

#[test]
fn a_truncated_snapshot_is_reported_and_the_remedy_works() {
    let home = Home::empty();
    home.run(&["true"]).stdout();
    let snapshot = File::options().write(true).open(&home.files("default", "snap")[0]).unwrap();
    snapshot.set_len(snapshot.metadata().unwrap().len() / 2).unwrap();
    home.run(&["true"]).complains(125, &["truncated", "thawbox rm default"]);
    home.thawbox(&["rm", "default"]).stdout();
    home.run(&["true"]).stdout();
}

#[test]
fn a_template_must_exist_and_have_a_plain_name() {
    let home = Home::empty();
    home.run(&["-T", "absent", "true"]).complains(125, &["absent", "thawbox ls"]);
    home.run(&["-T", "../x", "true"]).complains(125, &["cannot name a template"]);
    home.thawbox(&["rm", "absent"]).complains(125, &["absent"]);
    home.thawbox(&["build", "a/b"]).complains(125, &["cannot name a template"]);
    let result = home.run(&["--json", "-T", "absent", "true"]).json();
    assert!(result["outcome"] == "error" && result["error"].as_str().unwrap().contains("absent"));
    assert!(!home.path.exists());
}

#[test]
fn a_program_that_cannot_run_says_why() {
    let folder = TempDir::new().unwrap();
    prepare(
        &folder,
        r"cp /bin/true arm; printf '\267' | dd of=arm bs=1 seek=18 conv=notrunc
        echo '#!/usr/bin/ruby' > script; chmod +x script",
    );
    let run = |program| Home::shared().thawbox_in(&folder, &["run", "--copy-in", ".:.", program]);
    run("./arm").complains(126, &["arm64", "x86-64"]);
    run("./script").complains(127, &["/usr/bin/ruby"]);
}

#[test]
fn a_malformed_option_is_a_usage_error() {
    let home = Home::empty();
    for arguments in [
        &["run", "--timeout", "soon", "true"][..],
        &["run", "-m", "lots", "true"],
        &["run", "-e", "HOME", "true"],
        &["run", "--copy-in", "file", "true"],
        &["run", "--copy-out", ":file", "true"],
        &["run", "--restore", "quick", "true"],
        &["run", "--unknown", "true"],
        &["build", "name", "--runtime", "cobol"],
        &["rm"],
        &[],
    ] {
        assert_eq!(home.thawbox(arguments).status(2).text(), "", "{arguments:?}");
    }
    home.thawbox(&["build", "name", "--from", "nowhere"]).complains(125, &["docker://nowhere"]);
    run(&["-m", "1K", "true"]).complains(125, &["between"]);
}
