//! What a lasting sandbox has used over time, and whether anyone is using it.

use std::time::{Duration, Instant, SystemTime};

use thawbox::PresentUse;

use super::Lasting;
use crate::lock;

/// The most samples that are kept. Past that the older ones thin out, so all its life is covered.
const MOST_SAMPLES: usize = 720;

/// The least time between two samples that are kept, and over which the CPU's share is taken.
const SPACING: Duration = Duration::from_secs(1);

/// A guest that takes less than this of the CPU, and of new memory, is doing nothing much.
const QUIET_SHARE: f64 = 0.1;
const QUIET_GROWTH: u64 = 4 << 20;

#[derive(Clone, Copy)]
pub struct Sample {
    pub time: SystemTime,
    /// From 0 to 1, since the sample before.
    pub cpu_share: f64,
    pub memory: u64,
    pub disk: u64,
    /// Since it was last started or resumed.
    cpu_time: Duration,
}

pub struct Activity {
    samples: Vec<Sample>,
    last_request: Instant,
    /// It is being paused to make room, so a request must wait for that, and then resume it.
    is_being_evicted: bool,
}

/// Keeps requests from a sandbox's guest, until it is dropped.
pub struct Eviction<'a>(&'a Lasting);

impl Sample {
    fn of_nothing(time: SystemTime) -> Self {
        Self { time, cpu_share: 0.0, memory: 0, disk: 0, cpu_time: Duration::ZERO }
    }
}

impl Default for Activity {
    fn default() -> Self {
        Self { samples: Vec::new(), last_request: Instant::now(), is_being_evicted: false }
    }
}

impl Activity {
    /// Says whether it was kept.
    fn add(&mut self, sample: Sample) -> bool {
        let is_due = self.samples.last().is_none_or(|last| is_well_before(last, sample.time));
        if is_due && self.samples.len() == MOST_SAMPLES {
            let mut stays = (0..).map(|index| index % 2 == 0 || index >= MOST_SAMPLES / 2);
            self.samples.retain(|_| stays.next() == Some(true));
        }
        self.samples.extend(is_due.then_some(sample));
        is_due
    }
}

fn is_well_before(sample: &Sample, time: SystemTime) -> bool {
    // The clock may have been set back.
    !time.duration_since(sample.time).is_ok_and(|gap| gap < SPACING)
}

impl Lasting {
    /// Takes a sample, if it runs. It blocks for a moment.
    pub fn take_sample(&self) {
        self.measure().inspect(|(_, now)| _ = lock(&self.activity).add(*now));
    }

    /// All samples so far, the oldest first. If it runs, the last is of this moment.
    pub fn samples(&self) -> Vec<Sample> {
        let (now, mut activity) = (self.measure(), lock(&self.activity));
        let unkept = now.map(|(_, now)| now).filter(|&now| !activity.add(now));
        activity.samples.iter().copied().chain(unkept).collect()
    }

    /// Whether it runs, and has done nothing much since its last sample.
    pub fn is_quiet(&self) -> bool {
        self.measure().is_some_and(|(before, now)| {
            now.cpu_share < QUIET_SHARE && now.memory < before.memory + QUIET_GROWTH
        })
    }

    /// A sample of this moment, after the one that it is compared with.
    fn measure(&self) -> Option<(Sample, Sample)> {
        let (guest, since) = self.guest().zip(self.running_since())?;
        let (used, time) = (guest.sandbox.present_use(), SystemTime::now());
        let earlier =
            lock(&self.activity).samples.iter().copied().rfind(|it| is_well_before(it, time));
        let before = earlier.filter(|it| it.time >= since).unwrap_or(Sample::of_nothing(since));
        let gap =
            time.duration_since(before.time).unwrap_or_default().max(Duration::from_millis(1));
        let cpu_share = used.cpu_time.saturating_sub(before.cpu_time).div_duration_f64(gap);
        let PresentUse { cpu_time, memory, disk, .. } = used;
        Some((before, Sample { time, cpu_share, memory, disk, cpu_time }))
    }

    pub fn last_request(&self) -> Instant {
        lock(&self.activity).last_request
    }

    /// Returns false if the request must not use the guest that runs now.
    pub fn note_request(&self) -> bool {
        let mut activity = lock(&self.activity);
        activity.last_request = Instant::now();
        !activity.is_being_evicted
    }

    /// `None` if there has been a request within `unused`.
    pub fn begin_eviction(&self, unused: Duration) -> Option<Eviction<'_>> {
        let mut activity = lock(&self.activity);
        activity.is_being_evicted = activity.last_request.elapsed() >= unused;
        activity.is_being_evicted.then(|| Eviction(self))
    }
}

impl Drop for Eviction<'_> {
    fn drop(&mut self) {
        // One that has failed is then not tried again at once.
        let mut activity = lock(&self.0.activity);
        (activity.is_being_evicted, activity.last_request) = (false, Instant::now());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_life_keeps_its_start_and_all_of_its_recent_past() {
        let mut activity = Activity::default();
        let at = |tenths: u64| SystemTime::UNIX_EPOCH + Duration::from_millis(100 * tenths);
        for time in (0..=100_000).map(at) {
            activity.add(Sample::of_nothing(time));
        }
        let times = Vec::from_iter(activity.samples.iter().map(|it| it.time));
        assert!(times.len() <= MOST_SAMPLES && times.is_sorted() && times[0] == at(0));
        assert!(times.ends_with(&Vec::from_iter((97_000..=100_000).step_by(10).map(at))));
    }
}
