//! What isolation costs a program that is already running, and what it costs the host to keep one.

#[path = "../../probe/work.rs"]
mod work;

use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, io};

use thawbox::Runtime;

use super::USUAL;
use super::sweeps::check_room;
use crate::error::{Attempt, excerpt};
use crate::free_memory::settled_free_memory;
use crate::job::{Expect, Job};
use crate::sampling::{Sample, Sampler};
use crate::session::Session;
use crate::subject::{Runner, Setup};
use crate::{Cost, Failure, Peer, Way, Work};

const STATIC: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/main"));
const LINKED: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/linked"));
/// Its loader and its library in one.
const MUSL: &str = "/lib/ld-musl-x86_64.so.1";

const STATIC_COSTS: &[Cost] = &[
    Cost::SystemCall,
    Cost::ForkExec,
    Cost::PageFault,
    Cost::ScatteredFault,
    Cost::SmallFile,
    Cost::Computation,
];
const GLIBC_COSTS: &[Cost] =
    &[Cost::GlibcCall, Cost::CreateRemove, Cost::DynamicExec, Cost::HeapTouch];

const IDLE: &str = "import sys; print(2, flush=True); sys.stdin.read()";
/// The most that are held at once: enough to fill two workers.
const MOST_HELD: usize = 32;
const FEWEST_HELD: usize = 2;

/// A program that times some of the costs from inside a subject.
struct Probe {
    name: &'static str,
    /// Its command line is these programs, and then any `argument`.
    programs: Vec<(&'static str, Arc<[u8]>)>,
    argument: Option<&'static str>,
    costs: &'static [Cost],
}

impl Probe {
    /// The template may have no C library, and the host no musl. Neither spoils the other probes.
    fn all(session: &Session) -> Vec<Self> {
        let probe = |name, programs, argument, costs| Self { name, programs, argument, costs };
        let linked = || ("linked", LINKED.into());
        let mut all = vec![
            probe("the static probe", vec![("probe", STATIC.into())], None, STATIC_COSTS),
            probe("the probe for glibc", vec![linked()], None, GLIBC_COSTS),
        ];
        match fs::read(MUSL) {
            Ok(musl) => {
                let programs = vec![("ld-musl", musl.into()), linked()];
                all.push(probe("the probe for musl", programs, Some("musl"), &[Cost::MuslCall]));
            }
            Err(_) => session.omit("The cost musl-call", Failure::new("musl is not installed")),
        }
        all
    }

    /// The peers find its programs in the session's folder, and need nothing else of the template's.
    fn job(&self, session: &Session) -> io::Result<Job> {
        let (folder, mut programs) = (session.scratch.join("bin"), Vec::new());
        fs::create_dir_all(&folder)?;
        for (name, content) in &self.programs {
            let path = folder.join(name);
            fs::write(&path, content)?;
            fs::set_permissions(&path, PermissionsExt::from_mode(0o755))?;
            programs.push((path.to_string_lossy().into_owned(), content.clone()));
        }
        let words = programs.iter().map(|(path, _)| path.clone());
        let command = Work::Command(words.chain(self.argument.map(Into::into)).collect());
        let job = session.job.replaced_by(command, Expect::Containing(self.costs[0].to_string()));
        Ok(Job { programs, stage: None, ..job })
    }
}

pub fn operations(session: &Session) {
    let (mut ways, mut samplers) = (session.ways(USUAL), Vec::new());
    ways.retain(|&way| way != Way::Cli);
    for probe in Probe::all(session) {
        let (session, costs) = (session.about(probe.name), probe.costs);
        let job = match probe.job(&session) {
            Ok(job) => job,
            Err(cause) => return session.omit("Every subject", cause.into()),
        };
        for runner in session.runners(session.setup(&job), &ways, Peer::starts_afresh) {
            samplers.push(Sampler::new(&runner.name.clone(), move || {
                read(&String::from_utf8_lossy(&runner.run()?.stdout), costs)
            }));
        }
    }
    session.sample(samplers.into_iter());
}

/// Checks each line of the probe's, and gives the time of one operation.
fn read(stdout: &str, costs: &[Cost]) -> Attempt<Vec<Sample>> {
    let sample = |line: &str| {
        let mut words = line.split(' ');
        let cost: Cost = words.next()?.parse().ok().filter(|cost| costs.contains(cost))?;
        let numbers: Vec<u64> = words.map(|word| word.parse().ok()).collect::<Option<_>>()?;
        let [count @ 1..=100_000, elapsed, answer] = numbers[..] else { return None };
        let right = if cost == Cost::Computation {
            work::compute(count.min(100) * work::STEPS)
        } else {
            count
        };
        (answer == right).then(|| Sample {
            cost: Some(cost),
            value: elapsed / count,
            ..<_>::default()
        })
    };
    let checked =
        |line| sample(line).ok_or_else(|| Failure(format!("wrong answer: {}", excerpt(line))));
    let samples = stdout.lines().map(checked).collect::<Attempt<Vec<_>>>()?;
    match samples.len() as u64 == work::REPEATS * costs.len() as u64 {
        true => Ok(samples),
        false => Err(Failure::new("wrong answer: some of the probe's lines are missing")),
    }
}

pub fn memory(session: &Session) {
    if session.job.runtime != Runtime::Python {
        let reason = "memory is measured with a template whose runtime is Python";
        return session.omit("Every subject", Failure::new(reason));
    }
    let job = session.job.replaced_by(Work::Code(IDLE.into()), Expect::Exactly(b"2\n".into()));
    let setup = Setup { held: Some(MOST_HELD + 1), ..session.setup(&job) };
    let runners = session.runners(setup, &session.ways(USUAL), |_| true);
    let time = session.time_left() / (3 * runners.len().max(1) as u32);
    session.sample(runners.iter().map(|runner| {
        Sampler::new(&runner.name, move || {
            // A pool keeps its VMs, so each step needs a new one.
            let pool =
                (runner.name == Way::Pool.name()).then(|| setup.ours(Way::Pool)).transpose()?;
            let each = each_held(pool.as_ref().unwrap_or(runner), time)?;
            let sample = |value| Sample { cost: Some(Cost::Memory), value, ..<_>::default() };
            Ok(Vec::from_iter(each.map(sample)))
        })
    }));
}

/// The host's memory for each further one, of as many as start within `time`. It is unknown if
/// something else has freed more meanwhile.
fn each_held(runner: &Runner, time: Duration) -> Attempt<Option<u64>> {
    let _first = runner.hold()?;
    let (before, started, mut held) = (settled_free_memory()?, Instant::now(), Vec::new());
    while held.len() < FEWEST_HELD || (held.len() < MOST_HELD && started.elapsed() < time) {
        check_room()?;
        held.push(runner.hold()?);
    }
    Ok(before.checked_sub(settled_free_memory()?).map(|fall| fall / held.len() as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_and_right_answer_of_the_probe_counts() {
        let sum = work::compute(work::STEPS);
        let once = format!(
            "system-call 10 995 10\nfork-exec 1 2 1\npage-fault 1 2 1\nscattered-fault 1 2 1\n\
             small-file 5 2 5\ncomputation 1 2 {sum}\n"
        );
        let whole = once.repeat(work::REPEATS as usize);
        let first = &read(&whole, STATIC_COSTS).unwrap()[0];
        assert_eq!((first.cost, first.value), (Some(Cost::SystemCall), 99));
        for wrong in [
            once,
            whole.replace("5 2 5", "5 2 4"),
            whole.replace("1 2 1\n", "0 2 0\n"),
            whole.replace(&sum.to_string(), "1"),
            whole.replace("fork-exec", "fork"),
        ] {
            assert!(
                read(&wrong, STATIC_COSTS).is_err_and(|it| it.0.starts_with("wrong answer")),
                "{wrong}"
            );
        }
    }
}
