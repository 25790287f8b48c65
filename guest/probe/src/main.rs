//! A tiny kernel that tests the frame, and the host, in a real VM.
//!
//! The name of the program that it is asked to spawn picks a check. One that holds exits with 0,
//! and one that fails panics. The engine's tests run them all.

#![no_std]
#![no_main]

extern crate alloc;

mod hostile;
mod memory;
mod programs;
mod running;

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use abi::message::{self, Notice, Reply, Request, Spawn, Status};
use abi::packet::Kind;
use frame::{clock, host};

frame::main!(serve);

fn serve() -> ! {
    let (mut payload, mut entropy) = (Vec::new(), [0; 32]);
    loop {
        entropy = host::take_resume().unwrap_or(entropy);
        host::take_attention();
        while let Some(header) = host::receive(&mut payload) {
            if header.kind != Kind::Request {
                continue;
            }
            host::send(Kind::Reply, header.id, &message::encode(&Reply::Ok(())));
            if let Some(Request::Spawn(spawn)) = message::decode(&payload) {
                host::send(Kind::Data, spawn.stdout, check(&spawn, entropy).as_bytes());
                let peak_memory = frame::memory::usage().peak;
                let notice = Notice::Exited { status: Status::Code(0), peak_memory };
                host::send(Kind::Notice, header.id, &message::encode(&notice));
            }
        }
        host::idle(None);
    }
}

fn check(spawn: &Spawn, entropy: [u8; 32]) -> String {
    match &*spawn.argv[0] {
        b"sh" => {}
        b"resume" => return format!("{} {} {entropy:x?}", clock::realtime(), clock::monotonic()),
        b"costs" => return running::costs(),
        b"syscalls" => running::syscalls(),
        b"exceptions" => running::exceptions(),
        b"preemption" => running::preemption(),
        b"vector-images" => running::vector_images(),
        b"sleep" => running::sleep(),
        b"translations" => memory::translations(),
        b"exhaustion" => memory::exhaustion(),
        b"strings" => memory::strings(),
        name => hostile::misbehave(name, spawn.stdout),
    }
    String::new()
}
