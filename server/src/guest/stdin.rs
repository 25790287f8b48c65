//! A process's standard input, for async code.

use std::io::Write;
use std::sync::Arc;

use thawbox::InputWriter;
use tokio::sync::{Mutex, oneshot};

use crate::failure::{Failure, Result};

/// Writes happen in the order of their first poll. Clones share it.
#[derive(Clone, Default)]
pub struct Stdin(Arc<Mutex<Option<InputWriter>>>);

impl Stdin {
    pub fn new(writer: InputWriter) -> Self {
        Self(Arc::new(Some(writer).into()))
    }

    /// Waits while the process is behind, which may be for ever, and so on a thread of its own.
    pub async fn write(&self, bytes: Vec<u8>) -> Result<()> {
        let (mut writer, (done, outcome)) = (self.0.clone().lock_owned().await, oneshot::channel());
        let write =
            move || done.send(writer.as_mut().is_some_and(|it| it.write_all(&bytes).is_ok()));
        std::thread::Builder::new().spawn(write).map_err(Failure::no_thread)?;
        match outcome.await {
            Ok(true) => Ok(()),
            _ => {
                Err(Failure::invalid("the process's standard input is closed, or was never opened"))
            }
        }
    }

    pub async fn close(&self) {
        self.0.lock().await.take();
    }
}
