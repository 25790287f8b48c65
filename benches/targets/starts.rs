//! How soon a fresh sandbox gives its first result, and how soon it is gone.

use thawbox::{Command, Options, Pool, PoolOptions, Template};
use thawbox_benches::peers::{self, ForkServer};
use thawbox_benches::{
    DATA_FRAME, PYTHON, SUM, ours, pandas_template, profile_folder, store, template,
};

use crate::table::{Table, interleave};

const TURNS: usize = 40;
const IN_A_ROW: usize = 5;

pub fn starts(table: &mut Table) {
    let template = template(Template::DEFAULT, |_| {});
    empty_program(table, &template);
    python(table, &template);
    pool(table, &template);

    let start = |memory| {
        let options = Options::default().memory(memory);
        ours::in_new_vm(&template, options, &Command::code(SUM.0), SUM.1).to_result
    };
    let [large, small] =
        interleave(TURNS, IN_A_ROW, [&mut || start(8 << 30), &mut || start(128 << 20)]);
    table.compare(("`print(1+1)`, new VM, `-m 8G`", &large), ("`-m 128M`", &small), 1.25);
}

fn empty_program(table: &mut Table, template: &Template) {
    let mut bubblewrap = peers::bubblewrap(&["true"]);
    if let Some(reason) = peers::failure(&mut bubblewrap) {
        return table.skip("`true`, new VM", &reason);
    }
    let life = || ours::in_new_vm(template, Options::default(), &Command::new("true"), "");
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

fn python(table: &mut Table, template: &Template) {
    let run = |command: &Command| ours::in_new_vm(template, Options::default(), command, SUM.1);
    let mut eval = peers::process(profile_folder().join("thawbox"), &["eval", "-c", SUM.0]);
    eval.env("THAWBOX_HOME", store().path());
    let [process, warm, cold, native, teardown, empty] = interleave(
        TURNS,
        IN_A_ROW,
        [
            &mut || peers::time(&mut eval, SUM.1),
            &mut || run(&Command::code(SUM.0)).to_result,
            &mut || run(Command::new("python3").args(["-c", SUM.0])).to_result,
            &mut || peers::time(&mut peers::process(PYTHON, &["-c", SUM.0]), SUM.1),
            &mut || run(&Command::code(SUM.0)).teardown,
            &mut thawbox_benches::bare::close_empty_vm,
        ],
    );
    let native = ("`python3 -c`", &native);
    table.compare(("`thawbox eval -c 'print(1+1)'`, whole process", &process), native, 1.0);
    table.compare(("`print(1+1)`, new VM", &warm), native, 0.5);
    table.compare(("`python3 -c 'print(1+1)'` started cold, new VM", &cold), native, 3.0);
    table.compare(("Teardown after `print(1+1)`", &teardown), ("closing an empty VM", &empty), 2.0);
}

fn pool(table: &mut Table, template: &Template) {
    let pool = Pool::new(template, PoolOptions::default().size(1)).expect("a pool can be made");
    let (code, mut server) = (Command::code(SUM.0), ForkServer::start());
    let [pooled, forked] = interleave(
        10,
        200,
        [&mut || ours::in_pool(&pool, &code, SUM.1).whole(), &mut || server.time(SUM)],
    );
    assert_eq!(pool.stats().started, 1, "one VM serves throughout");
    let work = "`print(1+1)`, pool, with rewind";
    table.compare((work, &pooled), ("forking a started Python", &forked), 1.0 / 3.0);
    table.compare(("The same, p99", pooled.quantile(0.99)), ("its median", &pooled), 3.0);
}

pub fn pandas(table: &mut Table) {
    let ((code, sum), template) = (DATA_FRAME, pandas_template());
    let pool = Pool::new(&template, PoolOptions::default().size(1)).expect("a pool can be made");
    let command = Command::code(code);
    let [new, pooled, native] = interleave(
        10,
        3,
        [
            &mut || ours::in_new_vm(&template, Options::default(), &command, sum).to_result,
            &mut || ours::in_pool(&pool, &command, sum).whole(),
            &mut || peers::time(&mut peers::process(PYTHON, &["-c", code]), sum),
        ],
    );
    let native = ("`python3 -c`, importing it", &native);
    table.compare(("A DataFrame sum, pandas preloaded, new VM", &new), native, 0.05);
    table.compare(("The same, pool, with rewind", &pooled), native, None);
}
