//! Canonical mode: a line is edited, and the echo keeps the screen in step, until it is ended.

use super::output::{BACKSPACE, TAB_WIDTH};
use super::{BUFFER_SIZE, Discipline};
use crate::prelude::*;

/// The line that is being typed.
#[derive(Default)]
pub struct LineBuffer {
    pub bytes: Vec<u8>,
    /// Whether the next byte is taken as it is.
    pub is_quoting: bool,
    /// Whether `ECHOPRT` has opened a run of erased characters with a backslash.
    is_erasing: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Erasure {
    Character,
    Word,
    Line,
}

impl Discipline {
    /// Takes a byte that is neither a signal nor flow control.
    pub(super) fn edit(&mut self, byte: u8) {
        let settings = self.settings;
        let is_extension = |index| settings.has(IEXTEN) && settings.is(index, byte);
        if settings.is(VERASE, byte) {
            self.erase(Erasure::Character);
        } else if is_extension(VWERASE) {
            self.erase(Erasure::Word);
        } else if settings.is(VKILL, byte) {
            self.kill();
        } else if is_extension(VLNEXT) {
            self.draft.is_quoting = true;
            self.finish_erasing();
            if settings.has(ECHOCTL) {
                self.echo(&[b'^', BACKSPACE]);
            }
        } else if is_extension(VREPRINT) && settings.has(ECHO) {
            self.finish_erasing();
            self.echo_visibly(byte);
            self.echo(b"\n");
            self.draft.bytes.clone().into_iter().for_each(|byte| self.echo_visibly(byte));
        } else if byte == b'\n' {
            if settings.has(ECHO) || settings.has(ECHONL) {
                self.output.echo(&settings, b"\n");
            }
            self.end_line(Some(byte));
        } else if settings.is(VEOF, byte) {
            self.end_line(None);
        } else if settings.is(VEOL, byte) || is_extension(VEOL2) {
            self.echo_visibly(byte);
            self.end_line(Some(byte));
        } else {
            self.append(byte);
        }
    }

    /// Adds a byte that has no meaning. A full line keeps room for its end, and loses the rest.
    pub(super) fn append(&mut self, byte: u8) {
        self.finish_erasing();
        if self.draft.bytes.is_empty() && self.settings.has(ECHO) {
            self.output.cursor.line_start = self.output.cursor.column;
        }
        self.echo_visibly(byte);
        // With PARMRK this byte would begin the report of a parity error, so it is doubled.
        let count = if byte == 0xff && self.settings.has_input(PARMRK) { 2 } else { 1 };
        let bytes = &[byte; 2][..count];
        if !self.settings.is_canonical() {
            self.input.push(bytes);
        } else if self.draft.bytes.len() + count < BUFFER_SIZE {
            self.draft.bytes.extend(bytes);
        }
    }

    pub(super) fn end_line(&mut self, terminator: Option<u8>) {
        self.draft.bytes.extend(terminator);
        self.input.push_line(&self.draft.bytes, terminator.is_none());
        self.draft.bytes.clear();
    }

    pub(super) fn echo(&mut self, bytes: &[u8]) {
        if self.settings.has(ECHO) {
            self.output.echo(&self.settings, bytes);
        }
    }

    /// Echoes a byte, as `^X` if it is a control character and those are to be shown.
    pub(super) fn echo_visibly(&mut self, byte: u8) {
        if byte.is_ascii_control() && byte != b'\t' && self.settings.has(ECHO | ECHOCTL) {
            self.output.echo_measured(&self.settings, &[b'^', byte ^ 0x40]);
        } else {
            self.echo(&[byte]);
        }
    }

    fn kill(&mut self) {
        if self.settings.has(ECHO | ECHOE | ECHOK | ECHOKE) {
            self.erase(Erasure::Line);
        } else if !self.draft.bytes.is_empty() {
            self.draft.bytes.clear();
            self.finish_erasing();
            self.echo_visibly(self.settings.character(VKILL));
            if self.settings.has(ECHOK) {
                self.echo(b"\n");
            }
        }
    }

    fn erase(&mut self, erasure: Erasure) {
        let (settings, mut is_in_word) = (self.settings, false);
        while let Some(start) =
            self.draft.bytes.iter().rposition(|&byte| !settings.is_continuation(byte))
        {
            // The first byte of a UTF-8 character is nearly always a letter in Latin-1.
            let first = self.draft.bytes[start];
            let is_letter = first.is_ascii_alphanumeric()
                || first == b'_'
                || first >= 0xc0 && char::from(first).is_alphabetic();
            if erasure == Erasure::Word && is_in_word && !is_letter {
                break;
            }
            is_in_word |= is_letter;
            let character = self.draft.bytes.split_off(start);
            if settings.has(ECHO) {
                self.echo_erasure(&character, erasure);
            }
            if self.draft.bytes.is_empty() {
                self.finish_erasing();
            }
            if erasure == Erasure::Character {
                break;
            }
        }
    }

    fn echo_erasure(&mut self, character: &[u8], erasure: Erasure) {
        if self.settings.has(ECHOPRT) {
            if !core::mem::replace(&mut self.draft.is_erasing, true) {
                self.echo(b"\\");
            }
            character.iter().for_each(|&byte| self.echo_visibly(byte));
        } else if erasure == Erasure::Character && !self.settings.has(ECHOE) {
            self.echo_visibly(self.settings.character(VERASE));
        } else if character[0] == b'\t' {
            let mut runs = self.draft.bytes.rsplit(|&byte| byte == b'\t');
            let run = runs.next().unwrap_or_default();
            let start = if runs.next().is_some() { 0 } else { self.output.cursor.line_start };
            let column = start + run.iter().map(|&byte| self.width(byte)).sum::<usize>();
            self.output
                .echo_measured(&self.settings, &[BACKSPACE; TAB_WIDTH][column % TAB_WIDTH..]);
        } else {
            (0..self.width(character[0])).for_each(|_| self.echo(&[BACKSPACE, b' ', BACKSPACE]));
        }
    }

    /// How many columns the echo of `byte`, which is not a tab, has taken.
    fn width(&self, byte: u8) -> usize {
        if byte.is_ascii_control() {
            2 * usize::from(self.settings.has(ECHOCTL))
        } else {
            usize::from(!self.settings.is_continuation(byte))
        }
    }

    pub(super) fn finish_erasing(&mut self) {
        if self.settings.has(ECHO) && core::mem::take(&mut self.draft.is_erasing) {
            self.echo(b"/");
        }
    }
}
