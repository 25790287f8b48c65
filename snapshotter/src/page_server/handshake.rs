//! Firecracker's one message: a JSON array of regions, unframed, with the userfaultfd attached.

use std::io::IoSliceMut;
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::io::{ioctl_fionbio, retry_on_intr};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use thawbox_sys::userfaultfd::Uffd;

use super::layout::{self, Region};
use super::{Context, readable};
use crate::{Error, Result};

const PATIENCE: Duration = Duration::from_secs(10);
/// What is left of it once the server is stopping.
const LAST_CHANCE: Duration = Duration::from_millis(500);
const LONGEST: usize = 1 << 20;

/// It holds the descriptor even if the rest is bad.
#[derive(Default)]
pub struct Handshake {
    text: Vec<u8>,
    uffd: Option<Uffd>,
}

impl Handshake {
    /// `None` if the client leaves without a word, as one does that only looks for a server.
    pub fn receive(
        &mut self,
        stream: &UnixStream,
        context: Context,
    ) -> Result<Option<(&Uffd, Vec<Region>)>> {
        let bad = |what: &str| Error::InvalidInput(format!("its handshake is bad: {what}"));
        let deadline = Instant::now() + PATIENCE;
        let described = loop {
            let left = deadline.saturating_duration_since(Instant::now());
            let [has_spoken, _] = readable([stream.as_fd(), context.stop], Some(left))?;
            if left.is_zero()
                || !has_spoken && readable([stream.as_fd()], Some(LAST_CHANCE))? == [false]
            {
                return Err(bad("it did not come in time"));
            }
            let has_ended = self.read_more(stream)? == 0;
            match serde_json::from_slice(&self.text) {
                Ok(described) => break described,
                Err(_) if self.text.is_empty() => return Ok(None),
                Err(_) if self.text.len() > LONGEST => return Err(bad("it is too long")),
                Err(error) if error.is_eof() && !has_ended => {}
                Err(error) => return Err(bad(&error.to_string())),
            }
        };
        let uffd = self.uffd.as_ref().ok_or_else(|| bad("no userfaultfd is attached"))?;
        ioctl_fionbio(uffd, true).map_err(Error::system("set up the userfaultfd"))?;
        let regions = layout::check(described, context.memory.pages).map_err(|what| bad(&what))?;
        Ok(Some((uffd, regions)))
    }

    pub fn has_userfaultfd(&self) -> bool {
        self.uffd.is_some()
    }

    fn read_more(&mut self, stream: &UnixStream) -> Result<usize> {
        let (mut data, mut room) =
            (vec![0; 64 << 10], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
        let mut attached = RecvAncillaryBuffer::new(&mut room);
        let received = retry_on_intr(|| {
            let data = &mut [IoSliceMut::new(&mut data)];
            recvmsg(stream, data, &mut attached, RecvFlags::CMSG_CLOEXEC)
        });
        let len = received.map_err(Error::system("read the handshake"))?.bytes;
        self.text.extend(&data[..len]);
        for message in attached.drain() {
            if let RecvAncillaryMessage::ScmRights(mut descriptors) = message {
                self.uffd = self.uffd.take().or_else(|| descriptors.find_map(Uffd::adopt));
            }
        }
        Ok(len)
    }
}
