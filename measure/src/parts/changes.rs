//! How a checkpoint, a fork and a rollback follow the memory that has changed.

use std::time::Duration;

use super::USUAL;
use super::sweeps::sample_over;
use crate::error::Attempt;
use crate::sampling::Sample;
use crate::session::Session;
use crate::{Changes, Way};

pub fn checkpoint(session: &Session) {
    sweep(session, &[Way::AUTO], |changes| changes.checkpoint());
}

pub fn fork(session: &Session) {
    sweep(session, &[Way::AUTO], |changes| changes.fork());
}

pub fn rollback(session: &Session) {
    sweep(session, USUAL, |changes| changes.rollback());
}

fn sweep(session: &Session, usual: &[Way], step: fn(&Changes) -> Attempt<Duration>) {
    let store = &session.plan.store;
    let prepare = |way, size| {
        let changes =
            Changes::new(store, &store.open(&session.job.template, &mut |_| {})?, way, size)?;
        step(&changes).and(Ok(changes))
    };
    sample_over(session, &session.plan.changes, usual, prepare, |changes| {
        step(changes).map(Sample::lasting)
    });
}
