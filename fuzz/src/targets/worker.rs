//! An owner's handling of a worker that a guest has taken over, from the socket's bytes to a report, a
//! snapshot or a group's totals.
//!
//! The input is the records of `forge::worker`, and what the sandbox's user does. That is any of the
//! records of [`messages`], or one of these:
//!
//! | Record | Meaning |
//! |---|---|
//! | `s` | Saves the sandbox |
//! | `w` | Rewinds it |
//! | `f` | Asks for its faults |
//! | `m` | Measures its memory |
//! | `t` | Throttles its group, and exempts it |
//! | `v` | Fills the worker's queue of notices, and asks for a second VM |

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};
use thawbox::fuzzing::{Owned, Owner};
use thawbox::{Handle, Result, Runtime, Settings, TerminalSize, WorkerGroup};

use super::messages;
use crate::assert_reason;
use crate::forge::worker::{self, PATIENCE};
use crate::records::{Fields, record, records};

const MAX_OPERATIONS: usize = 6;
const MEMORY: u64 = 16 << 20;
const DISK: u64 = 1 << 20;

/// More notices than a socket holds.
const FLOOD: usize = 1000;

/// Plays one input, and says whether all that the user did came to a sound end.
pub fn run(input: &[u8]) -> bool {
    let records = records(input);
    let (kind, flags) = (SocketType::SEQPACKET, SocketFlags::CLOEXEC);
    let (ours, theirs) = net::socketpair(AddressFamily::UNIX, kind, flags, None).unwrap();
    let ((witness, gift), handle) = (io::pipe().unwrap(), Handle::default());
    let group = WorkerGroup::default();
    group.limit_disk(DISK);
    // Other inputs get a deadline that a busy host does not miss.
    let slack = if worker::can_stall(&records) { Duration::from_millis(5) } else { 2 * PATIENCE };

    let is_sound = thread::scope(|scope| {
        scope.spawn(|| worker::serve(&records, &theirs, gift.as_fd(), &handle));
        let owner = Owner::new(ours, &group, slack);
        own(&owner, &group, &handle, &records).map_err(assert_reason) == Ok(true)
    });
    assert!(group.members().is_empty() && group.disk() == 0, "the VM still counts");
    assert_hung_up(theirs, "the socket for notices is still open");
    drop(gift);
    assert_hung_up(witness.into(), "a descriptor from the worker is still open");
    is_sound
}

fn own(
    owner: &Owner,
    group: &WorkerGroup,
    handle: &Handle,
    records: &[(u8, Fields)],
) -> Result<bool> {
    let mut settings = Settings::default();
    (settings.runtime, settings.memory, settings.disk) = (Runtime::Python, MEMORY, Some(DISK));
    let mut vm = owner.start(&settings, handle.clone())?;
    let (member, mut exemption) = (group.members().remove(0), None);
    let operate = |&(letter, fields): &(u8, Fields)| {
        let result = match letter {
            b's' => save(&mut vm),
            b'w' => vm.rewind(),
            b'f' => vm.faults().map(|trace| !trace.pages().is_empty()),
            b'm' => {
                let started = Instant::now();
                assert!(member.memory() <= MEMORY && started.elapsed() < PATIENCE);
                Ok(true)
            }
            b't' => {
                exemption = Some(member.exempt());
                group.throttle(true);
                Ok(true)
            }
            b'v' => {
                (0..FLOOD).for_each(|_| handle.resize(TerminalSize::default()));
                owner.start(&settings, Handle::default()).map(|_| panic!("nobody has answered"))
            }
            _ => messages::operate(vm.session(), letter, fields)?,
        };
        let [memory, files] = vm.sizes();
        assert!(memory <= MEMORY && files <= DISK, "it has {memory} of RAM and {files} of files");
        assert!(group.disk() <= DISK, "its disk counts as {}", group.disk());
        Some(result.map_err(assert_reason) == Ok(true))
    };
    let results = Vec::from_iter(records.iter().filter_map(operate).take(MAX_OPERATIONS));
    Ok(!results.is_empty() && !results.contains(&false))
}

fn save(vm: &mut Owned) -> Result<bool> {
    let [memory, disk] = vm.save()?;
    assert!(memory.len() as u64 <= MEMORY && disk.len() as u64 <= DISK);
    memory.verify().and(disk.verify()).unwrap();
    Ok(true)
}

/// Another test's child process may hold the other end for a moment.
fn assert_hung_up(end: OwnedFd, complaint: &str) {
    let (mut watched, patience) =
        ([PollFd::new(&end, PollFlags::empty())], PATIENCE.try_into().ok());
    let ready = rustix::io::retry_on_intr(|| rustix::event::poll(&mut watched, patience.as_ref()));
    assert_eq!(ready, Ok(1), "{complaint}");
}

/// Those of [`messages`] under a worker's true figures, and each further thing that a user does.
pub fn seeds() -> Vec<Vec<u8>> {
    let figure =
        |answer, which, value: u64| record(b'N', &[&[answer, which], &value.to_le_bytes()]);
    let values =
        [100, 900, 50, 4 << 20, 1 << 20, 0, 8192, 1 << 30, 1 << 30, 4096, 4096, 4096, 0, 3, 9];
    let figures = Vec::from_iter((0..).zip(values).flat_map(|(which, it)| figure(1, which, it)));
    let user = b"tswfm".map(|letter| record(letter, &[])).concat();
    // No seed has so many answers, so each of these is one byte from taking effect.
    let spare = [
        record(b'F', &[&[200, 0, 0, 0], b"its kernel failed\n    at main"]),
        record(b'T', &[&[200, 9, 0]]),
        record(b'D', &[&[1]]),
    ];
    let spare = spare.concat();
    let conversations = messages::seeds().into_iter().chain([user]);
    conversations.map(|conversation| [&conversation[..], &figures, &spare].concat()).collect()
}
