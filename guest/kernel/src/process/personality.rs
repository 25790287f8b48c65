//! `personality`: small changes to how a process's calls behave, which old programs need.

use super::Process;

/// The ones that have an effect here. The rest are for other kernels' programs, or 32-bit ones.
#[derive(Clone, Copy)]
pub enum Quirk {
    /// `uname` gives a release that starts with 2.6.
    OldRelease = 0x2_0000,
    /// Whatever is mapped for reading can be run.
    ReadImpliesExecute = 0x40_0000,
    /// `select` and `ppoll` leave their timeouts as they were.
    StickyTimeouts = 0x400_0000,
}

/// Addresses are never randomised, and programs that would start anew to make sure need not.
pub(super) const USUAL: u32 = 0x4_0000;

impl Process {
    #[inline]
    pub fn has_quirk(&self, quirk: Quirk) -> bool {
        self.personality.get() & quirk as u32 != 0
    }

    /// Whether `uname` is to name the 32-bit kind of this machine.
    pub fn poses_as_32_bit(&self) -> bool {
        const LINUX32: u8 = 8;
        self.personality.get() as u8 == LINUX32
    }
}
