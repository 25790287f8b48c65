//! A sandbox's hold on its VM, which is its own or a pool's.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::Shared;
use crate::link::Link;
use crate::{Options, Restore};

/// A place in a pool. Dropping it lets the next caller in.
pub struct Loan {
    pool: Arc<Shared>,
    options: Options,
    pub was_rewound: bool,
}

impl Loan {
    /// The caller has entered the pool's queue.
    pub(super) fn new(pool: Arc<Shared>, options: Options) -> Self {
        Self { pool, options, was_rewound: false }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.pool.queue.leave();
    }
}

/// Dropping it destroys the VM, or gives it back.
pub struct Held {
    /// `None` only once dropped.
    link: Option<Box<dyn Link>>,
    loan: Option<Loan>,
    is_condemned: bool,
}

impl Held {
    pub fn own(link: Box<dyn Link>) -> Self {
        Self { link: Some(link), loan: None, is_condemned: false }
    }

    pub(super) fn borrowed(link: Box<dyn Link>, loan: Loan) -> Self {
        Self { link: Some(link), loan: Some(loan), is_condemned: false }
    }

    /// Keeps the VM from ever serving another sandbox.
    pub fn condemn(&mut self) {
        self.is_condemned = true;
    }

    /// How the guest's memory was restored, which for a loan may have been by a rewind.
    pub fn restore(&self) -> Restore {
        let restore = (**self).restore();
        self.loan.as_ref().map_or(restore, |loan| Restore { rewound: loan.was_rewound, ..restore })
    }
}

impl Deref for Held {
    type Target = dyn Link;

    fn deref(&self) -> &Self::Target {
        self.link.as_deref().expect("the link is there until it is dropped")
    }
}

impl DerefMut for Held {
    fn deref_mut(&mut self) -> &mut Self::Target {
        self.link.as_deref_mut().expect("the link is there until it is dropped")
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        if let (Some(link), Some(loan)) = (self.link.take(), &self.loan) {
            let is_condemned = self.is_condemned || std::thread::panicking();
            loan.pool.take_back(link, loan.options, is_condemned);
        }
    }
}
