//! Open files, the descriptors that name them, and the ways that bytes move through them.

mod bytes;
mod descriptors;
mod file;
pub mod pipe;

pub use bytes::{ByteQueue, Sink, Source, VecSink, pour};
pub use descriptors::Descriptors;
pub use file::{Direction, File, Object};
