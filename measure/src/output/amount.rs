//! Figures as people read them: to three digits, each with its unit.

use crate::Unit;

/// A sample.
pub fn amount(value: u64, unit: Unit) -> String {
    match unit {
        Unit::Nanoseconds => time(value as f64),
        Unit::Bytes => scaled(value as f64, 1024.0, &["B", "KiB", "MiB", "GiB"], false),
    }
}

pub fn time(nanoseconds: f64) -> String {
    scaled(nanoseconds, 1000.0, &["ns", "µs", "ms", "s"], false)
}

/// A round time, for an axis.
pub fn round_time(nanoseconds: f64) -> String {
    scaled(nanoseconds, 1000.0, &["ns", "µs", "ms", "s"], true)
}

/// Runs a second, from the nanoseconds between one and the next.
pub fn rate(nanoseconds: f64) -> f64 {
    1e9 / nanoseconds.max(1.0)
}

/// A number of things, with a decimal only if there are few.
pub fn count(number: f64) -> String {
    let decimals = usize::from(number < 9.95 && number.fract() != 0.0);
    format!("{number:.decimals$}")
}

/// A round size, for a sweep.
pub fn round_size(bytes: f64) -> String {
    scaled(bytes, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB"], true)
}

fn scaled(mut value: f64, step: f64, units: &[&str], is_round: bool) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / step, unit + 1);
    }
    let decimals =
        if unit == 0 { 0 } else { usize::from(value < 99.95) + usize::from(value < 9.995) };
    let number = format!("{value:.decimals$}");
    let is_trimmed = is_round && decimals > 0;
    let number =
        if is_trimmed { number.trim_end_matches('0').trim_end_matches('.') } else { &number };
    format!("{number} {}", units[unit])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn three_digits_survive_rounding_up() {
        let times = [(7.0, "7 ns"), (999.6, "1.00 µs"), (9_996.0, "10.0 µs"), (2e12, "2000 s")];
        for (nanoseconds, text) in times {
            assert_eq!(time(nanoseconds), text);
        }
        assert_eq!(
            [round_time(1e7), round_time(1e8), round_time(25e5)],
            ["10 ms", "100 ms", "2.5 ms"]
        );
        assert_eq!([round_size(8589934592.0), amount(1 << 20, Unit::Bytes)], ["8 GiB", "1.00 MiB"]);
    }
}
