//! Boot-to-exec, boot-to-result and teardown in each restore mode and in a pool, beside the peers.

use std::time::Duration;

use criterion::Criterion;
use thawbox::{Command, Options, RestoreMode, Sandbox, Template};
use thawbox_benches::ours::{self, Life};
use thawbox_benches::peers::{self, ForkServer};
use thawbox_benches::{PYTHON, SUM};

use crate::{Group, measure};

pub fn starts(criterion: &mut Criterion, template: &Template) {
    let mut group = criterion.benchmark_group("boot_to_exec");
    each_mode(&mut group, template, &Command::new("true"), "", |life| life.to_result);
    peer(&mut group, "process", peers::process("true", &[]), "");
    peer(&mut group, "bubblewrap", peers::bubblewrap(&["true"]), "");
    group.finish();

    let (code, mut server) = (Command::code(SUM.0), ForkServer::start(&[]));
    let mut group = criterion.benchmark_group("boot_to_result");
    each_mode(&mut group, template, &code, SUM.1, |life| life.to_result);
    peer(&mut group, "process", peers::process(PYTHON, &["-c", SUM.0]), SUM.1);
    peer(&mut group, "bubblewrap", peers::bubblewrap(&[PYTHON, "-c", SUM.0]), SUM.1);
    measure(&mut group, "fork", || server.time(SUM));
    group.finish();

    let mut group = criterion.benchmark_group("teardown");
    each_mode(&mut group, template, &code, SUM.1, |life| life.teardown);
    measure(&mut group, "empty VM", thawbox_benches::bare::close_empty_vm);
    group.finish();
}

fn each_mode(
    group: &mut Group,
    template: &Template,
    command: &Command,
    expected: &str,
    part: fn(Life) -> Duration,
) {
    for &mode in RestoreMode::ALL {
        let options = Options::default().restore(mode);
        match Sandbox::start_with(template, options).map(drop) {
            Ok(()) => measure(group, mode.name(), || {
                part(ours::in_new_vm(template, options, command, expected))
            }),
            Err(error) => eprintln!("SKIPPED {mode}: {error}"),
        }
    }
    let pool = ours::pool_of_one(template);
    measure(group, "pool", || part(ours::in_pool(&pool, command, expected)));
}

fn peer(group: &mut Group, name: &str, mut command: std::process::Command, expected: &str) {
    match peers::failure(&mut command) {
        None => measure(group, name, || peers::time(&mut command, expected)),
        Some(reason) => eprintln!("SKIPPED {name}: {reason}"),
    }
}
