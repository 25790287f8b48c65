//! A job's terminal, whose master is the host.

use super::devices;
use super::discipline::Discipline;
use super::terminal::{Side, Terminal, WindowSize};
use crate::io::Source;
use crate::prelude::*;
use crate::sched::WaitQueue;
use crate::vfs::{File, FileOps};

/// A terminal whose master is split in two, so that each half can be closed as a pipe's end can.
pub struct Console {
    pub terminal: Rc<Terminal>,
    /// The job's standard input, output and error.
    pub slave: Rc<File>,
    /// Takes what is typed. Once it is closed, reads find the end of the file.
    pub keyboard: Rc<File>,
    /// Gives what is shown. Closing it hangs up.
    pub screen: Rc<File>,
}

impl Console {
    /// Makes a terminal that belongs to the user `owner`.
    pub fn open(owner: u32, size: WindowSize) -> Result<Self> {
        let master = devices::create()?;
        let terminal = master.terminal.clone();
        terminal.inode.change(|metadata| metadata.uid = owner);
        terminal.is_locked.set(false);
        terminal.size.set(size);
        // The host counts as a slave, since the job may close every file and then open `/dev/tty`.
        terminal.slaves.set(Some(1));
        terminal.operate(|discipline| {
            let mut settings = discipline.settings();
            settings.input |= IUTF8;
            discipline.configure(settings);
        });
        Ok(Self {
            slave: terminal.inode.clone().open(O_RDWR | O_NOCTTY)?,
            keyboard: File::anonymous("[keyboard]", Keyboard(terminal.clone()), 0),
            screen: File::anonymous("[screen]", master, 0),
            terminal,
        })
    }
}

struct Keyboard(Rc<Terminal>);

impl FileOps for Keyboard {
    fn write(&self, _: u64, source: &mut dyn Source) -> Result<usize> {
        ensure(!self.0.is_hung_up.get(), EIO)?;
        self.0.operate(|discipline| discipline.type_in(source))
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(self.0.queue(Side::Master))
    }
}

impl Drop for Keyboard {
    fn drop(&mut self) {
        self.0.operate(Discipline::end_input);
    }
}
