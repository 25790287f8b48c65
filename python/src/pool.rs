//! A pool of the engine's.

use std::collections::BTreeMap;

use pyo3::prelude::*;
use thawbox::{PoolOptions, PoolStats, Store, Ticket};

use crate::error::raise;
use crate::job::{self, Answer, Listeners, Packed, PackedSizes, Sizes, seconds};
use crate::owned::Owned;
use crate::sandbox::{self, Sandbox};
use crate::template::{Template, Workers};
use crate::tools::Tools;
use crate::wait::{Stop, Wait};

#[pyclass(frozen, module = "thawbox._native")]
pub struct Pool {
    inner: Owned<thawbox::Pool>,
    sizes: Sizes,
    store: Store,
    tools: Option<thawbox::Tools>,
}

#[pymethods]
impl Pool {
    #[new]
    fn new(
        template: &Template,
        most: usize,
        sizes: PackedSizes,
        workers: Option<&Workers>,
        tools: Option<&Tools>,
    ) -> PyResult<Self> {
        let tools = tools.map(|tools| tools.0.clone());
        let choices = PoolOptions::default().size(most);
        let choices = tools.clone().into_iter().fold(choices, PoolOptions::tools);
        let pool = thawbox::Pool::new(&template.get(workers)?, choices).map_err(raise)?;
        let sizes = Sizes::parse(sizes)?;
        Ok(Self { inner: Owned::new("pool", pool), sizes, store: template.store.clone(), tools })
    }

    fn run(
        &self,
        py: Python,
        job: Packed,
        listeners: Listeners,
        stop: Option<&Stop>,
    ) -> PyResult<Answer> {
        let (pool, request) = (self.inner.get()?, job.into_request(self.sizes)?);
        let ticket = Ticket::new(request.options(pool.template().settings()));
        let mut runner = job::runner(request, pool.template().settings())?;
        let wait = Wait::new(ticket.handle(), stop);
        wait.during(py, || {
            // If the pool is closed meanwhile, it ends here, without the interpreter.
            let pool = pool;
            job::run(&mut runner, &mut pool.start(ticket)?, &listeners, &wait)
        })
    }

    fn lend(&self, py: Python, patience: Option<f64>, stop: Option<&Stop>) -> PyResult<Sandbox> {
        let pool = self.inner.get()?;
        let (options, settings) = sandbox::plan(pool.template(), self.sizes);
        let ticket =
            seconds("wait", patience)?.into_iter().fold(Ticket::new(options), Ticket::patience);
        let wait = Wait::new(ticket.handle(), stop);
        let shared = wait.during(py, move || sandbox::share(pool.start(ticket)?, None))?;
        Ok(Sandbox::around(shared, settings, self.store.clone(), self.tools.clone()))
    }

    fn stats(&self) -> PyResult<BTreeMap<&'static str, u64>> {
        let PoolStats { busy, ready, waiting, workers, started, rewound, .. } =
            self.inner.get()?.stats();
        let now = [("busy", busy), ("ready", ready), ("waiting", waiting), ("workers", workers)];
        let now = now.into_iter().map(|(name, count)| (name, count as u64));
        Ok(now.chain([("started", started), ("rewound", rewound)]).collect())
    }

    fn close(&self, py: Python) {
        py.detach(|| drop(self.inner.take()));
    }
}
