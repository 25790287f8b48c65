//! Controlling terminals: the foreground group, the guard against the background, and hang-up.
//!
//! A session's [`Attachment`] and its terminal's [`Control`] are always set and cleared together.

use super::terminal::{Side, Terminal};
use crate::prelude::*;
use crate::process::{self, Process, Session, signal_group};
use crate::signal::Info;

/// What a terminal knows of the session that it controls.
pub struct Control {
    session: Rc<Session>,
    foreground: u32,
}

/// What a session knows of its controlling terminal.
#[derive(Clone, Default)]
pub enum Attachment {
    #[default]
    None,
    To(Weak<Terminal>),
    /// The terminal hung up. Its foreground group hears of that when the leader ends.
    Lost {
        foreground: u32,
    },
}

impl Session {
    /// The controlling terminal.
    pub fn terminal(&self) -> Option<Rc<Terminal>> {
        if let Attachment::To(terminal) = &*self.attachment.borrow() {
            terminal.upgrade()
        } else {
            None
        }
    }

    /// Gives up the terminal, since the leader has ended.
    pub fn lose_leader(&self) {
        if let Some(foreground) = self.terminal().and_then(|terminal| terminal.detach()) {
            signal_group(foreground, SIGHUP);
        } else if let Attachment::Lost { foreground } = self.attachment.take() {
            signal_group(foreground, SIGHUP);
            signal_group(foreground, SIGCONT);
        }
    }
}

impl Terminal {
    pub fn foreground(&self) -> Option<u32> {
        self.control.borrow().as_ref().map(|control| control.foreground)
    }

    pub(super) fn session_id(&self) -> Option<u32> {
        self.control.borrow().as_ref().map(|control| control.session.id)
    }

    pub(super) fn signal_foreground(&self, signal: u32) {
        self.foreground().inspect(|&group| signal_group(group, signal));
    }

    /// Whether this is the controlling terminal of `process`.
    pub(super) fn controls(&self, process: &Process) -> bool {
        process.session.borrow().terminal().is_some_and(|theirs| core::ptr::eq(&*theirs, self))
    }

    /// Becomes the controlling terminal of the session that `process` leads.
    pub(super) fn attach(self: &Rc<Self>, process: &Process, may_steal: bool) -> Result {
        let session = process.session.borrow().clone();
        ensure(session.id == process.pid, EPERM)?;
        if self.controls(process) {
            return Ok(());
        }
        ensure(session.terminal().is_none() && (may_steal || self.session_id().is_none()), EPERM)?;
        self.adopt(process);
        Ok(())
    }

    /// The same with no checks.
    pub fn adopt(self: &Rc<Self>, leader: &Process) {
        let session = leader.session.borrow().clone();
        self.detach();
        session.attachment.replace(Attachment::To(Rc::downgrade(self)));
        self.control.replace(Some(Control { session, foreground: leader.group.get() }));
    }

    /// Stops controlling `process`, and with a leader its whole session.
    pub(super) fn release(&self, process: &Process) -> Result {
        ensure(self.controls(process), ENOTTY)?;
        if process.session_id() != process.pid {
            process.session.replace(Session::new(process.session_id()));
        } else if let Some(foreground) = self.detach() {
            signal_group(foreground, SIGHUP);
            signal_group(foreground, SIGCONT);
        }
        Ok(())
    }

    pub(super) fn set_foreground(&self, process: &Process, group: i32) -> Result {
        self.guard(SIGTTOU).map_err(|errno| if errno == EIO { ENOTTY } else { errno })?;
        let group = process.pid_meant(u32::try_from(group).map_err(|_| EINVAL)?);
        ensure(self.controls(process), ENOTTY)?;
        // A shell may name a child that has yet to move into its own group.
        let member = process::group_members(group).pop().or_else(|| process::find(group));
        ensure(member.ok_or(ESRCH)?.session_id() == process.session_id(), EPERM)?;
        self.control.borrow_mut().iter_mut().for_each(|control| control.foreground = group);
        Ok(())
    }

    /// Lets the running thread go on unless it is in the background, in which case its group gets
    /// `signal` and the call starts again afterwards.
    pub(super) fn guard(&self, signal: u32) -> Result {
        let Some(thread) = process::current() else { return Ok(()) };
        let (process, group) = (&thread.process, thread.process.group.get());
        if !self.controls(process) || self.foreground() == Some(group) {
            return Ok(());
        }
        if thread.signals.mask().contains(signal) || process.signals.action(signal).is_ignore() {
            return ensure(signal == SIGTTOU, EIO);
        }
        ensure(!process::is_orphaned(group), EIO)?;
        signal_group(group, signal);
        Err(ERESTART_IF_ASKED)
    }

    /// Ends the terminal's life, since its master has been closed.
    pub fn hang_up(&self) {
        self.is_hung_up.set(true);
        self.inode.change(|metadata| metadata.links = 0);
        self.queue(Side::Slave).wake();
        let Some(Control { session, foreground }) = self.control.take() else { return };
        session.attachment.replace(Attachment::Lost { foreground });
        if let Some(leader) = process::find(session.id) {
            leader.signal(Info::from_kernel(SIGHUP));
            leader.signal(Info::from_kernel(SIGCONT));
        }
    }

    /// Stops controlling any session, and returns the group that was in the foreground.
    fn detach(&self) -> Option<u32> {
        let Control { session, foreground } = self.control.take()?;
        session.attachment.take();
        Some(foreground)
    }
}
