//! How a start follows the memory that the work touches.
//!
//! Each point is a template of its own, made as a user's would be: its Python holds random data, and
//! its working set is recorded from code that reads a byte of every page of that.

use thawbox::image::Node;
use thawbox::{RestoreMode, Runtime};

use super::sweeps::{one_run, sample_over};
use crate::error::Attempt;
use crate::job::{Expect, Job};
use crate::session::Session;
use crate::transient::Transient;
use crate::{Failure, Inputs, Way, Work};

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
    let (sizes, mut templates) = (&session.plan.working_sets, Vec::new());
    for &size in sizes.iter().take_while(|_| session.goes_on()) {
        match Preloaded::build(session, size) {
            Ok(template) => templates.push(template),
            Err(failure) => return session.omit("Thawbox", failure),
        }
    }
    let prepare = |way, size| {
        let template = templates.iter().find(|it| it.size == size).expect("it was built");
        session.setup(&template.job).ours(way)
    };
    sample_over(session, &sizes[..templates.len()], USUAL, prepare, one_run);
}

struct Preloaded<'a> {
    size: u64,
    job: Job,
    _stored: Transient<'a>,
}

impl<'a> Preloaded<'a> {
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

        let stored = Transient::new(store);
        store.create(&stored.name, &tree, settings, &mut |_| {})?;
        let job =
            session.job.replaced_by(Work::Code(CODE.into()), Expect::Exactly(b"True\n".into()));
        // The limit on memory is that of the template, which has room for its data.
        let inputs = Inputs { memory: None, ..job.inputs.clone() };
        Ok(Self {
            size,
            job: Job { template: stored.name.clone(), inputs, ..job },
            _stored: stored,
        })
    }
}
