//! Whether one more sandbox may run: within the limit on their number, and within the totals.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, TryAcquireError};

use crate::failure::{Failure, Result};
use crate::lock;
use crate::totals::Totals;

/// How often a request that waits looks whether the totals have room.
const LOOK_AGAIN: Duration = Duration::from_millis(50);

/// The right to run one sandbox, until it is dropped.
pub type Permit = OwnedSemaphorePermit;

pub struct Admission {
    permits: Arc<Semaphore>,
    size: usize,
    totals: Arc<Totals>,
    last_refusal: Mutex<Option<Instant>>,
}

impl Admission {
    pub fn new(size: usize, totals: Arc<Totals>) -> Self {
        Self {
            permits: Arc::new(Semaphore::new(size)),
            size,
            totals,
            last_refusal: Mutex::default(),
        }
    }

    /// Never waits: a place may be held for hours, and clients try again by themselves.
    pub fn enter(&self) -> Result<Permit> {
        self.totals.check_disk().and_then(|()| self.enter_again())
    }

    /// For a sandbox that was paused. It has its files already, and may be the one to remove some.
    pub fn enter_again(&self) -> Result<Permit> {
        self.totals
            .check_memory()
            .inspect_err(|_| *lock(&self.last_refusal) = Some(Instant::now()))?;
        self.permits.clone().try_acquire_owned().map_err(|error| match error {
            TryAcquireError::Closed => {
                Failure::new(StatusCode::SERVICE_UNAVAILABLE, "the server is stopping")
            }
            TryAcquireError::NoPermits => {
                *lock(&self.last_refusal) = Some(Instant::now());
                Failure::busy(format!(
                    "the server runs {} sandboxes, which is its limit; try again, kill or pause \
                     some, or raise --max-sandboxes",
                    self.size
                ))
            }
        })
    }

    /// Waits in order for a place, and then for room in the totals and in what `check` looks at. It
    /// gives up only if the server is stopping.
    pub async fn wait(&self, check: impl Fn() -> Result<()>) -> Option<Permit> {
        let permit = match self.permits.clone().try_acquire_owned() {
            Ok(permit) => permit,
            Err(_) => {
                *lock(&self.last_refusal) = Some(Instant::now());
                self.permits.clone().acquire_owned().await.ok()?
            }
        };
        while self.totals.check_disk().and(self.totals.check_memory()).and(check()).is_err() {
            tokio::time::sleep(LOOK_AGAIN).await;
        }
        Some(permit)
    }

    pub fn has_refused_since(&self, time: Instant) -> bool {
        lock(&self.last_refusal).is_some_and(|last| last >= time)
    }

    pub fn taken(&self) -> usize {
        self.size - self.permits.available_permits()
    }

    /// Admits no more.
    pub fn close(&self) {
        self.permits.close();
    }
}
