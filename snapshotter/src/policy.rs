//! What a lazy restore loads, and when.

use std::fmt;
use std::ops::Range;

use crate::{FaultTrace, Snapshot};

/// Chooses the pages that a lazy restore loads before they are touched.
///
/// A policy decides only how soon pages come. Whatever it answers, each page is checked and the
/// memory has the snapshot's contents. One that panics on a fault fails its own restore alone.
///
/// ```
/// use thawbox_snapshotter::{Fault, Policy};
///
/// /// Bets that memory is walked upwards.
/// struct ReadAhead(u32);
///
/// impl Policy for ReadAhead {
///     fn on_fault(&mut self, fault: &Fault) -> Vec<u32> {
///         (fault.page..).take(self.0 as usize).collect()
///     }
/// }
/// ```
pub trait Policy: Send + 'static {
    /// The pages to load in the background, the most urgent first. Any at all need io_uring, and
    /// one that is out of range is an error.
    fn at_start(&mut self, _snapshot: &Snapshot) -> Vec<u32> {
        Vec::new()
    }

    /// More pages to load while the faulting thread waits. Those that are out of range, present or
    /// on their way are skipped. One thread serves the whole process, so this must not block.
    fn on_fault(&mut self, _fault: &Fault) -> Vec<u32> {
        Vec::new()
    }
}

/// A touch of a page that is not there yet.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Fault {
    /// The page's number.
    pub page: u32,
    /// Whether it is being written.
    pub is_write: bool,
    /// The page and those of its neighbours that are stored with it, and so cost no further read.
    pub extent: Range<u32>,
}

/// The policy of [`Mode::Uffd`](crate::Mode::Uffd): each page when it is touched, and no other.
#[derive(Clone, Copy, Debug, Default)]
pub struct OnDemand;

impl Policy for OnDemand {}

/// The policy of [`Mode::Prefetch`](crate::Mode::Prefetch): a working set from the start, and a
/// whole extent for each fault. The default is the snapshot's own working set.
#[derive(Clone, Debug, Default)]
pub struct WorkingSet(Option<Vec<u32>>);

impl WorkingSet {
    /// These pages, in this order, instead of the snapshot's.
    pub fn of(pages: Vec<u32>) -> Self {
        Self(Some(pages))
    }
}

impl Policy for WorkingSet {
    fn at_start(&mut self, snapshot: &Snapshot) -> Vec<u32> {
        self.0.take().unwrap_or_else(|| snapshot.working_set().to_vec())
    }

    fn on_fault(&mut self, fault: &Fault) -> Vec<u32> {
        fault.extent.clone().collect()
    }
}

/// The choices for one [lazy restore](Snapshot::restore_lazily).
pub struct Lazy {
    pub(crate) policy: Box<dyn Policy>,
    pub(crate) trace: Option<FaultTrace>,
}

impl Lazy {
    /// A restore that follows `policy`.
    pub fn new(policy: impl Policy) -> Self {
        Self { policy: Box::new(policy), trace: None }
    }

    /// Adds each fault to `trace`.
    #[must_use]
    pub fn trace(self, trace: &FaultTrace) -> Self {
        Self { trace: Some(trace.clone()), ..self }
    }
}

impl fmt::Debug for Lazy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lazy").field("is_traced", &self.trace.is_some()).finish_non_exhaustive()
    }
}
