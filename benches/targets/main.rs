//! Each of Thawbox's targets for speed, measured beside its peer in the same run.
//!
//! With the names of some parts as arguments it runs only those. With none it runs them all, and
//! writes the page `results/targets.md`. Under `cargo test --benches` each runs once, and small.

mod cold;
mod density;
mod images;
mod limits;
mod programs;
mod service;
mod starts;
mod table;
mod tools;

use std::fs;
use std::path::Path;

use table::Table;
use thawbox_benches::is_trial;
use thawbox_measure::Host;

type Part = (&'static str, fn(&mut Table));

const PARTS: [Part; 12] = [
    ("starts", starts::starts),
    ("pandas", starts::pandas),
    ("cold", cold::cold),
    ("sizes", cold::sizes),
    ("density", density::density),
    ("programs", programs::programs),
    ("scaling", programs::scaling),
    ("limits", limits::limits),
    ("images", images::images),
    ("tools", tools::tools),
    ("server", service::server),
    ("python", service::python),
];

fn main() {
    let wanted = Vec::from_iter(std::env::args().skip(1).filter(|it| !it.starts_with('-')));
    let mut table = Table::default();
    for (name, part) in PARTS {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            part(&mut table);
        }
    }
    if wanted.is_empty() && !is_trial() {
        let path =
            Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("results").join("targets.md");
        let page = format!(
            "# Targets\n\nWritten by `make results`; [docs/benchmarks.md](../docs/benchmarks.md) has \
             the method.\n\n{}\n\n{}",
            Host::here().expect("sandboxes have run"),
            table.finish()
        );
        fs::write(&path, page).unwrap_or_else(|cause| panic!("{}: {cause}", path.display()));
    }
}
