//! Statistics, comparisons and reports, of results that are made up.

mod comparing;
mod figures;
mod forms;

use serde_json::{Value, json};
use thawbox_measure::{Host, Results};

/// A series of one run at a time, from the samples of each turn.
fn series(subject: &str, turns: &[Vec<u64>]) -> Value {
    let samples = turns.concat();
    let numbers = turns.iter().enumerate().flat_map(|(number, turn)| vec![number; turn.len()]);
    json!({
        "part": "starts", "cache": "warm", "subject": subject, "unit": "ns", "restored_by": [],
        "samples": samples, "turns": Vec::from_iter(numbers), "phases": {"run": samples},
    })
}

/// Results with Thawbox's `pool` and the peer `process`, as JSON.
fn document(series: &[Value]) -> Value {
    let subjects = [("pool", true), ("process", false)].map(|(name, is_thawbox)| {
        json!({"name": name, "label": name, "isolates": "", "version": "", "is_thawbox": is_thawbox})
    });
    json!({
        "version": 1, "host": Host::default(), "template": "default", "work": "print(1+1)",
        "was_interrupted": false, "subjects": subjects, "series": series, "omitted": [],
    })
}

fn read(document: &Value) -> Results {
    Results::read("made up", document.to_string().as_bytes()).unwrap()
}

/// Times around `median` from a machine whose speed changes by up to `moods` between turns.
fn noisy(random: &mut fastrand::Rng, median: f64, moods: f64) -> Vec<Vec<u64>> {
    let mut around = |spread: f64| 1.0 + spread * (2.0 * random.f64() - 1.0);
    let turn = |_| {
        let mood = median * around(moods);
        (0..20).map(|_| (mood * around(0.02)) as u64).collect()
    };
    (0..30).map(turn).collect()
}
