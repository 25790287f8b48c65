//! Python's functions as tools, beside those of a policy file.

use std::path::PathBuf;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use thawbox::Store;
use thawbox::tools::{Argument, Call, Rate, Refusal, Tool};
use thawbox_jobs::quantity;

use crate::error::raise;
use crate::job::seconds;

#[pyclass(frozen, module = "thawbox._native")]
pub struct Tools(pub thawbox::Tools);

/// What `Tool._pack` gives.
#[derive(FromPyObject)]
pub struct Function {
    name: String,
    /// It takes the arguments as JSON, and returns `done` with JSON, or `forbidden` with a reason.
    call: Py<PyAny>,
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
}

impl Function {
    fn into_tool(self) -> PyResult<Tool> {
        let Self { name, call, description, arguments, rate, max_calls, timeout } = self;
        let timeout = seconds("timeout", Some(timeout))?.unwrap_or(std::time::Duration::MAX);
        let mut tool = Tool::new(move |it| answer(&call, it)).description(description);
        if let Some(arguments) = arguments {
            let declare = |(name, kind, is_optional): (String, String, bool)| {
                let argument = Argument::new(name, kind.parse().map_err(PyValueError::new_err)?);
                Ok(if is_optional { argument.optional() } else { argument })
            };
            tool =
                tool.arguments(arguments.into_iter().map(declare).collect::<PyResult<Vec<_>>>()?);
        }
        if let Some(text) = rate {
            let (count, period) = quantity::rate(&text).map_err(PyValueError::new_err)?;
            let file =
                Store::from_env().map_err(raise)?.path().join(format!("rates/python-{name}"));
            tool = tool.rate(Rate::new(count, period, file).map_err(raise)?);
        }
        Ok(tool.max_calls(max_calls).timeout(timeout))
    }
}

fn answer(function: &Py<PyAny>, call: &Call) -> Result<serde_json::Value, Refusal> {
    let arguments = serde_json::to_string(call.arguments()).map_err(Refusal::failed)?;
    let outcome = Python::try_attach(|py| {
        function.call1(py, (arguments,)).ok()?.extract::<(String, String)>(py).ok()
    });
    match outcome.flatten() {
        Some((code, json)) if code == "done" => {
            serde_json::from_str(&json).map_err(Refusal::failed)
        }
        Some((code, reason)) if code == "forbidden" => Err(Refusal::forbidden(reason)),
        _ => Err(Refusal::failed("the tool failed on the host")),
    }
}
