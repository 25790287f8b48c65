//! Each of Thawbox's targets for speed, measured beside its peer in the same run.
//!
//! With the names of some parts as arguments it runs only those, and with `--quick` it takes a third
//! of the turns. With neither it writes the page `results/targets.md`. Under `cargo test --benches`
//! each part runs once, and small.

mod cold;
mod cpus;
mod crowds;
mod files;
mod floors;
mod images;
mod judge;
mod limits;
mod pausing;
mod programs;
mod server;
mod service;
mod starts;
mod table;
mod tools;
mod varied;
mod workloads;

use std::fs;
use std::path::Path;
use std::time::Instant;

use table::{Table, is_quick};
use thawbox_benches::is_trial;
use thawbox_measure::Host;

type Part = (&'static str, fn(&mut Table));

const PARTS: &[Part] = &[
    ("idle", starts::after_a_pause),
    ("eval", starts::whole_command),
    ("varied-eval", varied::python),
    ("varied-pool", varied::pool),
    ("node", varied::node),
    ("shell", varied::shell),
    ("pool", starts::pool),
    ("new-vm", starts::new_vm),
    ("pandas", starts::pandas),
    ("policy", starts::policy),
    ("fill", starts::fill),
    ("cold", cold::auto),
    ("burst", crowds::burst),
    ("memory", crowds::memory),
    ("returned", crowds::returned),
    ("pause", pausing::pausing),
    ("true", starts::empty_program),
    ("prefetch", cold::prefetch),
    ("sizes", cold::sizes),
    ("density", crowds::density),
    ("workloads", workloads::workloads),
    ("gvisor", workloads::beside_gvisor),
    ("operations", workloads::operations),
    ("computation", programs::computation),
    ("cpus", cpus::cpus),
    ("scaling", programs::scaling),
    ("disk", files::disk),
    ("volumes", files::volumes),
    ("limits", limits::limits),
    ("images", images::images),
    ("tools", tools::tools),
    ("server", service::server),
    ("judge", judge::judge),
    ("python", service::python),
];

fn main() {
    if std::env::args().any(|argument| argument == crowds::HOLD) {
        return crowds::hold();
    }
    let wanted = Vec::from_iter(std::env::args().skip(1).filter(|it| !it.starts_with('-')));
    let names = Vec::from_iter(PARTS.iter().map(|(name, _)| *name));
    // `cargo test` hands every benchmark its filter, which may be meant for another.
    if let Some(name) = wanted.iter().find(|it| !is_trial() && !names.contains(&it.as_str())) {
        eprintln!("there is no part {name:?}; use {}", names.join(", "));
        std::process::exit(2);
    }
    let mut table = Table::default();
    for (name, part) in PARTS {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            let started = Instant::now();
            part(&mut table);
            eprintln!("{name} took {:.1?}", started.elapsed());
        }
    }
    if wanted.is_empty() && !is_quick() && !is_trial() {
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
