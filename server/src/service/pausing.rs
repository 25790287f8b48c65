//! Pausing a lasting sandbox, and resuming it. The steps block, except where they say so.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::http::StatusCode;

use super::Service;
use super::lifecycle::FOREVER;
use crate::failure::{Failure, Result};
use crate::guest::Guest;
use crate::lasting::{Lasting, Record};
use crate::{blocking, lock};

/// How much longer a sandbox runs when it could not be paused at its timeout.
const RETRY_AFTER: Duration = Duration::from_secs(5);

impl Service {
    pub fn pause(&self, sandbox: &Lasting) -> Result<()> {
        let _turn = sandbox.take_turn()?;
        let record = sandbox.record();
        if !record.is_interrupted {
            return self.suspend_within_limit(sandbox, false);
        }
        // It is stored already, though its client takes it to run.
        let record =
            Record { expires_at: end_of_retention(&record), is_interrupted: false, ..record };
        self.paused.write(&sandbox.id, &record)?;
        *lock(&sandbox.record) = record;
        Ok(())
    }

    /// Returns whether it was paused. It gets `timeout`, or else the one that it had.
    pub fn resume(&self, sandbox: &Lasting, timeout: Option<Duration>) -> Result<bool> {
        let _turn = sandbox.take_turn()?;
        sandbox.note_request();
        if sandbox.guest().is_some() {
            timeout.map(|timeout| self.set_timeout(sandbox, timeout, false)).transpose()?;
            return Ok(false);
        }
        let mut record = sandbox.record();
        if timeout.is_some() || !record.is_interrupted {
            record.timeout = timeout.unwrap_or(record.timeout.min(self.config.max_timeout));
            record.end_at = self.deadline(record.timeout)?;
        }
        let (permit, state) = (self.admission.enter_again()?, std::mem::take(&mut record.state));
        let template = self.paused.store.open(&sandbox.id, &mut |_| {})?;
        let running = self.start_copy(&template, &record, state, permit)?;
        // After a crash of the server, it must not come back as it was before this.
        self.paused.remove_record(&sandbox.id).inspect_err(|_| running.guest.sandbox.end())?;
        *lock(&sandbox.record) = Record { expires_at: None, is_interrupted: false, ..record };
        *lock(&sandbox.running) = Some(running);
        self.metrics.note("resumed", &sandbox.id);
        Ok(true)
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
                service.resume(&sandbox, None)?;
            }
            sandbox.guest().ok_or_else(|| Failure::gone("it is paused; connect to it first"))
        })
        .await
    }

    /// Pauses a sandbox whose time is up, and whose turn the caller has. Says whether it lives on:
    /// paused, or running until the next try.
    pub(super) fn pause_at_timeout(&self, sandbox: &Lasting) -> bool {
        let Err(error) = self.suspend_within_limit(sandbox, false) else { return true };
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
            Ok(_turn) if sandbox.guest().is_some() => self.suspend(sandbox, true),
            _ => Ok(()),
        }
    }

    pub(super) fn suspend_within_limit(
        &self,
        sandbox: &Lasting,
        is_interrupted: bool,
    ) -> Result<()> {
        sandbox.running_guest()?;
        // One that must make room in memory has nowhere else to go.
        if !is_interrupted {
            self.check_room_to_store(sandbox, true)?;
        }
        let has_room = |count| self.check_room(count, "paused sandboxes");
        self.sandboxes.pause_with_room(sandbox, has_room, || self.suspend(sandbox, is_interrupted))
    }

    fn suspend(&self, sandbox: &Lasting, is_interrupted: bool) -> Result<()> {
        let guest = sandbox.running_guest()?;
        let record = sandbox.record();
        let expires_at = match is_interrupted && !record.auto_pause {
            true => Some(record.end_at),
            false => end_of_retention(&record),
        };
        guest.suspend(&self.paused.store, &sandbox.id, |state| {
            let record = Record { state, expires_at, is_interrupted, ..record };
            self.paused.commit(&sandbox.id, &record)?;
            *lock(&sandbox.record) = record;
            Ok(())
        })?;
        sandbox.stop();
        self.metrics.note("paused", &sandbox.id);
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
