//! The order in which jobs start.
//!
//! Most jobs take a millisecond or two, and go fastest when about as many run as there are cores. A
//! few loop until their limit, and must not hold the rest up for seconds. So a job needs one of a few
//! turns to start, and gives it up once it has proved long. Long jobs then share the cores, which is
//! fair to them since their limits count only their own time.

use std::num::NonZero;
use std::time::Duration;

use axum::http::StatusCode;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use crate::admission::Permit;
use crate::failure::{Failure, Result};
use crate::service::Service;

/// A core that one job leaves idle, while its thread hands over to another, can serve a second.
const TURNS_PER_CORE: usize = 2;

/// A job that has taken this long is a long one.
const TURN: Duration = Duration::from_millis(50);

/// The most that requests take in memory, in KiB. Further ones wait unread, on disk.
const ROOM: u32 = 512 << 10;

pub struct Queue {
    turns: Semaphore,
    room: Semaphore,
}

pub struct Turn<'a>(SemaphorePermit<'a>);

impl Queue {
    pub fn new() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        Self { turns: Semaphore::new(cores * TURNS_PER_CORE), room: Semaphore::new(ROOM as usize) }
    }

    /// Waits until a request of this many bytes may be in memory, as it may while the result is held.
    pub async fn make_room(&self, len: u64) -> Option<SemaphorePermit<'_>> {
        self.room.acquire_many((len >> 10).min(ROOM.into()) as u32).await.ok()
    }

    /// Waits for a turn and a sandbox. Of all refusals, verl tries again only after a 504.
    pub async fn enter(&self, service: &Service, patience: Duration) -> Result<(Turn<'_>, Permit)> {
        let enter = async {
            let turn = self.turns.acquire().await.ok()?;
            Some((Turn(turn), service.admission.wait(|| service.answers.check_room()).await?))
        };
        let message = match timeout(patience, enter).await {
            Ok(Some(entered)) => return Ok(entered),
            Ok(None) => "the server is stopping".into(),
            Err(_) => format!("the server had no room for the job in {patience:.0?}; try again"),
        };
        Err(Failure::new(StatusCode::GATEWAY_TIMEOUT, message))
    }
}

impl Turn<'_> {
    /// Waits for a job, and lets another start as soon as this one has ended or proved long.
    pub async fn lead<T>(self, mut job: impl Future<Output = T> + Unpin) -> T {
        let early = timeout(TURN, &mut job).await;
        drop(self.0);
        match early {
            Ok(result) => result,
            Err(_) => job.await,
        }
    }
}
