//! From a store to object storage.

use std::collections::{HashSet, VecDeque};

use thawbox::Store;
use tokio::task::JoinHandle;

use crate::chunk::{self, Chunk};
use crate::index::Index;
use crate::place::Objects;
use crate::{AT_ONCE, Error, Existing, Moved, Place, Result};

impl Place {
    /// Checks the template `name`, and stores it here in place of any other. Only the chunks that
    /// are missing are sent, so a push that was interrupted goes on where it stopped.
    pub fn push(
        &self,
        store: &Store,
        name: &str,
        chunks_there: Existing,
        progress: &mut dyn FnMut(Moved),
    ) -> Result<Moved> {
        let Self { objects, runtime } = self;
        let mut moved = Moved { total: store.info(name)?.image_size, ..Moved::default() };
        let is_hidden = match runtime.block_on(objects.index()) {
            Ok(_) | Err(Error::NotFound(_) | Error::Damaged { .. }) => false,
            Err(Error::Unreadable { .. }) => true,
            Err(error) => return Err(error),
        };

        let mut finish = |(size, sending): (usize, JoinHandle<Result<usize>>)| {
            moved.sent +=
                runtime.block_on(sending).map_err(|cause| objects.failure(&cause))?? as u64;
            moved.done += size as u64;
            moved.total = moved.total.max(moved.done);
            progress(moved);
            Ok::<_, Error>(())
        };
        let (mut chunks, mut seen, mut under_way) = (Vec::new(), HashSet::new(), VecDeque::new());
        chunk::cut(store, name, |content| {
            let chunk = Chunk::of(&content);
            chunks.push(chunk.clone());
            let content = seen.insert(chunk.clone()).then_some(content);
            under_way.push_back((
                chunk.size,
                runtime.spawn(send(objects.clone(), chunk, content, chunks_there)),
            ));
            under_way.drain(..under_way.len().saturating_sub(AT_ONCE - 1)).try_for_each(&mut finish)
        })?;
        under_way.into_iter().try_for_each(finish)?;
        // Credentials that can read a chunk could have read the index, had there been one. Others
        // might overwrite anything unseen.
        if let Some(chunk) = chunks.first().filter(|_| is_hidden)
            && !runtime.block_on(objects.has(&objects.path_of(chunk)))?
        {
            return Err(Error::WriteOnly(objects.url.to_string()));
        }
        runtime.block_on(objects.put(&objects.index, Index::new(chunks).encode()))?;
        Ok(Moved { total: moved.done, ..moved })
    }
}

/// Returns the bytes sent. A chunk that has come before has no content.
async fn send(
    objects: Objects,
    chunk: Chunk,
    content: Option<Vec<u8>>,
    there: Existing,
) -> Result<usize> {
    let path = objects.path_of(&chunk);
    let Some(content) = content else { return Ok(0) };
    if there == Existing::Keep && objects.has(&path).await? {
        return Ok(0);
    }
    let stored = chunk::pack(&content).map_err(|cause| objects.failure(&cause))?;
    let len = stored.len();
    objects.put(&path, stored).await.map(|()| len)
}
