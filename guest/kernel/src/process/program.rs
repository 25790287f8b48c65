//! Putting a new program into a process.

use frame::cpu::UserContext;

use super::{Credentials, Thread};
use crate::mm::Memory;
use crate::prelude::*;
use crate::sched;
use crate::vfs::Path;

/// The longest name that `ps` shows.
pub const MAX_NAME: usize = 15;

/// A program that is ready to run.
pub struct Program {
    pub memory: Rc<Memory>,
    pub entry: usize,
    pub stack_pointer: usize,
    pub executable: Path,
    pub name: Vec<u8>,
    pub credentials: Rc<Credentials>,
}

impl Thread {
    /// Replaces the process's program with one that has been loaded. This cannot fail.
    pub fn exec(self: &Rc<Self>, program: Program) {
        let process = &self.process;
        let mut others = process.threads();
        others.retain(|other| !Rc::ptr_eq(other, self));
        for other in &others {
            other.kill();
            other.unregister();
        }
        process.report_superseded(&others);
        self.trace_exec();
        self.task.unpin();
        self.release_memory();
        if self.tid() != process.pid {
            self.remove_from_tables();
            self.tid.set(process.pid);
            self.register();
        }
        self.memory.replace(program.memory);
        self.context.replace(UserContext::new(program.entry, program.stack_pointer));
        self.signals.clear_alternate_stack();
        self.name.replace(program.name.clone());

        process.unshare_descriptors();
        process.descriptors().close_for_exec();
        process.handler_sharers.leave();
        process.signals.reset_handlers();
        process.timers.delete_created();
        let is_readable = program.executable.ensure_permitted(&program.credentials, R_OK).is_ok();
        process.is_dumpable.set(is_readable && !program.credentials.is_elevated());
        process.caller.borrow_mut().credentials = program.credentials;
        process.executable.replace(Some(program.executable));
        process.name.replace(program.name);
        process.exit_signal.set(SIGCHLD);
        process.has_execed.set(true);
        process.queue.notify(sched::Events::empty());
    }
}
