//! Just enough of a well-behaved guest to test the host's ends of streams.

use alloc::vec::Vec;

use abi::message::{self, Request, Spawn};
use abi::packet::{Header, INITIAL_CREDIT, Kind, MAX_PAYLOAD};
use frame::host;

/// Waits for the next packet.
fn receive(payload: &mut Vec<u8>) -> Header {
    loop {
        host::take_attention();
        match host::receive(payload) {
            Some(header) => return header,
            None => host::idle(None),
        }
    }
}

/// Drops packets, up to and including the next request.
pub fn await_request() {
    while receive(&mut Vec::new()).kind != Kind::Request {}
}

/// Reads a stream to its end.
pub fn read_all(stream: u32) -> Vec<u8> {
    let (mut bytes, mut payload) = (Vec::new(), Vec::new());
    loop {
        match receive(&mut payload) {
            Header { kind: Kind::End, id, .. } if id == stream => return bytes,
            Header { kind: Kind::Data, id, len } if id == stream => {
                bytes.extend(&payload);
                host::send(Kind::Credit, stream, &len.to_le_bytes());
            }
            _ => {}
        }
    }
}

/// Writes and ends a stream, or returns the signal that a program would have got first.
pub fn write_all(stream: u32, bytes: &[u8]) -> Result<(), u8> {
    const SIGPIPE: u8 = 13;
    let (mut credit, mut payload) = (INITIAL_CREDIT, Vec::new());
    for part in bytes.chunks(MAX_PAYLOAD) {
        while credit < part.len() as u32 {
            match receive(&mut payload) {
                Header { kind: Kind::Credit, id, .. } if id == stream => {
                    credit += u32::from_le_bytes(payload[..].try_into().unwrap());
                }
                Header { kind: Kind::Reset, id, .. } if id == stream => return Err(SIGPIPE),
                Header { kind: Kind::Request, .. } => {
                    if let Some(Request::Signal { signal, .. }) = message::decode(&payload) {
                        return Err(signal);
                    }
                }
                _ => {}
            }
        }
        credit -= part.len() as u32;
        host::send(Kind::Data, stream, part);
    }
    host::send(Kind::End, stream, &[]);
    Ok(())
}

/// Writes its arguments and then its input to standard output.
pub fn echo(spawn: &Spawn) -> Result<(), u8> {
    write_all(spawn.stdout, &[spawn.argv[1..].concat(), read_all(spawn.stdin)].concat())
}
