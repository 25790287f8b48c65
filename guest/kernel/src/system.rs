//! What the machine says that it is.

use crate::prelude::*;

/// Programs choose features by the number. The suffix tells a person, or a test, where they are.
pub const RELEASE: &str = "6.1.0-thawbox";
pub const VERSION: &str = concat!("#1 Thawbox ", env!("CARGO_PKG_VERSION"));

frame::global! {
    pub static HOST_NAME: RefCell<Vec<u8>> = RefCell::new(b"thawbox".into());
    pub static DOMAIN_NAME: RefCell<Vec<u8>> = RefCell::new(b"(none)".into());
}
