//! One run at a time: back to back, after a pause, and of varied programs.

use std::thread;

use super::AS_USED;
use crate::error::Attempt;
use crate::job::{Expect, Job};
use crate::programs::{Language, Program, imports};
use crate::sampling::{Sample, Sampler};
use crate::session::Session;
use crate::subject::Runner;
use crate::{Cache, Failure, Peer, Way};

/// A peer with no snapshot has nothing of its own to be cold.
pub fn back_to_back(session: &Session) {
    let ways = session.ways(&Vec::from_iter(Way::all()));
    let take_part = if session.cache == Cache::Cold { Peer::restores } else { |_: &Peer| true };
    let runners = session.runners(session.setup(session.job), &ways, take_part);
    session.sample(
        runners
            .iter()
            .map(|runner| Sampler::new(&runner.name, || Ok(vec![Sample::of(runner.run()?, None)]))),
    );
}

/// Each sample has a pause of its own, since any run wakes the host for the next.
pub fn after_a_pause(session: &Session) {
    let (pause, ways) = (session.plan.pause, session.ways(AS_USED));
    let take_part = |peer: &Peer| session.plan.wants_in_slow_parts(peer);
    let runners = session.runners(session.setup(session.job), &ways, take_part);
    session.sample(runners.iter().map(|runner| {
        Sampler::new(&runner.name, move || {
            thread::sleep(pause);
            Ok(vec![Sample::of(runner.run()?, Some(pause.as_millis() as u64))])
        })
    }));
}

/// A step is every program once, so that all subjects' figures are of the same programs.
pub fn varied(session: &Session) {
    let language = Language::of(session.job.runtime);
    let mut programs = language.held_out();
    let preload = if language == Language::Python { imports(&programs) } else { Vec::new() };
    programs.truncate(session.plan.samples.unwrap_or(usize::MAX));
    let jobs = match jobs_of(session, language, &programs) {
        Ok(jobs) => jobs,
        Err(failure) => return session.omit("Every subject", failure),
    };

    let first = Job { preload, ..jobs[0].clone() };
    let mut runners =
        session.runners(session.setup(&first), &session.ways(AS_USED), Peer::takes_any_work);
    session.leave_out(&mut runners, |typical| {
        session.too_long("one turn", typical * jobs.len() as u32)
    });
    let pass = |runner: &Runner| {
        let run = |(program, job)| runner.run_instead(job).map_err(blame(program));
        let lives = programs.iter().zip(&jobs).take_while(|_| session.goes_on()).map(run);
        let samples =
            lives.map(|timing| Ok(Sample::of(timing?, None))).collect::<Attempt<Vec<_>>>()?;
        Ok(if samples.len() == jobs.len() { samples } else { Vec::new() })
    };
    session.sample(runners.iter().map(|it| Sampler::new(&it.name, move || pass(it))));
}

/// Each must print what it does in a first sandbox.
fn jobs_of(session: &Session, language: Language, programs: &[Program]) -> Attempt<Vec<Job>> {
    let template = session.plan.store.open(&session.job.template, &mut |_| {})?;
    let job_of = |program: &Program| {
        let job =
            session.job.replaced_by(language.work(program.source), session.job.expect.clone());
        let answer = job.answer(&template).map_err(|it| blame(program)(Failure::new(it)))?;
        Ok(Job { expect: Expect::Exactly(answer), ..job })
    };
    programs.iter().map(job_of).collect()
}

fn blame(program: &Program) -> impl FnOnce(Failure) -> Failure {
    move |failure| Failure(format!("{}: {failure}", program.name))
}
