//! What the benchmarks share: their templates, and the same work done by Thawbox and by its peers.
//!
//! Every run's output is checked, since a wrong answer is not a time. A failure panics.

pub mod bare;
pub mod ours;
pub mod peers;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Mutex;

use thawbox::{Recipe, Runtime, Store, Template};

/// The Python that the templates hold.
pub const PYTHON: &str = "/usr/bin/python3";

/// Where the templates' programs come from, and where the peers look for theirs.
pub const SYSTEM_PATH: &str = "/usr/bin:/bin";

/// The least that an agent might run, and what it prints.
pub const SUM: (&str, &str) = ("print(1+1)", "2\n");

/// A small job for pandas, and what it prints.
pub const DATA_FRAME: (&str, &str) = (
    "import pandas as pd; print(pd.DataFrame({'x': [1, 2, 3], 'y': [4, 5, 6]}).sum().sum())",
    "21\n",
);

/// Whether `cargo test` is only trying the benchmarks, and not `cargo bench` running them.
pub fn is_trial() -> bool {
    !std::env::args().any(|argument| argument == "--bench")
}

/// `real`, or in a trial something less.
pub fn or_in_trial<T>(real: T, less: T) -> T {
    if is_trial() { less } else { real }
}

/// Cargo's folder for this profile, which holds the `thawbox` command once it is built.
pub fn profile_folder() -> PathBuf {
    let benchmark = std::env::current_exe().expect("a running program has a path");
    benchmark.ancestors().nth(2).expect("Cargo puts benchmarks in PROFILE/deps").into()
}

/// The benchmarks' own store.
pub fn store() -> Store {
    Store::at(profile_folder().join("bench-templates"))
}

/// Opens a template of the default set and whatever `add` asks for. The first call with each name
/// builds it afresh.
pub fn template(name: &'static str, add: impl FnOnce(&mut Recipe)) -> Template {
    static BUILT: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let template = if BUILT.lock().expect("nothing panics with it").insert(name) {
        let mut recipe = Recipe::default();
        add(&mut recipe);
        recipe.build(&store(), name, None, &mut |_| {})
    } else {
        store().open(name, &mut |_| {})
    };
    template.unwrap_or_else(|error| panic!("cannot build the template {name}: {error}"))
}

/// The template that a user has without asking.
pub fn default_template() -> Template {
    template(Template::DEFAULT, |_| {})
}

/// The template whose runtime has pandas loaded.
pub fn pandas_template() -> Template {
    template("pandas", |recipe| {
        recipe.packages.push("python3-pandas".into());
        recipe.preload.push("pandas".into());
    })
}

/// The template whose runtime is Node.
pub fn node_template() -> Template {
    template("node", |recipe| recipe.runtime = Some(Runtime::Node))
}
