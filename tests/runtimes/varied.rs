//! The varied programs, of both halves, do the same in a sandbox as on the host.

use std::collections::BTreeSet;

use crate::support::{Finished, Home, SYSTEM_PATH, finish};
use tempfile::TempDir;
use thawbox_measure::programs::{Language, Program};

/// `verb` is what comes before the code.
fn compare(language: Language, typical: &'static str, verb: &[&str], fewest: usize) {
    let programs = [Program::parse(typical), language.held_out()].concat();
    let distinct = BTreeSet::from_iter(programs.iter().map(|program| program.source));
    assert_eq!(distinct.len(), programs.len(), "a program is there twice");
    assert!(programs.len() >= fewest, "there are only {}", programs.len());

    let effects = |run: Finished| (run.0.status.code(), run.text(), run.stderr());
    for Program { name, source, .. } in programs {
        let ([interpreter, option], folder) = (language.interpreter(), TempDir::new().unwrap());
        let mut on_host = thawbox_measure::process(interpreter, SYSTEM_PATH).unwrap();
        let expected = effects(finish(on_host.args([option, source]).current_dir(&folder)));
        assert!(expected.0 == Some(0) && !expected.1.is_empty(), "{name}: {expected:?}");
        assert_eq!(
            effects(Home::shared().thawbox(&[verb, &[source]].concat())),
            expected,
            "{name}"
        );
    }
}

#[test]
fn python() {
    let typical = include_str!("../../guest/runtimes/typical/python.txt");
    compare(Language::Python, typical, &["eval", "-c"], 100);
}

#[test]
fn node() {
    let typical = include_str!("../../guest/runtimes/typical/node.txt");
    compare(Language::Node, typical, &["eval", "-T", crate::node(), "-c"], 30);
}

#[test]
fn shell() {
    let typical = include_str!("../../guest/runtimes/typical/shell.txt");
    compare(Language::Shell, typical, &["run", "--", "sh", "-c"], 30);
}
