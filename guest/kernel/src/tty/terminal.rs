//! What the two sides of a pseudo-terminal share.

use super::control::Control;
use super::discipline::Discipline;
use crate::prelude::*;
use crate::sched::{Events, WaitQueue};
use crate::vfs::Inode;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Master,
    Slave,
}

/// `struct winsize`: rows, columns, and the width and height in pixels.
pub type WindowSize = [u16; 4];

/// A pseudo-terminal.
pub struct Terminal {
    /// Its name in `/dev/pts`.
    pub(super) index: u32,
    /// The slave's inode.
    pub(super) inode: Rc<Inode>,
    pub(super) discipline: RefCell<Discipline>,
    pub(super) size: Cell<WindowSize>,
    pub(super) control: RefCell<Option<Control>>,
    /// How many files of the slave are open, once one has been.
    pub(super) slaves: Cell<Option<usize>>,
    /// Whether the slave is refused to everyone, as it is until `unlockpt`.
    pub(super) is_locked: Cell<bool>,
    /// Whether the slave is refused to all but root.
    pub(super) is_exclusive: Cell<bool>,
    /// Whether `tcflow` has stopped writes to the master.
    pub(super) is_typing_suspended: Cell<bool>,
    /// Whether the master has been closed.
    pub(super) is_hung_up: Cell<bool>,
    queues: [WaitQueue; 2],
}

impl Terminal {
    pub(super) fn new(index: u32, inode: Rc<Inode>) -> Self {
        Self {
            index,
            inode,
            discipline: RefCell::default(),
            size: Cell::default(),
            control: RefCell::default(),
            slaves: Cell::new(None),
            is_locked: Cell::new(true),
            is_exclusive: Cell::new(false),
            is_typing_suspended: Cell::new(false),
            is_hung_up: Cell::new(false),
            queues: Default::default(),
        }
    }

    /// Changes the size, and tells the foreground group if it differs.
    pub fn resize(&self, size: WindowSize) {
        if self.size.replace(size) != size {
            self.signal_foreground(SIGWINCH);
        }
    }

    pub(super) fn queue(&self, side: Side) -> &WaitQueue {
        &self.queues[side as usize]
    }

    /// Whether the slave has been opened and then closed by all.
    pub(super) fn is_abandoned(&self) -> bool {
        self.slaves.get() == Some(0)
    }

    pub(super) fn poll(&self, side: Side) -> Events {
        let discipline = self.discipline.borrow();
        match side {
            Side::Master => {
                let can_type = discipline.typing_room() > 0 && !self.is_typing_suspended.get();
                Events::READABLE.when(discipline.shown_bytes() > 0)
                    | (Events::READABLE | Events::URGENT).when(discipline.has_news())
                    | Events::WRITABLE.when(can_type)
                    | Events::HUNG_UP.when(self.is_abandoned())
            }
            Side::Slave if self.is_hung_up.get() => {
                Events::READABLE | Events::WRITABLE | Events::ERROR | Events::HUNG_UP
            }
            Side::Slave => {
                Events::READABLE.when(discipline.is_readable())
                    | Events::WRITABLE.when(discipline.is_writable())
            }
        }
    }

    /// Uses the discipline, then sends the signals that came of it and wakes those that it helped.
    pub(super) fn operate<T>(&self, operation: impl FnOnce(&mut Discipline) -> T) -> T {
        let gauge = |side| {
            let discipline = self.discipline.borrow();
            let is_master = side == Side::Master;
            let unread =
                if is_master { discipline.shown_bytes() } else { discipline.readable_bytes() };
            (side, self.poll(side), unread)
        };
        let before = [Side::Master, Side::Slave].map(gauge);
        let outcome = operation(&mut self.discipline.borrow_mut());
        for (side, old_events, old_unread) in before {
            let (_, events, unread) = gauge(side);
            if unread > old_unread || !old_events.contains(events) {
                let arrival = Events::READABLE.when(unread > old_unread);
                self.queue(side).notify(events & (arrival | !old_events));
            }
        }
        let signals = core::mem::take(&mut self.discipline.borrow_mut().signals);
        for signal in signals {
            self.signal_foreground(signal);
            // A reader that is stopped now may be in the background when it is continued.
            self.queue(Side::Slave).notify(Events::empty());
        }
        outcome
    }
}
