//! A table with a row for each workload or cost, and each subject's ratio to the host.

use super::chart::Line;
use super::section::median_where;
use super::table::Table;
use crate::{Pair, Part, Results};

/// The peer that isolates nothing. Without it, ratios are to the first peer.
const HOST: &str = "process";

pub fn table(results: &Results, part: Part, lines: &[Line]) -> Table {
    let peers = || lines.iter().map(|line| line.profile).filter(|it| !it.is_thawbox);
    let base = peers().find(|it| it.name == HOST).or_else(|| peers().next());
    let pairs = Vec::from_iter(lines.iter().map(|line| {
        let base = base.filter(|base| base.name != line.profile.name);
        base.map_or_else(Vec::new, |base| results.pairs(part, &line.profile.name, &base.name))
    }));

    let (mut items, mut rows) = (Vec::new(), Vec::new());
    for item in lines.iter().flat_map(|line| &line.series).filter_map(|it| it.key.item()) {
        items.extend((!items.contains(&item)).then_some(item));
    }
    for item in &items {
        let cells = lines.iter().zip(&pairs).map(|(line, pairs)| {
            let figure = median_where(line, |it| it.key.item().as_ref() == Some(item));
            match pairs.iter().find(|pair| pair.name == *item) {
                Some(pair) => format!("{figure} ({})", times(pair)),
                None => figure,
            }
        });
        rows.push([item.clone()].into_iter().chain(cells).collect());
    }
    if part == Part::Workloads && items.len() > 1 && base.is_some() {
        let mean = |pairs: &Vec<Pair>| {
            let mean = times(&Pair::geometric_mean(pairs)?);
            let is_whole = pairs.len() == items.len();
            Some(if is_whole { mean } else { format!("{mean}, of {}", pairs.len()) })
        };
        let worst =
            |pairs: &Vec<Pair>| Pair::worst(pairs).map(|it| format!("{} {}", it.name, times(it)));
        rows.push(summary("geometric mean", pairs.iter().map(mean)));
        rows.push(summary("worst", pairs.iter().map(worst)));
    }
    let labels = lines.iter().map(|line| line.profile.label.clone());
    Table::new([String::new()].into_iter().chain(labels).collect(), rows, 0)
}

fn summary(name: &str, cells: impl Iterator<Item = Option<String>>) -> Vec<String> {
    [name.into()].into_iter().chain(cells.map(Option::unwrap_or_default)).collect()
}

fn times(pair: &Pair) -> String {
    let decimals = if pair.ratio() < 9.995 { 2 } else { usize::from(pair.ratio() < 99.95) };
    format!("{:.decimals$}×", pair.ratio())
}
