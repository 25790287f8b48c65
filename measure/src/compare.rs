//! Tells a change between two results from noise.
//!
//! A row has changed if the whole 99% interval of the ratio of its medians lies beyond a threshold.
//! The peers' code is the same in both results, so whatever they moved by is the machine's doing,
//! and a change in that direction must be larger by as much.

use crate::error::excerpt;
use crate::statistics::{median, middle};
use crate::{Cache, Error, Key, Omission, Part, Result, Results, Series, Unit};

/// Two results, row by row.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Comparison {
    /// The series that both have.
    pub rows: Vec<Row>,
    /// Where Thawbox failed or gave a wrong answer in the later one.
    pub broke_down: Vec<Omission>,
    /// The least change that counts, as a share.
    pub threshold: f64,
    /// Why the two may not be comparable, and what only one of them has.
    pub remarks: Vec<String>,
}

/// One series, before and after.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Row {
    /// What it is of.
    pub key: Key,
    /// What it counts.
    pub unit: Unit,
    /// The two medians.
    pub medians: [u64; 2],
    /// The 99% interval of their ratio, given enough turns.
    pub interval: Option<[f64; 2]>,
    /// The same ratio for the peers beside it, if it is a time of Thawbox's.
    pub drift: Option<f64>,
    /// What that means.
    pub verdict: Verdict,
}

/// What became of a series.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// It is worse.
    Regression,
    /// It is better.
    Improvement,
    /// Noise or the machine's drift may explain the difference.
    Noise,
    /// One side has too few turns to tell.
    TooFewTurns,
    /// It is a peer's, and so only shows the drift.
    Peer,
}

impl Row {
    /// The later median over the earlier.
    pub fn ratio(&self) -> f64 {
        ratio(self.medians[0] as f64, self.medians[1] as f64)
    }

    fn judge(&self, drift: f64, threshold: f64) -> Verdict {
        match self.interval {
            _ if self.verdict == Verdict::Peer => Verdict::Peer,
            None => Verdict::TooFewTurns,
            Some([low, _]) if low > drift.max(1.0) * (1.0 + threshold) => Verdict::Regression,
            Some([_, high]) if high < drift.min(1.0) / (1.0 + threshold) => Verdict::Improvement,
            Some(_) => Verdict::Noise,
        }
    }
}

impl Comparison {
    /// Compares the series that both results have. `threshold` is a share, such as 0.1.
    pub fn new(before: &Results, after: &Results, threshold: f64) -> Result<Self> {
        let twin = |series: &Series| after.series.iter().find(|other| other.key == series.key);
        let pairs = before.series.iter().filter_map(|series| Some((series, twin(series)?)));
        let mut rows = Vec::from_iter(pairs.map(|(old, new)| Row {
            key: old.key.clone(),
            unit: old.unit,
            medians: [median(&old.samples), median(&new.samples)],
            interval: interval(old, new),
            drift: None,
            verdict: if before.profile(old).is_thawbox { Verdict::Noise } else { Verdict::Peer },
        }));
        if rows.is_empty() {
            let remedy = "run both with the same --parts and --modes";
            return Err(Error::InvalidInput(format!("the results share no series; {remedy}")));
        }

        let drifts = Vec::from_iter(rows.iter().map(|row| drift(&rows, row)));
        for (row, drift) in rows.iter_mut().zip(drifts) {
            (row.drift, row.verdict) = (drift, row.judge(drift.unwrap_or(1.0), threshold));
        }
        let broke_down = after.thawbox_breakdowns().cloned().collect();
        Ok(Self { rows, threshold, broke_down, remarks: remarks(before, after) })
    }

    /// Whether some row could be judged, none is worse, and Thawbox did not break down.
    pub fn passes(&self) -> bool {
        self.count(Verdict::Noise) + self.count(Verdict::Improvement) > 0
            && self.count(Verdict::Regression) == 0
            && self.broke_down.is_empty()
    }

    /// How many rows have this verdict.
    pub fn count(&self, verdict: Verdict) -> usize {
        self.rows.iter().filter(|row| row.verdict == verdict).count()
    }
}

fn interval(old: &Series, new: &Series) -> Option<[f64; 2]> {
    let pairs = old.resampled_medians(0)?.into_iter().zip(new.resampled_medians(1)?);
    Some(middle(pairs.map(|(old, new)| ratio(old, new)).collect(), 0.99))
}

/// The median ratio of the peers that took turns with `row`, or if there were none, of those in the
/// warm starts.
fn drift(rows: &[Row], row: &Row) -> Option<f64> {
    let among = |place| {
        let peers = rows.iter().filter(|it| it.verdict == Verdict::Peer);
        let peers = peers.filter(|it| (it.key.part, it.key.cache, it.key.item()) == place);
        let ratios = Some(Vec::from_iter(peers.map(Row::ratio))).filter(|it| !it.is_empty())?;
        let [low, high] = middle(ratios, 1e-9);
        Some((low * high).sqrt())
    };
    let Key { part, cache, .. } = row.key;
    let drift =
        among((part, cache, row.key.item())).or_else(|| among((Part::Starts, Cache::Warm, None)));
    drift.filter(|_| row.verdict != Verdict::Peer && row.unit == Unit::Nanoseconds)
}

fn ratio(old: f64, new: f64) -> f64 {
    new.max(1.0) / old.max(1.0)
}

fn remarks(before: &Results, after: &Results) -> Vec<String> {
    let facts = |it: &Results| {
        let build = if it.host.is_optimised { "release" } else { "debug" }.to_owned();
        let (work, template) = (it.work.clone(), it.template.clone());
        [
            ("machines", it.host.machine()),
            ("builds", build),
            ("templates", template),
            ("jobs", work),
            ("inputs", it.inputs.join(" ")),
        ]
    };
    let pairs = facts(before).into_iter().zip(facts(after)).filter(|(old, new)| old != new);
    let differs = |((what, old), (_, new))| format!("The {what} differ: {old:?} and {new:?}.");
    let only = |which: &str, one: &Results, other: &Results| {
        let keys = one.series.iter().map(|series| &series.key);
        let lone = keys.filter(|&key| other.series.iter().all(|series| series.key != *key));
        let names = Vec::from_iter(lone.map(Key::to_string)).join(", ");
        (!names.is_empty()).then(|| format!("Only the {which} result has {}.", excerpt(&names)))
    };
    let lone = [only("earlier", before, after), only("later", after, before)];
    pairs.map(differs).chain(lone.into_iter().flatten()).collect()
}
