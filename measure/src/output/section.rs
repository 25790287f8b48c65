//! One section of a report, and the figures in its tables.

use std::collections::BTreeSet;

use super::amount::amount;
use super::chart::{Chart, Line};
use super::table::Table;
use crate::Series;
use crate::statistics::{FEWEST_TURNS, median};

pub struct Section<'a> {
    pub title: String,
    pub note: &'static str,
    pub tables: Vec<Table>,
    pub charts: Vec<Chart<'a>>,
}

pub fn median_where(line: &Line, is_it: impl Fn(&Series) -> bool) -> String {
    cell(line, is_it, typical)
}

pub fn typical(series: &Series) -> String {
    amount(median(&series.samples), series.unit)
}

pub fn cell(line: &Line, is_it: impl Fn(&Series) -> bool, figure: fn(&Series) -> String) -> String {
    let series = line.series.iter().find(|series| is_it(series));
    series.map_or_else(String::new, |series| {
        let mark = if BTreeSet::from_iter(&series.turns).len() < FEWEST_TURNS { "~" } else { "" };
        format!("{mark}{}", figure(series))
    })
}
