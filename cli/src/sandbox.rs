//! The options of every command that starts sandboxes.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use thawbox::copy::{CopyIn, Exclude};
use thawbox::{RestoreMode, Result, Settings, Template};
use thawbox_jobs::{Bytes, Job, Request};

use crate::image::ImageOptions;
use crate::policy::PolicyOption;
use crate::progress::Meter;
use crate::values::{self, Ends, Limit};
use crate::volumes::VolumeOption;
use crate::workers;

#[derive(clap::Args)]
pub struct SandboxOptions {
    /// The template to start from
    #[arg(short = 'T', long, value_name = "NAME", default_value = Template::DEFAULT)]
    pub template: String,
    /// A container image, tar or folder to start from; a template is made of it on first use
    #[arg(long, value_name = "SOURCE", conflicts_with = "template")]
    pub image: Option<OsString>,
    /// When to ask the registry whether a tag has moved
    #[arg(long, value_name = "WHEN", default_value = "missing", value_parser = ["missing", "always"])]
    pull: String,
    #[command(flatten)]
    image_options: ImageOptions,
    /// The limit on wall time; 0 for none
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = values::limit)]
    pub timeout: Limit,
    /// The limit on CPU time; 0 for none
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = values::limit)]
    pub cpu_time: Limit,
    /// The sandbox's RAM [default: the template's]
    #[arg(short, long, value_name = "SIZE", value_parser = values::size)]
    pub memory: Option<u64>,
    /// The most that its files may take [default: the template's, usually 10G]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    pub disk: Option<u64>,
    /// How many threads can run at once [default: the template's, usually 1]
    #[arg(long, value_name = "N")]
    pub cpus: Option<u32>,
    /// Drop output past this size [default: 64M if captured, else none]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    pub max_output: Option<u64>,
    /// Set a variable; nothing is inherited from the host
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = values::variable())]
    pub env: Vec<(OsString, OsString)>,
    /// The working directory, made if it is missing [default: the template's]
    #[arg(short, long, value_name = "DIR")]
    workdir: Option<PathBuf>,
    /// Copy a file or folder in before the command
    #[arg(long, value_name = "HOST:GUEST", value_parser = values::inward())]
    pub copy_in: Vec<Ends>,
    #[command(flatten)]
    pub volumes: VolumeOption,
    /// Leave what matches out of the copies
    #[arg(long, value_name = "GLOB")]
    pub exclude: Vec<String>,
    #[command(flatten)]
    pub policy: PolicyOption,
    /// How memory is restored: auto, boot, eager, mmap, uffd or prefetch
    #[arg(long, value_name = "MODE", default_value = "auto")]
    pub restore: RestoreMode,
}

impl SandboxOptions {
    /// The template, with the volumes.
    pub fn open_template(&self) -> Result<Template> {
        self.volumes.add_to(self.open_stored()?, self.workdir())
    }

    fn open_stored(&self) -> Result<Template> {
        let store = workers::store()?;
        let Some(image) = &self.image else {
            let mut meter = Meter::new(&self.template);
            return store.open(&self.template, &mut |progress| meter.show(progress));
        };
        let source = self.image_options.source(image)?.refresh(self.pull == "always");
        let name = source.template_name();
        let mut meter = Meter::new(&name);
        Ok(source.open(&store, &mut |progress| meter.show(progress))?)
    }

    /// The request for `job`, here or on a server. What the job sets itself outranks the options.
    pub fn request(&self, job: Job) -> Request {
        let env = self.env.iter().map(|(name, value)| (name.into(), value.into()));
        let job = Job {
            env: env.chain(job.env).collect(),
            timeout: job.timeout.or(Some(self.timeout)),
            memory: job.memory.or(self.memory),
            disk: job.disk.or(self.disk),
            cpus: job.cpus.or(self.cpus),
            ..job
        };
        Request {
            job,
            template: Some(self.template.clone()),
            workdir: self.workdir.as_ref().map(Bytes::from),
            cpu_time: Some(self.cpu_time),
            max_output: self.max_output,
            exclude: self.exclude.clone(),
            ..Request::default()
        }
    }

    pub fn plan_copy_in(&self, settings: &Settings) -> Result<CopyIn> {
        let mut inward = CopyIn::new(settings, self.request(Job::default()).disk(settings));
        self.add_copies(&mut inward).and(Ok(inward))
    }

    pub fn add_copies(&self, inward: &mut CopyIn) -> Result<()> {
        let exclude = Exclude::new(&self.exclude)?;
        for ends in &self.copy_in {
            inward.add(&ends.host, self.in_workdir(&ends.guest), &exclude)?;
        }
        Ok(())
    }

    /// Where a relative path in the guest starts, from the template's working directory.
    pub fn workdir(&self) -> &Path {
        self.workdir.as_deref().unwrap_or("".as_ref())
    }

    pub fn in_workdir(&self, path: &Path) -> PathBuf {
        self.workdir().join(path)
    }
}
