//! The numbers of devices.

/// A device's number, as `st_rdev` has it.
pub const fn number(major: u32, minor: u32) -> u32 {
    minor & 0xff | major << 8 | (minor & !0xff) << 12
}

/// The major and minor parts of a device's number.
pub const fn parts(number: u32) -> (u32, u32) {
    (number >> 8 & 0xfff, number & 0xff | number >> 12 & !0xff)
}
