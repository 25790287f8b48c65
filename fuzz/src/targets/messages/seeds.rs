//! Conversations that a sound guest could have.

use abi::archive::{Entry, Kind as EntryKind};
use abi::message::{Counts, Failure, Notice, Reply, Status, encode};
use abi::packet::Kind;

use crate::records::{record, words};

/// The numbers that the host gives to a first command's streams and request.
const STDIN: u8 = 1;
const STDOUT: u8 = 2;
const STDERR: u8 = 3;
const TRACE: u8 = 4;
const JOB: u8 = 5;
/// The same for a first copy.
const STREAM: u8 = 1;
const COPY: u8 = 2;

/// Commands with each choice, and copies with every kind of entry.
pub fn seeds() -> Vec<Vec<u8>> {
    let commands = (0..8).map(|bit| record(b'r', &[&[1 << bit, bit % 2 * 9]]));
    let mut seeds = Vec::from_iter(commands.map(|command| [command, job()].concat()));
    let copies = [record(b'x', &[]), record(b'o', &[&[0]]), record(b'o', &[&[7]])];
    seeds.extend(copies.map(|copy| [copy, archive()].concat()));
    let credit = packet(Kind::Credit, STREAM, &words(&[1 << 20]));
    let turn = record(b'Y', &[]);
    seeds.push([record(b'i', &[&[70]]), credit, turn.repeat(2), success(COPY)].concat());
    seeds
}

fn job() -> Vec<u8> {
    let notice = |notice| packet(Kind::Notice, JOB, &encode(&notice));
    let refusal = |failure| packet(Kind::Reply, 99, &encode(&Reply::Err(failure)));
    let exit = encode(&Notice::Exited { status: Status::Code(3), peak_memory: 1 << 24 });
    let near_the_end = (u64::MAX - 40).to_le_bytes();
    [
        record(b'C', &[&near_the_end, &near_the_end]),
        success(JOB),
        record(b'Y', &[]),
        packet(Kind::Credit, STDIN, &words(&[65536])),
        packet(Kind::Data, STDERR, b"error"),
        packet(Kind::Data, TRACE, b"read()"),
        record(b'Z', &[&[Kind::Data as u8, STDOUT, 0, 0x60, 2]]),
        refusal(Failure::File { path: b"/sandbox".into(), errno: 2 }),
        refusal(Failure::Interpreter { path: b"/bin/sh".into() }),
        notice(Notice::OutOfMemory { name: b"hog".into(), pid: 7 }),
        notice(Notice::UnknownSyscall { number: 500 }),
        notice(Notice::Counted(Counts {
            calls: vec![(b"read".into(), 3)],
            page_faults: 2,
            program_time: 900,
            kernel_time: 100,
        })),
        packet(Kind::Reset, STDIN, &[]),
        record(b'R', &[&words(&[Kind::End as u32, STDOUT.into(), 0])]),
        packet(Kind::Part, JOB, &exit[..2]),
        packet(Kind::Notice, JOB, &exit[2..]),
    ]
    .concat()
}

fn archive() -> Vec<u8> {
    let entry = |path: &str, kind| {
        let entry = Entry { path: path.into(), kind, mode: 0o4755, uid: 1, gid: 1, modified: 9 };
        record(b'E', &[&[STREAM], &encode(&entry)])
    };
    let file = |path| [entry(path, EntryKind::File { size: 2 }), packet(Kind::Data, STREAM, b"hi")];
    [
        entry("", EntryKind::Folder),
        file("file").concat(),
        entry("a", EntryKind::Folder),
        entry("a/hard", EntryKind::HardLink { target: b"file".into() }),
        entry("a/soft", EntryKind::Symlink { target: b"../file".into() }),
        entry("link", EntryKind::Symlink { target: b"../beside".into() }),
        record(b'Y', &[]),
        entry(".git", EntryKind::Folder),
        file(".git/config").concat(),
        entry("pipe", EntryKind::Fifo),
        entry("exit", EntryKind::Removed),
        entry("exit", EntryKind::Folder),
        file("exit/file").concat(),
        packet(Kind::End, STREAM, &[]),
        success(COPY),
    ]
    .concat()
}

fn success(request: u8) -> Vec<u8> {
    packet(Kind::Reply, request, &encode(&Reply::Ok(())))
}

fn packet(kind: Kind, id: u8, payload: &[u8]) -> Vec<u8> {
    record(b'P', &[&[kind as u8, id], payload])
}
