//! The stream that carries a job's system calls to the host.

use super::stream::Outgoing;
use crate::process::Thread;

/// Shared by every process of a traced job.
pub struct Tracer(pub(super) Outgoing);

impl Tracer {
    /// Sends one whole line. A host that reads slowly slows the thread.
    pub async fn send(&self, thread: &Thread, line: &str) {
        while self.0.room().is_ok_and(|room| room < line.len()) {
            if thread.is_dying() && thread.process.is_exiting() {
                return;
            }
            self.0.queue().wait().await;
        }
        let _ = self.0.send(line.as_bytes());
    }
}
