//! `thawbox eval`.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};

use thawbox::Result;
use thawbox_jobs::{Bytes, Job};

use crate::console::cannot;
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
    let too_long = format!("it is longer than {}; use --copy-in and `run`", show_size(MAX_CODE));
    let read = |source: &mut dyn Read| text::read(source, MAX_CODE, &too_long);
    let source = match file == "-" {
        true => read(&mut io::stdin()),
        false => File::open(file).and_then(|mut file| read(&mut file)),
    };
    let source = source.map_err(cannot("read the code in", file.as_ref()))?;
    Ok(Job { code: Some(Bytes::owning(source)), script: Some(file.into()), ..Job::default() })
}
