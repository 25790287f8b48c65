//! Serves one VM: its faults first, and between them the pages that are loaded ahead.
//!
//! One thread does both and reads the events too. The kernel refuses to fill pages from the moment
//! that a removal begins until its event has been read, so stale contents never land in a page that
//! was given back.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use thawbox_sys::userfaultfd::{Event, Source, Uffd};

use super::layout::Region;
use super::recorder::Recording;
use super::{Context, Counts, readable};
use crate::{Error, PAGE_SIZE, Result, read_ahead};

/// The pages that are loaded ahead between two looks for faults.
const BATCH: usize = 64;
/// The disk is asked for the pages to come in windows of this many, one window early.
const WINDOW: usize = 16 * BATCH;
/// A removal goes on for a moment after its event has been read, and nothing announces its end.
const RETRY: Duration = Duration::from_micros(100);

/// Why the work stopped short.
enum Halt {
    /// A removal is under way.
    Busy,
    Exited,
    Failed(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub struct Vm<'a> {
    uffd: &'a Uffd,
    regions: Vec<Region>,
    context: Context<'a>,
    /// The addresses of the faults that have been read and not answered.
    faults: VecDeque<usize>,
    /// The pages to load ahead, and how many of them have been.
    ahead: Arc<[u32]>,
    done: usize,
    recording: Option<Recording<'a>>,
    /// The server is stopping, and `ahead` is the whole memory.
    is_leaving: bool,
    counts: Counts,
}

impl<'a> Vm<'a> {
    pub fn new(uffd: &'a Uffd, regions: Vec<Region>, context: Context<'a>) -> Self {
        let (ahead, recording) = context.recorder.enrol();
        let (faults, done, is_leaving, counts) = Default::default();
        Self { uffd, regions, context, faults, ahead, done, recording, is_leaving, counts }
    }

    /// Returns when `exit` is readable, or when the VM no longer needs a server.
    pub fn serve(mut self, exit: BorrowedFd) -> Result<Counts> {
        let mut wait = Some(Duration::ZERO);
        loop {
            let [_, has_exited, is_stopping] =
                readable([self.uffd.as_fd(), exit, self.context.stop], wait)?;
            if has_exited {
                break;
            }
            if is_stopping && !self.is_leaving {
                (self.ahead, self.done) = ((0..self.context.memory.pages).collect(), 0);
                // A recording that is cut short would be kept as if it were whole.
                (self.is_leaving, self.recording) = (true, None);
            }
            if let Some(recording) = self.recording.take_if(|it| it.time_left().is_zero()) {
                recording.finish(self.context.report);
            }
            wait = match self.work() {
                Ok(()) if self.done < self.ahead.len() => Some(Duration::ZERO),
                Ok(()) if self.is_leaving => return self.leave().map(|()| self.counts),
                Ok(()) => self.recording.as_ref().map(Recording::time_left),
                Err(Halt::Busy) => Some(RETRY),
                Err(Halt::Exited) => break,
                Err(Halt::Failed(error)) => return Err(error),
            };
        }
        self.recording.into_iter().for_each(|recording| recording.finish(self.context.report));
        Ok(self.counts)
    }

    fn work(&mut self) -> Result<(), Halt> {
        self.read_events()?;
        while let Some(&address) = self.faults.front() {
            self.answer(address)?;
            self.faults.pop_front();
        }
        self.load_ahead()
    }

    fn read_events(&mut self) -> Result<()> {
        let failed = |error| Error::system("read the VM's page faults")(error);
        while let Some(event) = self.uffd.read_event().map_err(failed)? {
            match event {
                Event::Fault { address, .. } => self.faults.push_back(address),
                Event::Remove(addresses) => {
                    for region in &self.regions {
                        let frames = region.frames_in(addresses.clone());
                        self.counts.pages_removed += pages_in(region, frames.len());
                        region.removed.insert(frames);
                    }
                }
                // Firecracker asks for no others.
                Event::Other => {}
            }
        }
        Ok(())
    }

    fn answer(&mut self, address: usize) -> Result<(), Halt> {
        let found = self.regions.iter().find_map(|it| Some((it, it.frame_at(address)?)));
        let (region, frame) = found.ok_or_else(|| {
            Error::InvalidInput(format!("it faulted at {address:#x}, outside all of its regions"))
        })?;
        let frames = frame..frame + 1;
        if !region.removed.contains(frame) {
            self.put(region, frames.clone(), Source::Bytes(&self.read(region, &frames)?))?;
            self.recording.iter_mut().for_each(|it| it.pages.push(region.first_page_of(frame)));
        } else if region.frame_size == PAGE_SIZE {
            self.put(region, frames, Source::Zeros)?;
        } else {
            self.put(region, frames, Source::Bytes(&vec![0; region.frame_size]))?;
        }
        self.counts.faults += 1;
        Ok(())
    }

    /// Loads the next batch.
    fn load_ahead(&mut self) -> Result<(), Halt> {
        let rest = &self.ahead[self.done..];
        if self.done.is_multiple_of(WINDOW) {
            read_ahead(&self.context.memory.file, rest.iter().copied().take(2 * WINDOW).collect());
        }
        // A huge page is a batch by itself.
        let most = if self.regions.iter().all(|it| it.frame_size == PAGE_SIZE) { BATCH } else { 1 };
        let batch = &rest[..rest.len().min(most)];
        for region in &self.regions {
            let mut frames = Vec::from_iter(batch.iter().filter_map(|&page| region.frame_of(page)));
            frames.retain(|&it| !region.placed.contains(it) && !region.removed.contains(it));
            frames.sort_unstable();
            for run in frames.chunk_by(|&a, &b| a + 1 == b) {
                let frames = run[0]..run[0] + run.len() as u32;
                let data = self.read(region, &frames)?;
                if self.is_leaving {
                    self.put_unless_zero(region, frames, &data)?;
                } else {
                    self.put(region, frames, Source::Bytes(&data))?;
                    self.counts.pages_prefetched += pages_in(region, run.len());
                }
            }
        }
        self.done += batch.len();
        Ok(())
    }

    /// Once the server has left, an absent page reads as zeros, and takes no memory until then.
    fn put_unless_zero(
        &self,
        region: &Region,
        frames: Range<u32>,
        data: &[u8],
    ) -> Result<(), Halt> {
        for (frame, data) in frames.zip(data.chunks(region.frame_size)) {
            if data.chunks(PAGE_SIZE).any(|page| page != [0; PAGE_SIZE]) {
                self.put(region, frame..frame + 1, Source::Bytes(data))?;
            }
            region.placed.insert([frame]);
        }
        Ok(())
    }

    /// Makes the VM's memory ordinary memory.
    fn leave(&mut self) -> Result<()> {
        for addresses in self.regions.iter().map(|region| region.addresses(region.frames())) {
            // It fails if the VM is exiting.
            let _ = self.uffd.unregister(addresses);
        }
        // A removal that began before that would wait for ever for its event to be read.
        while matches!(self.put(&self.regions[0], 0..1, Source::Zeros), Err(Halt::Busy)) {
            readable([self.uffd.as_fd()], Some(RETRY))?;
            self.read_events()?;
        }
        Ok(())
    }

    fn read(&self, region: &Region, frames: &Range<u32>) -> Result<Vec<u8>> {
        let mut data = vec![0; frames.len() * region.frame_size];
        self.context.memory.read(region.first_page_of(frames.start), &mut data).map(|()| data)
    }

    /// Fills the frames that are absent, and wakes whoever waits for any of them.
    fn put(&self, region: &Region, frames: Range<u32>, source: Source) -> Result<(), Halt> {
        let addresses = region.addresses(frames.clone());
        match self.uffd.fill(addresses.clone(), region.frame_size, source) {
            Ok(()) => region.placed.insert(frames),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Err(Halt::Busy),
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => return Err(Halt::Exited),
            // The VM has unmapped some of them, as it does on its way out.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(Error::system("give the VM a page")(error).into()),
        }
        self.uffd.wake(addresses);
        Ok(())
    }
}

fn pages_in(region: &Region, frames: usize) -> u64 {
    frames as u64 * u64::from(region.pages_per_frame())
}
