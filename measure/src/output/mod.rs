//! Results in the forms that people and programs read.

mod amount;
mod chart;
mod comparison;
mod data;
mod overview;
mod page;
mod ratios;
mod section;
mod sections;
mod table;

use std::fs;
use std::path::Path;

pub use self::comparison::comparison;
pub use self::data::{csv, hdr_log, json};
pub use self::page::{html, markdown, text};
use crate::{Error, Result, Results};

/// Writes `report.html`, `report.md` with its charts as SVG files, `results.json`, `samples.csv` and
/// `histograms.hlog` into `folder`, which must exist.
pub fn write_report(results: &Results, folder: &Path) -> Result<()> {
    let files = [
        ("results.json", json(results)),
        ("samples.csv", csv(results)),
        ("histograms.hlog", hdr_log(results)),
        ("report.html", html(results)),
        ("report.md", markdown(results)),
    ];
    let charts = sections::of(results).into_iter().flat_map(|section| section.charts);
    let charts = charts.map(|chart| (chart.file_name(), chart.svg()));
    for (name, content) in files.map(|(name, it)| (name.to_owned(), it)).into_iter().chain(charts) {
        let path = folder.join(name);
        fs::write(&path, content).map_err(Error::file("write", &path))?;
    }
    Ok(())
}
