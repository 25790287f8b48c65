//! The thread that runs a shared sandbox's guest.

use abi::packet::{INITIAL_CREDIT, Kind};

use super::hub::Hub;
use crate::sandbox::Sandbox;
use crate::{Error, Result};
use thawbox_vm::Wait;

/// Runs the guest until the sandbox is ended or fails, and then drops it.
pub fn drive(mut sandbox: Sandbox, hub: &Hub) {
    /// Lets the views go, even after a panic.
    struct EndOnDrop<'a>(&'a Hub);

    impl Drop for EndOnDrop<'_> {
        fn drop(&mut self) {
            self.0.end(None);
        }
    }

    let _end = EndOnDrop(hub);
    if let Err(failure) = serve(&mut sandbox, hub) {
        sandbox.wire.is_spoilt = true;
        hub.end(Some(failure.blaming(&sandbox.profile.template)));
    }
}

fn serve(sandbox: &mut Sandbox, hub: &Hub) -> Result<()> {
    let mut received = Vec::new();
    loop {
        let mut state = hub.state();
        if state.failure().is_some() {
            return Ok(());
        }
        let (link, mut is_in_request) = (&mut sandbox.wire.link, false);
        while (is_in_request || link.backlog() < INITIAL_CREDIT as usize)
            && let Some(packet) = state.take_posted()
        {
            is_in_request = packet.kind == Kind::Part;
            link.send(packet);
        }
        let tasks = std::mem::take(&mut state.tasks);
        drop(state);

        if tasks.is_empty() {
            let until = sandbox.wire.when_clear();
            sandbox.wire.wait(Wait { until, writable: &[] })?;
        }
        for task in tasks {
            task(sandbox);
            if let Some(reason) = &sandbox.crash {
                return Err(Error::Crashed(reason.clone()));
            }
        }
        while let Some(packet) = sandbox.wire.packet()? {
            received.push(packet);
        }
        hub.publish(sandbox.owned().vm(), &mut received)?;
    }
}
