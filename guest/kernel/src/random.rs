//! The kernel's random numbers: ChaCha20, keyed anew by the host at every resume.
//!
//! The old key plays no part in the new one, so a snapshot tells nothing about any run.

use rand_chacha::ChaCha20Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};

use crate::prelude::*;

frame::global! {
    static GENERATOR: RefCell<Option<ChaCha20Rng>> = RefCell::new(None);
    /// The boot id of the guest that this one goes on from.
    static INHERITED_BOOT_ID: Cell<Option<[u8; 16]>> = Cell::new(None);
    static KEEPS_BOOT_ID: Cell<bool> = Cell::new(false);
}

/// Replaces the generator's key.
pub fn reseed(seed: [u8; 32]) {
    // Most guests never keep one, and then no page is written for this.
    if KEEPS_BOOT_ID.get() || INHERITED_BOOT_ID.get().is_some() {
        INHERITED_BOOT_ID.set(KEEPS_BOOT_ID.take().then(boot_id));
    }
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

/// Whether the boot id lasts through the next resume, as it does through a pause.
pub fn keep_boot_id(is_kept: bool) {
    KEEPS_BOOT_ID.set(is_kept);
}

/// Fills `bytes` with those of the boot id.
pub fn fill_with_boot_id(bytes: &mut [u8]) {
    bytes.iter_mut().zip(boot_id()).for_each(|(byte, value)| *byte = value);
}

/// Unless it was kept, it is another stream of the same key, and so new at each resume.
fn boot_id() -> [u8; 16] {
    INHERITED_BOOT_ID.get().unwrap_or_else(|| {
        let key = GENERATOR.borrow().as_ref().map(ChaCha20Rng::get_seed).unwrap_or_default();
        let (mut generator, mut id) = (ChaCha20Rng::from_seed(key), [0; 16]);
        generator.set_stream(1);
        generator.fill_bytes(&mut id);
        id
    })
}
