//! The page server's handshake, over a pair of sockets. Regions that it accepts must lie apart.
//!
//! Each record of the input arrives by itself. With `U` a userfaultfd is attached to it, and with `F`
//! a descriptor of another kind.

use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::LazyLock;

use rustix::mm::UserfaultfdFlags;
use rustix::net::{self, AddressFamily, SendAncillaryBuffer, SendAncillaryMessage};
use serde_json::json;
use thawbox_snapshotter::page_server::fuzzing::receive;

use crate::records::{record, records};

const MEMORY_SIZE: usize = 64 << 20;
/// Few enough for the socket to hold them all.
const MAX_PARTS: usize = 8;

#[expect(unsafe_code, reason = "rustix has no safe way to make one")]
static USERFAULTFD: LazyLock<OwnedFd> = LazyLock::new(|| {
    let user_mode_only = UserfaultfdFlags::from_bits_retain(1);
    // SAFETY: no memory is ever registered with it.
    let made = unsafe { rustix::mm::userfaultfd(UserfaultfdFlags::CLOEXEC | user_mode_only) };
    made.expect("this target needs a userfaultfd, which any user has since Linux 5.11")
});

/// Sends one input, and says whether a VM would be served.
pub fn run(input: &[u8]) -> bool {
    let memory = tempfile::NamedTempFile::new().unwrap();
    memory.as_file().set_len(MEMORY_SIZE as u64).unwrap();
    // Unlike a stream's, its reads end where the input says.
    let (kind, flags) = (net::SocketType::SEQPACKET, net::SocketFlags::CLOEXEC);
    let (client, server) = net::socketpair(AddressFamily::UNIX, kind, flags, None).unwrap();
    for (letter, fields) in records(input).into_iter().take(MAX_PARTS) {
        let attached = match letter {
            b'U' => Some(USERFAULTFD.as_fd()),
            b'F' => Some(memory.as_fd()),
            _ => None,
        };
        send(&client, fields.rest(), attached.as_slice());
    }
    drop(client);

    let received = receive(&server.into(), memory.path()).map_err(crate::assert_printable);
    let regions = received.unwrap_or_default();
    assert!(regions.is_sorted_by(|a, b| a.end <= b.start));
    assert!(regions.iter().map(|region| region.len()).sum::<usize>() <= MEMORY_SIZE);
    !regions.is_empty()
}

fn send(socket: &OwnedFd, bytes: &[u8], descriptors: &[BorrowedFd]) {
    let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut attached = SendAncillaryBuffer::new(&mut room);
    assert!(attached.push(SendAncillaryMessage::ScmRights(descriptors)));
    net::sendmsg(socket, &[IoSlice::new(bytes)], &mut attached, net::SendFlags::DONTWAIT).unwrap();
}

/// The handshakes of old and new releases of Firecracker, whole and in parts.
pub fn seeds() -> Vec<Vec<u8>> {
    let (huge, top) = (2 << 20, u64::MAX - 8191);
    let regions = [
        json!([{ "base_host_virt_addr": top, "size": 4096, "offset": 0 }]),
        json!([{ "base_host_virt_addr": 0, "size": 8192, "offset": 4096, "page_size_kib": 4096 }]),
        json!([
            { "base_host_virt_addr": 8 * huge, "size": 2 * huge, "offset": 0, "page_size": huge },
            { "base_host_virt_addr": 4096, "size": 4096, "offset": 2 * huge, "page_size": 4096 },
        ]),
    ];
    let both = |text: String| {
        let (start, end) = text.as_bytes().split_at(20);
        [record(b'U', &[start, end]), [record(b'F', &[start]), record(b'U', &[end])].concat()]
    };
    regions.iter().map(ToString::to_string).flat_map(both).collect()
}
