//! An open template, the store that it is in, and where its sandboxes run.

use std::path::PathBuf;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use thawbox::{Store, Volume, VolumeMode};

use crate::error::raise;
use crate::owned::Owned;

/// Jailed processes for VMs.
#[pyclass(frozen, module = "thawbox._native")]
pub struct Workers(Owned<thawbox::Workers>);

#[pymethods]
impl Workers {
    #[new]
    fn new(program: PathBuf) -> Self {
        Self(Owned::new("set of workers", thawbox::Workers::new(program)))
    }
}

#[pyclass(frozen, module = "thawbox._native")]
pub struct Template {
    inner: Owned<thawbox::Template>,
    pub store: Store,
}

impl Template {
    pub fn new(template: thawbox::Template, store: Store) -> Self {
        Self { inner: Owned::new("template", template), store }
    }

    /// With no workers, its sandboxes are in this process.
    pub fn get(&self, workers: Option<&Workers>) -> PyResult<thawbox::Template> {
        let template = self.inner.get()?;
        workers.map_or(Ok(template.clone()), |workers| Ok(template.in_workers(&workers.0.get()?)))
    }
}

#[pymethods]
impl Template {
    #[new]
    fn open(py: Python, name: &str, home: Option<PathBuf>, worker: PathBuf) -> PyResult<Self> {
        let store = home.map_or_else(Store::from_env, |home| Ok(Store::at(home))).map_err(raise)?;
        let store = store.worker(worker);
        let template = py.detach(|| store.open(name, &mut |_| {})).map_err(raise)?;
        Ok(Self::new(template, store))
    }

    /// The same with these volumes, each a path on the host, one in the guest, and a mode.
    fn with_volumes(&self, volumes: Vec<(PathBuf, PathBuf, String)>) -> PyResult<Self> {
        let open = |(host, guest, mode): (PathBuf, PathBuf, String)| {
            let unknown =
                || format!("a volume's mode is 'ro', 'overlay' or 'rw', and not {mode:?}");
            let mode = VolumeMode::named(&mode).ok_or_else(|| PyValueError::new_err(unknown()))?;
            Volume::open(host, guest, mode).map_err(raise)
        };
        let volumes = volumes.into_iter().map(open).collect::<PyResult<Vec<_>>>()?;
        Ok(Self::new(self.inner.get()?.with_volumes(volumes).map_err(raise)?, self.store.clone()))
    }

    fn name(&self) -> PyResult<String> {
        Ok(self.inner.get()?.name().into())
    }

    fn home(&self) -> PathBuf {
        self.store.path().into()
    }

    /// As JSON.
    fn settings(&self) -> PyResult<String> {
        let json = serde_json::to_string(self.inner.get()?.settings());
        json.map_err(|cause| crate::error::Error::new_err(cause.to_string()))
    }

    fn close(&self) {
        self.inner.take();
    }
}
