//! The start of a report: the same subjects back to back, on varied programs and after a pause.

use super::amount::round_time;
use super::chart::{Chart, Kind, Line};
use super::section::{Section, median_where};
use super::table::Table;
use crate::{Cache, Key, Part, Results, Series};

/// The most letters of the work that fit above a column.
const SHORT: usize = 24;

/// `None` unless there are two of them to set side by side.
pub fn of(results: &Results) -> Option<Section<'_>> {
    let is_in = |series: &Series, part| (series.key.part, series.key.cache) == (part, Cache::Warm);
    let column = |part| {
        let Key { size, .. } = results.series.iter().find(|it| is_in(it, part))?.key;
        let is_short = results.work.chars().count() <= SHORT;
        let work = if is_short { &results.work } else { "The work" };
        let head = match part {
            Part::Varied => "Varied programs".into(),
            Part::Idle => format!("{work}, after {}", pause(size)),
            _ => format!("{work}, back to back"),
        };
        Some((part, head))
    };
    let columns = [Part::Varied, Part::Idle, Part::Starts].into_iter().filter_map(column);
    let columns = Some(Vec::from_iter(columns)).filter(|it| it.len() > 1)?;

    let lines = results.subjects.iter().enumerate().map(|(number, profile)| {
        let own = || results.series.iter().filter(|it| it.key.subject == profile.name);
        let series = columns.iter().filter_map(|&(part, _)| own().find(|it| is_in(it, part)));
        Line { number, profile, series: series.collect() }
    });
    let lines = lines.filter(|line| line.series.iter().any(|it| it.key.part != Part::Starts));
    let lines = Vec::from_iter(lines);
    let row = |line: &Line| {
        let cells = columns.iter().map(|&(part, _)| median_where(line, |it| it.key.part == part));
        [line.profile.label.clone()].into_iter().chain(cells).collect()
    };
    let head = [String::new()].into_iter().chain(columns.iter().map(|(_, head)| head.clone()));
    let table = Table::new(head.collect(), lines.iter().map(row).collect(), 0);
    let chart = Chart::new(Kind::Overview(columns), "overview", "One run at a time", &lines);
    Some(Section {
        title: "Summary".into(),
        note: "Medians from the request until everything has been given back. An agent sends other \
               code each time, and seconds apart, so the same code back to back is the best case.",
        tables: vec![table],
        charts: Vec::from_iter(chart),
    })
}

/// The length of the pause that a series of [`Part::Idle`] has as its size.
pub fn pause(milliseconds: Option<u64>) -> String {
    round_time(milliseconds.unwrap_or_default() as f64 * 1e6)
}
