//! Standard streams and archives, through real rings.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::sync::LazyLock;
use std::thread;
use std::time::Duration;

use super::{check, start};
use crate::{
    Command, Entry, EntryKind, Error, Input, Options, Outcome, Output, Report, Stdio, Transfer,
};

/// Many times a stream's credit, and no multiple of any buffer.
fn noise() -> Vec<u8> {
    let mut bytes = vec![0; 3_000_001];
    fastrand::Rng::with_seed(3).fill(&mut bytes);
    bytes
}

fn echo(command: &Command, output: Output) -> Report {
    static INPUT: LazyLock<Vec<u8>> = LazyLock::new(noise);
    let stdio = Stdio::default().stdin(Input::bytes(&INPUT)).stdout(output);
    start(Options::default()).run_with(command, stdio).unwrap()
}

#[test]
fn long_arguments_and_input_come_back_whole() {
    let argument = "x".repeat(300_000);
    let report = echo(Command::new("echo").arg(&argument), Output::Capture);
    assert!(report.stdout == [argument.into_bytes(), noise()].concat() && !report.truncated);
}

#[test]
fn output_past_the_cap_is_dropped_and_the_command_goes_on() {
    let report = echo(Command::new("echo").max_output(70_000), Output::Capture);
    assert_eq!((report.outcome, report.truncated), (Outcome::Exited(0), true));
    assert!(report.stdout == noise()[..70_000]);
}

#[test]
fn threads_can_feed_and_drain_a_command() {
    let (input, mut feed) = Input::pipe();
    let (mut drain, output) = io::pipe().unwrap();
    let feeder =
        thread::spawn(move || noise().chunks(7001).try_for_each(|part| feed.write_all(part)));
    let drainer = thread::spawn(move || {
        thread::sleep(Duration::from_millis(100));
        let mut bytes = Vec::new();
        drain.read_to_end(&mut bytes).map(|_| bytes)
    });
    let stdio = Stdio::default().stdin(input).stdout(Output::Fd(output.as_fd()));
    let report = start(Options::default()).run_with(&Command::new("echo"), stdio).unwrap();
    drop(output);
    assert_eq!(report.outcome, Outcome::Exited(0));
    feeder.join().unwrap().unwrap();
    assert!(drainer.join().unwrap().unwrap() == noise());
}

#[test]
fn a_feeder_is_released_when_the_command_ends() {
    let (input, mut feed) = Input::pipe();
    let feeder = thread::spawn(move || io::copy(&mut io::repeat(0), &mut feed));
    let stdio = Stdio::default().stdin(input);
    start(Options::default()).run_with(&Command::new("sleep"), stdio).unwrap();
    assert_eq!(feeder.join().unwrap().unwrap_err().kind(), io::ErrorKind::BrokenPipe);
}

#[test]
fn the_timeout_fires_while_the_reader_stalls() {
    // On a slow host the first limits may pass before the pipe has filled.
    let stalls = |seconds| {
        let (_reader, writer) = io::pipe().unwrap();
        let limit = Some(Duration::from_secs(seconds));
        let report = echo(Command::new("echo").timeout(limit), Output::Fd(writer.as_fd()));
        assert_eq!(report.outcome, Outcome::Timeout);
        report.truncated
    };
    assert!([1, 5, 30].into_iter().any(stalls));
}

#[test]
fn a_closed_reader_is_a_broken_pipe_in_the_guest() {
    let (_, mut writer) = io::pipe().unwrap();
    let broken = Outcome::Signaled(libc::SIGPIPE as u8);
    assert_eq!(echo(&Command::new("echo"), Output::Fd(writer.as_fd())).outcome, broken);
    assert_eq!(echo(&Command::new("echo"), Output::Writer(&mut writer)).outcome, broken);
}

#[test]
fn bad_commands_are_refused_and_the_sandbox_goes_on() {
    let mut sandbox = start(Options::default());
    for command in [
        Command::new("a\0"),
        Command::new("a").env("A=B", "c").clone(),
        Command::new("a").workdir("\0").clone(),
        Command::new("x".repeat(5 << 20)),
    ] {
        assert!(matches!(sandbox.run(&command), Err(Error::InvalidInput(_))));
    }
    check(&mut sandbox, "sh");
}

#[test]
fn an_archive_comes_back_as_it_went() {
    let entry = |path: &str, kind| Entry {
        path: path.into(),
        kind,
        mode: 0o755,
        uid: 1,
        gid: 2,
        modified: -3,
    };
    let file =
        |path, bytes: Vec<u8>| (entry(path, EntryKind::File { size: bytes.len() as u64 }), bytes);
    let mut sent = vec![(entry("", EntryKind::Folder), vec![]), file("big", noise())];
    sent.extend((0..1000).map(|len| file("small", vec![7; len])));

    let mut sandbox = start(Options::default());
    let fill = |archive: &mut crate::ArchiveWriter| {
        assert!(archive.append(&entry("../up", EntryKind::Fifo), io::empty()).is_err());
        sent.iter().try_for_each(|(entry, bytes)| archive.append(entry, &bytes[..]))
    };
    sandbox.import("x", Transfer::default(), fill).unwrap();

    let refused = sandbox.export("x", Transfer::default(), |_, _| Err(io::Error::other("full")));
    assert_eq!(refused.unwrap_err().to_string(), "full");
    let mut received = Vec::new();
    let visit = |entry: &Entry, content: &mut dyn Read| {
        let mut bytes = Vec::new();
        content.read_to_end(&mut bytes)?;
        received.push((entry.clone(), bytes));
        Ok(())
    };
    sandbox.export("x", Transfer::default(), visit).unwrap();
    assert!(received == sent);
}

#[test]
fn a_malformed_archive_is_a_crash() {
    for name in ["parent", "absolute", "link", "short", "huge"] {
        let export = start(Options::default()).export(name, Transfer::default(), |entry, _| {
            assert_eq!(name, "short", "{entry:?}");
            Ok(())
        });
        assert!(matches!(export, Err(Error::Crashed(_))), "{name}: {export:?}");
        let read = start(Options::default()).read(name, u64::MAX);
        assert!(matches!(read, Err(Error::Crashed(_))), "{name}: {read:?}");
    }
}
