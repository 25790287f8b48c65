//! Seeded garbage from the guest, met by each thing that a sandbox can be asked to do.
//!
//! Garbage can spell a well-formed lie, such as an exit status. So an operation may end in any way
//! that the guest could honestly have ended it, as long as what the caller gets is within bounds.

use std::io;

use super::{PATIENCE, heap, start};
use crate::{
    Command, Entry, EntryKind, Error, Input, Options, Outcome, Result, Sandbox, Stdio, Transfer,
};

const OPERATIONS: [fn(&mut Sandbox) -> Result<()>; 4] = [run, import, export, save];

/// `THAWBOX_TEST_SEEDS` asks for a longer search.
fn seeds(usual: usize) -> std::ops::Range<usize> {
    0..std::env::var("THAWBOX_TEST_SEEDS").map_or(usual, |count| count.parse().unwrap())
}

#[track_caller]
fn ends_as_a_crash(place: &str, seed: usize) {
    let mut sandbox = start(Options::default());
    let armed = sandbox.run(Command::new("garbage").args([place, &seed.to_string()])).unwrap();
    assert_eq!(armed.outcome, Outcome::Exited(0));
    heap::stays_small(&format!("{place} {seed}"), || {
        for operation in OPERATIONS.iter().cycle().skip(seed).take(200) {
            let Err(error) = operation(&mut sandbox) else { continue };
            let message = error.to_string().replace("\n    at ", "");
            assert!(!message.contains(char::is_control), "{place} {seed}: {message:?}");
            match error {
                Error::Crashed(_) => return,
                Error::ProgramNotFound { .. }
                | Error::ProgramNotRunnable { .. }
                | Error::GuestFile { .. } => {}
                _ => panic!("{place} {seed}: {message}"),
            }
        }
        panic!("{place} {seed}: it never crashed");
    });
}

fn run(sandbox: &mut Sandbox) -> Result<()> {
    let mut command = Command::new("sh");
    let stdio = Stdio::default().stdin(Input::bytes(&[0; 500_000]));
    let report = sandbox.run_with(command.timeout(PATIENCE).max_output(1000), stdio)?;
    assert_ne!(report.outcome, Outcome::Timeout);
    assert!(report.stdout.len() + report.stderr.len() <= 1000 && report.peak_memory <= 64 << 20);
    assert!(report.out_of_memory.iter().all(|killed| !killed.name.contains(char::is_control)));
    report.crash.map_or(Ok(()), |reason| Err(Error::Crashed(reason)))
}

fn import(sandbox: &mut Sandbox) -> Result<()> {
    let kind = EntryKind::File { size: 500_000 };
    let file = Entry { path: Vec::new(), kind, mode: 0, uid: 0, gid: 0, modified: 0 };
    let options = Transfer::default().timeout(PATIENCE);
    sandbox.import("file", options, |archive| archive.append(&file, io::repeat(0)))
}

fn export(sandbox: &mut Sandbox) -> Result<()> {
    sandbox.export("/", Transfer::default().timeout(PATIENCE), |entry, _| {
        let mut names = entry.path.split(|&byte| byte == b'/');
        assert!(!entry.path.starts_with(b"/") && names.all(|name| name != b".."), "{entry:?}");
        Ok(())
    })
}

fn save(sandbox: &mut Sandbox) -> Result<()> {
    sandbox.owned().freeze().map(drop)
}

#[test]
fn in_the_control_page() {
    seeds(4).for_each(|seed| ends_as_a_crash("control", seed));
}

#[test]
fn in_the_rings() {
    seeds(4).for_each(|seed| ends_as_a_crash("rings", seed));
}

#[test]
fn in_whole_packets() {
    seeds(16).for_each(|seed| ends_as_a_crash("packets", seed));
}
