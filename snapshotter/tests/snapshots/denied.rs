//! Hosts that deny userfaultfd or io_uring, as an ordinary account and Docker do.
//!
//! A seccomp filter plays the host. Each test runs in a process of its own, because a process keeps
//! the first userfaultfd that it gets.

use std::collections::BTreeMap;
use std::process::Command;
use std::{env, fs};

use libtest_mimic::Trial;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};
use thawbox_snapshotter::{Draft, Error, Mode, probe};

use crate::fixture::{Fixture, LARGE, contents, evict};

const CHILD: &str = "THAWBOX_TEST_DENIED";
const USERFAULTFD_IOC_NEW: u64 = 0xAA00;

/// A name, whether this host can run it, and the test.
type Case = (&'static str, fn() -> bool, fn());

const CASES: &[Case] = &[
    ("without_userfaultfd", || true, without_userfaultfd),
    ("without_io_uring", || true, without_io_uring),
    ("the_device_is_tried_too", has_the_device, the_device_is_tried_too),
];

pub fn trials() -> impl Iterator<Item = Trial> {
    CASES.iter().map(|&(name, can_run, _)| {
        let run = move || {
            let child = Command::new(env::current_exe()?).env(CHILD, name).output()?;
            assert!(child.status.success(), "{}", String::from_utf8_lossy(&child.stderr));
            Ok(())
        };
        Trial::test(format!("denied::{name}"), run).with_ignored_flag(!can_run())
    })
}

pub fn run_if_child() {
    if let Ok(wanted) = env::var(CHILD) {
        let (_, _, test) = CASES.iter().find(|(name, ..)| *name == wanted).unwrap();
        test();
        std::process::exit(0);
    }
}

fn deny(call: i64, rules: Vec<SeccompRule>) {
    let refusal = SeccompAction::Errno(libc::EPERM as u32);
    let arch = env::consts::ARCH.try_into().unwrap();
    let filter =
        SeccompFilter::new(BTreeMap::from([(call, rules)]), SeccompAction::Allow, refusal, arch);
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}

fn without_userfaultfd() {
    let request =
        SeccompCondition::new(1, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, USERFAULTFD_IOC_NEW);
    deny(libc::SYS_ioctl, vec![SeccompRule::new(vec![request.unwrap()]).unwrap()]);
    deny(libc::SYS_userfaultfd, Vec::new());

    assert!(probe::userfaultfd().unwrap_err().remedy.contains("vm.unprivileged_userfaultfd=1"));
    only_auto_falls_back(&[Mode::Uffd, Mode::Prefetch]);
    crate::restore::recording_finds_the_touched_pages();
}

fn without_io_uring() {
    deny(libc::SYS_io_uring_setup, Vec::new());
    assert!(probe::io_uring().unwrap_err().remedy.contains("seccomp"));
    only_auto_falls_back(&[Mode::Prefetch]);
}

fn only_auto_falls_back(denied: &[Mode]) {
    let fixture = Fixture::new(LARGE, &[1, 2]);
    let snapshot = fixture.open();
    for &mode in denied {
        assert!(matches!(snapshot.restore(mode), Err(Error::Unavailable(_))), "{mode}");
    }
    let auto_gives = |mode| {
        let memory = snapshot.restore(Mode::Auto).unwrap();
        assert!(memory.mode() == mode && contents(&memory) == fixture.memory, "{memory:?}");
    };
    evict(&fixture.flat_path());
    auto_gives(Mode::Mmap);
    fs::remove_file(fixture.flat_path()).unwrap();
    auto_gives(Mode::Mmap);
    // Nowhere to put a flat copy.
    fs::remove_file(fixture.flat_path()).unwrap();
    fs::create_dir(fixture.flat_path()).unwrap();
    auto_gives(Mode::Eager);

    let path = fixture.folder.path().join("compressed.snap");
    let compressed = Draft::of(&fixture.memory).compress(true).finish(&path).unwrap();
    let memory = compressed.restore(Mode::Auto).unwrap();
    assert_eq!(memory.mode() == Mode::Eager, denied.contains(&Mode::Uffd));
    assert!(contents(&memory) == fixture.memory && !path.with_added_extension("flat").exists());
}

fn has_the_device() -> bool {
    fs::File::options().read(true).write(true).open("/dev/userfaultfd").is_ok()
}

fn the_device_is_tried_too() {
    deny(libc::SYS_userfaultfd, Vec::new());
    crate::restore::the_kernel_can_touch_it_first(Mode::Uffd);
}
