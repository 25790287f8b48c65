//! Pausing a lasting sandbox, and resuming it. The steps block, except where they say so.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::http::StatusCode;

use super::Service;
use super::lifecycle::FOREVER;
use crate::failure::{Failure, Result};
use crate::guest::Guest;
use crate::journal::Level;
use crate::lasting::{Lasting, Record};
use crate::{blocking, lock};

/// How much longer a sandbox runs when it could not be paused at its timeout.
const RETRY_AFTER: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
pub enum Pause {
    WithMemory,
    /// It boots anew from its files.
    WithoutMemory,
    /// With its memory, for the server's own reasons. Its client takes it to run.
    UntilNextRequest,
}

impl Service {
    pub fn pause(&self, sandbox: &Lasting, pause: Pause) -> Result<()> {
        let _turn = sandbox.take_turn()?;
        if pause == Pause::WithoutMemory {
            self.check_can_drop_memory(&sandbox.record())?;
            if sandbox.record().is_interrupted {
                self.start_stored(sandbox, None, true)?;
            }
        }
        let record = sandbox.record();
        if !record.is_interrupted {
            return self.suspend_within_limit(sandbox, pause);
        }
        // It is stored already, though its client takes it to run.
        let record =
            Record { expires_at: end_of_retention(&record), is_interrupted: false, ..record };
        self.paused.write(&sandbox.id, &record)?;
        *lock(&sandbox.record) = record;
        Ok(())
    }

    /// Returns whether it was paused. It gets `timeout`, or else the one that it had. Without
    /// `keeps_memory`, one that was paused boots anew from its files.
    pub fn resume(
        &self,
        sandbox: &Lasting,
        timeout: Option<Duration>,
        keeps_memory: bool,
    ) -> Result<bool> {
        let _turn = sandbox.take_turn()?;
        sandbox.note_request();
        if sandbox.guest().is_some() {
            timeout.map(|timeout| self.set_timeout(sandbox, timeout, false)).transpose()?;
            return Ok(false);
        }
        // To its client, one that was only interrupted runs, and so is left as it is.
        let record = sandbox.record();
        let keeps_memory =
            keeps_memory || record.is_interrupted && record.end_at > SystemTime::now();
        self.start_stored(sandbox, timeout, keeps_memory).and(Ok(true))
    }

    /// The caller has its turn.
    fn start_stored(
        &self,
        sandbox: &Lasting,
        timeout: Option<Duration>,
        keeps_memory: bool,
    ) -> Result<()> {
        let mut record = sandbox.record();
        if timeout.is_some() || !record.is_interrupted {
            record.timeout = timeout.unwrap_or(record.timeout.min(self.config.max_timeout));
            record.end_at = self.deadline(record.timeout)?;
        }
        let (permit, state) = (self.admission.enter_again()?, std::mem::take(&mut record.state));
        let template = self.paused.store.open(&sandbox.id, &mut |_| {})?;
        let running = match keeps_memory {
            true => self.start_copy(&template, &record, state, permit)?,
            false => self.start_rebooted(&template, &record, permit)?,
        };
        // After a crash of the server, it must not come back as it was before this.
        self.paused.remove_record(&sandbox.id).inspect_err(|_| running.guest.sandbox.end())?;
        self.note(if keeps_memory { "resumed" } else { "rebooted" }, &record);
        *lock(&sandbox.record) = Record { expires_at: None, is_interrupted: false, ..record };
        *lock(&sandbox.running) = Some(running);
        Ok(())
    }

    /// The guest for a request, which resumes a sandbox that allows it. It does not block.
    pub async fn reach(self: &Arc<Self>, sandbox: Arc<Lasting>) -> Result<Arc<Guest>> {
        if let Some(guest) = sandbox.note_request().then(|| sandbox.guest()).flatten() {
            return Ok(guest);
        }
        let service = self.clone();
        blocking(move || {
            // A pause may be under way.
            drop(lock(&sandbox.turn));
            let Record { auto_resume, is_interrupted, .. } = sandbox.record();
            if auto_resume || is_interrupted {
                service.resume(&sandbox, None, true)?;
            }
            sandbox
                .guest()
                .ok_or_else(|| Failure::gone("it is paused; connect to it or resume it first"))
        })
        .await
    }

    /// Pauses a sandbox whose time is up, and whose turn the caller has. Says whether it lives on:
    /// paused, or running until the next try.
    pub(super) fn pause_at_timeout(&self, sandbox: &Lasting) -> bool {
        if sandbox.record().auto_pause_drops_memory {
            let Err(error) = self.suspend_within_limit(sandbox, Pause::WithoutMemory) else {
                return true;
            };
            // That is better than losing its files, and its journal tells its client.
            let message = format!("cannot pause without memory, so it is kept: {error}");
            sandbox.record().journal.write(Level::Warn, &message, &[]);
            tracing::warn!(sandbox = sandbox.id, %error, "cannot pause a sandbox without memory");
        }
        let Err(error) = self.suspend_within_limit(sandbox, Pause::WithMemory) else { return true };
        let lives_on = is_transient(&error);
        if lives_on {
            // A client may have given it more time meanwhile.
            let mut record = lock(&sandbox.record);
            record.end_at = record.end_at.max(SystemTime::now() + RETRY_AFTER);
            drop(record);
            tracing::warn!(sandbox = sandbox.id, %error, "cannot pause a sandbox yet, so it runs on");
        } else {
            tracing::error!(sandbox = sandbox.id, %error, "cannot pause a sandbox, so it is lost");
        }
        lives_on
    }

    /// Pauses a sandbox, if it still runs, until the next server on this node finds it.
    pub(super) fn interrupt(&self, sandbox: &Lasting) -> Result<()> {
        match sandbox.take_turn() {
            Ok(_turn) if sandbox.guest().is_some() => {
                self.suspend(sandbox, Pause::UntilNextRequest)
            }
            _ => Ok(()),
        }
    }

    pub(super) fn suspend_within_limit(&self, sandbox: &Lasting, pause: Pause) -> Result<()> {
        sandbox.running_guest()?;
        // One that must make room in memory has nowhere else to go.
        if pause != Pause::UntilNextRequest {
            self.check_room_to_store(sandbox, true)?;
        }
        let has_room = |count| self.check_room(count, "paused sandboxes");
        self.sandboxes.pause_with_room(sandbox, has_room, || self.suspend(sandbox, pause))
    }

    fn suspend(&self, sandbox: &Lasting, pause: Pause) -> Result<()> {
        let guest = sandbox.running_guest()?;
        let (record, is_interrupted) = (sandbox.record(), pause == Pause::UntilNextRequest);
        let expires_at = match is_interrupted && !record.auto_pause {
            true => Some(record.end_at),
            false => end_of_retention(&record),
        };
        let commit = |state| {
            let record = Record { state, expires_at, is_interrupted, ..record };
            self.paused.commit(&sandbox.id, &record)?;
            *lock(&sandbox.record) = record;
            Ok(())
        };
        match pause {
            Pause::WithoutMemory => self.suspend_files(&guest, &sandbox.id, commit)?,
            _ => guest.suspend(&self.paused.store, &sandbox.id, commit)?,
        }
        sandbox.stop();
        self.note("paused", &sandbox.record());
        Ok(())
    }
}

fn end_of_retention(record: &Record) -> Option<SystemTime> {
    record.retention.map(|time| SystemTime::now() + time.min(FOREVER))
}

/// Whether a pause failed for a cause on the host, such as a full disk. A guest that will not stand
/// still gets no more time by that.
pub fn is_transient(failure: &Failure) -> bool {
    matches!(failure.status, StatusCode::INTERNAL_SERVER_ERROR | StatusCode::INSUFFICIENT_STORAGE)
}
