//! What the machine says that it is.

pub mod log;

use crate::prelude::*;

/// Programs choose features by the number. The suffix tells a person, or a test, where they are.
pub const RELEASE: &str = "6.1.0-thawbox";
pub const VERSION: &str = concat!("#1 Thawbox ", env!("CARGO_PKG_VERSION"));

/// What a namespace calls the machine.
#[derive(Clone)]
pub struct Names {
    pub host: RefCell<Vec<u8>>,
    pub domain: RefCell<Vec<u8>>,
}

frame::global! {
    /// Those of the first namespace.
    pub static NAMES: Rc<Names> =
        Rc::new(Names { host: RefCell::new(b"thawbox".into()), domain: RefCell::new(b"(none)".into()) });
}
