//! Telling the host what has changed in a folder.

use abi::message::Reply;

use super::file_failure;
use crate::channel::reply;
use crate::channel::stream::Outgoing;
use crate::prelude::*;
use crate::vfs::{Caller, Follow, tree_watch};

pub fn start(watcher: u32, path: &[u8], is_recursive: bool) -> Reply {
    let root = Caller::kernel().reach(path, Follow::Yes);
    let added = root.and_then(|root| tree_watch::add(watcher, root, is_recursive));
    added.map_err(|errno| file_failure(path, errno))
}

/// Serves the request `id`. A host that has closed the stream gets no reply: it may be a new one,
/// which has given that number to another request.
pub async fn send_changes(id: u32, watcher: u32, waits: bool, stream: Outgoing) {
    let outcome = send(watcher, waits, &stream).await;
    if stream.room().is_ok() {
        stream.end();
        reply(id, outcome.map_err(|errno| file_failure(b"", errno)));
    }
}

async fn send(watcher: u32, waits: bool, stream: &Outgoing) -> Result {
    let watch = tree_watch::find(watcher).ok_or(EBADF)?;
    loop {
        stream.room()?;
        let changes = watch.take()?;
        if !(waits && changes.is_empty()) {
            return stream.send_all(&changes).await;
        }
        watch.queue.add_waiter();
        stream.queue().wait().await;
    }
}
