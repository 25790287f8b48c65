//! The line discipline: what becomes of bytes between a terminal's two sides.
//!
//! Typed bytes wait in the backlog until the input has room, and only then get their meaning. So
//! each method that makes room or changes the settings ends by [processing the backlog](Discipline::process_backlog).

mod editing;
mod input;
mod output;
#[cfg(test)]
mod tests;

use self::editing::LineBuffer;
use self::input::Input;
use self::output::{Flow, Output};
use super::settings::Settings;
use crate::io::{ByteQueue, Sink, Source};
use crate::prelude::*;

/// The size of Linux's buffer for each side, and so of the longest line.
const BUFFER_SIZE: usize = 4096;
const BACKLOG_CAPACITY: usize = 16 * 1024;

#[derive(Default)]
pub struct Discipline {
    settings: Settings,
    backlog: ByteQueue,
    draft: LineBuffer,
    input: Input,
    output: Output,
    /// Whether nothing more will ever be typed.
    has_input_ended: bool,
    /// The signals that have been typed, for the owner to take and send.
    pub signals: Vec<u32>,
    /// In packet mode, the `TIOCPKT_` news that the master has yet to read.
    pub packet: Option<u32>,
}

/// The master's side.
impl Discipline {
    pub fn typing_room(&self) -> usize {
        BACKLOG_CAPACITY - self.backlog.len()
    }

    /// Types some of `source`.
    pub fn type_in(&mut self, source: &mut dyn Source) -> Result<usize> {
        let room = self.typing_room();
        ensure(room > 0, EAGAIN)?;
        self.backlog.fill_from(source, room).inspect(|_| self.process_backlog())
    }

    /// Lets reads find the end of the file once they have had all that was typed, in any mode.
    pub fn end_input(&mut self) {
        self.has_input_ended = true;
        self.process_backlog();
    }

    pub fn shown_bytes(&self) -> usize {
        self.output.len()
    }

    pub fn has_news(&self) -> bool {
        self.packet.is_some_and(|news| news != 0)
    }

    /// Reads what is shown. In packet mode a read gives the news, or else a zero and then the bytes.
    pub fn read_shown(&mut self, sink: &mut dyn Sink) -> Result<usize> {
        ensure(self.shown_bytes() > 0 || self.has_news(), EAGAIN)?;
        let Some(news) = self.packet else { return self.output.read(sink) };
        sink.put(&[news as u8])?;
        self.packet = Some(0);
        Ok(1 + if news == 0 { self.output.read(sink)? } else { 0 })
    }

    pub fn discard_shown(&mut self) {
        self.output.truncate(0);
    }

    pub fn discard_backlog(&mut self) {
        self.backlog = ByteQueue::default();
    }
}

/// The slave's side.
impl Discipline {
    pub fn settings(&self) -> Settings {
        self.settings
    }

    pub fn configure(&mut self, settings: Settings) {
        let old = core::mem::replace(&mut self.settings, settings);
        if (old.local ^ settings.local) & (ICANON | EXTPROC) != 0 {
            // What has been typed stays readable, whichever way the mode changes.
            let mut typed = core::mem::take(&mut self.input).flatten();
            typed.extend(core::mem::take(&mut self.draft).bytes);
            if settings.is_canonical() && !typed.is_empty() {
                let is_pushed = typed.pop_if(|last| *last == 0).is_some();
                self.input.push_line(&typed, is_pushed);
            } else {
                self.input.push(&typed);
            }
        }
        if !settings.has_input(IXON) {
            self.change_flow(Flow::Stopped, Flow::Running);
        }
        match (old.has_usual_flow_control(), settings.has_usual_flow_control()) {
            (false, true) => self.report(TIOCPKT_DOSTOP, TIOCPKT_NOSTOP),
            (true, false) => self.report(TIOCPKT_NOSTOP, TIOCPKT_DOSTOP),
            _ => {}
        }
        if old.has(EXTPROC) || settings.has(EXTPROC) {
            self.report(TIOCPKT_IOCTL, 0);
        }
        self.process_backlog();
    }

    pub fn readable_bytes(&self) -> usize {
        self.input.len()
    }

    /// Whether `poll` finds input.
    pub fn is_readable(&self) -> bool {
        let counts = !self.settings.is_canonical() && self.settings.character(VTIME) == 0;
        let wanted = if counts { self.settings.character(VMIN).max(1) } else { 1 };
        self.input.occupancy() >= wanted.into() || self.has_input_ended
    }

    /// Reads a line, or in non-canonical mode whatever there is.
    pub fn read(&mut self, sink: &mut dyn Sink) -> Result<usize> {
        if self.input.occupancy() == 0 {
            let is_zero = |index| self.settings.character(index) == 0;
            let never_waits = !self.settings.has(ICANON) && is_zero(VMIN) && is_zero(VTIME);
            return ensure(never_waits || self.has_input_ended, EAGAIN).map(|()| 0);
        }
        self.input.read(sink).inspect(|_| self.process_backlog())
    }

    pub fn is_writable(&self) -> bool {
        self.output.room() > 0
    }

    /// Shows some of `source`.
    pub fn write(&mut self, source: &mut dyn Source) -> Result<usize> {
        ensure(self.is_writable(), EAGAIN)?;
        let mut bytes = vec![0; source.remaining().min(self.output.room())];
        source.take(&mut bytes)?;
        self.output.write(&self.settings, &bytes);
        Ok(bytes.len())
    }

    /// Discards all that has been typed and not read.
    pub fn flush_input(&mut self) {
        self.discard_backlog();
        self.discard_processed();
    }

    /// Discards output, except what on Linux would have reached the master's buffer.
    pub fn flush_output(&mut self) {
        self.output.truncate(BUFFER_SIZE - 1);
        self.report(TIOCPKT_FLUSHWRITE, 0);
    }

    pub fn suspend_output(&mut self) {
        self.change_flow(Flow::Running, Flow::Suspended);
        self.output.flow = Flow::Suspended;
    }

    pub fn resume_output(&mut self) {
        self.change_flow(Flow::Suspended, Flow::Running);
    }

    /// Sends the master a character that asks it to stop or to start typing.
    pub fn send_flow_control(&mut self, byte: u8) {
        self.output.send_flow_control(byte);
    }
}

impl Discipline {
    /// Gives meaning to as much of the backlog as there is room for.
    fn process_backlog(&mut self) {
        // An overlong line goes on taking bytes, or nothing could ever end or erase it.
        while let Some(&byte) = self.backlog.as_slice().first()
            && let unread = self.input.occupancy()
            && (unread == 0 || unread + self.draft.bytes.len() < BUFFER_SIZE - 1)
        {
            self.backlog.consume(1);
            self.receive(byte);
        }
        if self.has_input_ended && self.backlog.is_empty() {
            if !self.draft.bytes.is_empty() {
                self.end_line(None);
            }
            // Nobody is left to type the start character.
            self.change_flow(Flow::Stopped, Flow::Running);
        }
        self.output.release_echo();
    }

    fn receive(&mut self, mut byte: u8) {
        let settings = self.settings;
        if settings.has_input(ISTRIP) {
            byte &= 0x7f;
        }
        if settings.has_input(IUCLC) && settings.has(IEXTEN) {
            byte.make_ascii_lowercase();
        }
        if settings.has(EXTPROC) {
            return self.input.push(&[byte]);
        }
        let is_quoted = core::mem::take(&mut self.draft.is_quoting);
        if !is_quoted && (self.take_flow_key(byte) || self.take_signal_key(byte)) {
            return;
        }
        if settings.has_input(IXON | IXANY) {
            self.change_flow(Flow::Stopped, Flow::Running);
        }
        let mapped = match byte {
            _ if is_quoted => return self.append(byte),
            b'\r' if settings.has_input(IGNCR) => return,
            b'\r' if settings.has_input(ICRNL) => b'\n',
            b'\n' if settings.has_input(INLCR) => b'\r',
            _ => byte,
        };
        if settings.is_canonical() {
            self.edit(mapped);
        } else if (byte, mapped) == (b'\r', b'\n') {
            self.echo(b"\n");
            self.input.push(b"\n");
        } else {
            self.append(mapped);
        }
    }

    fn take_flow_key(&mut self, byte: u8) -> bool {
        let is = |index| self.settings.has_input(IXON) && self.settings.is(index, byte);
        match (is(VSTART), is(VSTOP)) {
            (true, _) => self.change_flow(Flow::Stopped, Flow::Running),
            (_, true) => self.change_flow(Flow::Running, Flow::Stopped),
            _ => return false,
        }
        true
    }

    fn take_signal_key(&mut self, byte: u8) -> bool {
        let keys = [(VINTR, SIGINT), (VQUIT, SIGQUIT), (VSUSP, SIGTSTP)];
        let is = |index| self.settings.has(ISIG) && self.settings.is(index, byte);
        let Some((_, signal)) = keys.into_iter().find(|&(index, _)| is(index)) else {
            return false;
        };
        if !self.signals.contains(&signal) {
            self.signals.push(signal);
        }
        if !self.settings.has(NOFLSH) {
            self.discard_processed();
            self.output.discard_echo();
            self.flush_output();
        }
        self.change_flow(Flow::Stopped, Flow::Running);
        self.echo_visibly(byte);
        true
    }

    fn discard_processed(&mut self) {
        (self.input, self.draft) = Default::default();
        self.report(TIOCPKT_FLUSHREAD, 0);
    }

    /// Changes the flow if it is `from`.
    fn change_flow(&mut self, from: Flow, to: Flow) {
        if self.output.flow != from {
            return;
        }
        self.output.flow = to;
        if to == Flow::Running {
            self.report(TIOCPKT_START, TIOCPKT_STOP);
            self.output.release_echo();
        } else {
            self.report(TIOCPKT_STOP, TIOCPKT_START);
        }
    }

    /// In packet mode, adds `news` and withdraws what it makes `outdated`.
    fn report(&mut self, news: u32, outdated: u32) {
        self.packet = self.packet.map(|unread| unread & !outdated | news);
    }
}
