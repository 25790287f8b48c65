//! What ends a wait early: Ctrl-C, a cancelled asyncio task, or a callback's exception.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use pyo3::prelude::*;
use thawbox::Handle;

use crate::error::raise;
use crate::exit;

/// How soon a signal or a stop is noticed. The guest stands still for each look.
const INTERVAL: Duration = Duration::from_millis(50);

/// Cancels the one call that it was given to, from any thread.
#[pyclass(frozen, module = "thawbox._native")]
#[derive(Default)]
pub struct Stop(Arc<AtomicBool>);

#[pymethods]
impl Stop {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn set(&self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// One call's wait.
#[derive(Clone)]
pub struct Wait {
    handle: Handle,
    exception: Arc<Mutex<Option<PyErr>>>,
}

impl Wait {
    /// `handle` serves this call alone. A call with a `stop` is on a thread that gets no signals.
    pub fn new(handle: Handle, stop: Option<&Stop>) -> Self {
        let wait = Self { handle, exception: Arc::default() };
        let (stop, exception) = (stop.map(|stop| stop.0.clone()), wait.exception.clone());
        wait.handle.watch(INTERVAL, move || match &stop {
            Some(stop) => stop.load(Ordering::Relaxed) || exit::has_begun(),
            None => match exit::attach(|py| py.check_signals()) {
                Some(Ok(())) => false,
                Some(Err(raised)) => keep(&exception, raised),
                // The interpreter is exiting.
                None => true,
            },
        });
        wait
    }

    /// Cancels the call, which then raises `exception`.
    pub fn fail(&self, exception: PyErr) {
        keep(&self.exception, exception);
        self.handle.cancel();
    }

    /// Does `work` without the interpreter.
    pub fn during<T: Send>(
        &self,
        py: Python,
        work: impl FnOnce() -> thawbox::Result<T> + Send,
    ) -> PyResult<T> {
        py.detach(|| {
            let result = work();
            let raised = self.exception.lock().unwrap_or_else(PoisonError::into_inner).take();
            raised.map_or_else(|| result.map_err(raise), Err)
        })
    }
}

fn keep(place: &Mutex<Option<PyErr>>, exception: PyErr) -> bool {
    place.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(exception);
    true
}
