//! Sizes, durations and rates, as they are written in options, jobs and policies.
//!
//! A parser's error says how to write the value, and never quotes it.

#![forbid(unsafe_code)]

use std::time::Duration;

use serde::{Serialize, Serializer};

type Parsed<T> = Result<T, &'static str>;

/// A limit on time, or none.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limit(pub Option<Duration>);

impl Serialize for Limit {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // Zero would mean no limit.
        serializer.serialize_f64(self.0.map_or(0.0, |limit| limit.as_secs_f64().max(1e-9)))
    }
}

/// `512M`, `2GiB`, `1.5g` or a number of bytes. Every unit is a power of 1024, as for Docker.
pub fn size(text: &str) -> Parsed<u64> {
    const USAGE: &str = "write a size such as 512M or 2GiB";
    let (number, unit) = leading_number(text).ok_or(USAGE)?;
    let power = match unit.trim_start().to_ascii_lowercase().as_str() {
        "" | "b" => 0,
        "k" | "kb" | "ki" | "kib" => 1,
        "m" | "mb" | "mi" | "mib" => 2,
        "g" | "gb" | "gi" | "gib" => 3,
        "t" | "tb" | "ti" | "tib" => 4,
        _ => return Err(USAGE),
    };
    let bytes = number * 1024_f64.powi(power);
    if bytes < u64::MAX as f64 { Ok(bytes as u64) } else { Err("it is too large") }
}

/// `500ms`, `1h30m` or a number of seconds. Zero lifts the limit.
pub fn limit(text: &str) -> Parsed<Limit> {
    const USAGE: &str = "write a duration such as 500ms, 30s or 8h, or 0 for no limit";
    let (mut seconds, mut rest) = (0.0, text);
    loop {
        let (number, after) = leading_number(rest).ok_or(USAGE)?;
        let (unit, after) = after.split_at(after.find(is_numeral).unwrap_or(after.len()));
        seconds += number
            * match unit {
                "" if rest == text => 1.0,
                "ms" => 0.001,
                "s" => 1.0,
                "m" | "min" => 60.0,
                "h" => 3600.0,
                "d" => 86_400.0,
                _ => return Err(USAGE),
            };
        rest = after;
        if rest.is_empty() {
            let duration = Duration::try_from_secs_f64(seconds).map_err(|_| "it is too long")?;
            return Ok(Limit((seconds > 0.0).then_some(duration)));
        }
    }
}

/// `10/min`, or `5/30s`.
pub fn rate(text: &str) -> Parsed<(u32, Duration)> {
    let read = || {
        let (count, period) = text.split_once('/')?;
        let seconds = match period.trim() {
            "s" | "sec" | "second" => 1,
            "m" | "min" | "minute" => 60,
            "h" | "hr" | "hour" => 3600,
            "d" | "day" => 86_400,
            other => return Some((count.trim().parse().ok()?, limit(other).ok()?.0?)),
        };
        Some((count.trim().parse().ok()?, Duration::from_secs(seconds)))
    };
    read().ok_or("write a rate such as \"10/min\", \"100/day\" or \"5/30s\"")
}

fn is_numeral(letter: char) -> bool {
    letter.is_ascii_digit() || letter == '.'
}

fn leading_number(text: &str) -> Option<(f64, &str)> {
    let (number, rest) =
        text.split_at(text.find(|letter| !is_numeral(letter)).unwrap_or(text.len()));
    Some((number.parse().ok()?, rest))
}

/// A size for people, in a form that [`size`] reads.
pub fn show_size(bytes: u64) -> String {
    let units = [(30, "G"), (20, "M"), (10, "K")];
    let (shift, unit) = units.into_iter().find(|(shift, _)| bytes >> shift > 0).unwrap_or((0, "B"));
    let number = format!("{:.1}", bytes as f64 / f64::from(1 << shift));
    format!("{}{unit}", number.trim_end_matches(".0"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes() {
        for (text, bytes) in
            [("0", 0), ("17", 17), ("512M", 512 << 20), ("2GiB", 2 << 30), ("1.5kb", 1536)]
        {
            assert_eq!(size(text), Ok(bytes));
            assert_eq!(size(&show_size(bytes)), Ok(bytes));
        }
        for text in ["", "M", "-1", "1e3", "1.2.3G", "5X", "inf", "99999999999T", "５"] {
            assert!(size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn durations() {
        for (text, ms) in [("500ms", 500), ("1.5", 1500), ("1h30m", 5_400_000), ("8h", 28_800_000)]
        {
            assert_eq!(limit(text), Ok(Limit(Some(Duration::from_millis(ms)))));
        }
        assert_eq!([limit("0"), limit("0s")], [Ok(Limit(None)); 2]);
        assert_eq!(limit("0.0000000001s"), Ok(Limit(Some(Duration::ZERO))));
        for text in ["", "s", "-1s", "1h30", "5 years", "nan", &"9".repeat(400)] {
            assert!(limit(text).is_err(), "{text}");
        }
    }
}
