//! Runs a build, on a thread of its own.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use axum::http::StatusCode;
use thawbox::{Error, Recipe, Sandbox, StepSandbox, Template, Workers};
use thawbox_builder::{Base, Builder, Event, Options};
use thawbox_units::show_size;
use tokio::runtime::Handle;

use super::stage::Stage;
use super::{Built, Job, Plan, Status, start};
use crate::admission::Permit;
use crate::failure::{Failure, Result};
use crate::service::{FOREVER, Service};

/// What the clients start from unless they are told otherwise.
const BASE_IMAGE: &str = "e2bdev/base";

/// For a moment a step's files can be there as a download, as what that unpacks to, and as an image.
const COPIES: u64 = 3;

struct Work<'a> {
    service: &'a Service,
    job: &'a Job,
    plan: &'a Plan,
    deadline: Instant,
}

impl Service {
    /// Returns at once. The job's status tells the rest.
    pub fn start_build(self: Arc<Self>, job: Arc<Job>, plan: Plan) -> Result<()> {
        self.builds.admit(&job)?;
        let (own, runtime) = (job.clone(), Handle::current());
        let work = move || {
            let (builds, id) = (&self.builds, &job.built.id);
            job.enter("base");
            if builds.turns.available_permits() == 0 {
                job.log("info", "waiting for other builds to end");
            }
            let _turn = runtime.block_on(builds.turns.acquire());
            let deadline = Instant::now() + self.config.builds.timeout.min(FOREVER);
            let work = Work { service: &self, job: &job, plan: &plan, deadline };
            let outcome = catch_unwind(AssertUnwindSafe(|| work.run()));
            let outcome = outcome.unwrap_or_else(|_| Err(Failure::internal("the server failed")));
            work.tidy(outcome.is_ok());
            let error = outcome.as_ref().err().map(|it| format!("{:.500}", it.message));
            tracing::info!(template = job.built.name, build = id, error, "built");
            outcome.map_or_else(|it| job.fail(&it.message), |()| job.set_status(Status::Ready));
        };
        let thread = std::thread::Builder::new().name("thawbox-build".into()).spawn(work);
        thread.map(drop).map_err(Failure::no_thread).inspect_err(|it| own.fail(&it.message))
    }
}

impl Work<'_> {
    fn run(&self) -> Result<()> {
        let Self { service, job, plan, .. } = self;
        let mut steps = Vec::new();
        for (number, step) in (1..).zip(plan.steps()) {
            job.enter(number);
            steps.push(step?);
        }

        job.enter("base");
        let _place = self.wait_for_place()?;
        let workers = Workers::in_group(&service.config.worker, &service.totals.group);
        let sandbox = StepSandbox {
            options: thawbox::Options::default()
                .memory(job.built.memory)
                .disk(job.built.disk)
                .cpus(job.built.cpus.unwrap_or(1)),
            workers: Some(workers.clone()),
            tools: service.config.tools.clone(),
        };
        let options = Options {
            sandbox: sandbox.clone(),
            policy: service.config.builds.policy.clone(),
            is_cancelled: job.is_cancelled.clone(),
            ..Options::default()
        };
        let observer = &mut |event: Event| job.observe(event);
        let mut builder = Builder::new(&service.builds.store, options, observer);
        self.renew_limits(&mut builder)?;
        let base = self.base(&mut builder).map_err(|it| self.explain("the base", it))?;
        let mut stage = Stage::new(base, &mut builder)?;
        builder.options.ignores_cache = plan.force == Some(true);
        for (number, step) in (1..).zip(&steps) {
            job.enter(number);
            self.renew_limits(&mut builder)?;
            builder.options.ignores_cache |= step.is_forced;
            builder.announce(format!("[{number}/{}] {}", steps.len(), step.title));
            let taken = stage.take(&step.action, &mut builder, &service.builds);
            taken.map_err(|it| self.explain(&format!("step {number} ({:.60})", step.title), it))?;
        }

        job.enter("finalize");
        self.renew_limits(&mut builder)?;
        let template = self.make_template(&stage)?;
        if plan.start_cmd.is_some() || plan.ready_cmd.is_some() {
            self.make_live(&stage, &template.in_workers(&workers), &sandbox)?;
        }
        self.publish()
    }

    /// A build counts as one of the server's sandboxes.
    fn wait_for_place(&self) -> Result<Permit> {
        self.service.builds.store.trim_steps(self.service.totals.disk.bytes / 4)?;
        loop {
            match self.service.admission.enter_again() {
                Err(it) if it.status == StatusCode::TOO_MANY_REQUESTS && self.may_go_on() => {
                    std::thread::sleep(Duration::from_secs(1));
                }
                entered => return entered,
            }
        }
    }

    fn may_go_on(&self) -> bool {
        self.job.is_wanted() && Instant::now() < self.deadline
    }

    /// Gives the next step what is left of the time, and this build's share of the disk.
    fn renew_limits(&self, builder: &mut Builder) -> Result<()> {
        if !self.may_go_on() {
            return Err(self.explain("the build", Error::Cancelled.into()));
        }
        let Service { config, totals, builds, .. } = self.service;
        let shares = COPIES.saturating_mul(config.builds.max_running as u64);
        let share = || totals.disk.room(&totals.group).map(|room| room / shares);
        let mut bytes = share()?;
        // The cache is what can be spared, if it has most of the room.
        if bytes < config.builds.max_size && builds.store.steps_size()? > bytes * shares {
            bytes = builds.store.trim_steps(0).and_then(|_| share())?;
        }
        builder.options.limits.bytes = bytes.min(config.builds.max_size);
        builder.options.timeout = Some(self.deadline.saturating_duration_since(Instant::now()));
        Ok(())
    }

    /// Names the step, and puts the server's own limits in place of the command line's.
    fn explain(&self, what: &str, failure: Failure) -> Failure {
        let config = &self.service.config.builds;
        let reason = if !self.job.is_wanted() {
            "its template has been deleted".into()
        } else if !self.may_go_on() {
            format!("a build may take {:.0?} here (--build-timeout)", config.timeout)
        } else {
            let limit =
                format!("--max-build-size (now {}) or --total-disk", show_size(config.max_size));
            let message = failure.message.replace("--max-image-size", &limit);
            message.replace("(--memory)", "(memory_mb)").replace("(--disk)", "(min_free_disk_mb)")
        };
        Failure::new(failure.status, format!("{what} failed: {reason}"))
    }

    fn base(&self, builder: &mut Builder) -> Result<Base> {
        let Self { service, plan, .. } = self;
        let name = match (&plan.from_template, plan.from_image.as_deref()) {
            (Some(name), _) => name.as_str(),
            (None, Some(image)) => match service.config.builds.source(image, plan.login()?) {
                Ok(source) => {
                    builder.announce(format!("FROM {image}"));
                    return Ok(builder.image(&source)?);
                }
                Err(_) if image == BASE_IMAGE => Template::ALIASES[0],
                Err(refusal) => return Err(refusal),
            },
            (None, None) => return Err(Failure::invalid("give `fromImage` or `fromTemplate`")),
        };
        builder.announce(format!("FROM the template {name}"));
        Ok(builder.template(service.pool(name)?.0.template())?)
    }

    fn make_template(&self, stage: &Stage) -> Result<Template> {
        let Self { service: Service { builds, .. }, job, .. } = self;
        job.log("info", "taking the snapshots");
        let (tree, mut settings) = stage.content()?;
        settings.description.clone_from(&job.built.name);
        let mut recipe = Recipe::default();
        recipe.cpus = job.built.cpus;
        (recipe.memory, recipe.disk) = (Some(job.built.memory), Some(job.built.disk));
        let progress = &mut |it: thawbox::Progress| job.observe(Event::Progress(it));
        Ok(recipe.build_on((tree, settings), &builds.store, &job.built.id, None, progress)?)
    }

    /// Puts a snapshot of a sandbox that is ready in the place of `template`.
    fn make_live(&self, stage: &Stage, template: &Template, place: &StepSandbox) -> Result<()> {
        let Self { service, job, plan, .. } = self;
        let ready = plan.ready_cmd.as_ref().map(|it| start::without_ss(it).unwrap_or(it.clone()));
        let start = plan.start_cmd.as_ref().map(|it| stage.command(&start::in_background(), it));
        let commands = [start.transpose()?, ready.map(|it| stage.command(&[], &it)).transpose()?];
        job.log("info", "starting the template, and waiting until it is ready");
        let mut sandbox = Sandbox::start_with(template, place.options.warm(true))?;
        place.tools.iter().try_for_each(|tools| sandbox.grant(tools))?;
        sandbox.keep_warm()?;
        thawbox_builder::cancel_with(&sandbox, &job.is_cancelled);
        start::wait_until_ready(&mut sandbox, commands, self.deadline, job)?;
        if let Some(vm) = sandbox.member() {
            service.totals.check_room_to_store(&vm, job.built.memory, false)?;
        }
        Ok(sandbox.snapshot(&service.builds.store, &job.built.id).map(drop)?)
    }

    fn publish(&self) -> Result<()> {
        let Self { service, job, .. } = self;
        service.check_new_build(&job.built)?;
        let built = Built { finished: Some(SystemTime::now()), ..job.built.clone() };
        service.builds.catalog.add(built, || job.is_wanted())?;
        // Older builds now lose its tags.
        service.builds.retag(&job.built.name, |_| {})
    }

    /// Removes what no template needs. What stays, the node's next server or `gc` does.
    fn tidy(&self, has_succeeded: bool) {
        let (builds, id) = (&self.service.builds, &self.job.built.id);
        if !has_succeeded && builds.catalog.name_of(id).is_none() {
            let _ = builds.store.remove(id);
        }
        let _ = thawbox_containers::clear_cache(&builds.store);
        let _ = builds.store.trim_steps(self.service.totals.disk.bytes / 4);
        builds.uploads.trim(0);
    }
}

impl Service {
    /// Refuses a build whose name is not a client's to take, or for which there is no room.
    pub fn check_new_build(&self, new: &Built) -> Result<()> {
        let (name, all) = (&new.name, self.builds.catalog.all());
        thawbox::Store::check_name(name)?;
        if self.is_operators(name) || self.snapshots.has(name) {
            let message =
                format!("{name:?} names a snapshot, or one of the server's own templates");
            return Err(Failure::conflict(message));
        }
        let stays =
            |it: &&Built| it.name != *name || it.tags.keys().any(|it| !new.tags.contains_key(it));
        self.check_room(all.iter().filter(stays).count(), "builds of templates")
    }
}
