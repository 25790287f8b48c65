//! A comparison of two results, for a terminal.

use thawbox::printable;

use super::amount::amount;
use super::table::Table;
use crate::Omission;
use crate::compare::{Comparison, Row, Verdict};

/// A line for each series, and then the conclusion.
pub fn comparison(comparison: &Comparison) -> String {
    let head = ["", "before", "after", "change", "99% interval", "the peers", ""];
    let rows = comparison.rows.iter().map(row).collect();
    let mut text = Table::new(head.map(Into::into).into(), rows, 1).text() + "\n";
    text.extend(comparison.remarks.iter().map(|remark| printable(remark) + "\n"));
    for Omission { subject, part, reason, .. } in &comparison.broke_down {
        text += &(printable(format!("BROKE DOWN in the later run: {subject}, {part}: {reason}"))
            + "\n");
    }
    if comparison.count(Verdict::Peer) == 0 {
        text += "No peer is in both, so a busier machine would pass for a regression.\n";
    }
    let verdicts =
        [Verdict::Regression, Verdict::Improvement, Verdict::Noise, Verdict::TooFewTurns];
    let [worse, better, noise, unknown] = verdicts.map(|verdict| comparison.count(verdict));
    let threshold = (comparison.threshold * 1e4).round() / 100.0;
    text + &format!(
        "Beyond {threshold}%: {worse} worse, {better} better. \
         Within noise: {noise}. With too few turns to tell: {unknown}.\n"
    )
}

fn row(row: &Row) -> Vec<String> {
    let verdict = match row.verdict {
        Verdict::Regression => "REGRESSION",
        Verdict::Improvement => "improvement",
        Verdict::Noise => "noise",
        Verdict::TooFewTurns => "too few turns",
        Verdict::Peer => "peer",
    };
    let [before, after] = row.medians.map(|median| amount(median, row.unit));
    let interval = row.interval.map(|ends| ends.map(change).join(" to ")).unwrap_or_default();
    let drift = row.drift.map(change).unwrap_or_default();
    vec![row.key.to_string(), before, after, change(row.ratio()), interval, drift, verdict.into()]
}

fn change(ratio: f64) -> String {
    format!("{:+.1}%", (ratio - 1.0) * 100.0)
}
