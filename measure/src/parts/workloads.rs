//! What isolation costs whole jobs, on one core: the project's workloads, or the user's own.

use thawbox::{Recipe, Runtime};

use super::USUAL;
use crate::cores::on_cores;
use crate::error::Attempt;
use crate::job::{Expect, Job};
use crate::sampling::{Sample, Sampler};
use crate::session::Session;
use crate::transient::Transient;
use crate::workloads::Workload;
use crate::{Failure, Peer};

/// What the user's own work is called among the workloads.
const OWN: &str = "yours";

pub fn beside_peers(session: &Session) {
    let stored = Transient::new(&session.plan.store);
    let jobs = match session.plan.work {
        Some(_) => Ok(vec![(OWN.into(), session.job.staged())]),
        None => built_in(session, &stored.name),
    };
    // A process, and a pool's threads, inherit the core.
    let done = jobs.and_then(|jobs| Ok(on_cores(1, || sampling(session, &jobs))?));
    done.unwrap_or_else(|failure| session.omit("Every subject", failure));
}

/// Builds a template for those that the host has the programs for. Each must then print what it
/// does in a first sandbox.
fn built_in(session: &Session, name: &str) -> Attempt<Vec<(String, Job)>> {
    let (plan, mut recipe, mut workloads) = (session.plan, Recipe::default(), Workload::all());
    let omit = |it: &Workload, failure| session.omit(&format!("The workload {}", it.name), failure);
    workloads.retain(|it| plan.workloads.as_ref().is_none_or(|names| names.contains(&it.name)));
    workloads.retain(|it| it.add_to(&mut recipe).map_err(|failure| omit(it, failure)).is_ok());
    recipe.runtime = Some(Runtime::None);
    let template = recipe.build(&plan.store, name, None, &mut |_| {})?;

    let shared = session.job.in_template(&template)?;
    let job_of = |workload: &Workload| {
        let job = shared.replaced_by(workload.work(), shared.expect.clone());
        let answer = job.answer(&template).map_err(|it| omit(workload, Failure::new(it))).ok()?;
        Some((workload.name.clone(), Job { expect: Expect::Exactly(answer), ..job }))
    };
    Ok(workloads.iter().take_while(|_| session.goes_on()).filter_map(job_of).collect())
}

/// A subject that fails at one workload keeps its figures for the others.
fn sampling(session: &Session, jobs: &[(String, Job)]) {
    let (ways, mut samplers) = (session.ways(USUAL), Vec::new());
    for (name, job) in jobs {
        let session = session.about(name);
        let blame = move |failure| Failure(format!("{name}: {failure}"));
        for runner in session.runners(session.setup(job), &ways, Peer::starts_afresh) {
            samplers.push(Sampler::new(&runner.name.clone(), move || {
                let sample = Sample::of(runner.run().map_err(blame)?, None);
                Ok(vec![Sample { workload: Some(name.clone()), ..sample }])
            }));
        }
    }
    session.sample(samplers.into_iter());
}
