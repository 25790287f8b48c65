//! A terminal's modes and special characters.

use crate::prelude::*;

/// The speeds that the `B` constants stand for, without and with `CBAUDEX`.
const SPEEDS: [u32; 16] =
    [0, 50, 75, 110, 134, 150, 200, 300, 600, 1200, 1800, 2400, 4800, 9600, 19200, 38400];
const HIGH_SPEEDS: [u32; 15] = [
    57_600, 115_200, 230_400, 460_800, 500_000, 576_000, 921_600, 1_000_000, 1_152_000, 1_500_000,
    2_000_000, 2_500_000, 3_000_000, 3_500_000, 4_000_000,
];

/// `struct termios2`, which is `struct termios` and then the speeds.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Settings {
    pub input: u32,
    pub output: u32,
    pub control: u32,
    pub local: u32,
    discipline: u8,
    pub characters: [u8; NCCS as usize],
    input_speed: u32,
    output_speed: u32,
}

/// `struct termio`: the low halves of the modes, and the first special characters.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct OldSettings {
    modes: [u16; 4],
    discipline: u8,
    characters: [u8; 8],
    _padding: u8,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            input: ICRNL | IXON,
            output: OPOST | ONLCR,
            control: B38400 | CS8 | CREAD,
            local: ISIG | ICANON | ECHO | ECHOE | ECHOK | ECHOCTL | ECHOKE | IEXTEN,
            discipline: 0,
            characters: *b"\x03\x1c\x7f\x15\x04\0\x01\0\x11\x13\x1a\0\x12\x0f\x17\x16\0\0\0",
            input_speed: 38400,
            output_speed: 38400,
        }
    }
}

impl Settings {
    /// The size of `struct termios`.
    pub const SIZE_WITHOUT_SPEEDS: usize = core::mem::offset_of!(Self, input_speed);

    pub fn to_old(self) -> OldSettings {
        let modes = [self.input, self.output, self.control, self.local].map(|modes| modes as u16);
        let characters = core::array::from_fn(|index| self.characters[index]);
        OldSettings { modes, discipline: self.discipline, characters, _padding: 0 }
    }

    pub fn take_old(&mut self, old: &OldSettings) {
        let all = [&mut self.input, &mut self.output, &mut self.control, &mut self.local];
        for (modes, low) in all.into_iter().zip(old.modes) {
            *modes = *modes & !0xffff | u32::from(low);
        }
        self.discipline = old.discipline;
        self.characters[..old.characters.len()].copy_from_slice(&old.characters);
    }

    /// Whether all of these input modes are on.
    pub fn has_input(&self, modes: u32) -> bool {
        self.input & modes == modes
    }

    /// Whether all of these output modes are on.
    pub fn has_output(&self, modes: u32) -> bool {
        self.output & modes == modes
    }

    /// Whether all of these local modes are on.
    pub fn has(&self, modes: u32) -> bool {
        self.local & modes == modes
    }

    /// Whether input is edited and read in lines. With `EXTPROC` the master does the editing.
    pub fn is_canonical(&self) -> bool {
        self.has(ICANON) && !self.has(EXTPROC)
    }

    pub fn character(&self, index: u32) -> u8 {
        self.characters[index as usize]
    }

    /// Whether `byte` is the special character at `index`. Zero turns one off.
    pub fn is(&self, index: u32, byte: u8) -> bool {
        byte != 0 && self.character(index) == byte
    }

    /// Whether `byte` goes on with a character that has begun, and so takes no column.
    pub fn is_continuation(&self, byte: u8) -> bool {
        self.has_input(IUTF8) && byte & 0xc0 == 0x80
    }

    /// Whether Ctrl-S and Ctrl-Q control the flow, so that the master could act on them itself.
    pub fn has_usual_flow_control(&self) -> bool {
        self.has_input(IXON) && self.is(VSTOP, 0x13) && self.is(VSTART, 0x11)
    }

    /// What a pseudo-terminal makes of the settings: it has no wire, so its bytes are always whole.
    pub fn normalised(mut self) -> Self {
        self.control = self.control & !(CSIZE | PARENB) | CS8 | CREAD;
        let speed = |code: u32, other| match code {
            BOTHER => other,
            _ if code & CBAUDEX == 0 => SPEEDS[code as usize],
            _ => HIGH_SPEEDS[(code & !CBAUDEX) as usize - 1],
        };
        self.output_speed = speed(self.control & CBAUD, self.output_speed);
        self.input_speed = match self.control >> IBSHIFT & CBAUD {
            B0 => self.output_speed,
            code => speed(code, self.input_speed),
        };
        self
    }
}
