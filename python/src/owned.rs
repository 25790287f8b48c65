//! What only the process that made it may use.

use std::sync::{Mutex, PoisonError};

use pyo3::{PyResult, Python};

use crate::error::{Error, closed};

/// After `os.fork`, the child has the memory of its parent's VMs and threads, and none of them. It
/// may neither use that nor drop it, which would end the parent's workers.
pub struct Owned<T: Clone + Send> {
    value: Mutex<Option<T>>,
    what: &'static str,
    process: u32,
}

impl<T: Clone + Send> Owned<T> {
    pub fn new(what: &'static str, value: T) -> Self {
        Self { value: Some(value).into(), what, process: std::process::id() }
    }

    pub fn get(&self) -> PyResult<T> {
        if self.process != std::process::id() {
            return Err(Error::new_err(format!(
                "this {} belongs to process {}, and cannot be used after os.fork(); \
                 make a new one in the child",
                self.what, self.process
            )));
        }
        let value = self.value.lock().unwrap_or_else(PoisonError::into_inner).clone();
        value.ok_or_else(|| closed(self.what))
    }

    /// In a child, there is nothing to take.
    pub fn take(&self) -> Option<T> {
        let is_ours = self.process == std::process::id();
        is_ours.then(|| self.value.lock().unwrap_or_else(PoisonError::into_inner).take()).flatten()
    }
}

impl<T: Clone + Send> Drop for Owned<T> {
    fn drop(&mut self) {
        let ours = self.take();
        std::mem::forget(self.value.get_mut().unwrap_or_else(PoisonError::into_inner).take());
        if ours.is_some() {
            // It may wait for a thread that is waiting for the interpreter.
            Python::try_attach(|py| py.detach(|| drop(ours)));
        }
    }
}
