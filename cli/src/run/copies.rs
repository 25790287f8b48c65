//! `--copy-in` and `--copy-out`.

use thawbox::copy::{Copied, CopyIn, CopyOut, Exclude};
use thawbox::{Error, Jail, Result, Sandbox, Settings, Transfer};

use super::RunOptions;
use crate::result::Run;

/// How many of the entries that a copy left out are named.
const MAX_NAMED: usize = 10;

/// A run's copies, checked as far as they can be before it starts.
pub struct Copies {
    inward: CopyIn,
    outward: Vec<CopyOut>,
}

impl Copies {
    pub fn plan(options: &RunOptions, settings: &Settings) -> Result<Self> {
        let inward = options.sandbox.plan_copy_in(settings)?;
        let exclude = Exclude::new(&options.sandbox.exclude)?;
        let max_bytes = options.max_copy_size.unwrap_or(CopyOut::DEFAULT_MAX_BYTES);
        let outward = Vec::from_iter(options.copy_out.iter().map(|ends| {
            CopyOut::new(options.sandbox.in_workdir(&ends.guest), &ends.host)
                .exclude(exclude.clone())
                .overwrite(options.force)
                .limits(max_bytes, options.max_copy_files)
        }));
        outward.iter().try_for_each(CopyOut::check)?;
        Ok(Self { inward, outward })
    }

    pub fn allow_in(&self, jail: &mut Jail) -> Result<()> {
        jail.allow_copy_in(&self.inward);
        self.outward.iter().try_for_each(|copy| jail.allow_copy_out(copy).map(drop))
    }

    pub fn bring_in(&self, sandbox: &mut Sandbox) -> Result<()> {
        self.inward.apply(sandbox, Transfer::default())
    }

    /// One copy's failure does not keep the others from saving what they can.
    pub fn take_out(&self, sandbox: &mut Sandbox, run: &mut Run) {
        for copy in &self.outward {
            match copy.apply(sandbox, Transfer::default()) {
                Ok(copied) => note(&copied, run),
                Err(error @ (Error::Cancelled | Error::Crashed(_))) => {
                    return run.errors.push(error);
                }
                Err(error) => run.errors.push(error),
            }
        }
    }
}

fn note(copied: &Copied, run: &mut Run) {
    let named = copied.skipped.iter().take(MAX_NAMED);
    run.notes.extend(named.map(|skipped| format!("left out {}: {}", skipped.path, skipped.reason)));
    if let more @ 1.. = copied.skipped_count.saturating_sub(MAX_NAMED as u64) {
        run.notes.push(format!("left out {more} more"));
    }
    if !copied.is_complete() {
        run.errors.push(Error::Copy(format!(
            "--copy-out found {} of its names taken on the host; \
             copy to another folder, or overwrite files with --force",
            copied.conflicts
        )));
    }
}
