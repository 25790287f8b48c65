//! The kernel's random numbers: ChaCha20, keyed anew by the host at every resume.
//!
//! The old key plays no part in the new one, so a snapshot tells nothing about any run.

use rand_chacha::ChaCha20Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};

use crate::prelude::*;

frame::global! {
    static GENERATOR: RefCell<Option<ChaCha20Rng>> = RefCell::new(None);
}

/// Replaces the generator's key.
pub fn reseed(seed: [u8; 32]) {
    GENERATOR.replace(Some(ChaCha20Rng::from_seed(seed)));
}

/// Takes the host's key, and says whether it had left one.
pub fn reseed_if_resumed() -> bool {
    frame::host::take_resume().map(reseed).is_some()
}

/// Fills `bytes` with random ones.
pub fn fill(bytes: &mut [u8]) {
    let mut generator = GENERATOR.borrow_mut();
    generator.as_mut().expect("the kernel is seeded before it runs anything").fill_bytes(bytes);
}

/// Fills `bytes` with ones that stay the same until the next resume: another stream of the same key.
pub fn fill_with_boot_id(bytes: &mut [u8]) {
    let key = GENERATOR.borrow().as_ref().map(ChaCha20Rng::get_seed).unwrap_or_default();
    let mut generator = ChaCha20Rng::from_seed(key);
    generator.set_stream(1);
    generator.fill_bytes(bytes);
}
