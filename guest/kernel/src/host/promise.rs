//! Fetching a file from the host when a program first asks for it.

use abi::message::{Failure, Reply};

use super::import::{self, Mode};
use super::{file_failure, names};
use crate::fs::dev::tools::Call;
use crate::prelude::*;
use crate::sched;
use crate::vfs::promises::Promise;
use crate::vfs::{Caller, Follow};

pub fn promise(path: Vec<u8>) -> Reply {
    let caller = Caller { umask: 0o022, ..Caller::kernel() };
    if caller.resolve(&path, Follow::No).is_ok() {
        names::remove(&path)?;
    }
    let at = import::make_parents(&caller, &path).and_then(|()| caller.locate(&path));
    if let Some(promise) = Promise::new(at.map_err(|errno| file_failure(&path, errno))?) {
        sched::spawn_service(keep(promise, path));
    }
    Ok(())
}

async fn keep(promise: Rc<Promise>, path: Vec<u8>) {
    loop {
        promise.wanted().await;
        match fetch(&path).await {
            // The new host is asked.
            Err(ECONNRESET) => {}
            // A program may make room.
            Err(errno @ (ENOSPC | ENOMEM)) => promise.fail(errno),
            // If the host has refused, programs find no file.
            _ => return,
        }
    }
}

/// Fails with `ECONNRESET` if the host has gone meanwhile.
async fn fetch(path: &[u8]) -> Result {
    let call = Call::default();
    let archive = call.make(path).await?;
    import::import(path.into(), Mode::Add, archive).await.map_err(|failure| match failure {
        _ if archive.is_cut() && !archive.is_abandoned() => ECONNRESET,
        Failure::File { errno, .. } => Errno(errno),
        _ => EIO,
    })
}
