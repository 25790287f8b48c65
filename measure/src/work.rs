//! The work that is timed.

/// What each sandbox does.
#[derive(Clone, Debug)]
pub enum Work {
    /// Code for the template's runtime.
    Code(String),
    /// A program and its arguments.
    Command(Vec<String>),
}
