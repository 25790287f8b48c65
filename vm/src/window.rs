//! The memory behind the guest's [window](abi::window).

use abi::window::SIZE;
use thawbox_sys::memory::{Advice, Reservation};

use crate::{Error, Result};

/// The host refers to it only while all of the guest's CPUs are stopped.
pub struct Window(Reservation);

impl Window {
    pub fn new() -> Result<Self> {
        let memory = Reservation::writable(SIZE)
            .and_then(|memory| memory.advise_all(Advice::DontFork).map(|()| memory))
            .map_err(Error::system("reserve memory for the guest's files"))?;
        // A host without huge pages refuses this.
        let _ = memory.advise_all(Advice::HugePage);
        Ok(Self(memory))
    }

    pub fn span(&self) -> (*const u8, u64) {
        (self.0.as_ptr(), SIZE as u64)
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        self.0.as_mut_slice()
    }

    /// Makes it zeros again, and frees it.
    pub fn wipe(&mut self) -> Result<()> {
        self.0.discard().map_err(Error::system("free the guest's memory"))
    }
}
