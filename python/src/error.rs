//! The engine's errors as exceptions.

use std::io::ErrorKind;

use pyo3::exceptions::{PyException, PyOSError, PyValueError};
use pyo3::{PyErr, create_exception};

create_exception!(
    thawbox,
    Error,
    PyException,
    "A failure of Thawbox. A command's own is a Result."
);
create_exception!(thawbox, Busy, Error, "Every sandbox of the pool stayed in use.");

pub fn raise(error: thawbox::Error) -> PyErr {
    match error {
        thawbox::Error::Busy => Busy::new_err(error.to_string()),
        thawbox::Error::Ended => closed("sandbox"),
        // Python picks the subclass, such as FileNotFoundError.
        thawbox::Error::GuestFile { path, cause } => {
            let reason = cause.to_string();
            let reason = reason.split(" (os error").next().unwrap_or_default();
            let remedy = match cause.kind() {
                ErrorKind::StorageFull => " (the `disk` argument raises its limit)",
                _ => "",
            };
            let text = format!("{reason} in the sandbox{remedy}");
            PyOSError::new_err((cause.raw_os_error(), text, path))
        }
        other => Error::new_err(other.to_string()),
    }
}

pub fn closed(what: &str) -> PyErr {
    Error::new_err(format!("the {what} is closed"))
}

/// A size as the command line writes it.
pub fn size(name: &str, text: Option<&str>) -> Result<Option<u64>, PyErr> {
    let wrong = |usage| {
        PyValueError::new_err(format!("{name} cannot be {:?}: {usage}", text.unwrap_or_default()))
    };
    text.map(thawbox_units::size).transpose().map_err(wrong)
}
