//! Jobs: programs that the host starts, with their standard streams joined to its own.

use abi::message::{Failure, Notice, Reply, Role, Spawn, Status, TerminalSize};

use super::Tracer;
use super::launch::{Launched, caller_for, launch, window};
use super::pump::{Input, Output};
use super::runtime::Runtime;
use super::stream::{Incoming, Outgoing};
use crate::mm::Memory;
use crate::prelude::*;
use crate::process::{self, Process};
use crate::sched;
use crate::tty::Terminal;

frame::global! {
    /// Each running job, by the number of the request that started it.
    static JOBS: RefCell<BTreeMap<u32, Job>> = RefCell::default();
    /// The address space of the last job to end. Most guests are never used again, so it is not
    /// taken apart until there is another request.
    static REMAINS: Cell<Option<Rc<Memory>>> = Cell::new(None);
}

struct Job {
    /// Its first process.
    process: Rc<Process>,
    terminal: Option<Rc<Terminal>>,
}

pub fn spawn(id: u32, mut request: Spawn) -> Reply {
    let stdin = Incoming::open(request.stdin);
    let streams = [request.stdout, request.stderr].map(Outgoing::open);
    let tracer = request.trace.map(|stream| Rc::new(Tracer(Outgoing::open(stream))));
    let caller = caller_for(&request)?;
    let (launched, standby) = match core::mem::replace(&mut request.role, Role::Program) {
        Role::Program => (launch(caller, request)?, None),
        Role::Standby => {
            let runtime = Runtime::new(launch(caller, request)?);
            (runtime.launched.clone(), Some(runtime))
        }
        Role::Runtime { orders, may_be_warm } => {
            let runtime = match may_be_warm.then(Runtime::take_standby).flatten() {
                Some(runtime) => {
                    runtime.launched.process.caller.borrow_mut().start = caller.start;
                    runtime
                }
                None => Runtime::new(launch(caller, request)?),
            };
            (runtime.give_orders(&orders), None)
        }
    };

    let Launched { process, terminal, feed, sources } = launched;
    process.tracer.replace(tracer.clone());
    let input = Input { stream: stdin, file: feed };
    let outputs = sources.into_iter().zip(streams);
    let outputs = outputs.map(|(file, stream)| Output { file, stream, left: usize::MAX });
    JOBS.borrow_mut().insert(id, Job { process: process.clone(), terminal });
    sched::spawn_service(attend(id, process, input, outputs.collect(), tracer, standby));
    Ok(())
}

pub fn signal(job: u32, signal: u32) -> Reply {
    let process =
        JOBS.borrow().get(&job).map(|job| job.process.clone()).ok_or(Failure::UnknownJob)?;
    if !(1..=crate::signal::LAST).contains(&signal) {
        return Err(Failure::UnknownRequest);
    }
    process::signal_group(process.group.get(), signal);
    Ok(())
}

pub fn resize(job: u32, size: TerminalSize) -> Reply {
    let terminal = JOBS.borrow().get(&job).ok_or(Failure::UnknownJob)?.terminal.clone();
    terminal.inspect(|terminal| terminal.resize(window(size)));
    Ok(())
}

/// Frees the memory of the last job to end, and says whether there was any.
pub fn clear_remains() -> bool {
    REMAINS.take().is_some()
}

/// Moves the job's bytes until it has ended and what it wrote before then has been sent.
async fn attend(
    id: u32,
    process: Rc<Process>,
    input: Input,
    mut outputs: Vec<Output>,
    tracer: Option<Rc<Tracer>>,
    mut standby: Option<Runtime>,
) {
    let (mut input, mut memory) = (Some(input), None);
    let status = loop {
        if let Some(status) = process.status() {
            REMAINS.set(memory);
            break status;
        }
        if let Some(runtime) = standby.take_if(|runtime| runtime.is_waiting()) {
            runtime.stand_by();
            break Status::Code(0);
        }
        memory = process.memory().or(memory);
        input.take_if(|input| !input.pump());
        outputs.retain_mut(Output::pump);
        process.queue.wait().await;
    };
    JOBS.borrow_mut().remove(&id);
    drop(input);

    // What the job left in the background may write for ever, and is not waited for.
    outputs
        .iter_mut()
        .for_each(|output| output.left = output.file.object().readable_bytes().unwrap_or(0));
    while {
        outputs.retain_mut(Output::pump);
        !outputs.is_empty()
    } {
        sched::park().await;
    }
    tracer.inspect(|tracer| tracer.0.end());
    super::notify(id, &Notice::Exited { status, peak_memory: frame::memory::usage().peak });
}
