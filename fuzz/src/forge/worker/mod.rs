//! A worker that a guest has taken over. It holds one VM, whose packets are those of `forge::guest`.
//!
//! It answers as a sound worker would, but for what these records say. The first field of each is the
//! `u8` number of an answer. That to the launch has number 0.
//!
//! | Record | Further fields | Meaning |
//! |---|---|---|
//! | `N` | `u8` which, `u64` | Sets one of the VM's figures, from this answer on |
//! | `L` | `u8` which, `u32`s | The same for a list of pages |
//! | `F` | `u8` kind, `u16` repeats, text | Answers with a fault |
//! | `W` | `u16` offset, bytes | Written over the answer, which begins with its length |
//! | `D` | | A descriptor comes with the answer, and another on the socket for notices |
//! | `T` | `u16` length | It sends only so much of the answer, and ends |
//! | `S` | `u16` length | It sends only so much and falls silent, at which the user cancels |
//! | `B` | `u16` length | The same, but then it sends a zero every millisecond |
//!
//! It also ends after the guest's last turn.

mod answer;

use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::{Duration, Instant};

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use thawbox::Handle;

use self::answer::Vm;
use super::guest;
use crate::records::{Fields, named, patch};

/// An owner that neither speaks nor hangs up for so long is stuck.
pub const PATIENCE: Duration = Duration::from_secs(8);

/// Serves the first VM that is asked for on `notices`. `gift` is the descriptor that it sends.
pub fn serve(records: &[(u8, Fields)], notices: &OwnedFd, gift: BorrowedFd, user: &Handle) {
    let socket = first_socket(notices);
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut vm = Vm::new(guest::turns(records));
    let mut answer = |number: u8| {
        let now = Vec::from_iter(records.iter().filter_map(|&(letter, mut fields)| {
            (fields.u8() == number).then_some((letter, fields))
        }));
        let order = read_frame(&socket)?;
        let mut bytes = vm.answer((number > 0).then_some(&order), &now).ok_or(ErrorKind::Other)?;
        patch(&now, b'W', &mut bytes);
        let gifts = named(&now, b'D').next().map(|_| gift);
        if gifts.is_some() {
            let _ = send(notices, b"gift", gifts.as_slice(), SendFlags::DONTWAIT);
        }
        let Some(&(letter, mut fields)) = now.iter().find(|it| b"TSB".contains(&it.0)) else {
            return send(&socket, &bytes, gifts.as_slice(), SendFlags::empty());
        };
        bytes.truncate(fields.u16().into());
        send(&socket, &bytes, gifts.as_slice(), SendFlags::empty())?;
        if letter != b'T' {
            stall(&socket, letter == b'B', user);
        }
        Err(ErrorKind::Other.into())
    };
    let ending = (0..=u8::MAX).try_for_each(&mut answer).map_err(|cause| cause.kind());
    assert_ne!(ending, Err(ErrorKind::WouldBlock), "the owner is stuck");
}

/// Whether these records can make an owner wait for its deadline.
pub fn can_stall(records: &[(u8, Fields)]) -> bool {
    records.iter().any(|record| b"SBWv".contains(&record.0))
}

/// Returns once the owner has hung up.
fn stall(socket: &UnixStream, drips: bool, user: &Handle) {
    let (started, mut orders) = (Instant::now(), vec![0; 1 << 16]);
    // An owner that has had a whole answer goes on to its next order, which is cancelled too.
    while matches!(
        net::recv(socket, &mut orders, RecvFlags::DONTWAIT),
        Ok((1.., _)) | Err(Errno::AGAIN)
    ) {
        assert!(started.elapsed() < PATIENCE, "the owner waits for good");
        user.cancel();
        let _ = send(socket, &[0][..drips.into()], &[], SendFlags::DONTWAIT);
        thread::sleep(Duration::from_millis(1));
    }
}

fn first_socket(notices: &OwnedFd) -> UnixStream {
    let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut attached, mut notice) = (RecvAncillaryBuffer::new(&mut room), [0; 1024]);
    let into = &mut [IoSliceMut::new(&mut notice)];
    let receive = || net::recvmsg(notices, into, &mut attached, RecvFlags::CMSG_CLOEXEC);
    retry_on_intr(receive).unwrap();
    let Some(RecvAncillaryMessage::ScmRights(mut rights)) = attached.drain().next() else {
        panic!("the first notice has no descriptor")
    };
    rights.next().unwrap().into()
}

fn read_frame(mut socket: &UnixStream) -> io::Result<Vec<u8>> {
    let mut len = [0; 4];
    socket.read_exact(&mut len)?;
    let mut body = vec![0; u32::from_le_bytes(len) as usize];
    socket.read_exact(&mut body).map(|()| body)
}

fn send(
    socket: impl AsFd,
    mut rest: &[u8],
    gifts: &[BorrowedFd],
    flags: SendFlags,
) -> io::Result<()> {
    let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut attached = SendAncillaryBuffer::new(&mut room);
    assert!(attached.push(SendAncillaryMessage::ScmRights(gifts)));
    while !rest.is_empty() {
        let (part, flags) = ([IoSlice::new(rest)], flags | SendFlags::NOSIGNAL);
        rest = &rest[retry_on_intr(|| net::sendmsg(&socket, &part, &mut attached, flags))?..];
    }
    Ok(())
}
