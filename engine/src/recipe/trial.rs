//! Tries the programs that a recipe has added, so that a build does not call a broken one done.
//!
//! No option suits every program. So one is broken only on clear signs, and sound if it accepts
//! a common option or says that it does not. For any other the user gets a note.

use std::sync::Arc;
use std::time::Duration;

use thawbox_image::host::Program;

use crate::template::Base;
use crate::{Command, Error, Options, Outcome, Progress, Report, Result, printable};

const OPTIONS: [&str; 2] = ["--version", "--help"];

/// A program that is still running by then has started.
const PATIENCE: Duration = Duration::from_secs(3);
const MAX_OUTPUT: u64 = 64 << 10;

/// What interpreters say when a program's own code is missing.
const MISSING_CODE: [&str; 6] = [
    "Can't locate ",
    "Cannot find module",
    "Could not find or load main class",
    "ImportError",
    "LoadError",
    "ModuleNotFoundError",
];

enum Verdict {
    Starts,
    Unclear(String),
    Broken(String),
}

/// Fails if a program that the user has named is broken. Of a package's other commands, which may
/// need what it only recommends, a broken one gets a note.
pub fn check(
    programs: &[Program],
    draft: &Arc<Base>,
    progress: &mut dyn FnMut(Progress),
) -> Result<()> {
    for Program { path, is_main, .. } in programs {
        let name = printable(path.as_os_str().as_encoded_bytes());
        match verdict(path.as_ref(), draft)? {
            Verdict::Broken(reason) if *is_main => {
                return Err(Error::BrokenProgram { program: name, reason });
            }
            Verdict::Broken(reason) => {
                progress(Progress::Note(&format!("{name} does not start: {reason}")));
            }
            Verdict::Unclear(reason) if *is_main => {
                progress(Progress::Note(&format!("{name} may not work: {reason}")));
            }
            _ => {}
        }
    }
    Ok(())
}

fn verdict(program: &std::ffi::OsStr, draft: &Arc<Base>) -> Result<Verdict> {
    let mut doubt = None;
    for option in OPTIONS {
        // Each try has a sandbox of its own, since a program may do anything with any option.
        let mut sandbox = draft.boot_session(draft.limits(Options::default()))?;
        let mut command = Command::new(program);
        command.arg(option).timeout(Some(PATIENCE)).max_output(MAX_OUTPUT);
        let report = match sandbox.run(&command) {
            Err(error @ (Error::ProgramNotFound { .. } | Error::ProgramNotRunnable { .. })) => {
                return Ok(Verdict::Broken(error.to_string()));
            }
            report => report?,
        };
        match judge(&report, option) {
            Verdict::Unclear(reason) => _ = doubt.get_or_insert(reason),
            clear => return Ok(clear),
        }
    }
    Ok(doubt.map_or(Verdict::Starts, Verdict::Unclear))
}

fn judge(report: &Report, option: &str) -> Verdict {
    let said = [&report.stderr[..], &report.stdout].concat();
    let said = String::from_utf8_lossy(&said);
    let missing = said.lines().find(|line| MISSING_CODE.iter().any(|sign| line.contains(sign)));
    let refuses =
        said.contains(option.trim_start_matches('-')) || said.to_lowercase().contains("usage");
    let reason = || format!("with {option} it {}", report.explain());
    match (report.outcome, missing) {
        (Outcome::Exited(0) | Outcome::Timeout, _) => Verdict::Starts,
        (_, Some(line)) => {
            Verdict::Broken(printable(&line.as_bytes()[..line.floor_char_boundary(200)]))
        }
        (Outcome::Exited(126 | 127), _) => Verdict::Broken(reason()),
        (Outcome::Exited(_), _) if refuses => Verdict::Starts,
        _ => Verdict::Unclear(reason()),
    }
}
