//! From object storage to a store.

use std::collections::{HashMap, HashSet, VecDeque};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::slice;

use thawbox::{Store, Template};
use tokio::task::JoinHandle;

use crate::chunk::{self, Chunk};
use crate::place::Objects;
use crate::{AT_ONCE, Error, Existing, Moved, Place, Result};

impl Place {
    /// Takes the template into `store`, under `name` or else [its own](Self::name). Each chunk is
    /// checked, and then the whole as an [import](Store::import) is. What a template that is being
    /// replaced has already is not fetched.
    pub fn pull(
        &self,
        store: &Store,
        name: Option<&str>,
        template_there: Existing,
        progress: &mut dyn FnMut(Moved),
    ) -> Result<(Template, Moved)> {
        let (name, replaces) = (name.unwrap_or(self.name()), template_there == Existing::Replace);
        Store::check_name(name)?;
        let chunks = self.runtime.block_on(self.objects.index())?.chunks;
        let total = chunks.iter().map(|chunk| chunk.size as u64).sum();
        let mut download = Download {
            place: self,
            // A template that is missing or damaged has nothing to give.
            local: replaces.then(|| LocalChunks::take(store, name, &chunks).ok()).flatten(),
            left: chunks.iter(),
            under_way: VecDeque::new(),
            current: io::Cursor::default(),
            moved: Moved { total, ..Moved::default() },
            progress,
            failure: None,
        };
        let imported = store.import(&mut download, Some(name), replaces, &mut |_| {});
        download.failure.map_or(Ok(()), Err)?;
        Ok((imported?, Moved { done: total, ..download.moved }))
    }
}

/// The wanted chunks that a local template has, in a nameless file.
struct LocalChunks {
    file: File,
    offsets: HashMap<Chunk, u64>,
}

impl LocalChunks {
    fn take(store: &Store, name: &str, wanted: &[Chunk]) -> thawbox::Result<Self> {
        let failed = |cause| thawbox::Error::System { action: "keep the template's chunks", cause };
        let mut file = tempfile::tempfile_in(store.path()).map_err(failed)?;
        let (mut wanted, mut offsets, mut end) =
            (HashSet::<_>::from_iter(wanted), HashMap::new(), 0);
        chunk::cut(store, name, |content| {
            let chunk = Chunk::of(&content);
            if wanted.remove(&chunk) {
                file.write_all(&content).map_err(failed)?;
                offsets.insert(chunk, end);
                end += content.len() as u64;
            }
            Ok::<_, thawbox::Error>(())
        })?;
        Ok(Self { file, offsets })
    }

    fn get(&self, chunk: &Chunk) -> Option<Vec<u8>> {
        let (&offset, mut content) = (self.offsets.get(chunk)?, vec![0; chunk.size]);
        self.file.read_exact_at(&mut content, offset).ok().map(|()| content)
    }
}

/// A chunk's content, and the bytes that have travelled for it.
type Fetched = (Vec<u8>, usize);

/// The export, read as it arrives.
struct Download<'a> {
    place: &'a Place,
    local: Option<LocalChunks>,
    left: slice::Iter<'a, Chunk>,
    under_way: VecDeque<JoinHandle<Result<Fetched>>>,
    current: io::Cursor<Vec<u8>>,
    moved: Moved,
    progress: &'a mut dyn FnMut(Moved),
    /// The real reason for the I/O error that the import was given.
    failure: Option<Error>,
}

impl Download<'_> {
    fn next_chunk(&mut self) -> Result<Option<Vec<u8>>> {
        let Place { objects, runtime } = self.place;
        for chunk in self.left.by_ref().take(AT_ONCE - self.under_way.len()) {
            self.under_way.push_back(
                match self.local.as_ref().and_then(|local| local.get(chunk)) {
                    Some(content) => runtime.spawn(async { Ok((content, 0)) }),
                    None => runtime.spawn(fetch(objects.clone(), chunk.clone())),
                },
            );
        }
        let Some(first) = self.under_way.pop_front() else { return Ok(None) };
        let (content, sent) =
            runtime.block_on(first).map_err(|cause| objects.failure(&cause))??;
        self.moved.done += content.len() as u64;
        self.moved.sent += sent as u64;
        (self.progress)(self.moved);
        Ok(Some(content))
    }
}

impl Read for Download<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while self.failure.is_none() {
            match self.current.read(into)? {
                0 if !into.is_empty() => {}
                len => return Ok(len),
            }
            match self.next_chunk() {
                Ok(Some(content)) => self.current = io::Cursor::new(content),
                Ok(None) => return Ok(0),
                Err(error) => self.failure = Some(error),
            }
        }
        Err(io::Error::other("the download has failed"))
    }
}

async fn fetch(objects: Objects, chunk: Chunk) -> Result<Fetched> {
    let damaged = |what| Error::Damaged {
        url: objects.url.to_string(),
        reason: format!("its chunk {} {what}", chunk.blake3),
    };
    let stored = objects.get(&objects.path_of(&chunk), 2 * chunk::LARGEST).await?;
    let stored = stored.ok_or_else(|| damaged("is missing"))?;
    Ok((chunk.unpack(&stored).ok_or_else(|| damaged("fails its checksum"))?, stored.len()))
}
