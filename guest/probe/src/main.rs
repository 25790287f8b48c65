//! A tiny kernel that tests the frame, and the host, in a real VM.
//!
//! The name of the program that it is asked to spawn picks a check. One that holds exits with 0,
//! and one that fails panics. The engine's tests run them all.

#![no_std]
#![no_main]

extern crate alloc;

mod discards;
mod disk;
mod floods;
mod garbage;
mod hostile;
mod memory;
mod prefaults;
mod programs;
mod races;
mod running;
mod second;
mod streams;
mod traces;

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use abi::layout::IMAGE;
use abi::message::{self, Notice, Reply, Request, Spawn, Status};
use abi::packet::{Header, Kind};
use frame::space::AddressSpace;
use frame::{clock, host};
use traces::Traces;

frame::main!(serve);

fn serve() -> ! {
    let (mut payload, mut request, mut archive) = (Vec::new(), Vec::new(), Vec::new());
    let (mut entropy, mut traces, mut planned) = ([0; 32], Traces::new(), None);
    loop {
        entropy = host::take_resume().unwrap_or(entropy);
        host::take_attention();
        while let Some(Header { kind, id, .. }) = host::receive(&mut payload) {
            if matches!(kind, Kind::Part | Kind::Request) {
                request.extend(&payload);
            }
            if kind != Kind::Request {
                continue;
            }
            match message::decode(&core::mem::take(&mut request)) {
                Some(Request::Spawn(spawn)) => {
                    run(id, &spawn, entropy, &mut traces, &mut planned);
                    continue;
                }
                // An export gives back the last import, unless its path names a bad archive.
                Some(Request::Import { stream, .. }) => archive = streams::read_all(stream),
                Some(Request::Export { path, stream, .. }) => {
                    _ = streams::write_all(
                        stream,
                        hostile::archive(&path).as_ref().unwrap_or(&archive),
                    );
                }
                _ => {}
            }
            succeed(id);
        }
        host::idle(None);
    }
}

fn succeed(request: u32) {
    host::send(Kind::Reply, request, &message::encode(&Reply::Ok(())));
}

fn run(
    job: u32,
    spawn: &Spawn,
    entropy: [u8; 32],
    traces: &mut Traces,
    planned: &mut Option<AddressSpace>,
) {
    succeed(job);
    let result = match &*spawn.argv[0] {
        b"echo" => streams::echo(spawn),
        verb @ (b"plant" | b"look") => {
            let found = traces.visit(&spawn.argv[1], verb == b"plant");
            streams::write_all(spawn.stdout, found.as_bytes())
        }
        b"plan-prefault" => {
            *planned = Some(prefaults::plan());
            Ok(())
        }
        b"prefault" => {
            let found = prefaults::start(planned.as_mut().unwrap(), &spawn.argv[1]);
            streams::write_all(spawn.stdout, found.as_bytes())
        }
        _ => streams::write_all(spawn.stdout, check(job, spawn, entropy).as_bytes()),
    };
    let status = result.map_or_else(Status::Signal, |()| Status::Code(0));
    let notice = Notice::Exited { status, peak_memory: frame::memory::usage().peak };
    host::send(Kind::Notice, job, &message::encode(&notice));
    // The garbage is for whatever the host does next.
    if spawn.argv[0] == b"garbage" {
        streams::await_request();
        garbage::spray(&spawn.argv[1], number(&spawn.argv[2]));
    }
}

fn number(text: &[u8]) -> u64 {
    str::from_utf8(text).unwrap().parse().unwrap()
}

fn check(job: u32, spawn: &Spawn, entropy: [u8; 32]) -> String {
    match &*spawn.argv[0] {
        b"sh" | b"garbage" => {}
        b"chatter" => floods::chatter(number(&spawn.argv[1])),
        b"logs" => floods::logs(number(&spawn.argv[1])),
        b"image" => assert_ne!(hostile::peek(IMAGE), u64::MAX, "someone has written to the image"),
        b"resume" => return format!("{} {} {entropy:x?}", clock::realtime(), clock::monotonic()),
        b"fill-disk" => return disk::flood(),
        b"race-window" => races::window(),
        b"second-rings-twice" => second::ring_twice(),
        b"second-overflows" => second::overflow(),
        b"apic-ids" => return second::apic_ids(),
        b"costs" => return running::costs(),
        b"syscalls" => running::syscalls(),
        b"exceptions" => running::exceptions(),
        b"preemption" => running::preemption(),
        b"vector-images" => running::vector_images(),
        b"sleep" => running::sleep(),
        b"translations" => memory::translations(),
        b"exhaustion" => memory::exhaustion(),
        b"hold" => discards::hold(),
        b"trim" => discards::trim(),
        b"scrub" => discards::scrub(),
        b"held" => discards::check_held(),
        b"strings" => memory::strings(),
        name => hostile::misbehave(name, job, spawn),
    }
    String::new()
}
