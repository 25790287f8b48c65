//! How a start follows the memory that the work touches.
//!
//! Each point is a template of its own, made as a user's would be: its Python holds random data, and
//! its working set is recorded from code that reads a byte of every page of that.

use std::path::Path;

use thawbox::image::Node;
use thawbox::{RestoreMode, Runtime, Store};

use super::sweeps::contest_over;
use crate::error::Attempt;
use crate::job::{Expect, Job};
use crate::session::Session;
use crate::{Failure, Way, Work};

const FOLDER: &str = "/thawbox-bench";
const DESCRIPTION: &str = "made by `thawbox bench` for a moment";
const CODE: &str = "import ballast; print(sum(ballast.data[::4096]) == ballast.total)";
const USUAL: &[Way] = &[
    Way::Pool,
    Way::AUTO,
    Way::NewVm(RestoreMode::Eager),
    Way::NewVm(RestoreMode::Mmap),
    Way::NewVm(RestoreMode::Uffd),
    Way::NewVm(RestoreMode::Prefetch),
];

pub fn sweep(session: &Session) {
    remove_abandoned(&session.plan.store);
    let (sizes, mut templates) = (&session.plan.working_sets, Vec::new());
    for &size in sizes.iter().take_while(|_| session.goes_on()) {
        match Ballast::build(session, size) {
            Ok(template) => templates.push(template),
            Err(failure) => return session.omit("Thawbox", failure),
        }
    }
    contest_over(session, &sizes[..templates.len()], USUAL, |way, size| {
        let template = templates.iter().find(|it| it.size == size).expect("it was built");
        session.setup(&template.job).ours(way)
    });
}

/// Removes the templates of any benchmark that was killed.
fn remove_abandoned(store: &Store) {
    for name in store.list().unwrap_or_default() {
        let owner = name.strip_prefix("bench-").and_then(|rest| rest.split_once('-'));
        let is_ours = || store.info(&name).is_ok_and(|it| it.settings.description == DESCRIPTION);
        if owner.is_some_and(|(pid, _)| !Path::new("/proc").join(pid).exists()) && is_ours() {
            let _ = store.remove(&name);
        }
    }
}

/// A template in the user's store, so on the user's disk, until this is dropped.
struct Ballast<'a> {
    store: &'a Store,
    size: u64,
    job: Job,
}

impl<'a> Ballast<'a> {
    fn build(session: &Session<'a>, size: u64) -> Attempt<Self> {
        let store = &session.plan.store;
        let parent = store.open(&session.job.template, &mut |_| {})?;
        let (mut tree, mut settings) = (parent.tree()?, parent.settings().clone());
        if settings.runtime != Runtime::Python {
            return Err(Failure::new("it needs a template whose runtime is Python"));
        }
        let module = format!("import os\ndata = os.urandom({size})\ntotal = sum(data[::4096])\n");
        tree.insert(format!("{FOLDER}/ballast.py"), Node::file(&*module)).map_err(Failure::new)?;
        settings.env.insert("PYTHONPATH".into(), FOLDER.into());
        settings.preload = vec!["ballast".into()];
        settings.typical_code = Some(CODE.into());
        settings.description = DESCRIPTION.into();
        settings.memory += size.next_multiple_of(2 << 20);

        let name = format!("bench-{}-{size}", std::process::id());
        store.create(&name, &tree, settings, &mut |_| {})?;
        let job =
            session.job.replaced_by(Work::Code(CODE.into()), Expect::Exactly(b"True\n".into()));
        Ok(Self { store, size, job: Job { template: name, ..job } })
    }
}

impl Drop for Ballast<'_> {
    fn drop(&mut self) {
        // If it stays, the next benchmark tries again.
        let _ = self.store.remove(&self.job.template);
    }
}
