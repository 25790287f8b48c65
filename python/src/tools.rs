//! Python's functions as tools, beside those of a policy file.

use std::io;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use thawbox::Store;
use thawbox::tools::{Argument, Call, Json, Rate, Refusal, Tool};

use crate::error::raise;
use crate::exit;
use crate::job::seconds;

#[pyclass(frozen, weakref, module = "thawbox._native")]
pub struct Tools(pub thawbox::Tools);

/// What `Tool._pack` gives.
#[derive(FromPyObject)]
pub struct Function {
    name: String,
    /// It takes the arguments as JSON, and a [`Reply`].
    start: Py<PyAny>,
    description: String,
    /// Each one's name and type, and whether it is optional.
    arguments: Option<Vec<(String, String, bool)>>,
    rate: Option<String>,
    max_calls: u64,
    timeout: f64,
}

#[pymethods]
impl Tools {
    #[new]
    fn new(policy: Option<PathBuf>, functions: Vec<Function>) -> PyResult<Self> {
        let loaded = policy.map(thawbox_tools::load).transpose();
        let mut tools = loaded.map_err(|error| raise(error.into()))?.unwrap_or_default();
        for function in functions {
            let name = function.name.clone();
            tools.add(&name, function.into_tool()?).map_err(raise)?;
        }
        Ok(Self(tools))
    }

    /// The same tools, whose rates also pass `take(name, count, seconds)`. It gives None or a wait.
    fn sharing_rates(&self, take: Py<PyAny>) -> Self {
        let mut tools = self.0.clone();
        tools.share_rates(move |name, count, period| {
            let ask = |py: Python| take.call1(py, (name, count, period.as_secs_f64()))?.extract(py);
            let wait: Option<PyResult<Option<f64>>> = exit::attach(ask);
            let wait =
                wait.and_then(Result::ok).ok_or(io::Error::other("the fleet does not answer"))?;
            Ok(wait.map(|seconds| Duration::try_from_secs_f64(seconds).unwrap_or(period)))
        });
        Self(tools)
    }

    fn settle(&self, py: Python) {
        py.detach(|| self.0.settle(exit::GRACE));
    }
}

impl Function {
    fn into_tool(self) -> PyResult<Tool> {
        let Self { name, start, description, arguments, rate, max_calls, timeout } = self;
        let timeout = seconds("timeout", Some(timeout))?.unwrap_or(Duration::MAX);
        let mut tool = Tool::exact(move |it| answer(&start, it)).description(description);
        if let Some(arguments) = arguments {
            let declare = |(name, kind, is_optional): (String, String, bool)| {
                let argument = Argument::new(name, kind.parse().map_err(PyValueError::new_err)?);
                Ok(if is_optional { argument.optional() } else { argument })
            };
            tool =
                tool.arguments(arguments.into_iter().map(declare).collect::<PyResult<Vec<_>>>()?);
        }
        if let Some(text) = rate {
            let (count, period) = thawbox_units::rate(&text).map_err(PyValueError::new_err)?;
            let file =
                Store::from_env().map_err(raise)?.path().join(format!("rates/python-{name}"));
            tool = tool.rate(Rate::new(count, period, file).map_err(raise)?);
        }
        Ok(tool.max_calls(max_calls).timeout(timeout))
    }
}

/// What a tool's thread calls with `done` and JSON, or with the kind of a refusal and its reason.
#[pyclass(frozen)]
struct Reply(mpsc::Sender<(String, String)>);

#[pymethods]
impl Reply {
    fn __call__(&self, code: String, text: String) {
        // The guest may have stopped waiting.
        let _ = self.0.send((code, text));
    }
}

fn answer(start: &Py<PyAny>, call: &Call) -> Result<Json, Refusal> {
    let arguments = Json::Object(call.exact_arguments()).to_string();
    let (sender, replies) = mpsc::channel();
    exit::attach(|py| start.call1(py, (arguments, Reply(sender))).is_ok());
    // It waits past the timeout, so that functions which hang still count towards the limit on threads.
    let reply = loop {
        match replies.recv_timeout(Duration::from_millis(100)) {
            Err(RecvTimeoutError::Timeout) if !exit::has_begun() => {}
            reply => break reply.unwrap_or_default(),
        }
    };
    match (reply.0.as_str(), reply.1) {
        ("done", json) => Json::parse(json.as_bytes()).map_err(Refusal::failed),
        ("forbidden", reason) => Err(Refusal::forbidden(reason)),
        ("invalid", reason) => Err(Refusal::invalid(reason)),
        _ => Err(Refusal::failed("the tool failed on the host")),
    }
}
