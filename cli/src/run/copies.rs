//! `--copy-in` and `--copy-out`.

use thawbox::copy::{Copied, CopyIn, CopyOut, Exclude};
use thawbox::{Error, Jail, Report, Result, Sandbox, Settings, Transfer};
use thawbox_jobs::Run;

use super::RunOptions;
use super::signals::Signals;

/// How many of the entries that a copy left out are named.
const MAX_NAMED: usize = 10;

/// A run's copies, checked as far as they can be before it starts.
pub struct Copies {
    inward: CopyIn,
    outward: Vec<CopyOut>,
    limit: Transfer,
}

impl Copies {
    pub fn plan(options: &RunOptions, settings: &Settings) -> Result<Self> {
        let inward = options.sandbox.plan_copy_in(settings)?;
        let limit = Transfer::default().timeout(options.copy_timeout.0);
        Ok(Self { inward, outward: plan_out(options)?, limit })
    }

    pub fn allow_in(&self, jail: &mut Jail) -> Result<()> {
        jail.allow_copy_in(&self.inward);
        self.outward.iter().try_for_each(|copy| jail.allow_copy_out(copy).map(drop))
    }

    pub fn bring_in(&self, sandbox: &mut Sandbox) -> Result<()> {
        self.inward.apply(sandbox, Transfer::default())
    }

    /// Saves what the command has made, however it ended, or else says what is lost.
    pub fn take_out(
        &self,
        sandbox: &mut Sandbox,
        ending: &Result<Report>,
        signals: &Signals,
        run: &mut Run,
    ) {
        let unsaved = match ending {
            _ if self.outward.is_empty() => return,
            Ok(Report { crash: None, .. }) | Err(Error::Output(_)) => {
                signals.hold_during(|| self.save(sandbox, signals, run))
            }
            // The command never started.
            Err(Error::ProgramNotFound { .. } | Error::ProgramNotRunnable { .. }) => return,
            Ok(_) | Err(_) => &self.outward,
        };
        let guests = unsaved.iter().map(|copy| copy.source().display());
        run.notes.extend(guests.map(|guest| format!("{guest} was not copied out, or not in full")));
    }

    /// One copy's failure does not keep the others from saving what they can. Returns those that
    /// were given up.
    fn save(&self, sandbox: &mut Sandbox, signals: &Signals, run: &mut Run) -> &[CopyOut] {
        for (index, copy) in self.outward.iter().enumerate() {
            let copied = match copy.apply(sandbox, self.limit) {
                // That was meant for the command, which ended first.
                Err(Error::Cancelled) if !signals.gave_up() => copy.apply(sandbox, self.limit),
                copied => copied,
            };
            match copied {
                Ok(copied) => note(&copied, run),
                Err(error @ (Error::Cancelled | Error::Crashed(_))) => {
                    run.errors.push(error);
                    return &self.outward[index..];
                }
                Err(error) => run.errors.push(error),
            }
        }
        &[]
    }
}

pub fn plan_out(options: &RunOptions) -> Result<Vec<CopyOut>> {
    let exclude = Exclude::new(&options.sandbox.exclude)?;
    let max_bytes = options.max_copy_size.unwrap_or(CopyOut::DEFAULT_MAX_BYTES);
    let outward = options.copy_out.iter().map(|ends| {
        CopyOut::new(options.sandbox.in_workdir(&ends.guest), &ends.host)
            .exclude(exclude.clone())
            .overwrite(options.force)
            .limits(max_bytes, options.max_copy_files)
            .checked()
    });
    outward.collect()
}

/// Says what a copy has left out.
pub fn note(copied: &Copied, run: &mut Run) {
    if let Some(path) = &copied.moved_to {
        let path = path.display();
        run.notes.push(format!("a --copy-out folder was renamed during the run; copied to {path}"));
    }
    let named = copied.skipped.iter().take(MAX_NAMED);
    run.notes.extend(named.map(|skipped| format!("left out {}: {}", skipped.path, skipped.reason)));
    if let more @ 1.. = copied.skipped_count.saturating_sub(MAX_NAMED as u64) {
        run.notes.push(format!("left out {more} more"));
    }
    if let refused @ 1.. = copied.refused {
        run.errors.push(Error::Copy(format!(
            "the host refused {refused} of the names of --copy-out; \
             copy to another folder or file system"
        )));
    }
    if let conflicts @ 1.. = copied.conflicts {
        let remedy = if conflicts > copied.in_the_way {
            "copy to another folder, or overwrite files with --force"
        } else {
            "a file and a folder never replace each other, so move the host's or copy elsewhere"
        };
        run.errors.push(Error::Copy(format!(
            "--copy-out found {conflicts} of its names taken on the host; {remedy}"
        )));
    }
}
