//! Short programs such as models write, on which no snapshot is tuned.

use std::process;
use std::time::Duration;

use thawbox::Command;
use thawbox_benches::peers::{self, ForkServer};
use thawbox_benches::{default_template, node_template, or_in_trial, ours};
use thawbox_measure::Workdir;
use thawbox_measure::programs::{Language, imports};

use crate::table::{Samples, Table, interleave, scaled};

/// A program's code, and what it prints on the host.
type Case = (&'static str, String);

pub fn python(table: &mut Table) {
    drop(default_template());
    let [ours, theirs] = whole_commands(Language::Python, &["eval", "-c"], 3);
    let work = "Varied Python programs, whole `thawbox eval`";
    table.compare((work, &ours), ("`python3 -c`", &theirs), 0.6);
}

pub fn node(table: &mut Table) {
    let name = node_template().name().to_owned();
    let [ours, theirs] = whole_commands(Language::Node, &["eval", "-T", &name, "-c"], 3);
    let work = "Varied JavaScript programs, whole `thawbox eval`";
    table.compare((work, &ours), ("`node -e`", &theirs), None);
}

pub fn shell(table: &mut Table) {
    drop(default_template());
    let [ours, theirs] = whole_commands(Language::Shell, &["run", "--", "sh", "-c"], 6);
    let work = "Varied shell one-liners, whole `thawbox run`";
    table.compare((work, &ours), ("`sh -c`", &theirs), None);
}

/// A turn is every program once, so no run follows one of the same code.
pub fn pool(table: &mut Table) {
    let cases = cases(Language::Python, &peers::workdir());
    let pool = ours::pool_of_one(&default_template());
    let mut server = ForkServer::start(&imports(&Language::Python.held_out()));
    let [mut to_pool, mut to_fork] = [(); 2].map(|()| cases.iter().cycle());
    let [pooled, forked] = interleave(
        12,
        cases.len(),
        [
            &mut || {
                let (code, answer) = to_pool.next().expect("a cycle has no end");
                ours::in_pool(&pool, &Command::code(*code), answer).whole()
            },
            &mut || {
                let (code, answer) = to_fork.next().expect("a cycle has no end");
                server.time((code, answer))
            },
        ],
    );
    let work = "Varied Python programs, pool, with rewind";
    table.compare((work, &pooled), ("a bare fork loop, with their modules loaded", &forked), 0.75);
}

/// The times of `thawbox VERB... CODE` and of the host's interpreter, which take turns at each program.
fn whole_commands(language: Language, verb: &[&str], passes: usize) -> [Samples; 2] {
    let workdir = peers::workdir();
    let cases = cases(language, &workdir);
    let ours = |(code, answer): &Case| peers::time(ours::command(verb).arg(code), answer);
    let both = |case: &Case| -> [Duration; 2] {
        [ours(case), on_host(language, case.0, &workdir, |it| peers::time(it, &case.1))]
    };
    cases.iter().for_each(|case| _ = ours(case));
    let times = Vec::from_iter((0..scaled(passes)).flat_map(|_| cases.iter().map(both)));
    [0, 1].map(|side| Samples::of(times.iter().map(|pair| pair[side])))
}

fn cases(language: Language, workdir: &Workdir) -> Vec<Case> {
    let programs = language.held_out().into_iter().take(or_in_trial(usize::MAX, 2));
    programs.map(|it| (it.source, on_host(language, it.source, workdir, peers::output))).collect()
}

fn on_host<T>(
    language: Language,
    code: &str,
    workdir: &Workdir,
    run: impl FnOnce(&mut process::Command) -> T,
) -> T {
    let [program, option] = language.interpreter();
    let result = run(workdir.enter(&mut peers::process(program, &[option, code])));
    workdir.clear().expect("the folder is ours");
    result
}
