//! How soon a fresh sandbox gives its first result, and how soon it is gone.

use std::process;
use std::time::Duration;

use thawbox::{Command, Options};
use thawbox_benches::peers::{self, ForkServer};
use thawbox_benches::{
    DATA_FRAME, PYTHON, SUM, bare, default_template, or_in_trial, ours, pandas_template,
};

use crate::floors::Floor;
use crate::table::{Table, alternate, interleave};

const TURNS: usize = 20;
const IN_A_ROW: usize = 5;
const PAUSE: Duration = Duration::from_secs(3);
const NATIVE: &str = "`python3 -c`";

fn python(code: &str) -> process::Command {
    peers::process(PYTHON, &["-c", code])
}

pub fn after_a_pause(table: &mut Table) {
    let floor = Floor::of(&default_template(), SUM);
    let [mut eval, mut native] = [ours::command(&["eval", "-c", SUM.0]), python(SUM.0)];
    let ways: [&mut dyn FnMut() -> Duration; _] = [
        &mut || peers::time(&mut eval, SUM.1),
        &mut || peers::time(&mut native, SUM.1),
        &mut || floor.whole_command(),
    ];
    let mut ways = ways.map(|way| {
        way();
        move || {
            std::thread::sleep(or_in_trial(PAUSE, Duration::ZERO));
            way()
        }
    });
    let [eval, native, least] = alternate(11, ways.each_mut().map(|way| way as _));
    let work = "Whole `thawbox eval -c 'print(1+1)'`, 3 s after the last run";
    let native = ("`python3 -c`, after the same pause", &native);
    table.compare((work, &eval), native, 0.5);
    table.compare((&floor.whole_command_row(), &least), native, None);
}

pub fn whole_command(table: &mut Table) {
    let floor = Floor::of(&default_template(), SUM);
    let commands = [
        ours::command(&["eval", "-c", SUM.0]),
        python(SUM.0),
        peers::process(PYTHON, &["-S", "-c", SUM.0]),
    ];
    let [eval, native, bare] =
        &mut commands.map(|mut command| move || peers::time(&mut command, SUM.1));
    let [eval, native, bare, least] =
        interleave(TURNS, IN_A_ROW, [eval, native, bare, &mut || floor.whole_command()]);
    let work = "Whole `thawbox eval -c 'print(1+1)'`, back to back";
    table.compare((work, &eval), (NATIVE, &native), 0.4);
    // What a host's packages add to every start of its Python can be a good part of it.
    table.compare(("The same", &eval), ("`python3 -S -c`, which skips `site`", &bare), None);
    table.compare((&floor.whole_command_row(), &least), (NATIVE, &native), None);
}

pub fn pool(table: &mut Table) {
    let template = default_template();
    let floor = Floor::of(&template, SUM);
    let (pool, mut guest) = (ours::pool_of_one(&template), bare::Guest::new(0));
    let (code, mut server) = (Command::code(SUM.0), ForkServer::start(&[]));
    let [pooled, forked, least] = interleave(
        TURNS,
        100,
        [&mut || ours::in_pool(&pool, &code, SUM.1).whole(), &mut || server.time(SUM), &mut || {
            floor.pool(&mut guest)
        }],
    );
    assert_eq!(pool.stats().started, 1, "one VM serves throughout");
    let (work, forked) = ("`print(1+1)`, pool, with rewind", ("a bare fork loop", &forked));
    table.compare((work, &pooled), forked, 0.25);
    table.compare(("The same, p99", pooled.quantile(0.99)), ("its median", &pooled), 3.0);
    table.compare((&floor.pool_row(), &least), forked, None);
}

pub fn new_vm(table: &mut Table) {
    let (template, code, usual) = (default_template(), Command::code(SUM.0), Options::default());
    let run = |options, command: &Command| ours::in_new_vm(&template, options, command, SUM.1);
    let floor = Floor::of(&template, SUM);
    let [warm, least, cold, native, teardown, empty, large, small] = interleave(
        TURNS,
        IN_A_ROW,
        [
            &mut || run(usual, &code).whole(),
            &mut || floor.new_vm(),
            &mut || run(usual, Command::new("python3").args(["-c", SUM.0])).whole(),
            &mut || peers::time(&mut python(SUM.0), SUM.1),
            &mut || run(usual, &code).teardown,
            &mut bare::close_empty_vm,
            &mut || run(usual.memory(8 << 30), &code).whole(),
            &mut || run(usual.memory(128 << 20), &code).whole(),
        ],
    );
    table.compare(("`print(1+1)`, new VM, with teardown", &warm), (NATIVE, &native), 0.2);
    table.compare((&floor.new_vm_row(), &least), (NATIVE, &native), None);
    let work = "`print(1+1)`, new VM, with Python started cold";
    table.compare((work, &cold), (NATIVE, &native), 3.0);
    table.compare(("`print(1+1)`, new VM, `-m 8G`", &large), ("`-m 128M`", &small), 1.25);
    table.compare(("Teardown after `print(1+1)`", &teardown), ("closing an empty VM", &empty), 2.0);
}

pub fn pandas(table: &mut Table) {
    let ((code, sum), template) = (DATA_FRAME, pandas_template());
    let floor = Floor::of(&template, DATA_FRAME);
    let (pool, command) = (ours::pool_of_one(&template), Command::code(code));
    let [new, least, pooled, native] = interleave(
        6,
        3,
        [
            &mut || ours::in_new_vm(&template, Options::default(), &command, sum).whole(),
            &mut || floor.new_vm(),
            &mut || ours::in_pool(&pool, &command, sum).whole(),
            &mut || peers::time(&mut python(code), sum),
        ],
    );
    let native = ("`python3 -c`, importing pandas", &native);
    table.compare(("The pandas sum, new VM, with teardown", &new), native, 0.03);
    table.compare((&floor.new_vm_row(), &least), native, None);
    table.compare(("The pandas sum, pool, with rewind", &pooled), native, None);
}

pub fn policy(table: &mut Table) {
    let name = pandas_template().name().to_owned();
    let policy = tempfile::NamedTempFile::new().expect("there is a temporary folder");
    // The code connects to nothing: it is the grant alone that is measured.
    std::fs::write(&policy, "[network]\nallow = ['packages.invalid']\n").expect("it is ours");
    let eval = || ours::command(&["eval", "-T", &name, "-c", DATA_FRAME.0]);
    let [with, without] = interleave(
        6,
        3,
        [&mut || peers::time(eval().arg("--policy").arg(policy.path()), DATA_FRAME.1), &mut || {
            peers::time(&mut eval(), DATA_FRAME.1)
        }],
    );
    let work = "The pandas sum, whole `thawbox eval`, with a `[network]` policy";
    table.compare((work, &with), ("no policy", &without), 1.5);
}

pub fn fill(table: &mut Table) {
    let template = default_template();
    let pool = ours::pool_of_one(&template);
    let small = Command::code("print(len(b'x' * 1_000_000))");
    for (work, code, answer) in [
        ("fills 100 MB", "print(len(b'x' * 100_000_000))", "100000000\n"),
        ("makes 100,000 strings", "print(len({n: str(n) for n in range(100_000)}))", "100000\n"),
    ] {
        let code = Command::code(code);
        let mut after_small_jobs = || {
            (0..10).for_each(|_| _ = ours::in_pool(&pool, &small, "1000000\n"));
            ours::in_pool(&pool, &code, answer).whole()
        };
        let mut new = || ours::in_new_vm(&template, Options::default(), &code, answer).whole();
        let [pooled, new] = interleave(6, IN_A_ROW, [&mut after_small_jobs, &mut new]);
        let work = format!("A job that {work}, pool, with rewind");
        table.compare((&work, &pooled), ("a new VM, with teardown", &new), 1.0);
    }
}

pub fn empty_program(table: &mut Table) {
    let mut bubblewrap = peers::bubblewrap(&["true"]);
    if let Some(reason) = peers::failure(&mut bubblewrap) {
        return table.skip("`true`, new VM", &reason);
    }
    let template = default_template();
    let life = || ours::in_new_vm(&template, Options::default(), &Command::new("true"), "");
    let [to_result, whole, theirs] = interleave(
        TURNS,
        IN_A_ROW,
        [&mut || life().to_result, &mut || life().whole(), &mut || {
            peers::time(&mut bubblewrap, "")
        }],
    );
    table.compare(("`true`, new VM", &to_result), ("bubblewrap", &theirs), 2.0 / 3.0);
    table.compare(("`true`, new VM, with teardown", &whole), ("bubblewrap", &theirs), 1.0);
}
