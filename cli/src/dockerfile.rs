//! `thawbox build -f Dockerfile CONTEXT`.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use thawbox::image::Tree;
use thawbox::{Error, Recipe, Result, Settings, StepSandbox, Store, Workers};
use thawbox_builder::{Builder, Context, Dockerfile, Event, Inputs, Options, Origin};

use crate::console::cannot;
use crate::image::ImageOptions;
use crate::policy::PolicyOption;
use crate::progress::Meter;
use crate::{values, workers};

const USUAL_NAME: &str = "Dockerfile";

#[derive(clap::Args)]
#[command(next_help_heading = "Dockerfiles")]
pub struct DockerfileOptions {
    /// Build a Dockerfile, which copies from this folder
    #[arg(conflicts_with = "from")]
    context: Option<PathBuf>,
    /// The Dockerfile, or - for standard input [default: CONTEXT/Dockerfile]
    #[arg(short, long, value_name = "FILE", requires = "context")]
    file: Option<PathBuf>,
    /// Build this stage, in place of the last
    #[arg(long, value_name = "STAGE", requires = "context")]
    target: Option<String>,
    /// Give an ARG its value
    #[arg(long, value_name = "NAME=VALUE", requires = "context", value_parser = values::text_variable)]
    build_arg: Vec<(String, String)>,
    /// Have NAME in FROM and COPY --from mean `template:NAME`, a local image or folder, or
    /// `docker://REFERENCE`
    #[arg(long, value_name = "NAME=SOURCE", requires = "context", value_parser = values::text_variable)]
    build_context: Vec<(String, String)>,
    /// For RUN --mount=type=secret: id=ID,src=FILE or id=ID,env=VARIABLE
    #[arg(long, value_name = "SECRET", requires = "context")]
    secret: Vec<String>,
    /// Take every step anew
    #[arg(long, requires = "context")]
    no_cache: bool,
}

impl DockerfileOptions {
    pub fn is_given(&self) -> bool {
        self.context.is_some()
    }

    /// Builds the Dockerfile with the limits and tools of `recipe`, which can then go on from there.
    pub fn build(
        &self,
        (recipe, image, policy): (&Recipe, &ImageOptions, &PolicyOption),
        store: &Store,
        meter: &mut Meter,
    ) -> Result<(Tree, Settings)> {
        let folder = self.context.as_deref().unwrap_or(".".as_ref());
        let path = self.file.clone().unwrap_or_else(|| folder.join(USUAL_NAME));
        let (dockerfile, ignore) = if path == Path::new("-") {
            let text = read_all(io::stdin(), "standard input".as_ref())?;
            (Dockerfile::parse(USUAL_NAME, &text)?, None)
        } else {
            let missing = || cannot("read", &path)(rustix::io::Errno::NOENT.into());
            let name = path.strip_prefix(".").unwrap_or(&path).display().to_string();
            let dockerfile = Dockerfile::parse(&name, &read(&path, folder)?.ok_or_else(missing)?)?;
            (dockerfile, read(&path.with_added_extension("dockerignore"), folder)?)
        };

        let mut inputs = Inputs::new(Context::open(folder, ignore)?);
        (inputs.target, inputs.plain_http) = (self.target.clone(), image.plain_http);
        inputs.arguments.extend(self.build_arg.iter().cloned());
        inputs.secrets = self.secret.iter().map(|it| secret(it)).collect::<Result<_>>()?;
        for (name, source) in &self.build_context {
            // Docker's own words for the same.
            let source = source.replacen("docker-image://", "docker://", 1);
            let source = source.strip_prefix("oci-layout://").unwrap_or(&source);
            inputs.origins.insert(name.clone(), Origin::parse(OsStr::new(source))?);
        }

        let mut sandbox = StepSandbox { tools: recipe.tools.clone(), ..StepSandbox::default() };
        sandbox.workers = Some(Workers::new(workers::this_program()?));
        sandbox.options = recipe.memory.into_iter().fold(sandbox.options, thawbox::Options::memory);
        sandbox.options = recipe.disk.into_iter().fold(sandbox.options, thawbox::Options::disk);
        sandbox.options = recipe.cpus.into_iter().fold(sandbox.options, thawbox::Options::cpus);
        let (policy, timeout, limits) = (policy.text()?, recipe.timeout, image.limits());
        let options = Options {
            sandbox,
            policy,
            timeout,
            limits,
            ignores_cache: self.no_cache,
            ..Options::default()
        };
        let observer = &mut |event: Event| meter.show_event(event);
        dockerfile.build(&inputs, &mut Builder::new(store, options, observer))
    }
}

/// The file at `path`, if there is one. One that is named by way of the `context` may be somebody
/// else's link, and is read as the context's files are.
fn read(path: &Path, context: &Path) -> Result<Option<Vec<u8>>> {
    let (whole, root) = (Context::open(context, Some(Vec::new()))?, context.canonicalize().ok());
    let absolute = std::path::absolute(path).map_err(cannot("read", path))?;
    let entrance = absolute.ancestors().skip(1).filter(|it| it.canonicalize().ok() == root).last();
    // Dots are the user's own way out, and so are /dev/stdin and its like.
    let below = entrance.and_then(|it| absolute.strip_prefix(it).ok());
    match below.filter(|it| !it.iter().any(|name| name == "..") && !path.starts_with("/dev")) {
        Some(below) => whole.read(below),
        None => match File::open(path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            file => read_all(file.map_err(cannot("read", path))?, path).map(Some),
        },
    }
}

fn read_all(input: impl Read, name: &Path) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    input.take(Context::MAX_TEXT + 1).read_to_end(&mut text).map_err(cannot("read", name))?;
    match text.len() as u64 > Context::MAX_TEXT {
        true => Err(cannot("read", name)(io::ErrorKind::FileTooLarge.into())),
        false => Ok(text),
    }
}

fn secret(text: &str) -> Result<(String, Vec<u8>)> {
    let usage =
        || Error::InvalidInput("write --secret id=ID,src=FILE or id=ID,env=VARIABLE".into());
    let (mut id, mut file, mut variable) = (None, None, None);
    for field in text.split(',') {
        match field.split_once('=').ok_or_else(usage)? {
            ("id", value) => id = Some(value),
            ("src" | "source", value) => file = Some(Path::new(value)),
            ("env", value) => variable = Some(value),
            _ => return Err(usage()),
        }
    }
    let id = id.ok_or_else(usage)?;
    let value = match (file, variable.unwrap_or(id)) {
        (Some(path), _) => read_all(File::open(path).map_err(cannot("read", path))?, path)?,
        (None, name) => std::env::var_os(name).map(OsStringExt::into_vec).ok_or_else(|| {
            Error::InvalidInput(format!(
                "the secret {id:?} is to come from ${name}, which is not set"
            ))
        })?,
    };
    Ok((id.into(), value))
}
