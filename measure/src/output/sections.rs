//! What a report says, whatever its form.

use std::collections::{BTreeMap, BTreeSet};

use super::amount::{amount, count, rate, round_size};
use super::chart::{Chart, Kind, Line};
use super::overview::{self, pause};
use super::ratios;
use super::section::{Section, cell, typical};
use super::table::Table;
use crate::statistics::median;
use crate::{Cache, Part, Phase, Results, Series};

pub fn of(results: &Results) -> Vec<Section<'_>> {
    let mut groups = BTreeMap::<_, Vec<Line>>::new();
    for (number, profile) in results.subjects.iter().enumerate() {
        let mut own = BTreeMap::<_, Vec<&Series>>::new();
        for series in results.series.iter().filter(|series| series.key.subject == profile.name) {
            own.entry((series.key.part, series.key.cache)).or_default().push(series);
        }
        for (group, series) in own {
            groups.entry(group).or_default().push(Line { number, profile, series });
        }
    }
    let measured =
        groups.into_iter().map(|((part, cache), lines)| section(results, part, cache, lines));
    overview::of(results)
        .into_iter()
        .chain(measured)
        .chain(subjects(results))
        .chain(omitted(results))
        .collect()
}

fn section<'a>(results: &Results, part: Part, cache: Cache, lines: Vec<Line<'a>>) -> Section<'a> {
    let size = lines[0].series[0].key.size.unwrap_or_default();
    let (title, note) = match part {
        Part::Starts => (
            format!("One run at a time, {cache} cache"),
            "From the request until everything has been given back. A percentile is shown only where \
             the samples support it. The second table has the median of each phase.",
        ),
        Part::Varied => (
            "Varied programs".into(),
            "Short model-written programs for puzzles, text, dates, JSON and small files, on which \
             no snapshot is tuned. Each subject runs them all equally often, and the fork's Python \
             has their modules loaded.",
        ),
        Part::Idle => (
            format!("After a pause of {}", pause(Some(size))),
            "Nothing has run for that long, so the host's caches and free memory have gone cold.",
        ),
        Part::Throughput => (
            "Runs a second, by the number of cores".into(),
            "Each core has a caller that does one whole run after another. The subject and its \
             callers are kept to those cores.",
        ),
        Part::Checkpoint => (
            "A checkpoint, by the memory changed".into(),
            "The median time to store a running sandbox durably, when it has gained this much \
             random data since its last checkpoint.",
        ),
        Part::Fork => (
            "A fork, by the memory changed".into(),
            "The median time until a copy of a running sandbox has answered, when that has gained \
             this much random data since its last checkpoint.",
        ),
        Part::Rollback => (
            "A rollback, by the memory changed".into(),
            "The median time to give up a sandbox that has gained this much random data, until one \
             that is at its last checkpoint has answered.",
        ),
        Part::Burst => (format!("A burst of {size} at once"), "From the moment that all were due."),
        Part::Arrivals => (
            format!("{size} arrivals a second"),
            "Arrivals are random and wait for no answer. Each is timed from when it was due.",
        ),
        Part::Memory => ("By the limit on memory".into(), "The median of a whole run."),
        Part::WorkingSet => (
            format!("By the working set, {cache} cache"),
            "The median of a whole run that reads this much of the snapshot, besides Python's own.",
        ),
        Part::Live => (
            "By the number of live sandboxes".into(),
            "The median time to start one more VM and get its result. The pool spreads its VMs over \
             worker processes, and the other ways keep them all in one.",
        ),
        Part::Isolation => (
            "The cost of isolation, for fixed operations".into(),
            "The median of one operation, timed by the same small programs inside each subject, and \
             its ratio to a plain process, or else to the first peer. Memory is the host's, its \
             kernel included, for each further idle Python.",
        ),
        Part::Workloads => (
            "Whole jobs on one core".into(),
            "The median from the request until everything has been given back, and its ratio to a \
             plain process, or else to the first peer. Every subject has the same files.",
        ),
    };
    let (tables, kinds) = match part {
        Part::Starts => (
            vec![latencies(&lines), phases(&lines)],
            vec![Kind::Medians, Kind::Shares, Kind::Phases],
        ),
        Part::Varied => (vec![latencies(&lines), phases(&lines)], vec![Kind::Shares]),
        Part::Idle => (vec![latencies(&lines), phases(&lines)], vec![Kind::Phases]),
        Part::Throughput => (vec![rates(&lines)], vec![Kind::Rates]),
        Part::Burst | Part::Arrivals => (vec![latencies(&lines)], vec![Kind::Shares]),
        Part::Memory | Part::WorkingSet | Part::Checkpoint | Part::Fork | Part::Rollback => {
            (vec![by_size(&lines, round_size, typical)], vec![Kind::Curves(round_size)])
        }
        Part::Live => (vec![by_size(&lines, count, typical)], vec![Kind::Curves(count)]),
        Part::Isolation | Part::Workloads => {
            (vec![ratios::table(results, part, &lines)], Vec::new())
        }
    };
    let name = format!("{part}-{cache}");
    let charts = kinds.into_iter().filter_map(|kind| Chart::new(kind, &name, &title, &lines));
    Section { charts: charts.collect(), title, note, tables }
}

fn latencies(lines: &[Line]) -> Table {
    let row = |line: &Line| {
        let (series, label) = (line.series[0], line.profile.label.clone());
        let (summary, show) = (series.summary(), |value| amount(value, series.unit));
        let interval = summary.p50_interval.map(|ends| ends.map(show).join(" to "));
        let start =
            [label, summary.count.to_string(), show(summary.p50), interval.unwrap_or_default()];
        let tail = [summary.p90, summary.p99, summary.p99_9, Some(summary.max)];
        start.into_iter().chain(tail.map(|it| it.map(show).unwrap_or_default())).collect()
    };
    let head = ["", "samples", "p50", "95% interval", "p90", "p99", "p99.9", "max"];
    Table::new(head.map(Into::into).into(), lines.iter().map(row).collect(), 0)
}

fn phases(lines: &[Line]) -> Table {
    let row = |line: &Line| {
        let Series { samples, phases, unit, restored_by, .. } = line.series[0];
        let teardowns =
            phases.get(&Phase::Teardown).into_iter().flatten().chain([&0].repeat(samples.len()));
        let results =
            Vec::from_iter(samples.iter().zip(teardowns).map(|(a, b)| a.saturating_sub(*b)));
        let columns =
            Phase::ALL.map(|phase| phases.get(&phase)).into_iter().chain([Some(&results)]);
        let figures = columns.map(|it| it.map(|it| amount(median(it), *unit)).unwrap_or_default());
        let modes = Vec::from_iter(restored_by.iter().cloned()).join(", ");
        [line.profile.label.clone()].into_iter().chain(figures).chain([modes]).collect()
    };
    let head = [String::new()].into_iter().chain(Phase::ALL.map(|phase| phase.to_string()));
    let head = head.chain(["until the result".into(), "restored by".into()]);
    Table::new(head.collect(), lines.iter().map(row).collect(), 1)
}

fn rates(lines: &[Line]) -> Table {
    let cores = |cores| format!("{cores} core{}", if cores == 1.0 { "" } else { "s" });
    by_size(lines, cores, |series| count(rate(median(&series.samples) as f64)))
}

fn by_size(lines: &[Line], show: fn(f64) -> String, figure: fn(&Series) -> String) -> Table {
    let sizes =
        BTreeSet::from_iter(lines.iter().flat_map(|it| &it.series).flat_map(|it| it.key.size));
    let head = [String::new()].into_iter().chain(sizes.iter().map(|&size| show(size as f64)));
    let row = |line: &Line| {
        let cells = sizes.iter().map(|&size| cell(line, |it| it.key.size == Some(size), figure));
        [line.profile.label.clone()].into_iter().chain(cells).collect()
    };
    Table::new(head.collect(), lines.iter().map(row).collect(), 0)
}

fn subjects(results: &Results) -> Option<Section<'_>> {
    let took_part = |name: &str| results.series.iter().any(|series| series.key.subject == name);
    let peers = results.subjects.iter().filter(|it| !it.is_thawbox && took_part(&it.name));
    let rows = peers.map(|it| vec![it.label.clone(), it.version.clone(), it.isolates.clone()]);
    listing("The peers", ["", "version", "what it isolates with"], rows.collect())
}

/// A reason that holds for several parts is given once.
fn omitted(results: &Results) -> Option<Section<'_>> {
    let mut rows = Vec::<Vec<String>>::new();
    for omission in &results.omitted {
        match rows.iter_mut().find(|row| row[0] == omission.subject && row[2] == omission.reason) {
            Some(row) => row[1] += &format!(", {}", omission.part),
            None => rows.push(
                [&omission.subject, &omission.part, &omission.reason].map(String::clone).into(),
            ),
        }
    }
    listing("Not measured", ["", "in", "because"], rows)
}

fn listing<'a>(title: &str, head: [&str; 3], rows: Vec<Vec<String>>) -> Option<Section<'a>> {
    let table = (!rows.is_empty()).then(|| Table::new(head.map(Into::into).into(), rows, 2))?;
    Some(Section { title: title.into(), note: "", tables: vec![table], charts: Vec::new() })
}
