//! Starting a job's first process, with pipes or a terminal.

use core::mem::take;

use abi::message::{Failure, Spawn, TerminalSize};

use super::file_failure;
use crate::exec::{Invocation, LoadError};
use crate::fs::pipe;
use crate::prelude::*;
use crate::process::{Credentials, Ids, Limit, Process, Program};
use crate::tty::{Console, Terminal, WindowSize};
use crate::vfs::{Caller, File, Follow};

frame::global! {
    static REMEMBERED: RefCell<Vec<Vec<u8>>> = RefCell::default();
}

/// A process, and the kernel's ends of its standard streams.
#[derive(Clone)]
pub struct Launched {
    pub process: Rc<Process>,
    pub terminal: Option<Rc<Terminal>>,
    pub feed: Rc<File>,
    /// Standard output and then standard error, unless a terminal has both.
    pub sources: Vec<Rc<File>>,
}

/// Sets the command line for the requests that have none.
pub fn remember(argv: Vec<Vec<u8>>) {
    REMEMBERED.replace(argv);
}

/// The job's user, in its working directory.
pub fn caller_for(request: &Spawn) -> Result<Caller, Failure> {
    let (user, group) = (Ids::all(request.uid), Ids::all(request.gid));
    let supplementary = super::groups::of(request.uid, request.gid);
    let credentials = Rc::new(Credentials { supplementary, ..Credentials::new(user, group) });
    let caller = Caller { credentials, umask: 0o022, ..Caller::kernel() };
    let start = caller.make_directories(&request.workdir);
    Ok(Caller { start: start.map_err(|errno| file_failure(&request.workdir, errno))?, ..caller })
}

/// The process first runs after the request that asked for it has been served.
pub fn launch(caller: Caller, request: &mut Spawn) -> Result<Launched, Failure> {
    let argv =
        if request.argv.is_empty() { REMEMBERED.borrow().clone() } else { take(&mut request.argv) };
    let program = load(&caller, argv, take(&mut request.env))?;
    let console = open_console(request)?;
    let thread = Process::for_job(caller, program);
    let process = thread.process.clone();
    crate::syscall::start(thread);
    Ok(connect(process, console, request))
}

/// The terminal that the job asks for, if any.
pub fn open_console(request: &Spawn) -> Result<Option<Console>, Failure> {
    let console = request.terminal.map(|size| Console::open(request.uid, window(size)));
    console.transpose().map_err(|errno| file_failure(b"/dev/ptmx", errno))
}

/// Gives `process` new standard streams: the terminal, or else pipes.
pub fn connect(process: Rc<Process>, console: Option<Console>, request: &Spawn) -> Launched {
    if let Some(Console { terminal, slave, keyboard, screen }) = console {
        terminal.adopt(&process);
        (0..3).for_each(|fd| process.descriptors().replace(fd, slave.clone(), false));
        return Launched {
            process,
            terminal: Some(terminal),
            feed: keyboard,
            sources: vec![screen],
        };
    }
    let [(their_stdin, feed), (from_stdout, their_stdout), (from_stderr, their_stderr)] =
        [(); 3].map(|()| pipe::pair(0));
    for (fd, file) in [their_stdin, their_stdout, their_stderr].into_iter().enumerate() {
        file.inode.change(|it| (it.uid, it.gid) = (request.uid, request.gid));
        process.descriptors().replace(fd, file, false);
    }
    Launched { process, terminal: None, feed, sources: vec![from_stdout, from_stderr] }
}

pub fn window(size: TerminalSize) -> WindowSize {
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
    let inode = caller.reach(&path, Follow::Yes)?;
    Program::load(
        caller,
        inode,
        Invocation { path, arguments, environment, stack_limit: Limit::DEFAULT_STACK },
    )
}
