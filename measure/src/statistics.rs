//! Percentiles, and how far a median can be trusted.

use std::collections::BTreeMap;

use hdrhistogram::Histogram;

use crate::Series;

/// With fewer turns than this, resampling them says little.
pub const FEWEST_TURNS: usize = 5;
const RESAMPLES: usize = 2000;

/// The figures of one series, to three digits.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// The number of samples.
    pub count: usize,
    /// The median.
    pub p50: u64,
    /// Its 95% confidence interval, given enough turns.
    pub p50_interval: Option<[u64; 2]>,
    /// The 90th percentile, given 29 samples.
    pub p90: Option<u64>,
    /// The 99th percentile, given 299.
    pub p99: Option<u64>,
    /// The 99.9th percentile, given 2,995.
    pub p99_9: Option<u64>,
    /// The largest sample.
    pub max: u64,
}

impl Series {
    /// Its figures.
    pub fn summary(&self) -> Summary {
        let (histogram, count) = (histogram(&self.samples), self.samples.len());
        let max = self.samples.iter().copied().max().unwrap_or(0);
        // A histogram answers with the top of a bucket.
        let at = |quantile| histogram.value_at_quantile(quantile).min(max);
        // A percentile is given once the largest sample is 95% sure to lie beyond it.
        let tail = |quantile: f64| (quantile.powf(count as f64) <= 0.05).then(|| at(quantile));
        let p50 = at(0.5);
        let interval = self.resampled_medians(0).map(|medians| middle(medians, 0.95));
        Summary {
            count,
            p50,
            p50_interval: interval.map(|[low, high]| [p50.min(low as u64), p50.max(high as u64)]),
            p90: tail(0.9),
            p99: tail(0.99),
            p99_9: tail(0.999),
            max,
        }
    }

    /// The medians of series made by drawing whole turns at random. Samples that were taken in a row
    /// share the machine's mood, so drawing them singly would give far too narrow a spread.
    pub(crate) fn resampled_medians(&self, seed: u64) -> Option<Vec<f64>> {
        let mut turns = BTreeMap::<u32, Vec<u64>>::new();
        for (&turn, &sample) in self.turns.iter().zip(&self.samples) {
            turns.entry(turn).or_default().push(sample);
        }
        // Neighbours are joined, so that the work is bounded however long the run was.
        let turns = Vec::from_iter(turns.into_values());
        let groups = turns.chunks(turns.len().div_ceil(64).max(1));
        let mut groups = Vec::from_iter(groups.map(<[_]>::concat));
        groups.iter_mut().for_each(|group| group.sort_unstable());
        let mut sorted = self.samples.clone();
        sorted.sort_unstable();

        let mut random = fastrand::Rng::with_seed(seed);
        let resample = |_| {
            let drawn =
                Vec::from_iter(groups.iter().map(|_| &groups[random.usize(..groups.len())]));
            let up_to =
                |value| drawn.iter().map(|it| it.partition_point(|&it| it <= value)).sum::<usize>();
            let all = up_to(u64::MAX);
            sorted[sorted.partition_point(|&value| 2 * up_to(value) < all)] as f64
        };
        (groups.len() >= FEWEST_TURNS).then(|| (0..RESAMPLES).map(resample).collect())
    }
}

pub fn histogram(samples: &[u64]) -> Histogram<u64> {
    let mut histogram = Histogram::new(3).expect("three digits are allowed");
    samples.iter().for_each(|&it| histogram.record(it).expect("the histogram grows to fit"));
    histogram
}

/// The lower of two middle values, or zero for none.
pub fn median(samples: &[u64]) -> u64 {
    let mut sorted = samples.to_vec();
    sorted.sort_unstable();
    sorted.get(samples.len().saturating_sub(1) / 2).copied().unwrap_or(0)
}

/// The ends of the middle `share` of `values`.
pub fn middle(mut values: Vec<f64>, share: f64) -> [f64; 2] {
    values.sort_by(f64::total_cmp);
    let outside = (values.len() as f64 * (1.0 - share) / 2.0) as usize;
    [values[outside], values[values.len() - 1 - outside]]
}
