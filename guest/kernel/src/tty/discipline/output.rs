//! What the terminal shows: programs' output and the echo, on their way to the master.

use super::BUFFER_SIZE;
use crate::io::{ByteQueue, Sink};
use crate::prelude::*;
use crate::tty::settings::Settings;

const CAPACITY: usize = 64 * 1024;
pub const TAB_WIDTH: usize = 8;
pub const BACKSPACE: u8 = 8;

/// Whether programs may write.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Flow {
    #[default]
    Running,
    /// By the stop character.
    Stopped,
    /// By `tcflow`, which no key undoes.
    Suspended,
}

#[derive(Default)]
pub struct Output {
    bytes: ByteQueue,
    /// Echo is kept apart until its batch of input is done and the flow is running.
    echo: Vec<u8>,
    pub flow: Flow,
    pub cursor: Cursor,
}

/// Where the terminal's cursor is thought to be, for tabs.
#[derive(Default)]
pub struct Cursor {
    pub column: usize,
    /// Where the line that is being edited began.
    pub line_start: usize,
}

impl Output {
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// How many bytes a program may write now.
    pub fn room(&self) -> usize {
        if self.flow == Flow::Running { CAPACITY.saturating_sub(self.len()) } else { 0 }
    }

    pub fn read(&mut self, sink: &mut dyn Sink) -> Result<usize> {
        self.bytes.drain_into(sink)
    }

    pub fn write(&mut self, settings: &Settings, bytes: &[u8]) {
        if !settings.has_output(OPOST) {
            return self.bytes.push(bytes);
        }
        let mut shown = Vec::with_capacity(bytes.len() + bytes.len() / 16);
        bytes.iter().for_each(|&byte| self.cursor.show(settings, byte, &mut shown));
        self.bytes.push(&shown);
    }

    /// Sends a flow-control character, whatever the state of the flow.
    pub fn send_flow_control(&mut self, byte: u8) {
        if self.len() < CAPACITY {
            self.bytes.push(&[byte]);
        }
    }

    /// Echoes `bytes`. Typing never waits for the echo, so what does not fit is lost.
    pub fn echo(&mut self, settings: &Settings, bytes: &[u8]) {
        if self.len() + self.echo.len() >= CAPACITY + BUFFER_SIZE {
            return;
        }
        if settings.has_output(OPOST) {
            bytes.iter().for_each(|&byte| self.cursor.show(settings, byte, &mut self.echo));
        } else {
            self.echo.extend(bytes);
        }
    }

    /// Echoes `bytes` and follows the cursor even with output processing off, as Linux does for
    /// the echoes whose width it knows.
    pub fn echo_measured(&mut self, settings: &Settings, bytes: &[u8]) {
        let mut settings = *settings;
        settings.output = OPOST;
        self.echo(&settings, bytes);
    }

    pub fn release_echo(&mut self) {
        if self.flow == Flow::Running {
            self.bytes.push(&core::mem::take(&mut self.echo));
        }
    }

    pub fn discard_echo(&mut self) {
        self.echo.clear();
    }

    /// Discards all but the oldest `kept` bytes.
    pub fn truncate(&mut self, kept: usize) {
        let old = core::mem::take(&mut self.bytes);
        self.bytes.push(&old.as_slice()[..kept.min(old.len())]);
    }
}

impl Cursor {
    /// Appends to `shown` what output processing makes of `byte`, and follows it.
    fn show(&mut self, settings: &Settings, byte: u8, shown: &mut Vec<u8>) {
        let has = |mode| settings.has_output(mode);
        match byte {
            b'\n' => {
                if has(ONLCR) || has(ONLRET) {
                    self.column = 0;
                }
                self.line_start = self.column;
                shown.extend(has(ONLCR).then_some(b'\r'));
                shown.push(byte);
            }
            b'\r' if has(ONOCR) && self.column == 0 => {}
            b'\r' => {
                if !has(OCRNL) || has(ONLRET) {
                    *self = Self::default();
                }
                shown.push(if has(OCRNL) { b'\n' } else { byte });
            }
            b'\t' => {
                let width = TAB_WIDTH - self.column % TAB_WIDTH;
                self.column += width;
                shown.extend(if has(XTABS) { &[b' '; TAB_WIDTH][..width] } else { b"\t" });
            }
            BACKSPACE => {
                self.column = self.column.saturating_sub(1);
                shown.push(byte);
            }
            _ => {
                self.column +=
                    usize::from(!byte.is_ascii_control() && !settings.is_continuation(byte));
                shown.push(if has(OLCUC) { byte.to_ascii_uppercase() } else { byte });
            }
        }
    }
}
