//! The host's handling of what a guest sends, from the ring's bytes to a report or the host's files.
//!
//! The input is the records of `forge::guest`, and what the sandbox's user does:
//!
//! | Record | Fields | Meaning |
//! |---|---|---|
//! | `r` | `u8` choices, `u16` limit on output | Runs a command |
//! | `i` | `u8` size in 4 KiB | Copies a file in |
//! | `x` | | Exports a folder |
//! | `o` | `u8` choices | Copies it out to the host |

mod copy_out;
mod seeds;

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::time::Duration;

use abi::packet::MAX_PAYLOAD;
use thawbox::{Command, Entry, EntryKind, Input, Outcome, Output, Result, Runtime, Session};
use thawbox::{Settings, Stdio, TerminalSize, Transfer};

pub use self::seeds::seeds;
use crate::forge::guest;
use crate::records::{Fields, records};
use crate::{assert_printable, assert_reason};

const MAX_OPERATIONS: usize = 4;

/// Plays one input, and says whether all that the user did came to a sound end.
pub fn run(input: &[u8]) -> bool {
    let records = records(input);
    let mut turns = guest::turns(&records);
    let mut settings = Settings::default();
    settings.runtime = Runtime::Python;
    let mut sandbox = thawbox::fuzzing::session(&settings, move |sent| {
        assert!(sent.iter().all(|(.., payload)| payload.len() <= MAX_PAYLOAD));
        turns.pop_front()
    });
    let operate = |(letter, fields)| operate(&mut sandbox, letter, fields);
    let results = records.into_iter().filter_map(operate).take(MAX_OPERATIONS);
    let results = Vec::from_iter(results.map(|result| result.map_err(assert_printable)));
    !results.is_empty() && results.iter().all(|result| *result == Ok(true))
}

/// Does what a record says, if it is one of the user's.
pub(super) fn operate(
    sandbox: &mut Session,
    letter: u8,
    mut fields: Fields,
) -> Option<Result<bool>> {
    match letter {
        b'r' => Some(command(sandbox, fields.u8(), fields.u16())),
        b'i' => Some(import(sandbox, u64::from(fields.u8()) << 12).map(|()| true)),
        b'x' => Some(export(sandbox).map(|()| true)),
        b'o' => Some(copy_out::run(sandbox, fields.u8()).map(|()| true)),
        _ => None,
    }
}

/// Says whether the guest survived.
fn command(sandbox: &mut Session, choices: u8, max_output: u16) -> Result<bool> {
    /// More than a stream's first credit.
    static LONG: [u8; 300_000] = [0; _];
    let [is_code, has_input, is_traced, is_stalled, is_timed, is_signalled, is_cancelled, counts] =
        std::array::from_fn(|bit| choices >> bit & 1 != 0);
    let (_reader, unread) = io::pipe().unwrap();

    let mut command = if is_code { Command::code("code") } else { Command::new("program") };
    command.cpu_time(is_timed.then_some(Duration::from_millis(2)));
    let limit = if max_output > 0 { max_output.into() } else { Command::DEFAULT_MAX_CAPTURED };
    command.max_output(limit).stats(counts);
    let mut stdio = Stdio::default().stdin(Input::bytes(if has_input { &LONG } else { &[] }));
    if is_traced {
        stdio = stdio.trace(Output::Capture);
    }
    if is_stalled {
        stdio = stdio.stdout(Output::Fd(unread.as_fd())).stderr(Output::Discard);
    }
    if is_signalled {
        sandbox.handle().signal(2);
        sandbox.handle().resize(TerminalSize::default());
    }
    if is_cancelled {
        sandbox.handle().cancel();
    }

    let report = sandbox.run_with(&command, stdio)?;
    assert!((report.stdout.len() + report.stderr.len()) as u64 <= limit);
    assert!(report.peak_memory <= Settings::default().memory);
    assert!(report.out_of_memory.len().max(report.unknown_syscalls.len()) <= 64);
    assert_eq!(report.crash.is_some(), report.outcome == Outcome::Crashed);
    let names = report.out_of_memory.iter().map(|killed| &killed.name);
    let calls = report.stats.iter().flat_map(|stats| stats.syscalls.keys());
    if let Some(stats) = &report.stats {
        assert_eq!(stats.program_time + stats.kernel_time + stats.host_time, report.cpu_time);
    }
    names.chain(calls).for_each(assert_printable);
    report.crash.iter().for_each(assert_reason);
    Ok(report.crash.is_none())
}

fn import(sandbox: &mut Session, size: u64) -> Result<()> {
    let kind = EntryKind::File { size };
    let file = Entry { path: Vec::new(), kind, mode: 0o644, uid: 0, gid: 0, modified: 0 };
    sandbox.import("file", Transfer::default(), |archive| archive.append(&file, io::repeat(0)))
}

fn export(sandbox: &mut Session) -> Result<()> {
    sandbox.export("folder", Transfer::default(), |entry: &Entry, content: &mut dyn Read| {
        let mut names = entry.path.split(|&byte| byte == b'/');
        assert!(!entry.path.starts_with(b"/") && names.all(|name| name != b".."));
        let promised = if let EntryKind::File { size } = entry.kind { size } else { 0 };
        assert_eq!(io::copy(content, &mut io::sink())?, promised);
        Ok(())
    })
}
