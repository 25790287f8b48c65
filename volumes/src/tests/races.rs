//! The host's side changes while the guest asks.

use std::fs;
use std::os::unix::fs::symlink;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use abi::volume::Action;
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

use super::{Fixture, SECRET};

#[test]
fn a_folder_that_turns_into_a_link_leads_nowhere() {
    let (mut it, is_over) = (Fixture::writable(), AtomicBool::new(false));
    it.put("folder/secret", "inside");
    symlink("../outside", it.inside("spare")).unwrap();
    symlink("../outside/secret", it.inside("link")).unwrap();
    it.put("file", "inside");
    let pairs =
        [["folder", "spare"], ["file", "link"]].map(|pair| pair.map(|name| it.inside(name)));
    let (mut random, mut successes, mut failures) = (fastrand::Rng::with_seed(19), 0, 0);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                for [one, other] in &pairs {
                    renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE).unwrap();
                }
            }
        });
        let mut leaks = 0;
        while successes < 2000 || failures < 2000 {
            // So that each request opens its file anew.
            it.server.reset();
            let path = random.choice(["folder/secret", "file"]).unwrap();
            let outcome = match random.u8(..3) {
                0 => it.read(path).map(|text| leaks += usize::from(text == SECRET)),
                1 => it.write(path, 0, 1).map(drop),
                _ => it
                    .ask("folder/new", Action::Remove { is_folder: false })
                    .map(drop)
                    .or_else(|_| it.make("folder/new").map(drop)),
            };
            *if outcome.is_ok() { &mut successes } else { &mut failures } += 1;
        }
        is_over.store(true, Ordering::Relaxed);
        assert_eq!(leaks, 0);
    });
    it.assert_outside_is_untouched();
}

#[test]
fn two_guests_together_make_no_link_that_leads_out() {
    let (mut mover, mut linker) = (Fixture::writable(), Fixture::writable());
    linker.server = mover.another_server("");
    mover.put("deep/folder/file", "");
    let (is_over, mut moves, mut escapes) = (AtomicBool::new(false), 0, 0);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                let _ = linker.link("deep/folder/link", "../../outside");
                let _ = linker.ask("deep/folder/link", Action::Remove { is_folder: false });
            }
        });
        while moves < 1000 {
            if mover.rename("deep/folder", "folder").is_ok() {
                moves += 1;
                escapes += usize::from(mover.inside("folder/link").is_symlink());
                while mover.rename("folder", "deep/folder").is_err() {}
            }
        }
        is_over.store(true, Ordering::Relaxed);
    });
    assert_eq!(escapes, 0);
}

#[test]
fn an_open_file_outlives_its_name_and_a_closed_one_is_stale() {
    let mut it = Fixture::writable();
    it.put("file", "old");
    let file = it.id("file").unwrap();
    it.ask("file", Action::Open { file, writes: false, len: 0 }).unwrap();
    it.put("new", "newer");
    fs::rename(it.inside("new"), it.inside("file")).unwrap();
    assert_eq!(it.ask("file", Action::Read { file, at: 0, len: 9 }).unwrap().len, 3);
    assert_eq!(it.ask("file", Action::Open { file, writes: false, len: 0 }), Err(Errno::STALE));
    it.server.reset();
    assert_eq!(it.ask("file", Action::Read { file, at: 0, len: 9 }), Err(Errno::STALE));
}
