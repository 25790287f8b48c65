use serde_json::json;
use thawbox_measure::compare::{Comparison, Verdict};
use thawbox_measure::{Results, output};

use crate::{document, noisy, read, series};

/// A run in which Thawbox and the peer take these many milliseconds.
fn run(seed: u64, [ours, peer]: [f64; 2], moods: f64) -> Results {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut of = |name, time: f64| series(name, &noisy(&mut random, time * 1e6, moods));
    read(&document(&[of("pool", ours), of("process", peer)]))
}

fn verdict(before: &Results, after: &Results, threshold: f64) -> Verdict {
    let comparison = Comparison::new(before, after, threshold).unwrap();
    assert_eq!(comparison.rows[1].verdict, Verdict::Peer);
    comparison.rows[0].verdict
}

#[test]
fn a_change_counts_beyond_the_threshold_and_the_peers_drift() {
    let before = run(0, [1.0, 10.0], 0.03);
    for (after, expected) in [
        ([1.0, 10.0], Verdict::Noise),
        ([1.05, 10.0], Verdict::Noise),
        ([1.2, 10.0], Verdict::Regression),
        ([0.8, 10.0], Verdict::Improvement),
        ([1.5, 15.0], Verdict::Noise),
        ([0.5, 5.0], Verdict::Noise),
        ([2.0, 15.0], Verdict::Regression),
        ([1.0, 5.0], Verdict::Noise),
    ] {
        assert_eq!(verdict(&before, &run(1, after, 0.03), 0.1), expected, "{after:?}");
    }
}

#[test]
fn drift_is_that_of_the_peers_in_the_same_part() {
    let with_starts_at = |time| {
        let mut all = ["pool", "process"].map(|it| series(it, &vec![vec![time]; 5])).to_vec();
        for part in ["burst", "arrivals", "live"] {
            all.push(series("process", &vec![vec![100]; 5]));
            all.last_mut().unwrap()["part"] = part.into();
        }
        read(&document(&all))
    };
    assert_eq!(verdict(&with_starts_at(100), &with_starts_at(150), 0.1), Verdict::Noise);
}

#[test]
fn a_breakdown_does_not_pass() {
    let mut made_up = document(&[series("pool", &vec![vec![100]; 5])]);
    let before = read(&made_up);
    assert!(Comparison::new(&before, &before, 0.1).unwrap().passes());
    made_up["omitted"] =
        json!([{"subject": "pool", "part": "burst", "reason": "wrong answer", "broke_down": true}]);
    let comparison = Comparison::new(&before, &read(&made_up), 0.1).unwrap();
    assert!(!comparison.passes());
    assert!(output::comparison(&comparison).contains("pool, burst: wrong answer"));
}

#[test]
fn a_moody_machine_alone_gives_no_verdict() {
    for seed in 0..8 {
        let [before, after] = [seed, seed + 100].map(|seed| run(seed, [1.0, 10.0], 0.4));
        assert_eq!(verdict(&before, &after, 0.0), Verdict::Noise, "seed {seed}");
    }
}

#[test]
fn what_cannot_be_compared_is_said() {
    let [few, slow] = [1, 9].map(|time| document(&[series("pool", &vec![vec![time]; 4])]));
    let mut other = slow.clone();
    other["host"]["cpu"] = "another".into();
    let comparison = Comparison::new(&read(&few), &read(&other), 0.1).unwrap();
    assert_eq!(
        (comparison.rows[0].verdict, comparison.rows[0].drift),
        (Verdict::TooFewTurns, None)
    );
    assert!(!comparison.passes());
    let text = output::comparison(&comparison);
    assert!(text.contains("The machines differ") && text.contains("No peer is in both"), "{text}");

    let peer = read(&document(&[series("process", &[vec![1]])]));
    let error = Comparison::new(&read(&slow), &peer, 0.1).unwrap_err();
    assert!(error.to_string().starts_with("the results share no series"));
}
