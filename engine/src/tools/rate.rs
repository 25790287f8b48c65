//! A limit on calls that holds across processes.
//!
//! Its file has the number of calls so far, and then the times of the latest ones in a ring. A call
//! may go ahead if the `count`th before it is a whole period old. So no window of that length ever
//! holds more, and a burst is not followed by a trickle as with a token bucket.

use std::fmt;
use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::{Code, Refusal};
use crate::{Error, Result};

pub(super) type SharedRates =
    Arc<dyn Fn(&str, u32, Duration) -> io::Result<Option<Duration>> + Send + Sync>;

/// At most so many calls in any period, by all who use the same file.
#[derive(Clone, Debug)]
pub struct Rate {
    count: u32,
    period: Duration,
    file: PathBuf,
}

impl Rate {
    /// The highest count.
    pub const MAX_COUNT: u32 = 100_000;

    /// `file` is made when it is first needed, with its folder. It must be on a local file system.
    pub fn new(count: u32, period: Duration, file: impl Into<PathBuf>) -> Result<Self> {
        if !(1..=Self::MAX_COUNT).contains(&count) || period.is_zero() {
            let most = Self::MAX_COUNT;
            return Err(Error::InvalidInput(format!("a rate is 1 to {most} calls in some time")));
        }
        Ok(Self { count, period, file: file.into() })
    }

    pub(super) fn take(&self, tool: &str, shared: Option<&SharedRates>) -> Result<(), Refusal> {
        let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let wait = shared.map_or(Ok(None), |take| take(tool, self.count, self.period));
        match wait.and_then(|wait| if wait.is_some() { Ok(wait) } else { self.take_at(now) }) {
            Ok(None) => Ok(()),
            Ok(Some(wait)) => {
                let message = format!("its rate of {self} is used up");
                Err(Refusal::new(Code::RateLimited, message).retry_after(wait))
            }
            Err(cause) => Err(Refusal::new(
                Code::Unavailable,
                format!("the host cannot keep its rate: {cause}"),
            )),
        }
    }

    /// Counts a call, or else says how long it must wait.
    pub(super) fn take_at(&self, now: impl FnOnce() -> Duration) -> io::Result<Option<Duration>> {
        let mut folders = self.file.parent().into_iter();
        folders.try_for_each(|it| DirBuilder::new().recursive(true).mode(0o700).create(it))?;
        let mut options = File::options();
        let file = options.read(true).write(true).create(true).mode(0o600).open(&self.file)?;
        while let Err(cause) = file.lock() {
            if cause.kind() != io::ErrorKind::Interrupted {
                return Err(cause);
            }
        }
        let read = |word: u64| {
            let mut bytes = [0; 8];
            file.read_at(&mut bytes, word * 8).map(|_| u64::from_le_bytes(bytes))
        };
        let write = |word: u64, value: u64| file.write_all_at(&value.to_le_bytes(), word * 8);
        let slot = |call: u64| 1 + call % u64::from(Self::MAX_COUNT);

        let (now, calls) = (now().as_micros() as u64, read(0)?);
        if let Some(oldest) = calls.checked_sub(self.count.into()) {
            let then = read(slot(oldest))?;
            if then > now {
                // The clock has been set back. That must not shut the tool for more than a period.
                for call in oldest..calls {
                    write(slot(call), read(slot(call))?.min(now))?;
                }
            }
            let wait = self.period.saturating_sub(Duration::from_micros(now.saturating_sub(then)));
            if !wait.is_zero() {
                return Ok(Some(wait));
            }
        }
        write(slot(calls), now).and_then(|()| write(0, calls.wrapping_add(1))).map(|()| None)
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(1.0, "s"), (60.0, "min"), (3600.0, "h"), (86_400.0, "day")];
        match units.iter().find(|(seconds, _)| *seconds == self.period.as_secs_f64()) {
            Some((_, unit)) => write!(f, "{}/{unit}", self.count),
            None => write!(f, "{}/{}s", self.count, self.period.as_secs_f64()),
        }
    }
}
