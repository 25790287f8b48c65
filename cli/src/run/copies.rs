//! `--copy-in` and `--copy-out`.

use thawbox::copy::{CopyIn, CopyOut, Exclude};
use thawbox::{Error, Jail, Result, Session, Settings, Transfer};
use thawbox_jobs::Run;

use super::RunOptions;
use crate::signals::Signals;

/// A run's copies, checked as far as they can be before it starts.
pub struct Copies {
    pub inward: CopyIn,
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

    /// Saves what the command has made, however it ended, or else says what is lost.
    pub fn copy_out(&self, session: &mut Session, signals: &Signals, run: &mut Run) {
        let unsaved = match run.errors.first() {
            _ if self.outward.is_empty() => return,
            // The command never started.
            Some(Error::ProgramNotFound { .. } | Error::ProgramNotRunnable { .. }) => return,
            error if run.has_finished() || matches!(error, Some(Error::Output(_))) => {
                signals.hold_during(|| self.save(session, signals, run))
            }
            _ => &self.outward,
        };
        let guests = unsaved.iter().map(|copy| copy.source().display());
        run.notes.extend(guests.map(|guest| format!("{guest} was not copied out, or not in full")));
    }

    /// One copy's failure does not keep the others from saving what they can. Returns those that
    /// were given up.
    fn save(&self, session: &mut Session, signals: &Signals, run: &mut Run) -> &[CopyOut] {
        for (index, copy) in self.outward.iter().enumerate() {
            let copied = match copy.apply(session, self.limit) {
                // That was meant for the command, which ended first.
                Err(Error::Cancelled) if !signals.gave_up() => copy.apply(session, self.limit),
                copied => copied,
            };
            match copied {
                Ok(copied) => run.note_copy(&copied),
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
            .keep_attributes(options.copy_attributes)
            .limits(max_bytes, options.max_copy_files)
            .checked()
    });
    outward.collect()
}
