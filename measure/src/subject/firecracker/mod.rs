//! Firecracker as a peer, and the little of its API that this takes.

mod guest;
mod peer;
mod vm;

pub use self::guest::save_printing_guest;
pub(crate) use self::peer::Restorer;
pub use self::vm::{Backend, Firecracker};
