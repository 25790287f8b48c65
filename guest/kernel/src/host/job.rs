//! Jobs: programs that the host starts, with their standard streams joined to its own.

use abi::message::{Failure, Notice, Reply, Status, StreamId, TerminalSize};

use super::background;
use super::launch::{Launched, window};
use super::linger::Linger;
use super::pump::{Input, Output};
use super::standby::Standby;
use crate::channel;
use crate::channel::stream::{Incoming, Outgoing};
use crate::mm::oom;
use crate::prelude::*;
use crate::process::{self, Process, Tracer};
use crate::sched::{self, Events};
use crate::tty::Terminal;

frame::global! {
    /// Each of this host's jobs, by the number of the request that started it.
    static JOBS: RefCell<BTreeMap<u32, Rc<Job>>> = RefCell::default();
    /// The jobs of earlier hosts, by process id. What they write waits in their pipes.
    static DETACHED: RefCell<BTreeMap<u32, Rc<Job>>> = RefCell::default();
}

struct Job {
    /// Its first process.
    process: Rc<Process>,
    terminal: Option<Rc<Terminal>>,
    /// Its key in `JOBS`, unless it is detached.
    request: Cell<Option<u32>>,
    /// The host will wait no longer for the job's helpers.
    is_hurried: Cell<bool>,
    /// Each of these goes when either of its sides closes.
    input: RefCell<Option<Input>>,
    outputs: RefCell<[Option<Output>; 2]>,
}

/// The kernel's ends of the host's streams for a job.
pub struct Streams {
    pub stdin: Incoming,
    pub outputs: [Outgoing; 2],
    pub tracer: Option<Rc<Tracer>>,
}

/// Takes charge of a job that has just started.
pub fn supervise(id: u32, launched: Launched, streams: Streams, standby: Option<Standby>) {
    let Launched { process, terminal, feed, sources } = launched;
    let Streams { stdin, outputs, tracer } = streams;
    super::stack::apply(id, &process);
    process.tracer.replace(tracer.clone());
    tracer.iter().for_each(|tracer| tracer.note_start(&process));
    let mut sources = sources.into_iter();
    let outputs =
        outputs.map(|stream| Some(Output { file: sources.next()?, stream, left: usize::MAX }));
    process.session.borrow().outlasts_leader.set(terminal.is_some());
    let input_pipe = feed.inode.number;
    let input = RefCell::new(Some(Input { stream: stdin, file: feed }));
    let (request, is_hurried, outputs) = (None.into(), false.into(), outputs.into());
    let job = Rc::new(Job { process, terminal, request, is_hurried, input, outputs });
    job.begin(id);
    sched::spawn_service(run_to_end(job, input_pipe, tracer, standby));
}

/// Keeps every job for a later [`attach`], since their host is gone.
pub fn detach_all() {
    for job in JOBS.take().into_values() {
        job.request.set(None);
        DETACHED.borrow_mut().insert(job.process.pid, job);
    }
}

pub fn attach(id: u32, pid: u32, [stdin, stdout, stderr]: [StreamId; 3]) -> Reply {
    let (stdin, streams) = (Incoming::open(stdin), [stdout, stderr].map(Outgoing::open));
    let Some(job) = DETACHED.borrow_mut().remove(&pid) else {
        return background::attach(id, pid, streams);
    };
    if let Some(input) = &mut *job.input.borrow_mut() {
        input.stream.resume_with(stdin);
    }
    for (output, stream) in job.outputs.borrow_mut().iter_mut().zip(streams) {
        if let Some(output) = output {
            output.stream = stream;
        }
    }
    job.begin(id);
    job.process.queue.wake();
    Ok(())
}

pub fn signal(job: u32, signal: u32) -> Reply {
    let job = JOBS.borrow().get(&job).cloned().ok_or(Failure::UnknownJob)?;
    if !(1..=crate::signal::LAST).contains(&signal) {
        return Err(Failure::UnknownRequest);
    }
    process::signal_group(job.process.group.get(), signal);
    if signal == SIGKILL || job.process.status().is_some() {
        job.is_hurried.set(true);
        job.process.queue.wake();
    }
    Ok(())
}

pub fn resize(job: u32, size: TerminalSize) -> Reply {
    running(job)?.terminal.iter().for_each(|terminal| terminal.resize(window(size)));
    Ok(())
}

fn running(id: u32) -> Result<Rc<Job>, Failure> {
    let job = JOBS.borrow().get(&id).cloned();
    job.filter(|job| job.process.status().is_none()).ok_or(Failure::UnknownJob)
}

impl Job {
    fn begin(self: &Rc<Self>, id: u32) {
        self.request.set(Some(id));
        JOBS.borrow_mut().insert(id, self.clone());
        channel::notify(id, &Notice::Started { pid: self.process.pid });
    }

    /// The number by which the host knows the job, once a host does.
    async fn attached(&self) -> u32 {
        loop {
            match self.request.get() {
                Some(id) => return id,
                None => self.process.queue.wait().await,
            }
        }
    }

    /// Moves what can move, and says whether there may be more.
    fn pump_outputs(&self) -> bool {
        let mut outputs = self.outputs.borrow_mut();
        outputs.iter_mut().for_each(|output| drop(output.take_if(|output| !output.pump())));
        outputs.iter().any(Option::is_some)
    }

    /// Goes on moving output after the job's end, while its helpers [have work](Linger).
    async fn linger(&self, status: Status, input_pipe: u64) {
        let has_writer = |it: &Output| !it.file.ops().poll().contains(Events::HUNG_UP);
        if !self.outputs.borrow().iter().flatten().any(has_writer) {
            return;
        }
        let number = |it: &Output| it.file.inode.number;
        let outputs = self.outputs.borrow().iter().flatten().map(number).collect();
        let mut linger = Linger::new(&self.process, input_pipe, outputs);
        self.outputs.borrow_mut().iter_mut().flatten().for_each(|it| it.left = usize::MAX);
        let mut told = None;
        loop {
            let id = self.attached().await;
            if self.is_hurried.get() || !self.pump_outputs() {
                return;
            }
            let (mut sent, mut is_held_up) = (0, false);
            for output in self.outputs.borrow().iter().flatten() {
                sent += usize::MAX - output.left;
                is_held_up |= output.file.ops().readable_bytes().is_ok_and(|count| count > 0);
            }
            if !linger.goes_on(sent, is_held_up) {
                return;
            }
            if !is_held_up && !linger.awaits_filter && told.replace(id) != Some(id) {
                channel::notify(id, &Notice::Lingering { status });
            }
            self.process.queue.add_waiter();
            linger.wait(is_held_up).await;
        }
    }
}

/// Moves the job's bytes until it has ended and what it wrote before then has been sent.
async fn run_to_end(
    job: Rc<Job>,
    input_pipe: u64,
    tracer: Option<Rc<Tracer>>,
    mut standby: Option<Standby>,
) {
    let (process, mut memory) = (&job.process, None);
    let status = loop {
        job.attached().await;
        if let Some(status) = process.status() {
            oom::free_later(memory);
            break status;
        }
        if let Some(standby) = standby.take_if(|standby| standby.runtime.is_waiting()) {
            standby.stand_by();
            break Status::Code(0);
        }
        memory = process.memory().or(memory);
        job.input.borrow_mut().take_if(|input| !input.pump());
        job.pump_outputs();
        process.queue.wait().await;
    };
    job.input.take();
    if process.status().is_some() {
        job.linger(status, input_pipe).await;
        if job.terminal.is_some() {
            process.session.borrow().lose_leader();
        }
    }

    // What the job left in the background may write for ever, and is waited for no longer.
    let mut pipes = background::Pipes::default();
    for (output, pipe) in job.outputs.borrow_mut().iter_mut().zip(&mut pipes) {
        let Some(output) = output else { continue };
        output.left = output.file.ops().readable_bytes().unwrap_or(0);
        if job.terminal.is_none() && process.status().is_some() {
            *pipe = Some(output.file.clone());
        }
    }
    if let Some(tracer) = &tracer {
        tracer.finish().await;
    }
    let id = loop {
        let id = job.attached().await;
        if !job.pump_outputs() {
            break id;
        }
        sched::park().await;
    };
    JOBS.borrow_mut().remove(&id);
    if let Some(counts) = tracer.as_ref().and_then(|it| it.counts(crate::syscall::name_of)) {
        channel::notify(id, &Notice::Counted(counts));
    }
    channel::notify(id, &Notice::Exited { status, peak_memory: frame::memory::usage().peak });
    background::keep(process.pid, pipes);
}
