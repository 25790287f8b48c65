//! Whatever rule a guest breaks, it ends as a crash that names the rule.

use super::{PATIENCE, check, create, new_store, start};
use crate::{Command, Error, Options, Outcome, Sandbox};

/// Checks that each misdeed ends its sandbox for its reason, and leaves a neighbour alone.
#[track_caller]
fn each_is_a_crash(cases: &[(&str, &str)]) {
    let mut neighbour = start(Options::default());
    for (how, reason) in cases {
        let mut sandbox = start(Options::default());
        let report = sandbox.run(Command::new(how).timeout(PATIENCE)).unwrap();
        assert_eq!(report.outcome, Outcome::Crashed, "{how}");
        assert_eq!(report.stdout, b"last words", "{how}");
        let crash = report.crash.unwrap();
        assert!(crash.contains(reason) && crash.len() < 10_000, "{how}: {crash}");
        assert!(!crash.replace("\n    at ", "").contains(char::is_control), "{how}: {crash:?}");
        assert!(matches!(sandbox.run(&Command::new("sh")), Err(Error::Crashed(_))));
    }
    check(&mut neighbour, "image");
}

#[test]
fn a_kernel_that_fails_says_where() {
    each_is_a_crash(&[
        ("panic", "on  [1mrequest (probe/src/hostile.rs:"),
        ("panic", "\n    at thawbox_probe::serve"),
        ("overflow", "its stack overflowed\n    at thawbox_probe::hostile::recurse"),
        ("fault", "page fault at 0xffff"),
        ("bad-text", "its kernel failed"),
    ]);
}

#[test]
fn a_guest_that_wrecks_itself_is_a_crash() {
    // How the CPU gives up depends on the kind of KVM.
    each_is_a_crash(&[
        ("triple-fault", "the guest "),
        ("overwrite-kernel", "the guest "),
        ("overwrite-tables", "the guest "),
        ("halt", "the guest "),
    ]);
}

#[test]
fn a_guest_that_reaches_past_its_ram_is_a_crash() {
    each_is_a_crash(&[
        ("write-image", "wrote to 0x100000000"),
        ("write-past-limit", "where it has no RAM"),
        ("bad-call", "wrote to 0x200ff8"),
        ("read-window", "read 0x1000000"),
        ("short-call", "wrote to 0x200000"),
        ("read-doorbell", "read 0x200000"),
        ("port", "used port 0x80"),
    ]);
}

#[test]
fn a_guest_that_breaks_the_protocol_is_a_crash() {
    each_is_a_crash(&[
        ("bad-counter", "corrupted the channel"),
        ("bad-reader", "corrupted the channel"),
        ("bad-header", "corrupted the channel"),
        ("bad-message", "malformed message"),
        ("bad-credit", "malformed message"),
        ("bad-signal", "malformed message"),
        ("request", "malformed message"),
        ("long-message", "too long"),
        ("bad-disk-call", "malformed request to its disk"),
        ("disk-without-window", "malformed request to its disk"),
    ]);
}

#[test]
fn a_guest_that_gives_back_what_it_cannot_is_a_crash() {
    let lists = ["control", "past-ram", "everything", "backwards", "nothing", "twice"];
    for how in lists.into_iter().chain(["long-list", "endless-list"]) {
        each_is_a_crash(&[(&format!("discard-{how}"), "gave back RAM that it cannot")]);
    }
    // It may go on from the snapshot's bytes, to its panic.
    each_is_a_crash(&[("discard-itself", "")]);
}

#[test]
fn a_guest_that_ignores_the_limit_on_its_disk_is_held_to_it() {
    let (_folder, store) = new_store();
    let sandbox = Sandbox::start_with(&create(&store, "probe"), Options::default().disk(1 << 20));
    assert_eq!(check(&mut sandbox.unwrap(), "fill-disk").stdout, b"256");
}
