//! `thawbox eval`.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};

use thawbox::{Error, Result};
use thawbox_jobs::{Bytes, Job};

use crate::run::{self, RunOptions};
use crate::text;
use crate::values::show_size;

/// No sandbox takes more, and a file may have no end.
const MAX_CODE: u64 = 4 << 20;

#[derive(clap::Args)]
#[command(override_usage = "thawbox eval [OPTIONS] (-c CODE | FILE | -) [ARG]...")]
pub struct Arguments {
    /// The code to run
    #[arg(short, long, allow_hyphen_values = true)]
    code: Option<OsString>,
    #[command(flatten)]
    options: RunOptions,
    /// Without -c, a file of code on the host, or - for standard input; then the code's arguments
    #[arg(value_name = "ARG", trailing_var_arg = true, required_unless_present = "code")]
    words: Vec<OsString>,
}

/// Returns the exit status.
pub fn eval(arguments: &Arguments) -> u8 {
    run::run_job(&arguments.options, || {
        let mut words = arguments.words.iter();
        let job = match &arguments.code {
            Some(code) => Job { code: Some(code.into()), ..Job::default() },
            None => script(words.next().expect("clap requires a file or code"))?,
        };
        Ok(Job { args: Some(words.map(Bytes::from).collect()), ..job })
    })
}

fn script(file: &OsStr) -> Result<Job> {
    let source = if file == "-" { read(io::stdin()) } else { File::open(file).and_then(read) };
    let source = source.map_err(|cause| {
        Error::InvalidInput(format!("cannot read the code in {}: {cause}", file.display()))
    })?;
    Ok(Job { code: Some(Bytes::owning(source)), script: Some(file.into()), ..Job::default() })
}

fn read(file: impl Read) -> io::Result<Vec<u8>> {
    let mut source = Vec::new();
    text::reader(file).take(MAX_CODE + 1).read_to_end(&mut source)?;
    if source.len() as u64 > MAX_CODE {
        let most = show_size(MAX_CODE);
        return Err(io::Error::other(format!("it is longer than {most}; use --copy-in and `run`")));
    }
    Ok(source)
}
