//! `--publish`.

use std::time::Duration;

use thawbox::{Error, Outcome, PortMapping, Result, Sandbox};
use thawbox_jobs::Run;

use crate::console::say;

/// How long clients get to take what a command that has ended had sent them.
const PATIENCE: Duration = Duration::from_secs(10);

pub fn refuse_on_server(mappings: &[PortMapping]) -> Result<()> {
    let advice = "--publish does not work with --remote; on a server, start a lasting sandbox with \
                  `thawbox create`, and reach its ports with `thawbox forward`";
    mappings.is_empty().then_some(()).ok_or_else(|| Error::InvalidInput(advice.into()))
}

/// Says where the ports that were picked are, once all are open.
pub fn open(mappings: &[PortMapping], sandbox: &mut Sandbox) -> Result<()> {
    let addresses = mappings.iter().map(|&mapping| sandbox.publish(mapping));
    for (mapping, address) in mappings.iter().zip(addresses.collect::<Result<Vec<_>>>()?) {
        if mapping.host.port() == 0 {
            say(format_args!("port {} is published at {address}", mapping.guest));
        }
    }
    Ok(())
}

/// A command that was cut short gets no more time.
pub fn close(mappings: &[PortMapping], sandbox: &mut Sandbox, run: &mut Run) {
    let outcome = run.report.as_ref().map(|report| report.outcome);
    if mappings.is_empty() || !matches!(outcome, Some(Outcome::Exited(_) | Outcome::Signaled(_))) {
        return;
    }
    match sandbox.close_ports(PATIENCE) {
        Ok(true) => {}
        Ok(false) => run.notes.push("a client was reset before it had all that was sent".into()),
        Err(error) => run.errors.push(error),
    }
}
