use thawbox_measure::Summary;

use crate::{document, noisy, read, series};

fn summary(turns: &[Vec<u64>]) -> Summary {
    read(&document(&[series("pool", turns)])).series[0].summary()
}

#[test]
fn percentiles_match_the_sorted_samples_to_three_digits() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..10 {
        let top = 1 << random.u32(4..40);
        let mut samples = Vec::from_iter((0..random.usize(3000..5000)).map(|_| random.u64(..top)));
        let Summary { count, p50, p90, p99, p99_9, max, .. } = summary(&[samples.clone()]);
        samples.sort_unstable();
        assert_eq!((count, max), (samples.len(), samples[count - 1]));
        for (found, share) in [(Some(p50), 0.5), (p90, 0.9), (p99, 0.99), (p99_9, 0.999)] {
            let exact = samples[(share * count as f64).ceil() as usize - 1];
            assert!((exact..=exact + exact / 1000).contains(&found.unwrap()), "{share}");
        }
    }
}

#[test]
fn a_percentile_needs_enough_samples() {
    for (count, given) in [(1, 0), (28, 0), (29, 1), (298, 1), (299, 2), (2994, 2), (2995, 3)] {
        let Summary { p90, p99, p99_9, .. } = summary(&[vec![7; count]]);
        assert_eq!([p90, p99, p99_9].iter().flatten().count(), given, "{count} samples");
    }
}

#[test]
fn an_interval_needs_five_turns() {
    assert_eq!(summary(&vec![vec![5; 1000]; 4]).p50_interval, None);
    assert_eq!(summary(&vec![vec![5]; 5]).p50_interval, Some([5, 5]));
}

/// An interval that took the samples of a turn for independent would hold it about one time in three.
#[test]
fn the_interval_holds_the_true_median_though_turns_differ() {
    let mut random = fastrand::Rng::with_seed(2);
    let intervals = (0..40).map(|_| summary(&noisy(&mut random, 1e6, 0.2)).p50_interval.unwrap());
    let intervals = Vec::from_iter(intervals);
    let holding =
        intervals.iter().filter(|[low, high]| (*low..=*high).contains(&1_000_000)).count();
    assert!(holding >= 35, "{holding} of 40");
    assert!(intervals.iter().all(|[low, high]| high - low < 300_000));
}
