//! Tests on real KVM with the probe, a tiny kernel that checks the frame and misbehaves on request.

mod discards;
mod frame;
mod garbage;
mod heap;
mod hostile;
mod limits;
mod pool;
mod prefault;
mod races;
mod released;
mod rewind;
mod store;
mod streams;

use std::sync::LazyLock;
use std::time::Duration;

use thawbox_image::{Node, Tree};

use crate::{
    Command, Options, Outcome, Pool, PoolOptions, Report, Sandbox, Settings, Store, Template,
    kernel,
};

/// Ends a guest that hangs. It is no target for speed.
const PATIENCE: Option<Duration> = Some(Duration::from_secs(60));

fn new_store() -> (tempfile::TempDir, Store) {
    let folder = tempfile::tempdir().unwrap();
    let mut store = Store::at(folder.path().join("home"));
    store.kernel = &kernel::PROBE;
    (folder, store)
}

fn create(store: &Store, name: &str) -> Template {
    let mut tree = Tree::new();
    tree.insert("/name", Node::file(name)).unwrap();
    let settings = Settings { memory: 64 << 20, ..Settings::default() };
    store.create(name, &tree, settings, &mut |_| {}).unwrap_or_else(|error| panic!("{error}"))
}

fn template() -> &'static Template {
    // An open template outlives its files.
    static TEMPLATE: LazyLock<Template> = LazyLock::new(|| create(&new_store().1, "probe"));
    &TEMPLATE
}

fn start(options: Options) -> Sandbox {
    Sandbox::start_with(template(), options).unwrap()
}

fn pool_of(size: usize) -> Pool {
    Pool::new(template(), PoolOptions::default().size(size)).unwrap()
}

/// Runs one of the probe's checks, which must hold.
#[track_caller]
fn check(sandbox: &mut Sandbox, name: &str) -> Report {
    let report = sandbox.run(&Command::new(name)).unwrap();
    assert_eq!(report.outcome, Outcome::Exited(0), "{}", report.crash.unwrap_or_default());
    report
}
