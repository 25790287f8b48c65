//! `thawbox._native`: the engine, as thinly as Python needs it. The package around it has the
//! interface that users see, and `_native.pyi` has the types.
//!
//! No call holds the interpreter while it waits.

#![forbid(unsafe_code)]

mod error;
mod exit;
mod job;
mod owned;
mod pool;
mod sandbox;
mod template;
mod tools;
mod wait;

/// The engine. Use it through the package `thawbox`.
#[pyo3::pymodule(name = "_native")]
mod native {
    #[pymodule_export]
    use crate::{error::Busy, error::Error, exit::begin_exit};
    #[pymodule_export]
    use crate::{pool::Pool, sandbox::Sandbox, tools::Tools, wait::Stop};
    #[pymodule_export]
    use crate::{template::Template, template::Workers};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
