//! The working set: recorded by one VM, and prefetched for those after it.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufReader, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tempfile::NamedTempFile;

use super::{Event, Options};
use crate::{Error, Result, lock, read_page_list};

pub struct Recorder {
    state: Mutex<State>,
    path: Option<PathBuf>,
    duration: Duration,
}

enum State {
    Unknown,
    BeingRecorded,
    Known(Arc<[u32]>),
}

impl Recorder {
    pub fn new(options: &Options, pages: u32) -> Result<Self> {
        let kept = options.working_set.as_deref().map(|path| load(path, pages)).transpose()?;
        let state = Mutex::new(kept.flatten().map_or(State::Unknown, |it| State::Known(it.into())));
        Ok(Self { state, path: options.working_set.clone(), duration: options.record_for })
    }

    /// The pages to prefetch for a new VM, and its recording if it is the one to make it.
    pub fn enrol(&self) -> (Arc<[u32]>, Option<Recording<'_>>) {
        let mut state = lock(&self.state);
        match &*state {
            State::Known(pages) => (pages.clone(), None),
            State::BeingRecorded => (Arc::default(), None),
            State::Unknown => {
                *state = State::BeingRecorded;
                let recording =
                    Recording { recorder: self, pages: Vec::new(), since: Instant::now() };
                (Arc::default(), Some(recording))
            }
        }
    }
}

/// If it is dropped unfinished, the next VM makes another.
pub struct Recording<'a> {
    pub pages: Vec<u32>,
    recorder: &'a Recorder,
    since: Instant,
}

impl Recording<'_> {
    pub fn time_left(&self) -> Duration {
        self.recorder.duration.saturating_sub(self.since.elapsed())
    }

    /// A VM that touched nothing, as one that is never resumed may, has shown nothing.
    pub fn finish(mut self, report: &dyn Fn(Event)) {
        let mut seen = HashSet::new();
        self.pages.retain(|&page| seen.insert(page));
        if self.pages.is_empty() {
            return;
        }
        *lock(&self.recorder.state) = State::Known(self.pages[..].into());
        if let Some(Err(error)) = self.recorder.path.as_ref().map(|path| save(path, &self.pages)) {
            report(Event::Warning(error));
        }
        report(Event::Recorded(self.pages.len()));
    }
}

impl Drop for Recording<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.recorder.state);
        if matches!(*state, State::BeingRecorded) {
            *state = State::Unknown;
        }
    }
}

fn load(path: &Path, pages: u32) -> Result<Option<Vec<u32>>> {
    match File::open(path).and_then(|file| read_page_list(BufReader::new(file), pages)) {
        // Better to learn now than after the recording that it cannot be kept.
        Err(cause) if cause.kind() == ErrorKind::NotFound => draft_of(path).map(|_| None),
        list => list.map(Some).map_err(Error::file("read the working set in", path)),
    }
}

fn save(path: &Path, pages: &[u32]) -> Result<()> {
    let text = String::from_iter(pages.iter().map(|page| format!("{page}\n")));
    let mut draft = draft_of(path)?;
    (draft.write_all(text.as_bytes()).and_then(|()| draft.as_file().sync_all()))
        .and_then(|()| Ok(draft.persist(path).map(drop)?))
        .map_err(Error::file("write the working set to", path))
}

fn draft_of(path: &Path) -> Result<NamedTempFile> {
    NamedTempFile::new_in(path.parent().unwrap_or(path))
        .map_err(Error::file("write the working set to", path))
}
