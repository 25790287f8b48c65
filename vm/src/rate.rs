//! The limit on how fast a guest may send packets.
//!
//! Credit bounds a stream's bytes, but each packet is work for whoever owns the sandbox, however
//! little it carries. A guest that is over the limit stands still until it is within it again.

use std::time::{Duration, Instant};

/// The time that one packet costs: the limit is 100,000 a second.
pub const INTERVAL: Duration = Duration::from_micros(10);

/// How far a guest may get ahead: 10,000 packets.
pub const BURST: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(crate) struct RateLimit {
    /// When the packets so far will have been paid for.
    paid_at: Option<Instant>,
}

impl RateLimit {
    pub fn count(&mut self, packets: u32, now: Instant) {
        self.paid_at = Some(self.paid_at.map_or(now, |time| time.max(now)) + packets * INTERVAL);
    }

    /// When the guest may run again, unless it may now.
    pub fn held_until(&self, now: Instant) -> Option<Instant> {
        self.paid_at.filter(|&time| time > now + BURST).map(|time| time - BURST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_free_and_a_rest_earns_no_more_than_one() {
        let (mut limit, start) = (RateLimit::default(), Instant::now());
        for now in [start, start + Duration::from_secs(3600)] {
            limit.count(10_000, now);
            assert_eq!(limit.held_until(now), None);
            limit.count(100_000, now);
            let then = now + Duration::from_secs(1);
            assert_eq!([limit.held_until(now), limit.held_until(then)], [Some(then), None]);
        }
    }
}
