//! A sandbox that lasts. It is shared, so that any number of threads and tasks can use it.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::net::IpAddr;
use std::path::PathBuf;

use pyo3::prelude::*;
use thawbox::copy::{CopyIn, CopyOut, Exclude};
use thawbox::{Error, Options, PortMapping, Settings, SharedSandbox, Store, Transfer};
use thawbox_jobs::{Job, Request};

use crate::error::{raise, size};
use crate::job::{self, Answer, Listeners, Packed, PackedSizes, Sizes};
use crate::owned::Owned;
use crate::template::{Template, Workers};
use crate::tools::Tools;
use crate::wait::{Stop, Wait};

#[pyclass(frozen, module = "thawbox._native")]
pub struct Sandbox {
    inner: Owned<SharedSandbox>,
    settings: Settings,
    store: Store,
    /// What its forks are granted.
    tools: Option<thawbox::Tools>,
}

impl Sandbox {
    pub fn around(
        shared: SharedSandbox,
        settings: Settings,
        store: Store,
        tools: Option<thawbox::Tools>,
    ) -> Self {
        Self { inner: Owned::new("sandbox", shared), settings, store, tools }
    }

    fn with_view<T: Send>(
        &self,
        py: Python,
        stop: Option<&Stop>,
        work: impl FnOnce(&mut thawbox::Session, &Wait) -> thawbox::Result<T> + Send,
    ) -> PyResult<T> {
        let view = self.inner.get()?.open();
        let wait = Wait::new(view.handle(), stop);
        wait.during(py, || work(&mut { view }, &wait))
    }
}

/// How a sandbox that lasts is started, and the settings that it then has.
pub fn plan(
    template: &thawbox::Template,
    Sizes { memory, disk, cpus }: Sizes,
) -> (Options, Settings) {
    let request =
        Request { job: Job { memory, disk, cpus, ..Job::default() }, ..Request::default() };
    let mut settings = template.settings().clone();
    (settings.memory, settings.disk) = (request.memory(&settings), Some(request.disk(&settings)));
    (request.options(&settings).warm(true), settings)
}

pub fn share(
    mut sandbox: thawbox::Sandbox,
    tools: Option<&thawbox::Tools>,
) -> thawbox::Result<SharedSandbox> {
    tools.into_iter().try_for_each(|tools| sandbox.grant(tools))?;
    sandbox.keep_warm()?;
    sandbox.share()
}

#[pymethods]
impl Sandbox {
    #[new]
    fn start(
        py: Python,
        template: &Template,
        sizes: PackedSizes,
        workers: Option<&Workers>,
        tools: Option<&Tools>,
    ) -> PyResult<Self> {
        let (inner, tools) = (template.get(workers)?, tools.map(|tools| tools.0.clone()));
        let (options, settings) = plan(&inner, Sizes::parse(sizes)?);
        let start = || share(thawbox::Sandbox::start_with(&inner, options)?, tools.as_ref());
        let shared = py.detach(start).map_err(raise)?;
        Ok(Self::around(shared, settings, template.store.clone(), tools))
    }

    fn run(
        &self,
        py: Python,
        job: Packed,
        listeners: Listeners,
        stop: Option<&Stop>,
    ) -> PyResult<Answer> {
        let mut runner = job::runner(job.into_request(Sizes::default())?, &self.settings)?;
        self.with_view(py, stop, |view, wait| job::run(&mut runner, view, &listeners, wait))
    }

    fn write(
        &self,
        py: Python,
        path: PathBuf,
        content: &[u8],
        stop: Option<&Stop>,
    ) -> PyResult<()> {
        self.with_view(py, stop, |view, _| thawbox_jobs::put_file(view, &path, content))
    }

    fn read(
        &self,
        py: Python,
        path: PathBuf,
        most: &str,
        stop: Option<&Stop>,
    ) -> PyResult<Vec<u8>> {
        let most = size("max_size", Some(most))?.unwrap_or_default();
        let advise = |error| match error {
            // The guest's own errors have a number, and become an `OSError`.
            Error::GuestFile { path, cause } if cause.raw_os_error().is_none() => {
                Error::Copy(match cause.kind() {
                    ErrorKind::FileTooLarge => {
                        format!(
                            "{path} has more than {most} bytes; raise max_size, or use copy_out"
                        )
                    }
                    _ => format!("{path} is not a file; use copy_out"),
                })
            }
            other => other,
        };
        self.with_view(py, stop, |view, _| view.read(&path, most).map_err(advise))
    }

    fn copy_in(
        &self,
        py: Python,
        host: PathBuf,
        guest: PathBuf,
        exclude: Vec<String>,
    ) -> PyResult<()> {
        self.with_view(py, None, |view, _| {
            let mut copy =
                CopyIn::new(&self.settings, self.settings.disk_limit(self.settings.memory));
            copy.add(host, guest, &Exclude::new(exclude)?)?;
            copy.apply(view, Transfer::default())
        })
    }

    /// Returns the path of each of the first entries that were left out, with the reason.
    fn copy_out(
        &self,
        py: Python,
        guest: PathBuf,
        host: PathBuf,
        exclude: Vec<String>,
        overwrite: bool,
        attributes: bool,
    ) -> PyResult<BTreeMap<String, String>> {
        let copied = self.with_view(py, None, |view, _| {
            let copy =
                CopyOut::new(guest, host).exclude(Exclude::new(exclude)?).overwrite(overwrite);
            copy.keep_attributes(attributes).apply(view, Transfer::default())
        })?;
        let skipped = copied.skipped.into_iter().map(|it| (it.path, it.reason.to_string()));
        if copied.conflicts + copied.refused == 0 {
            return Ok(skipped.collect());
        }
        let named =
            Vec::from_iter(skipped.take(5).map(|(path, reason)| format!("{path}: {reason}")));
        Err(crate::error::Error::new_err(format!(
            "the copy is not whole ({}); copy to another folder, or pass overwrite=True",
            named.join("; ")
        )))
    }

    /// Returns the host's address and port.
    fn publish(&self, py: Python, host: (IpAddr, u16), guest: u16) -> PyResult<(String, u16)> {
        let (shared, mapping) = (self.inner.get()?, PortMapping { host: host.into(), guest });
        let address = py.detach(move || shared.publish(mapping)).map_err(raise)?;
        Ok((address.ip().to_string(), address.port()))
    }

    fn unpublish(&self, py: Python, host: (IpAddr, u16)) -> PyResult<bool> {
        let shared = self.inner.get()?;
        py.detach(move || shared.unpublish(host.into())).map_err(raise)
    }

    fn snapshot(&self, py: Python, name: &str) -> PyResult<Template> {
        let shared = self.inner.get()?;
        let template = py.detach(move || shared.snapshot(&self.store, name)).map_err(raise)?;
        Ok(Template::new(template, self.store.clone()))
    }

    fn fork(&self, py: Python) -> PyResult<Self> {
        let shared = self.inner.get()?;
        let copy = py.detach(move || share(shared.fork()?, self.tools.as_ref())).map_err(raise)?;
        Ok(Self::around(copy, self.settings.clone(), self.store.clone(), self.tools.clone()))
    }

    fn close(&self, py: Python) {
        py.detach(|| self.inner.take().iter().for_each(SharedSandbox::end));
    }
}
