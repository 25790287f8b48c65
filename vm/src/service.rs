//! What answers a guest's calls for its volumes.

/// It is called on the vCPU's thread, while the guest is stopped.
pub trait Service: Send {
    /// Answers a call with this `argument`. The `window` is empty if the guest has not opened it.
    fn answer(&mut self, window: &mut [u8], argument: u64) -> u64;

    /// Forgets the guest, which is being rewound.
    fn reset(&mut self);
}
