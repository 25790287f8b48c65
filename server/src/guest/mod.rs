//! A sandbox that runs, with what the E2B API and MCP keep about it: users, processes and contexts.

mod accounts;
mod backlog;
mod comparison;
mod contexts;
mod language;
mod log;
mod process;
mod relay;
mod spec;
mod stdin;
mod watch;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};

use serde::{Deserialize, Serialize};
use thawbox::{Command, Sandbox, Session, Settings, SharedSandbox};
use thawbox_jobs::FrontEnd;
use tokio::sync::Semaphore;

pub use self::accounts::{Account, Accounts};
pub use self::backlog::Events;
pub use self::contexts::{Contexts, Execution, Start};
pub use self::language::{Cell, Language};
pub use self::log::Event;
pub use self::process::{Process, Processes};
pub use self::spec::{Spec, Variables};
pub use self::stdin::Stdin;
pub use self::watch::{Watcher, Watchers};
use crate::failure::{Failure, Result};
use crate::journal::Journal;
use crate::{blocking, lock};

/// The most threads for blocking work, for each sandbox that may run. No sandbox can take more.
pub const THREADS_PER_SANDBOX: usize = 16;

pub struct Guest {
    pub sandbox: SharedSandbox,
    pub settings: Settings,
    /// What every process gets, over the template's.
    pub env: Variables,
    pub front_end: FrontEnd,
    pub processes: Processes,
    pub contexts: Contexts,
    /// Uploads and downloads wait for their clients, so they get only some of the threads.
    pub transfers: Semaphore,
    pub watchers: Watchers,
    /// Only a lasting sandbox has one.
    pub journal: OnceLock<Journal>,
    /// Each open connection to a port holds a clone.
    pub connections: Arc<()>,
    accounts: Mutex<Option<Arc<Accounts>>>,
    threads: Arc<Semaphore>,
    /// What was said of the last process that was killed for want of memory.
    last_kill: Mutex<Option<String>>,
}

/// What must be kept beside a snapshot, for its processes and contexts to be found again.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct GuestState {
    processes: BTreeMap<u32, Spec>,
    contexts: Vec<contexts::Saved>,
    /// Only a pause keeps it: a copy has the commands, but not their past or their timeouts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    progress: Option<Arc<process::Progress>>,
}

impl Guest {
    pub fn new(
        sandbox: Sandbox,
        settings: &Settings,
        env: Variables,
        front_end: FrontEnd,
    ) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            sandbox: sandbox.share()?,
            settings: settings.clone(),
            env,
            front_end,
            processes: Processes::default(),
            contexts: Contexts::default(),
            transfers: Semaphore::new(THREADS_PER_SANDBOX / 2),
            watchers: Watchers::default(),
            journal: OnceLock::new(),
            connections: Arc::default(),
            accounts: Mutex::default(),
            threads: Arc::new(Semaphore::new(THREADS_PER_SANDBOX)),
            last_kill: Mutex::default(),
        }))
    }

    /// Does short work on a view. A guest that stalls holds only its own share of the threads.
    pub async fn call<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self, &mut Session) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let turn = self.threads.clone().acquire_owned().await;
        let (turn, guest) = (turn.map_err(|_| Failure::gone("it has ended"))?, self.clone());
        blocking(move || {
            let _turn = turn;
            work(&guest, &mut guest.sandbox.open())
        })
        .await
    }

    /// Whether a client may be waiting for it: for a command, code, a transfer, a watcher or a port.
    pub fn is_attended(&self) -> bool {
        !self.processes.is_empty()
            || self.contexts.list().iter().any(|context| context.is_busy())
            || self.threads.available_permits() < THREADS_PER_SANDBOX
            || self.transfers.available_permits() < THREADS_PER_SANDBOX / 2
            || !self.watchers.is_empty()
            || Arc::strong_count(&self.connections) > 1
    }

    /// Why a command has ended as [`OutOfMemory`](thawbox::Outcome::OutOfMemory). If that was before a
    /// pause, only its output tells more.
    pub fn explain_last_kill(&self) -> String {
        lock(&self.last_kill).clone().unwrap_or_else(|| "the sandbox ran out of memory".into())
    }

    /// Gives `command` the sandbox's variables.
    pub fn apply_env(&self, command: &mut Command) {
        self.env.iter().for_each(|(name, value)| _ = command.env(name, value));
    }

    /// Stores the sandbox as a template. It goes on.
    pub fn save(
        &self,
        store: &thawbox::Store,
        name: &str,
    ) -> Result<(thawbox::Template, GuestState)> {
        // One may end or start while the snapshot is made, and one too many does no harm.
        let mut processes = self.processes.specs();
        let template = self.sandbox.snapshot(store, name)?;
        processes.extend(self.processes.specs());
        Ok((template, GuestState { processes, contexts: self.contexts.save(), progress: None }))
    }

    /// Stores the sandbox and ends it, unless that or `keep` fails.
    pub fn suspend(
        &self,
        store: &thawbox::Store,
        name: &str,
        keep: impl FnOnce(GuestState) -> Result<()>,
    ) -> Result<()> {
        let keep = || {
            let (processes, contexts) = (self.processes.specs(), self.contexts.save());
            keep(GuestState { processes, contexts, progress: Some(self.processes.save().into()) })
        };
        self.sandbox.open().keep_boot_id()?;
        let pause = || self.sandbox.snapshot_and_end(store, name, keep).map(drop);
        self.processes.backlog.while_pausing(pause)
    }

    /// Takes over what ran when this sandbox's template was saved.
    pub fn adopt(self: &Arc<Self>, state: GuestState) -> Result<()> {
        self.attach(state.processes, state.progress.as_deref())?;
        self.contexts.adopt(state.contexts, &self.processes);
        Ok(())
    }
}
