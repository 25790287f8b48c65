//! Jobs: programs that the host starts, with their standard streams joined to its own.

use abi::message::{Failure, Notice, Reply, Spawn, TerminalSize};

use super::stream::{Incoming, Outgoing};
use super::{Tracer, file_failure};
use crate::exec::{Invocation, LoadError, Program};
use crate::fs::{Caller, Follow};
use crate::io::{File, VecSink, pipe};
use crate::prelude::*;
use crate::process::{self, Credentials, Ids, Limit, Process};
use crate::sched;
use crate::tty::{Console, Terminal, WindowSize};

frame::global! {
    /// Each running job, by the number of the request that started it.
    static JOBS: RefCell<BTreeMap<u32, Job>> = RefCell::default();
}

struct Job {
    /// Its first process.
    process: Rc<Process>,
    terminal: Option<Rc<Terminal>>,
}

/// Carries what a job writes to the host.
struct Output {
    file: Rc<File>,
    stream: Outgoing,
    /// Once the job has ended, how much of what it wrote is still to be sent.
    left: usize,
}

/// Carries what the host sends to a job.
struct Input {
    stream: Incoming,
    file: Rc<File>,
}

pub fn spawn(id: u32, request: Spawn) -> Reply {
    let (stdin, stdout, stderr) = (
        Incoming::open(request.stdin),
        Outgoing::open(request.stdout),
        Outgoing::open(request.stderr),
    );
    let tracer = request.trace.map(|stream| Rc::new(Tracer(Outgoing::open(stream))));
    let credentials = Credentials {
        user: Ids::all(request.uid),
        group: Ids::all(request.gid),
        ..Credentials::default()
    };
    let mut caller = Caller { credentials: Rc::new(credentials), umask: 0o022, ..Caller::kernel() };
    caller.start = caller
        .make_directories(&request.workdir)
        .map_err(|errno| file_failure(&request.workdir, errno))?;
    let program = load(&caller, request.argv, request.env)?;
    let console = request.terminal.map(|size| Console::open(request.uid, window(size)));
    let console = console.transpose().map_err(|errno| file_failure(b"/dev/ptmx", errno))?;

    let thread = Process::for_job(caller, program);
    let process = thread.process.clone();
    let (terminal, feed, sources) = match console {
        Some(Console { terminal, slave, keyboard, screen }) => {
            terminal.adopt(&process);
            (0..3).for_each(|fd| process.descriptors().replace(fd, slave.clone(), false));
            (Some(terminal), keyboard, vec![screen])
        }
        None => {
            let [(their_stdin, feed), (from_stdout, their_stdout), (from_stderr, their_stderr)] =
                [(); 3].map(|()| pipe::pair(0));
            for (fd, file) in [their_stdin, their_stdout, their_stderr].into_iter().enumerate() {
                file.inode.change(|it| (it.uid, it.gid) = (request.uid, request.gid));
                process.descriptors().replace(fd, file, false);
            }
            (None, feed, vec![from_stdout, from_stderr])
        }
    };
    process.tracer.replace(tracer.clone());
    let outputs = sources.into_iter().zip([stdout, stderr]);
    let outputs = outputs.map(|(file, stream)| Output { file, stream, left: usize::MAX });
    JOBS.borrow_mut().insert(id, Job { process: process.clone(), terminal });
    sched::spawn_service(attend(
        id,
        process,
        Input { stream: stdin, file: feed },
        outputs.collect(),
        tracer,
    ));
    thread.start();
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

fn window(size: TerminalSize) -> WindowSize {
    [size.rows, size.columns, 0, 0]
}

/// Finds the program as `execvp` would, and loads it.
fn load(
    caller: &Caller,
    arguments: Vec<Vec<u8>>,
    environment: Vec<Vec<u8>>,
) -> Result<Program, LoadError> {
    let name = arguments.first().filter(|name| !name.is_empty()).ok_or(ENOENT)?;
    let path = if name.contains(&b'/') {
        name.clone()
    } else {
        let search = environment.iter().find_map(|variable| variable.strip_prefix(b"PATH="));
        let directories = search.unwrap_or(b"/usr/bin:/bin").split(|&byte| byte == b':');
        let paths = directories.map(|directory| {
            [if directory.is_empty() { b"." } else { directory }, b"/", name].concat()
        });
        let mut files = paths
            .filter_map(|path| {
                Some((
                    caller.resolve(&path, Follow::Yes).ok().filter(|it| !it.is_directory())?,
                    path,
                ))
            })
            .peekable();
        let absence = if files.peek().is_some() { EACCES } else { ENOENT };
        files
            .find(|(inode, _)| inode.ensure_permitted(&caller.credentials, X_OK).is_ok())
            .ok_or(absence)?
            .1
    };
    let inode = caller.resolve(&path, Follow::Yes)?;
    Program::load(
        caller,
        inode,
        Invocation { path, arguments, environment, stack_limit: Limit::DEFAULT_STACK },
    )
}

/// Moves the job's bytes until it has ended and what it wrote before then has been sent.
async fn attend(
    id: u32,
    process: Rc<Process>,
    input: Input,
    mut outputs: Vec<Output>,
    tracer: Option<Rc<Tracer>>,
) {
    let mut input = Some(input);
    let status = loop {
        if let Some(status) = process.status() {
            break status;
        }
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

impl Input {
    /// Moves what can move, and enlists for more. Returns false when either side has closed.
    fn pump(&self) -> bool {
        loop {
            match self.stream.lend(|mut bytes| self.file.try_write(None, &mut bytes)) {
                Ok(_) => {}
                Err(EAGAIN) => break,
                Err(_) => return false,
            }
        }
        self.file
            .object()
            .queue()
            .into_iter()
            .chain([self.stream.queue()])
            .for_each(|queue| queue.enlist());
        true
    }
}

impl Output {
    /// Moves what can move, and enlists for more. Returns false when there will be no more.
    fn pump(&mut self) -> bool {
        loop {
            let Some(room) = self.stream.room().ok().filter(|_| self.left > 0) else {
                return false;
            };
            let mut sink = VecSink::new(room.min(self.left));
            match if room == 0 { Err(EAGAIN) } else { self.file.try_read(None, &mut sink) } {
                Ok(1..) => self.left -= self.stream.send(&sink.bytes).unwrap_or(0),
                Err(EAGAIN) => break,
                Ok(0) | Err(_) => return false,
            }
        }
        self.file
            .object()
            .queue()
            .into_iter()
            .chain([self.stream.queue()])
            .for_each(|queue| queue.enlist());
        true
    }
}
