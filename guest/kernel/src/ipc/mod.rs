//! What processes share by a key or a name: System V's message queues, semaphores and shared memory,
//! and POSIX message queues.

pub mod messages;
pub mod posix;
pub mod segments;
pub mod semaphores;
mod table;

pub use table::{Kind, MAX_OBJECTS, Object, Permissions, Table};

use crate::prelude::*;
use crate::process;
use crate::process::namespaces::Kind::Ipc;

/// A flag of every call that could wait.
const NO_WAIT: u32 = 0o4000;

/// All the objects that a process can name, and the limits on them.
#[derive(Default)]
pub struct Namespace {
    pub messages: Table<messages::MessageQueue>,
    pub semaphores: Table<semaphores::SemaphoreSet>,
    pub segments: Table<segments::Segment>,
    pub posix: posix::Directory,
}

frame::global! {
    static NAMESPACE: Rc<Namespace> = Rc::default();
}

/// That of the running process. It is made on first use.
pub fn namespace() -> Rc<Namespace> {
    let own = process::current().and_then(|it| it.process.namespace(Ipc).state_or_default());
    own.unwrap_or_else(|| NAMESPACE.clone())
}

/// Whether the running process has a capability over its namespace.
fn is_capable(capability: u32) -> bool {
    process::current().is_none_or(|it| it.process.can_for(Ipc, capability))
}

/// The time of day, in seconds.
fn now() -> u64 {
    frame::clock::realtime() / crate::time::SECOND
}

/// Two ids in the one word that they take in a status.
fn pair(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}
