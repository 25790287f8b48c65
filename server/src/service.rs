//! What all requests share.

use crate::Config;
use crate::admission::Admission;
use crate::failure::{Failure, Result};
use crate::metrics::Metrics;
use crate::pools::Pools;

pub struct Service {
    pub config: Config,
    pub admission: Admission,
    pub pools: Pools,
    pub metrics: Metrics,
}

impl Service {
    pub fn new(config: Config) -> thawbox::Result<Self> {
        Ok(Self {
            admission: Admission::new(config.max_sandboxes),
            pools: Pools::new(&config),
            metrics: Metrics::default(),
            config,
        })
    }

    /// Refuses memory that a client asks for, if it is more than both the limit and the template's.
    pub fn check_memory(&self, bytes: u64, template: &thawbox::Template) -> Result<u64> {
        let most = self.config.max_memory.max(template.settings().memory);
        if bytes > most {
            return Err(Failure::invalid(format!(
                "a sandbox can have at most {} MiB here; ask for less, or raise --max-memory",
                most >> 20
            )));
        }
        Ok(bytes)
    }
}

/// Does work that blocks, on a thread for that. It is finished even if its client goes away.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let done = tokio::task::spawn_blocking(work).await;
    done.unwrap_or_else(|error| Err(Failure::internal(format!("the server failed: {error}"))))
}
