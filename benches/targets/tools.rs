//! What a call of a tool adds to a run.

use thawbox::tools::{Tool, Value};
use thawbox::{Command, Pool, PoolOptions, Tools};
use thawbox_benches::bare::Guest;
use thawbox_benches::{ours, template};

use crate::table::{Table, interleave};

const MANY: u32 = 101;

pub fn tools(table: &mut Table) {
    let template = template("tools", |recipe| recipe.preload.push("thawbox_tools".into()));
    let mut exiter = Guest::new(0);
    let nothing = Tool::new(|_| Ok(Value::Null));
    for (kind, tool, target) in
        [("quick", nothing.clone().quick(), Some(5.0)), ("threaded", nothing, None)]
    {
        let mut tools = Tools::new();
        tools.add("nothing", tool).expect("the name is valid");
        let pool = Pool::new(&template, PoolOptions::default().size(1).tools(tools));
        let pool = pool.expect("a pool can be made");
        let run = |calls| {
            let code = format!(
                "from thawbox_tools import call_tool\nfor _ in range({calls}): call_tool('nothing')"
            );
            ours::in_pool(&pool, &Command::code(code), "").to_result
        };
        let [none, one, many, exit] = interleave(
            60,
            5,
            [&mut || run(0), &mut || run(1), &mut || run(MANY), &mut || exiter.time(20) / 20],
        );
        let first = one.median().saturating_sub(none.median());
        let further = many.median().saturating_sub(one.median()) / (MANY - 1);
        for (which, cost) in [("A run's first", first), ("Each further", further)] {
            let work = format!("{which} call of a no-op closure from Python, {kind}");
            table.compare((&work, cost), ("a bare VM exit", &exit), target);
        }
    }
}
