//! The steps in a lasting sandbox's life. They all block, except where they say so.

use std::collections::BTreeMap;
use std::sync::{Arc, MutexGuard};
use std::time::{Duration, SystemTime};

use axum::http::StatusCode;
use thawbox::{Options, Sandbox, Settings, Template, Ticket, Tools};
use thawbox_jobs::FrontEnd;

use super::Service;
use crate::admission::Permit;
use crate::failure::{Failure, Result};
use crate::guest::{Guest, GuestState, Variables};
use crate::journal::{Journal, Level};
use crate::lasting::{Lasting, Record, Running, Snapshot};
use crate::network::{Egress, Network, Rules};
use crate::volumes::Mount;
use crate::{lock, random};

/// With no limit on timeouts, times must still fit a date.
pub const FOREVER: Duration = Duration::from_secs(100 * 365 * 86_400);

/// What a client asks of a new sandbox.
pub struct NewSandbox {
    pub template: String,
    pub timeout: Duration,
    pub memory: Option<u64>,
    pub disk: Option<u64>,
    pub cpus: Option<u32>,
    pub volumes: Vec<Mount>,
    pub metadata: BTreeMap<String, String>,
    pub env: Variables,
    pub network: Rules,
    pub auto_pause: bool,
    pub auto_pause_drops_memory: bool,
    pub auto_resume: bool,
    pub retention: Option<Duration>,
}

impl Service {
    pub fn create(&self, wanted: NewSandbox, permit: Permit) -> Result<Arc<Lasting>> {
        let end_at = self.deadline(wanted.timeout)?;
        let (pool, snapshot) = self.pool(&wanted.template)?;
        let settings = pool.template().settings();
        let (stored_as, disk) = (pool.template().name(), &self.totals.disk);
        let built = self.builds.catalog.name_of(stored_as);
        let _origin = (snapshot.is_some() || built.is_some()).then(|| disk.note_use(stored_as));
        let (inherited, state) = snapshot.map(|it| (it.env, it.state)).unwrap_or_default();
        let memory =
            self.check_memory(wanted.memory.unwrap_or(settings.memory), pool.template())?;
        let disk = self.check_disk(wanted.disk, memory, pool.template())?;
        let cpus = self.check_cpus(wanted.cpus, pool.template())?;
        let record = Record {
            id: self.new_id()?,
            token: random::token()?,
            template: built.unwrap_or_else(|| stored_as.into()),
            metadata: wanted.metadata,
            env: inherited.into_iter().chain(wanted.env).collect(),
            memory,
            disk: Some(disk),
            cpus: Some(cpus).filter(|&count| count > 1),
            volumes: wanted.volumes,
            network: Network::new(wanted.network),
            journal: Journal::default(),
            started_at: SystemTime::now(),
            end_at,
            timeout: wanted.timeout,
            auto_pause: wanted.auto_pause,
            auto_pause_drops_memory: wanted.auto_pause_drops_memory,
            auto_resume: wanted.auto_resume,
            retention: wanted.retention,
            expires_at: None,
            is_interrupted: false,
            state: GuestState::default(),
        };
        if record.auto_pause_drops_memory {
            self.check_can_drop_memory(&record)?;
        }
        let options = Options::default().warm(true).memory(memory).disk(disk).cpus(cpus);
        let sandbox = match record.volumes.is_empty() {
            true => {
                pool.start(self.tools_of(&record).into_iter().fold(options.into(), Ticket::tools))?
            }
            false => self.start_with_tools(pool.template(), options, &record)?,
        };
        let running = Running { _origin, ..adopt(sandbox, settings, &record, state, permit)? };
        self.note("created", &record);
        Ok(self.sandboxes.add(record, Some(running)))
    }

    /// It does not block.
    pub fn set_timeout(
        &self,
        sandbox: &Lasting,
        timeout: Duration,
        may_shorten: bool,
    ) -> Result<()> {
        let (end_at, mut record) = (self.deadline(timeout)?, lock(&sandbox.record));
        if may_shorten || end_at > record.end_at {
            record.end_at = end_at;
            // Zero says "now". If it were resumed with that, it would be paused again at once.
            record.timeout = if timeout.is_zero() { record.timeout } else { timeout };
        }
        Ok(())
    }

    /// Its connections that the new rules deny are cut.
    pub fn set_egress(&self, sandbox: &Lasting, egress: Egress) -> Result<()> {
        let (_turn, record) = (sandbox.take_turn()?, sandbox.record());
        let former = record.network.rules().egress;
        record.network.set_egress(egress);
        if sandbox.guest().is_none() {
            let stored = self.paused.write(&sandbox.id, &record);
            stored.inspect_err(|_| record.network.set_egress(former))?;
        }
        record.journal.write(Level::Info, "network rules changed", &[]);
        Ok(())
    }

    pub fn kill(&self, sandbox: &Lasting) -> Result<()> {
        self.end(sandbox, &mut sandbox.take_turn()?, "killed")
    }

    /// Stores a sandbox under a name that new ones can start from.
    pub fn snapshot(
        &self,
        sandbox: &Lasting,
        name: Option<String>,
        keeps_memory: bool,
    ) -> Result<String> {
        let name = name.map_or_else(|| random::name().map(|it| format!("snapshot-{it}")), Ok)?;
        if self.is_reserved(&name) {
            return Err(Failure::conflict(format!("{name:?} names one of the server's templates")));
        }
        let (_turn, _naming) = (sandbox.take_turn()?, lock(&self.naming));
        if !self.snapshots.has(&name) {
            self.check_room(self.snapshots.store.list()?.len(), "snapshots")?;
        }
        self.check_room_to_store(sandbox, false)?;
        let (guest, record) = (sandbox.running_guest()?, sandbox.record());
        let state = match keeps_memory {
            true => guest.save(&self.snapshots.store, &name)?.1,
            false => self.save_files(&guest, &record, &name)?,
        };
        self.note("snapshotted", &record);
        let (sandbox, env) = (record.id, record.env);
        self.snapshots.write(&name, &Snapshot { name: name.clone(), sandbox, env, state })?;
        Ok(name)
    }

    pub fn remove_snapshot(&self, name: &str) -> Result<()> {
        if !self.snapshots.has(name) {
            let message =
                format!("there is no snapshot {name:?}; only `thawbox rm` removes templates");
            return Err(Failure::not_found(message));
        }
        let _naming = lock(&self.naming);
        self.snapshot_pools.forget(name);
        Ok(self.snapshots.remove(name)?)
    }

    /// Starts `count` copies, each of which can fail by itself.
    pub fn fork(
        &self,
        sandbox: &Lasting,
        count: usize,
        timeout: Duration,
    ) -> Result<Vec<Result<Arc<Lasting>>>> {
        let (end_at, name) = (self.deadline(timeout)?, format!("fork-{}", random::name()?));
        let _turn = sandbox.take_turn()?;
        self.check_room_to_store(sandbox, false)?;
        let (template, state) = sandbox.running_guest()?.save(&self.paused.store, &name)?;
        let point = self.paused.keep_unrecorded(name);
        let former = lock(&sandbox.running).as_mut().map(|it| it.fork_point.replace(point.clone()));
        // That may remove a template, and requests about any sandbox can be waiting for the lock.
        drop(former);
        let copy = || {
            let (id, token, started_at) = (self.new_id()?, random::token()?, SystemTime::now());
            let parent = sandbox.record();
            let (network, journal) = (Network::new(parent.network.rules()), Journal::default());
            let record =
                Record { id, token, started_at, end_at, timeout, network, journal, ..parent };
            let permit = self.admission.enter()?;
            let running = self.start_copy(&template, &record, state.clone(), permit)?;
            self.note("forked", &record);
            let running = Running { fork_point: Some(point.clone()), ..running };
            Ok(self.sandboxes.add(record, Some(running)))
        };
        Ok((0..count).map(|_| copy()).collect())
    }

    /// Starts a sandbox that needs no pool. It shares the pages that it has never changed with the
    /// others, and workers with those that have the same volumes.
    pub fn start_unpooled(
        &self,
        template: &Template,
        options: Options,
        mounts: &[Mount],
    ) -> Result<Sandbox> {
        let template =
            self.volumes.mount(template, mounts, &self.totals)?.in_workers(&self.workers);
        Ok(Sandbox::start_with(&template, options.share_memory(true))?)
    }

    fn start_with_tools(
        &self,
        template: &Template,
        options: Options,
        record: &Record,
    ) -> Result<Sandbox> {
        let mut sandbox = self.start_unpooled(template, options, &record.volumes)?;
        self.tools_of(record).iter().try_for_each(|tools| sandbox.grant(tools))?;
        Ok(sandbox)
    }

    /// Even a sandbox with no rules gets them narrowed, since it can be given rules later.
    fn tools_of(&self, record: &Record) -> Option<Tools> {
        self.config.tools.as_ref().map(|tools| record.network.narrow(tools))
    }

    /// Counts and logs a step in a sandbox's life.
    pub(super) fn note(&self, event: &'static str, record: &Record) {
        self.metrics.note(event, &record.id);
        record.journal.write(Level::Info, &format!("sandbox {event}"), &[]);
    }

    /// Starts a sandbox from a template of its own.
    pub(super) fn start_copy(
        &self,
        template: &Template,
        record: &Record,
        state: GuestState,
        permit: Permit,
    ) -> Result<Running> {
        let options = Options::default().memory(record.memory);
        let sandbox = self.start_with_tools(template, options, record)?;
        adopt(sandbox, template.settings(), record, state, permit)
    }

    /// Ends or pauses a sandbox whose time is up, or that has crashed. A busy one is left for later.
    pub fn reap(&self, sandbox: &Lasting) {
        let Ok(mut turn) = sandbox.turn.try_lock() else { return };
        let Some(event) = sandbox.due_event().filter(|_| !*turn) else { return };
        if event == "timed_out" && sandbox.record().auto_pause && self.pause_at_timeout(sandbox) {
            return;
        }
        if let Err(error) = self.end(sandbox, &mut turn, event) {
            tracing::error!(sandbox = sandbox.id, %error, "cannot remove a sandbox");
        }
    }

    pub fn new_id(&self) -> Result<String> {
        Ok(format!("{}-{}", self.config.node, random::name()?))
    }

    fn end(
        &self,
        sandbox: &Lasting,
        is_killed: &mut MutexGuard<bool>,
        event: &'static str,
    ) -> Result<()> {
        **is_killed = true;
        self.sandboxes.remove(&sandbox.id);
        sandbox.stop();
        self.metrics.note(event, &sandbox.id);
        Ok(self.paused.remove(&sandbox.id)?)
    }

    pub(super) fn deadline(&self, timeout: Duration) -> Result<SystemTime> {
        let most = self.config.max_timeout.min(FOREVER);
        (timeout <= most).then(|| SystemTime::now() + timeout).ok_or_else(|| {
            let most = most.as_secs();
            Failure::invalid(format!("a timeout can be at most {most} s here (--max-timeout)"))
        })
    }

    pub(super) fn check_room_to_store(&self, sandbox: &Lasting, is_pause: bool) -> Result<()> {
        let memory = lock(&sandbox.record).memory;
        sandbox.member().map_or(Ok(()), |vm| self.totals.check_room_to_store(&vm, memory, is_pause))
    }

    pub fn check_room(&self, count: usize, what: &str) -> Result<()> {
        (count < self.config.max_stored).then_some(()).ok_or_else(|| {
            let message = format!("the server keeps {count} {what}, which is its limit; remove some, or raise --max-stored");
            Failure::new(StatusCode::INSUFFICIENT_STORAGE, message)
        })
    }
}

fn adopt(
    mut sandbox: Sandbox,
    settings: &Settings,
    record: &Record,
    state: GuestState,
    permit: Permit,
) -> Result<Running> {
    sandbox.keep_warm()?;
    let member = sandbox.member();
    let guest = Guest::new(sandbox, settings, record.env.clone(), FrontEnd::Lasting)?;
    guest.journal.get_or_init(|| record.journal.clone());
    guest.adopt(state).inspect_err(|_| guest.sandbox.end())?;
    Ok(Running {
        guest,
        member,
        since: SystemTime::now(),
        fork_point: None,
        _origin: None,
        _permit: permit,
    })
}
