//! The requests that a terminal answers. Most act on the slave, whichever side is asked.

use linux_raw_sys::ioctl::*;

use super::discipline::Discipline;
use super::end::End;
use super::settings::Settings;
use super::terminal::Side;
use crate::prelude::*;
use crate::process::Thread;
use crate::sched::Events;
use crate::vfs::FileOps;

/// The only line discipline.
const N_TTY: u32 = 0;

impl End {
    pub fn answer(&self, thread: &Thread, request: u32, argument: usize) -> Result<usize> {
        let (terminal, process, value) = (&self.terminal, &thread.process, argument as u32);
        ensure(!terminal.is_hung_up.get(), if request == TIOCSPGRP { ENOTTY } else { EIO })?;
        let is_master = self.side == Side::Master;
        let give = |number: u32| thread.write(argument, &number);
        let is_set = || thread.read::<u32>(argument).map(|flag| flag != 0);
        let is_privileged = || process.credentials().can(CAP_SYS_ADMIN);
        match request {
            TCGETS | TCGETS2 => {
                let settings = terminal.discipline.borrow().settings();
                thread.write(argument, &settings.as_bytes()[..settings_size(request)])
            }
            TCGETA => {
                let settings = terminal.discipline.borrow().settings();
                thread.write(argument, &settings.to_old())
            }
            TCSETS | TCSETSW | TCSETSF | TCSETS2 | TCSETSW2 | TCSETSF2 | TCSETA | TCSETAW
            | TCSETAF => self.configure(thread, request, argument),
            TIOCGWINSZ => thread.write(argument, &terminal.size.get()),
            TIOCSWINSZ => thread.read(argument).map(|size| terminal.resize(size)),
            TIOCGETD => give(N_TTY),
            TIOCSETD => self.guard().and_then(|()| ensure(!is_set()?, EINVAL)),

            TCFLSH => self.flush(value),
            TCXONC => self.control_flow(value),
            // With no wire there is no break to send, and nothing is ever on its way out.
            TCSBRK | TCSBRKP | TIOCSBRK | TIOCCBRK => self.guard(),
            TIOCOUTQ => give(0),
            TIOCSTI if !is_privileged() => Err(EIO),
            TIOCSTI => thread.read(argument).map(|byte| self.receive(self.side, byte)),

            TIOCSCTTY => terminal.attach(process, value == 1 && is_privileged()),
            TIOCNOTTY if !is_master => terminal.release(process),
            TIOCGPGRP | TIOCGSID if !is_master && !terminal.controls(process) => Err(ENOTTY),
            TIOCGPGRP => give(process.pid_shown(terminal.foreground().unwrap_or(0))),
            TIOCGSID => give(process.pid_shown(terminal.session_id().ok_or(ENOTTY)?)),
            TIOCSPGRP => terminal.set_foreground(process, thread.read(argument)?),

            TIOCGDEV => give(terminal.device()),
            TIOCGEXCL => give(terminal.is_exclusive.get().into()),
            TIOCEXCL | TIOCNXCL => {
                terminal.is_exclusive.set(request == TIOCEXCL);
                Ok(())
            }

            TIOCGPTPEER if is_master => {
                terminal.inode.ensure_permitted(&process.credentials(), R_OK | W_OK)?;
                let slave = terminal.inode.clone().open(value)?;
                return thread.install(slave, value).map(|fd| fd as usize);
            }
            TIOCGPTPEER => Err(EIO),
            _ if !is_master => Err(ENOTTY),
            TIOCGPTN => give(terminal.index),
            TIOCGPTLCK => give(terminal.is_locked.get().into()),
            TIOCSPTLCK => is_set().map(|flag| terminal.is_locked.set(flag)),
            TIOCGPKT => give(terminal.discipline.borrow().packet.is_some().into()),
            TIOCPKT => is_set().map(|flag| {
                let packet = &mut terminal.discipline.borrow_mut().packet;
                *packet = flag.then_some(packet.unwrap_or(0));
            }),
            TIOCSIG => ensure(matches!(value, SIGINT | SIGQUIT | SIGTSTP), EINVAL)
                .map(|()| terminal.signal_foreground(value)),
            _ => Err(ENOTTY),
        }
        .map(|()| 0)
    }

    /// Keeps the background from changing the slave. A master is nobody's controlling terminal.
    fn guard(&self) -> Result {
        if self.side == Side::Slave { self.terminal.guard(SIGTTOU) } else { Ok(()) }
    }

    fn configure(&self, thread: &Thread, request: u32, address: usize) -> Result {
        self.terminal.guard(SIGTTOU)?;
        let mut settings = self.terminal.discipline.borrow().settings();
        if matches!(request, TCSETA | TCSETAW | TCSETAF) {
            settings.take_old(&thread.read(address)?);
        } else {
            let given = &mut settings.as_mut_bytes()[..settings_size(request)];
            thread.memory().read_bytes(address, given)?;
        }
        self.terminal.operate(|discipline| {
            if matches!(request, TCSETSF | TCSETSF2 | TCSETAF) {
                discipline.flush_input();
            }
            discipline.configure(settings.normalised());
        });
        // A reader may now have nothing to wait for.
        self.terminal.queue(Side::Slave).notify(Events::empty());
        Ok(())
    }

    fn flush(&self, which: u32) -> Result {
        self.guard()?;
        ensure(matches!(which, TCIFLUSH | TCOFLUSH | TCIOFLUSH), EINVAL)?;
        let [input, output]: [fn(&mut Discipline); 2] = match self.side {
            Side::Master => [Discipline::discard_shown, Discipline::discard_backlog],
            Side::Slave => [Discipline::flush_input, Discipline::flush_output],
        };
        if which != TCOFLUSH {
            self.terminal.operate(input);
        }
        if which != TCIFLUSH {
            self.terminal.operate(output);
        }
        Ok(())
    }

    fn control_flow(&self, action: u32) -> Result {
        self.guard()?;
        let terminal = &self.terminal;
        match (action, self.side) {
            (TCOOFF, Side::Slave) => terminal.operate(Discipline::suspend_output),
            (TCOON, Side::Slave) => terminal.operate(Discipline::resume_output),
            (TCOOFF | TCOON, Side::Master) => {
                terminal.is_typing_suspended.set(action == TCOOFF);
                terminal.queue(Side::Master).notify(self.poll() & Events::WRITABLE);
            }
            (TCIOFF | TCION, side) => {
                let index = if action == TCIOFF { VSTOP } else { VSTART };
                let byte = terminal.discipline.borrow().settings().character(index);
                if byte != 0 {
                    self.receive(
                        if side == Side::Slave { Side::Master } else { Side::Slave },
                        byte,
                    );
                }
            }
            _ => return Err(EINVAL),
        }
        Ok(())
    }

    /// Has `byte` arrive at `side`. As on a wire, it is lost if there is no room.
    fn receive(&self, side: Side, byte: u8) {
        self.terminal.operate(|discipline| match side {
            Side::Master => discipline.send_flow_control(byte),
            Side::Slave => drop(discipline.type_in(&mut &[byte][..])),
        });
    }
}

fn settings_size(request: u32) -> usize {
    let has_speeds = matches!(request, TCGETS2 | TCSETS2 | TCSETSW2 | TCSETSF2);
    if has_speeds { size_of::<Settings>() } else { Settings::SIZE_WITHOUT_SPEEDS }
}
