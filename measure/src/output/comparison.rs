//! A comparison of two results, for a terminal.

use thawbox::printable;

use super::amount::amount;
use super::table::Table;
use crate::compare::{Comparison, Row, Verdict};

/// A line for each series, and then the conclusion.
pub fn comparison(comparison: &Comparison) -> String {
    let head = ["", "before", "after", "change", "99% interval", ""].map(Into::into).into();
    let mut text = Table::new(head, comparison.rows.iter().map(row).collect(), 1).text() + "\n";
    text.extend(comparison.remarks.iter().map(|remark| printable(remark) + "\n"));
    text += &match comparison.drift {
        Some(drift) => format!("The peers moved by {}, which is allowed for.\n", change(drift)),
        None => "No peer is in both, so a busier machine would pass for a regression.\n".into(),
    };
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
    vec![row.key.to_string(), before, after, change(row.ratio()), interval, verdict.into()]
}

fn change(ratio: f64) -> String {
    format!("{:+.1}%", (ratio - 1.0) * 100.0)
}
