//! Load averages: how many threads have wanted the CPU over the last 1, 5 and 15 minutes.
//!
//! Linux samples that at a tick. There is none here, so each turn on the CPU adds its exact share.

/// The averages move every five seconds, as Linux's do.
const PERIOD: u64 = 5_000_000_000;

/// A load of one thread, in the fixed point of `sysinfo`.
pub const UNIT_LOAD: u64 = 1 << 16;

/// How much of each average is left after a period.
const DECAY: [u64; 3] = [60_296, 64_453, 65_173];

/// After this many periods of one load, no average remembers any other.
const MEMORY: u64 = 2500;

#[derive(Clone, Copy, Default)]
pub(super) struct Load {
    /// The number of the present period, counted on the monotonic clock.
    period: u64,
    /// The nanoseconds for which threads have wanted the CPU in it, together.
    demand: u64,
    pub averages: [u64; 3],
}

impl Load {
    /// `threads` wanted the CPU from `start` to `end`, and none did since the last such span.
    #[inline]
    pub fn add(&mut self, start: u64, end: u64, threads: usize) {
        if end < (self.period + 1) * PERIOD {
            self.demand += (end - start).min(PERIOD) * threads as u64;
        } else {
            self.add_across_periods(start, end, threads as u64);
        }
    }

    #[cold]
    fn add_across_periods(&mut self, start: u64, end: u64, threads: u64) {
        self.period = self.period.max((end / PERIOD).saturating_sub(MEMORY));
        loop {
            let (first, last) = (self.period * PERIOD, (self.period + 1) * PERIOD);
            self.demand += end.min(last).saturating_sub(start.max(first)) * threads;
            if end < last {
                return;
            }
            let load = core::mem::take(&mut self.demand) / (PERIOD / UNIT_LOAD);
            for (average, decay) in self.averages.iter_mut().zip(DECAY) {
                *average = (*average * decay + load * (UNIT_LOAD - decay)) / UNIT_LOAD;
            }
            self.period += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn averages_follow_the_load_however_it_is_cut_up_and_decay_when_it_ends() {
        let minute = 12 * PERIOD;
        let hundredths = |load: Load| load.averages.map(|average| average * 100 / UNIT_LOAD);
        let (mut whole, mut pieces) = (Load::default(), Load::default());
        whole.add(0, minute, 2);
        (0..1000).for_each(|step| pieces.add(step * minute / 1000, (step + 1) * minute / 1000, 2));
        // Twice 1 - e^-1, 1 - e^-0.2 and 1 - e^-(1/15).
        assert_eq!([hundredths(whole), hundredths(pieces)], [[126, 36, 12]; 2]);
        whole.add(2 * minute, 2 * minute, 0);
        assert_eq!(hundredths(whole), [46, 29, 12]);
        whole.add(u64::MAX / 2, u64::MAX / 2, 0);
        assert_eq!(whole.averages, [0; 3]);
    }
}
