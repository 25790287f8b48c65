//! The handshake without the rest of a server, for the targets in `fuzz/`.

use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;

use super::layout::Region;
use super::{Context, Handshake, MemoryFile, Options, Recorder};
use crate::Result;

/// Reads a handshake for the file `memory` from a `stream` whose client has finished. Gives the
/// addresses of each region that it accepts.
///
/// # Panics
/// If a region would lead a server outside the file, or outside its own sets of pages.
pub fn receive(stream: &UnixStream, memory: &Path) -> Result<Vec<Range<usize>>> {
    let memory = MemoryFile::open(memory)?;
    let recorder = Recorder::new(&Options::default(), memory.pages)?;
    let context =
        Context { memory: &memory, recorder: &recorder, stop: stream.as_fd(), report: &drop };
    let regions = Handshake::default().receive(stream, context)?.map(|(_, regions)| regions);
    Ok(regions.iter().flatten().map(|region| check(region, memory.pages)).collect())
}

fn check(region: &Region, pages: u32) -> Range<usize> {
    let (frames, addresses) = (region.frames(), region.addresses(region.frames()));
    assert!(region.first_page_of(frames.end) <= pages);
    assert_eq!(region.frames_in(0..usize::MAX), frames);
    assert_eq!(region.frame_at(addresses.end), None);
    for (frame, address) in [(0, addresses.start), (frames.end - 1, addresses.end - 1)] {
        assert_eq!(region.frame_at(address), Some(frame));
        assert_eq!(region.frame_of(region.first_page_of(frame)), Some(frame));
        assert!(!region.placed.contains(frame) && !region.removed.contains(frame));
    }
    addresses
}
