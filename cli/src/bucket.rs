//! `thawbox push` and `thawbox pull`.

use thawbox::{Error, Result, Store};
use thawbox_bucket::{Existing, Moved, Place};

use crate::archive::{ImportLimits, note_lowered_memory};
use crate::console::say;
use crate::progress::Meter;
use crate::values::show_size;

const AFTER_HELP: &str = "\
S3 is configured by AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION and AWS_ENDPOINT_URL.
Templates in one folder or under one prefix share what they have in common.";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct PushArguments {
    /// The template
    name: String,
    /// s3://BUCKET/PATH/NAME or file:///FOLDER/NAME
    url: String,
    /// Send even what seems to be there, to mend damage
    #[arg(long)]
    force: bool,
}

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct PullArguments {
    /// s3://BUCKET/PATH/NAME or file:///FOLDER/NAME
    url: String,
    /// The template's name [default: the end of the URL]
    name: Option<String>,
    /// Replace a template of that name, fetching only what it lacks
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    limits: ImportLimits,
}

pub fn push(PushArguments { name, url, force }: &PushArguments) -> Result<u8> {
    let (store, place) = (Store::from_env()?, Place::parse(url).map_err(explain)?);
    let moved = place.push(&store, name, existing(*force), &mut bar("pushing")).map_err(explain)?;
    say(format_args!("pushed {name:?} {}", amounts(moved, "sent")));
    Ok(0)
}

pub fn pull(PullArguments { url, name, force, limits }: &PullArguments) -> Result<u8> {
    let (store, place) = (limits.store()?, Place::parse(url).map_err(explain)?);
    let pulled = place.pull(&store, name.as_deref(), existing(*force), &mut bar("pulling"));
    let (template, moved) = pulled.map_err(explain)?;
    note_lowered_memory(&template);
    let (name, amounts) = (template.name(), amounts(moved, "fetched"));
    say(format_args!("pulled {name:?} {amounts}; use it with `thawbox run -T {name}`"));
    Ok(0)
}

fn existing(force: bool) -> Existing {
    if force { Existing::Replace } else { Existing::Keep }
}

fn amounts(moved: Moved, verb: &str) -> String {
    format!("({}; {} {verb})", show_size(moved.total), show_size(moved.sent))
}

/// It goes when it is dropped.
fn bar(verb: &'static str) -> impl FnMut(Moved) {
    let mut meter = Meter::new("");
    move |moved| meter.fill(verb, moved.done, moved.total)
}

fn explain(error: thawbox_bucket::Error) -> Error {
    match error {
        thawbox_bucket::Error::Store(error) => error,
        other => Error::InvalidInput(other.to_string()),
    }
}
