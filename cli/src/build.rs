//! `thawbox build`.

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Instant;

use thawbox::copy::Exclude;
use thawbox::{Progress, Recipe, Result, Runtime};

use crate::console::say;
use crate::dockerfile::DockerfileOptions;
use crate::image::ImageOptions;
use crate::policy::{self, PolicyOption};
use crate::progress::Meter;
use crate::values::{self, Ends, Limit};
use crate::workers;

#[derive(clap::Args)]
pub struct Arguments {
    /// The template to make or replace
    name: String,
    /// What to start from: `host` (shell tools and the system's Python), `template:NAME`,
    /// `docker://REFERENCE`, or a folder, tar, OCI layout or `docker save` archive (PATH[:TAG])
    #[arg(long, value_name = "SOURCE", default_value = "host")]
    from: OsString,
    #[command(flatten)]
    image: ImageOptions,
    /// Add an installed Debian package with its dependencies
    #[arg(long, value_name = "NAME")]
    with_package: Vec<String>,
    /// Add a host program with what it needs, or a host file or folder
    #[arg(long, value_name = "PROGRAM_OR_PATH")]
    with: Vec<PathBuf>,
    /// Use this interpreter or virtual environment, with its packages
    #[arg(long, value_name = "PATH")]
    python: Option<PathBuf>,
    /// Install a package for the template's Python, by requirement or by path
    #[arg(long, value_name = "REQUIREMENT")]
    pip: Vec<OsString>,
    /// Install the packages that a requirements file lists
    #[arg(long, value_name = "FILE")]
    requirements: Vec<PathBuf>,
    /// Put a host file or folder in the image
    #[arg(long, value_name = "HOST:GUEST", value_parser = values::inward())]
    copy_in: Vec<Ends>,
    /// Leave what matches out of the copies
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
    /// Run a shell command in a sandbox, and keep its changes to files
    #[arg(long, value_name = "COMMAND")]
    run: Vec<String>,
    #[command(flatten)]
    policy: PolicyOption,
    /// The limit on each --run, and on each RUN; 0 for none
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = values::limit)]
    timeout: Limit,
    /// The warm runtime for `eval`: python, node or none [default: the source's, else python]
    #[arg(long, value_name = "RUNTIME")]
    runtime: Option<Runtime>,
    /// Have the runtime load these before its snapshot
    #[arg(long, value_name = "MODULE,...", value_delimiter = ',')]
    preload: Vec<String>,
    /// Find the working set for `run` by trying this shell command, on a copy
    #[arg(long, value_name = "COMMAND")]
    typical_command: Option<String>,
    /// Find the working set for `eval` by trying this code, on a copy
    #[arg(long, value_name = "CODE")]
    typical_code: Option<String>,
    /// Store the snapshots compressed
    #[arg(long)]
    compress: bool,
    /// The template's memory [default: 1G]
    #[arg(short, long, value_name = "SIZE", value_parser = values::size)]
    memory: Option<u64>,
    /// The most that its commands' files may take, and later a sandbox's [default: 10G]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    disk: Option<u64>,
    /// How many threads can run at once in its commands, and later in a sandbox [default: 1]
    #[arg(long, value_name = "N")]
    cpus: Option<u32>,
    /// Set a variable in the template's environment
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = values::text_variable)]
    env: Vec<(String, String)>,
    /// The template's working directory [default: /sandbox]
    #[arg(short, long, value_name = "DIR")]
    workdir: Option<String>,
    #[command(flatten)]
    dockerfile: DockerfileOptions,
}

pub fn build(arguments: Arguments) -> Result<u8> {
    let mut recipe = Recipe::default();
    let from = &arguments.from;
    recipe.base = from.to_str().and_then(|it| it.strip_prefix("template:")).map(String::from);
    let is_image = recipe.base.is_none() && from != "host";
    let image = is_image.then(|| arguments.image.source(from)).transpose()?;
    recipe.packages = arguments.with_package;
    recipe.programs = arguments.with;
    recipe.python = arguments.python;
    recipe.wheels.requirements = arguments.pip;
    recipe.wheels.files = arguments.requirements;
    recipe.reach_index = Some(thawbox_tools::reach_index);
    recipe.memory = arguments.memory;
    recipe.disk = arguments.disk;
    recipe.cpus = arguments.cpus;
    recipe.env = arguments.env.into_iter().collect();
    recipe.workdir = arguments.workdir;
    recipe.copies = arguments.copy_in.into_iter().map(|ends| (ends.host, ends.guest)).collect();
    recipe.exclude = Exclude::new(arguments.exclude)?;
    recipe.tools = arguments.policy.load()?;
    recipe.commands = arguments.run;
    recipe.timeout = arguments.timeout.0;
    recipe.runtime = arguments.runtime;
    recipe.typical_command = arguments.typical_command;
    recipe.typical_code = arguments.typical_code;
    recipe.compress = arguments.compress;
    recipe.preload = arguments.preload.iter().map(|name| name.trim().into()).collect();

    let (name, started, store) = (&arguments.name, Instant::now(), workers::store()?);
    let mut meter = Meter::new(name);
    let content = arguments.dockerfile.is_given().then(|| {
        let given = (&recipe, &arguments.image, &arguments.policy);
        recipe
            .check(&store, name)
            .and_then(|()| arguments.dockerfile.build(given, &store, &mut meter))
    });
    let (stderr, progress) = (io::stderr(), &mut |progress: Progress| meter.show(progress));
    let output = Some(stderr.as_fd());
    let built = match (content, image) {
        (Some(content), _) => {
            content.and_then(|it| recipe.build_on(it, &store, name, output, progress))
        }
        (_, Some(image)) => {
            image.build(&recipe, &store, name, output, progress).map_err(Into::into)
        }
        _ => recipe.build(&store, name, output, progress),
    };
    drop(meter);
    policy::settle(recipe.tools.as_ref());
    built?;
    let size = values::show_size(store.info(name)?.image_size);
    say(format_args!(
        "built {name:?} ({size}) in {:.1?}; use it with `thawbox run -T {name}`",
        started.elapsed()
    ));
    Ok(0)
}
