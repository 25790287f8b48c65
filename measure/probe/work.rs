//! What the probe and its caller agree on.

/// How often the probe measures each cost in one run.
pub const REPEATS: u64 = 3;

/// The steps that make one "computation".
pub const STEPS: u64 = 1_000_000;

/// A chain of multiplications and shifts that touches no memory and cannot be shortened.
pub fn compute(steps: u64) -> u64 {
    (0..steps).fold(1_u64, |x, step| (x ^ (x >> 29)).wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ step)
}
