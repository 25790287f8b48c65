//! What becomes of the sandboxes that still run when the server stops.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use thawbox::Error;

use super::Service;
use super::pausing::is_transient;
use crate::blocking;
use crate::failure::Failure;
use crate::lasting::Lasting;

const AT_ONCE: usize = 4;
const BETWEEN_TRIES: Duration = Duration::from_secs(1);

impl Service {
    /// Stores each sandbox that runs for this node's next server, unless `interruption` comes first.
    /// The error names those that are lost.
    pub async fn store_all(self: &Arc<Self>, interruption: impl Future) -> thawbox::Result<()> {
        let is_alive = |it: &Arc<Lasting>| it.guest().is_some_and(|it| it.sandbox.is_alive());
        let running = Vec::from_iter(self.sandboxes.all().into_iter().filter(is_alive));
        let mut failures = HashMap::new();
        tokio::select! {
            () = self.keep_trying(running.clone(), &mut failures) => {}
            _ = interruption => {}
        }

        let is_lost = |it: &&Arc<Lasting>| {
            !self.paused.has(&it.id) && (failures.contains_key(&it.id) || it.guest().is_some())
        };
        let mut lost = Vec::from_iter(running.iter().filter(is_lost).map(|it| it.id.as_str()));
        lost.sort_unstable();
        let cause = |id: &str| {
            failures.get(id).map_or("a further signal cut the storing short", |it| &it.message)
        };
        for &sandbox in &lost {
            tracing::error!(sandbox, error = cause(sandbox), "a sandbox is lost");
        }
        let Some(first) = lost.first() else { return Ok(()) };
        let (count, all, ids) = (lost.len(), running.len(), lost.join(", "));
        let what = format!("{count} of {all} sandboxes are lost ({ids}): {}", cause(first));
        Err(Error::Other(what.into()))
    }

    /// A cause that may pass, such as a full disk, gets as long to do so as requests got to finish.
    async fn keep_trying(
        self: &Arc<Self>,
        mut left: Vec<Arc<Lasting>>,
        failures: &mut HashMap<String, Failure>,
    ) {
        let mut first_failure = None;
        loop {
            let store = |sandbox: Arc<Lasting>| async {
                let (service, stored) = (self.clone(), sandbox.clone());
                (sandbox, blocking(move || service.interrupt(&stored)).await)
            };
            let mut tries =
                stream::iter(std::mem::take(&mut left)).map(store).buffer_unordered(AT_ONCE);
            while let Some((sandbox, outcome)) = tries.next().await {
                let Err(error) = outcome else { continue };
                tracing::warn!(sandbox = sandbox.id, %error, "cannot store a sandbox");
                left.extend(is_transient(&error).then(|| sandbox.clone()));
                failures.insert(sandbox.id.clone(), error);
            }
            let waited = first_failure.get_or_insert_with(Instant::now).elapsed();
            if left.is_empty() || waited >= self.config.drain {
                return;
            }
            tokio::time::sleep(BETWEEN_TRIES).await;
        }
    }
}
