//! The time of each phase, on standard error, when `THAWBOX_TRACE` is set.

use std::fmt;
use std::io::Write;
use std::sync::LazyLock;
use std::time::Instant;

static EPOCH: LazyLock<Option<Instant>> = LazyLock::new(|| {
    std::env::var_os("THAWBOX_TRACE").filter(|on| !on.is_empty() && on != "0")?;
    Some(Instant::now())
});

/// Prints a line, with the time since the first.
pub fn line(text: fmt::Arguments) {
    if let Some(epoch) = *EPOCH {
        let line = format!("thawbox {:>8} us  {text}\n", epoch.elapsed().as_micros());
        // A trace that cannot be shown is no reason to fail.
        let _ = std::io::stderr().write_all(line.as_bytes());
    }
}

/// Runs `work`, and reports how long it took.
pub fn phase<T>(name: &str, work: impl FnOnce() -> T) -> T {
    if EPOCH.is_none() {
        return work();
    }
    let started = Instant::now();
    let result = work();
    line(format_args!("{name}: {} us", started.elapsed().as_micros()));
    result
}
