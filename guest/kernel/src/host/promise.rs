//! Fetching a file from the host when a program first asks for it.

use abi::message::Reply;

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
        sched::spawn_service(async move {
            promise.wanted().await;
            while fetch(&path).await == Err(ECONNRESET) {}
        });
    }
    Ok(())
}

/// Fails with `ECONNRESET` if there is a new host, which has to be asked again. After any other
/// failure, programs find no file.
async fn fetch(path: &[u8]) -> Result {
    let call = Call::default();
    let archive = call.make(path).await?;
    let is_whole = import::import(path.into(), Mode::Add, archive).await.is_ok();
    ensure(is_whole || !archive.is_cut() || archive.is_abandoned(), ECONNRESET)
}
