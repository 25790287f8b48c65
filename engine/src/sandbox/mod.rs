//! A VM of a template's, with all that only its owner can do.

mod ports;
mod shared;

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::path::Path;
use std::time::{Duration, Instant};

use thawbox_image::Tree;
use thawbox_snapshotter::{FaultTrace, Lazy};
use thawbox_vm::RestorePlan;

pub use self::shared::{PresentUse, SharedSandbox, View};
use crate::any_vm::AnyVm;
use crate::session::OwnedSession;
use crate::template::Origin;
use crate::volume::Granted;
use crate::{Handle, Member, Options, RestoreMode, Result, Session, Store, Template, Tools, trace};

/// One fresh VM. Its commands share its files and background processes, which run only during a
/// call to it. Dropping it destroys all of that.
///
/// It derefs to a [`Session`], which has the calls for commands and files.
pub struct Sandbox {
    /// `None` only once dropped.
    session: Option<OwnedSession>,
    origin: Origin,
    lender: Option<Lender>,
}

/// Takes back a VM that was lent, and is told whether it may serve another sandbox.
pub(crate) type Lender = Box<dyn FnOnce(AnyVm, bool) + Send>;

impl Sandbox {
    /// Starts a sandbox with the template's defaults.
    pub fn start(template: &Template) -> Result<Self> {
        Self::start_with(template, Options::default())
    }

    /// Starts a sandbox.
    pub fn start_with(template: &Template, options: Options) -> Result<Self> {
        let options = options.warm(template.starts_warm(options));
        Self::start_by(template, options, || template.start_vm(options))
    }

    /// Starts a sandbox whose memory follows a [prefetch policy](crate::snapshotter::Policy) of the
    /// caller's, or whose faults are traced. The mode in `options` is not used. The caller's code
    /// cannot run in a worker, so the template must have [none](Template::in_workers).
    ///
    /// ```no_run
    /// use thawbox::snapshotter::{FaultTrace, Lazy, OnDemand};
    /// # use thawbox::{Command, Options, Sandbox, Template};
    /// # let template = Template::open("default")?;
    ///
    /// let trace = FaultTrace::default();
    /// let lazy = Lazy::new(OnDemand).trace(&trace);
    /// Sandbox::start_lazily(&template, Options::default(), lazy)?.run(&Command::new("true"))?;
    /// println!("it touched {} pages", trace.pages().len());
    /// # Ok::<(), thawbox::Error>(())
    /// ```
    pub fn start_lazily(template: &Template, options: Options, lazy: Lazy) -> Result<Self> {
        let options = options.restore(RestoreMode::Auto);
        Self::start_by(template, options, || template.resume_lazily(options, lazy))
    }

    /// Starts a sandbox whose [faults](Self::faults) are traced. It is restored by
    /// [`RestoreMode::Uffd`] if `options` say so, and otherwise it prefetches `working_set`, or
    /// else the snapshot's own.
    pub fn start_traced(
        template: &Template,
        options: Options,
        working_set: Option<Vec<u32>>,
    ) -> Result<Self> {
        let prefetches = options.restore != RestoreMode::Uffd;
        let options = options.restore(RestoreMode::Auto);
        let plan = RestorePlan::Traced { prefetches, working_set };
        Self::start_by(template, options, || template.resume(options, plan))
    }

    fn start_by(
        template: &Template,
        options: Options,
        start: impl FnOnce() -> Result<AnyVm>,
    ) -> Result<Self> {
        let started = Instant::now();
        let vm = trace::phase("start", start)?;
        Ok(Self::new(vm, template, options, Handle::default(), started, None))
    }

    pub(crate) fn new(
        mut vm: AnyVm,
        template: &Template,
        options: Options,
        handle: Handle,
        started: Instant,
        lender: Option<Lender>,
    ) -> Self {
        let profile = template.profile(options);
        vm.serve_volumes(&profile.volumes, profile.limits.disk);
        let mut session = OwnedSession::new(vm, profile, handle);
        session.ask_to_mount();
        session.start_time = started.elapsed();
        Self { session: Some(session), origin: template.origin(options), lender }
    }

    pub(crate) fn owned(&mut self) -> &mut OwnedSession {
        self.session.as_mut().expect("the session is there until it is dropped")
    }

    /// Has KVM finish making the VM, which it otherwise does at the first command or copy. No
    /// instruction of the guest's runs. On some kernels that step can need another VM, which a
    /// [jail](crate::Jail::allow_sandbox) would forbid, so call this before entering one.
    pub fn prime(&mut self) -> Result<()> {
        trace::phase("prime", || self.owned().vm().prime())
    }

    /// Its VM, if that is in the workers of a [`WorkerGroup`](crate::WorkerGroup).
    pub fn member(&mut self) -> Option<Member> {
        self.owned().vm().member()
    }

    pub(crate) fn cpus(&self) -> u32 {
        self.profile.limits.cpus
    }

    pub(crate) fn is_in_worker(&self) -> bool {
        self.origin.base.workers.is_some()
    }

    pub(crate) fn granted(&self) -> Vec<Granted> {
        self.profile.volumes.granted()
    }

    /// Where its disk is made.
    pub(crate) fn disks(&self) -> Option<&Path> {
        self.origin.base.disks.as_deref()
    }

    /// Lets the guest call `tools`, in place of any that it had. Their caps per run start at zero.
    ///
    /// The tools stay on the host: a [snapshot](Self::snapshot) or a [fork](Self::fork) has none.
    /// Those of a [shared](Self::share) sandbox are granted before it is shared.
    pub fn grant(&mut self, tools: &Tools) -> Result<()> {
        self.owned().grant(tools)
    }

    /// All its files as they are now: the template's, with the changes since. What has been written is
    /// kept in a nameless file in the folder `scratch`.
    pub fn tree(&mut self, scratch: impl AsRef<Path>) -> Result<Tree> {
        let image = self.origin.base.tree()?;
        self.apply_changes(image, scratch.as_ref())
    }

    /// Stores this sandbox, with its files and background processes, as the template `name`, in
    /// place of any of that name. The sandbox goes on.
    ///
    /// Only the pages that have changed since its start, or its last snapshot or fork, are written.
    /// The kernel of each sandbox started from the template has its own entropy, but its programs go
    /// on with what they had drawn already.
    ///
    /// ```no_run
    /// # use thawbox::{Command, Sandbox, Store, Template};
    /// let mut sandbox = Sandbox::start(&Template::open("default")?)?;
    /// sandbox.run(Command::new("sh").args(["-c", "python3 -m http.server >/dev/null 2>&1 &"]))?;
    /// let serving = sandbox.snapshot(&Store::from_env()?, "serving")?;
    /// let another = Sandbox::start(&serving)?;
    /// # Ok::<(), thawbox::Error>(())
    /// ```
    pub fn snapshot(&mut self, store: &Store, name: &str) -> Result<Template> {
        self.save(Some((store, name)))
    }

    /// Starts an independent copy of this sandbox, as a [snapshot](Self::snapshot) would, but
    /// stores nothing. The copy of a sandbox in [workers](crate::Workers) is in those too.
    pub fn fork(&mut self) -> Result<Self> {
        Self::start(&self.save(None)?)
    }

    /// Ends this sandbox, and boots another that has its files and its limits. Nothing that was in
    /// memory comes along: no process, no waiting runtime, and nothing in `/dev/shm` or in a mount.
    /// Nor do its tools and volumes. The files are copied, so it takes time by their size.
    pub fn reboot(mut self) -> Result<Self> {
        let origin = self.origin.before_boot();
        let mut session = origin.base.boot_session(self.profile.limits)?;
        self.hand_files_to(&mut session)?;
        Ok(Self { session: Some(session), origin, lender: None })
    }

    /// Makes a template, over which the sandbox's next one is a layer.
    fn save(&mut self, place: Option<(&Store, &str)>) -> Result<Template> {
        let template = self.save_aside(place)?;
        if let Some((store, name)) = place.filter(|(store, _)| store.syncs_once) {
            store.sync(name, &[])?;
        }
        self.owned().vm().track_changes()?;
        self.origin.advance(&template);
        Ok(template)
    }

    /// Makes a template that no later one depends on.
    fn save_aside(&mut self, place: Option<(&Store, &str)>) -> Result<Template> {
        let (origin, limits) = (self.origin.clone(), self.profile.limits);
        let template = self.owned().freeze().and_then(|frozen| {
            let save = || origin.save(frozen, limits, place);
            trace::phase("write snapshot", save).map_err(|error| error.blaming(&origin.base.name))
        });
        self.owned().thaw();
        template
    }

    /// The faults so far, of a sandbox that was [started with a trace](Self::start_traced).
    pub fn faults(&mut self) -> Result<FaultTrace> {
        Ok(self.owned().vm().usage()?.faults.into_iter().collect())
    }

    /// Destroys the sandbox, or gives it back to its pool, as dropping it does. Says how long that
    /// took.
    pub fn teardown(self) -> Duration {
        let started = Instant::now();
        trace::phase("teardown", || drop(self));
        started.elapsed()
    }
}

impl Deref for Sandbox {
    type Target = Session;

    fn deref(&self) -> &Session {
        self.session.as_ref().expect("the session is there until it is dropped")
    }
}

impl DerefMut for Sandbox {
    fn deref_mut(&mut self) -> &mut Session {
        self.owned()
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // Its background processes may have written to mappings since its last command.
        if !self.wire.is_spoilt && !std::thread::panicking() {
            let _ = self.owned().flush_volumes();
        }
        if let Some((session, lender)) = self.session.take().zip(self.lender.take()) {
            let is_reusable = !session.wire.is_spoilt && !std::thread::panicking();
            lender(session.into_vm(), is_reusable);
        }
    }
}

impl fmt::Debug for Sandbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sandbox").field("template", &self.origin.base.name).finish_non_exhaustive()
    }
}
