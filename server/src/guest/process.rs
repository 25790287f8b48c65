//! Processes that outlive the request that started them. Each has a thread, which passes its output
//! to whoever listens at the time.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Bytes;
use serde::{Deserialize, Serialize};
use thawbox::{Command, Handle, Input, Outcome, Output, Sandbox, Stdio};
use tokio::sync::{Semaphore, oneshot};

use super::listeners::Listeners;
use super::{Event, Events, Guest, Stdin, Variables};
use crate::admission::Place;
use crate::failure::{Failure, Result};
use crate::lock;

/// The most that clients can have running in one sandbox. Their children do not count.
const MAX_PROCESSES: usize = 256;

/// How long a client may leave output unread, as one does that never waits for its command.
const PATIENCE: Duration = Duration::from_secs(20);

pub const SIGKILL: u8 = 9;

/// What a client is told of a process, and what it takes to attach to it again.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Spec {
    pub words: Vec<String>,
    pub env: Variables,
    pub workdir: Option<String>,
    pub tag: Option<String>,
    pub has_stdin: bool,
    pub has_terminal: bool,
    /// It is the server's own, and no client's.
    pub is_hidden: bool,
    #[serde(skip)]
    pub timeout: Option<Duration>,
}

pub struct Process {
    pub pid: u32,
    pub spec: Spec,
    pub handle: Handle,
    pub stdin: Stdin,
    listeners: Arc<Listeners>,
}

pub struct Processes {
    running: Mutex<BTreeMap<u32, Arc<Process>>>,
    places: Arc<Semaphore>,
}

impl Default for Processes {
    fn default() -> Self {
        Self { running: Mutex::default(), places: Arc::new(Semaphore::new(MAX_PROCESSES)) }
    }
}

impl Processes {
    /// The right to run one more.
    pub fn enter(&self) -> Result<Place> {
        self.places.clone().try_acquire_owned().map_err(|_| {
            Failure::busy(format!("the sandbox runs {MAX_PROCESSES} commands, which is the limit"))
        })
    }

    pub fn get(&self, pid: u32) -> Option<Arc<Process>> {
        lock(&self.running).get(&pid).cloned()
    }

    /// Those that clients have started.
    pub fn list(&self) -> Vec<Arc<Process>> {
        lock(&self.running).values().filter(|it| !it.spec.is_hidden).cloned().collect()
    }

    pub(super) fn specs(&self) -> BTreeMap<u32, Spec> {
        lock(&self.running).values().map(|it| (it.pid, it.spec.clone())).collect()
    }
}

impl Process {
    /// Its events from now on, unless it has ended.
    pub fn listen(&self) -> Option<Events> {
        self.listeners.add()
    }

    pub fn signal(&self, signal: u8) {
        self.handle.signal(signal);
        // An interpreter's interrupt comes only once its output is being dropped.
        if !self.spec.is_hidden || signal == SIGKILL {
            self.listeners.hurry();
        }
    }
}

type Started = oneshot::Receiver<(Arc<Process>, Events)>;

impl Guest {
    /// Returns once the process has its id, with all its events.
    pub async fn start(
        self: &Arc<Self>,
        command: Command,
        spec: Spec,
    ) -> Result<(Arc<Process>, Events)> {
        let (started, failed) = self.launch(command, spec, None)?;
        match started.await {
            Ok(started) => Ok(started),
            Err(_) => {
                Err(failed.await.unwrap_or_else(|_| Failure::gone("the process never started")))
            }
        }
    }

    pub(super) fn attach(self: &Arc<Self>, pid: u32, spec: Spec) -> Result<()> {
        self.launch(Command::attach(pid), spec, Some(pid)).map(drop)
    }

    fn launch(
        self: &Arc<Self>,
        mut command: Command,
        spec: Spec,
        known_pid: Option<u32>,
    ) -> Result<(Started, oneshot::Receiver<Failure>)> {
        command.timeout(spec.timeout);
        let place = self.processes.enter()?;
        let (guest, mut view) = (self.clone(), self.sandbox.open());
        let (input, stdin) = match spec.has_stdin.then(Input::pipe) {
            Some((input, writer)) => (input, Stdin::new(writer)),
            None => Default::default(),
        };
        let patience = if spec.is_hidden { Duration::MAX } else { PATIENCE };
        let (listeners, events) = Listeners::new(patience, spec.timeout);
        let listeners = Arc::new(listeners);
        let ((announce, started), (fail, failed)) = (oneshot::channel(), oneshot::channel());
        let mut parts = Some((spec, view.handle(), stdin, listeners.clone(), announce, events));
        let mut register = move |guest: &Self, pid| {
            let (spec, handle, stdin, listeners, announce, events) = parts.take()?;
            let process = Arc::new(Process { pid, spec, handle, stdin, listeners });
            lock(&guest.processes.running).insert(pid, process.clone());
            let _ = announce.send((process, events));
            Some(pid)
        };
        let mut pid = known_pid.and_then(|pid| register(self, pid));
        let attend = move || {
            let mut on_start = |id| pid = register(&guest, id).or(pid);
            let outcome = run(&mut view, &command, input, &listeners, &mut on_start);
            pid.and_then(|pid| lock(&guest.processes.running).remove(&pid));
            drop((place, register));
            if let Err(failure) = &outcome {
                let _ = fail.send(failure.clone());
            }
            listeners.tell(&Event::End(outcome));
        };
        let thread = std::thread::Builder::new().name("thawbox-process".into());
        thread.spawn(attend).map_err(Failure::no_thread)?;
        Ok((started, failed))
    }
}

fn run(
    view: &mut Sandbox,
    command: &Command,
    input: Input,
    listeners: &Listeners,
    on_start: &mut dyn FnMut(u32),
) -> Result<Outcome> {
    let [mut stdout, mut stderr] =
        [Event::Stdout, Event::Stderr].map(|event| Tap { event, listeners });
    let stdio = Stdio::default().stdin(input).on_start(on_start);
    let stdio = stdio.stdout(Output::Writer(&mut stdout)).stderr(Output::Writer(&mut stderr));
    let report = view.run_with(command, stdio)?;
    report.crash.map_or(Ok(report.outcome), |reason| Err(thawbox::Error::Crashed(reason).into()))
}

struct Tap<'a> {
    event: fn(Bytes) -> Event,
    listeners: &'a Listeners,
}

impl Write for Tap<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.listeners.tell(&(self.event)(Bytes::copy_from_slice(bytes)));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
