//! The frame, on this host's kind of KVM.

use std::time::{Duration, SystemTime};

use super::{check, create, new_store, start};
use crate::session::OwnedSession;
use crate::{Command, Handle, Options, RestoreMode, Sandbox};

#[test]
fn system_calls_keep_registers() {
    check(&mut start(Options::default()), "syscalls");
}

#[test]
fn exceptions_are_reported() {
    check(&mut start(Options::default()), "exceptions");
}

#[test]
fn preemption_keeps_every_threads_state() {
    check(&mut start(Options::default()), "preemption");
}

#[test]
fn no_vector_image_faults_the_kernel() {
    check(&mut start(Options::default()), "vector-images");
}

#[test]
fn no_translation_is_stale() {
    check(&mut start(Options::default()), "translations");
}

#[test]
fn string_functions_are_right() {
    check(&mut start(Options::default()), "strings");
}

#[test]
fn memory_grows_to_its_limit_and_no_further() {
    for limit in [32 << 20, 150 << 20, 1100 << 20] {
        let peak = check(&mut start(Options::default().memory(limit)), "exhaustion").peak_memory;
        assert!((limit - (20 << 20)..=limit).contains(&peak), "{peak} of {limit}");
    }
}

#[test]
fn an_idle_guest_uses_no_cpu() {
    let report = check(&mut start(Options::default()), "sleep");
    assert!(report.wall_time >= Duration::from_millis(295), "{report:?}");
    assert!(report.cpu_time < report.wall_time / 3, "{report:?}");
}

#[test]
fn every_start_has_the_time_and_its_own_entropy() {
    let mut seen = std::collections::HashSet::new();
    for mode in [RestoreMode::Boot, RestoreMode::Eager, RestoreMode::Eager] {
        let mut sandbox = start(Options::default().restore(mode));
        std::thread::sleep(Duration::from_millis(1100));
        let text = String::from_utf8(check(&mut sandbox, "resume").stdout).unwrap();
        let [realtime, monotonic, entropy] = text.splitn(3, ' ').collect::<Vec<_>>()[..] else {
            panic!("{text}");
        };
        let time = |text: &str| Duration::from_nanos(text.parse().unwrap());
        assert!(SystemTime::UNIX_EPOCH.elapsed().unwrap().abs_diff(time(realtime)).as_secs() < 1);
        assert!((1..3).contains(&time(monotonic).as_secs()), "{text}");
        assert!(seen.insert(entropy.to_owned()));
        assert_eq!(sandbox.restore().mode, mode);
    }
}

/// KVM's asynchronous faults would copy each page that they wait for.
#[test]
fn a_page_that_is_only_read_is_not_copied() {
    let (template, options) = (super::template(), Options::default());
    let vm = template.resume(options, thawbox_vm::RestorePlan::Recording).unwrap();
    let mut guest = OwnedSession::new(vm, template.profile(options), Handle::default());
    guest.run(&Command::new("sh")).unwrap();
    let usage = guest.vm().usage().unwrap();
    // The kernel's code has the second block.
    let is_code = |page: &u32| (512..1024).contains(page);
    assert!(usage.working_set.iter().any(is_code) && !usage.changed.iter().any(is_code));
}

#[test]
#[ignore = "prints what the basic operations cost; run it with --nocapture"]
fn costs() {
    let report = check(&mut start(Options::default()), "costs");
    println!("{}", String::from_utf8_lossy(&report.stdout));
    let (_folder, store) = new_store();
    let template = create(&store, "costs");
    for &mode in RestoreMode::ALL {
        let mut times = [(); 3].map(|()| Vec::new());
        for _ in 0..101 {
            let mut sandbox =
                Sandbox::start_with(&template, Options::default().restore(mode)).unwrap();
            times[0].push(sandbox.start_time());
            times[1].push(check(&mut sandbox, "sh").wall_time);
            times[2].push(sandbox.teardown());
        }
        let [start, run, teardown] = times.map(|mut times| *times.select_nth_unstable(50).1);
        println!("{mode}: start {start:?}, empty run {run:?}, teardown {teardown:?}");
    }
}
