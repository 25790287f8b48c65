//! How a checkpoint, a fork and a rollback follow the memory that has changed.

use super::USUAL;
use super::sweeps::sample_over;
use crate::sampling::Sample;
use crate::session::Session;
use crate::{Changes, Part, Way};

pub fn sweep(session: &Session) {
    let usual = if session.part == Part::Rollback { USUAL } else { &[Way::AUTO] };
    let step = |changes: &Changes| match session.part {
        Part::Checkpoint => changes.checkpoint(),
        Part::Fork => changes.fork(),
        _ => changes.rollback(),
    };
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
