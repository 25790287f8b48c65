//! Why a call has no result, in words for the agent.

use std::time::Duration;

/// The kind of a [`Refusal`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Code {
    /// There is no such tool.
    UnknownTool,
    /// The arguments are not those that it takes.
    InvalidArguments,
    /// The call is outside the tool's scope.
    Forbidden,
    /// The arguments or the result are past a limit on size.
    TooLarge,
    /// This sandbox has made all the calls that it may.
    CallLimit,
    /// The rate is used up for now.
    RateLimited,
    /// The host cannot take the call now, and has not acted on it.
    Unavailable,
    /// The tool took too long. It may have acted.
    Timeout,
    /// The tool failed. It may have acted.
    Failed,
}

impl Code {
    /// As the guest and the audit log have it.
    pub fn name(self) -> &'static str {
        match self {
            Self::UnknownTool => "unknown_tool",
            Self::InvalidArguments => "invalid_arguments",
            Self::Forbidden => "forbidden",
            Self::TooLarge => "too_large",
            Self::CallLimit => "call_limit",
            Self::RateLimited => "rate_limited",
            Self::Unavailable => "unavailable",
            Self::Timeout => "timeout",
            Self::Failed => "failed",
        }
    }
}

/// The guest is told all of it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct Refusal {
    /// Its kind.
    pub code: Code,
    /// Why.
    pub message: String,
    /// How soon the same call may succeed, if waiting can help.
    pub retry_after: Option<Duration>,
}

impl Refusal {
    /// One that waiting will not mend.
    pub fn new(code: Code, message: impl ToString) -> Self {
        Self { code, message: message.to_string(), retry_after: None }
    }

    /// One with [`Code::Failed`].
    pub fn failed(message: impl ToString) -> Self {
        Self::new(Code::Failed, message)
    }

    /// One with [`Code::Forbidden`].
    pub fn forbidden(message: impl ToString) -> Self {
        Self::new(Code::Forbidden, message)
    }

    /// One with [`Code::InvalidArguments`].
    pub fn invalid(message: impl ToString) -> Self {
        Self::new(Code::InvalidArguments, message)
    }

    /// One with [`Code::TooLarge`], for `what` with a limit of `most` bytes.
    pub fn too_large(what: &str, most: usize) -> Self {
        Self::new(Code::TooLarge, format!("{what} may have at most {most} bytes"))
    }

    /// One with [`Code::Timeout`].
    pub fn timeout() -> Self {
        Self::new(Code::Timeout, "the tool did not finish in time, and may have acted")
    }

    /// Tells the agent when to try again, in the message too.
    #[must_use]
    pub fn retry_after(self, delay: Duration) -> Self {
        // Rounded up, so that an agent that waits this long is not refused again.
        let delay = Duration::from_millis(delay.as_micros().div_ceil(100_000) as u64 * 100);
        let message = format!("{}; retry in {} s", self.message, delay.as_secs_f64());
        Self { message, retry_after: Some(delay), ..self }
    }

    /// As `/dev/tools` gives it.
    pub(super) fn encode(&self) -> Vec<u8> {
        let delay = self.retry_after.map_or("-".into(), |delay| delay.as_secs_f64().to_string());
        format!("-{} {delay}\n{}", self.code.name(), self.message).into()
    }
}
