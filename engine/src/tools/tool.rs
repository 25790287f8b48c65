//! One tool, with its limits, and a call as the tool sees it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use serde_json::{Map, Value, json};

use super::{Argument, Json, Rate, Refusal, Secrets, Tools};

type Step<T> = Arc<dyn Fn(&Call) -> Result<T, Refusal> + Send + Sync>;

/// A function on the host that a guest may call.
///
/// Each call has a thread of its own, so it may block: the guest, its timeout and other sandboxes go
/// on meanwhile. A panic is a failure of that call alone.
#[derive(Clone)]
pub struct Tool {
    pub(super) work: Step<Json>,
    pub(super) scope: Option<Step<()>>,
    description: String,
    pub(super) arguments: Option<Vec<Argument>>,
    pub(super) max_input: usize,
    pub(super) max_output: usize,
    pub(super) timeout: Duration,
    pub(super) max_calls: u64,
    pub(super) rate: Option<Rate>,
    pub(super) is_quick: bool,
}

impl Tool {
    /// A tool that takes any arguments, within the default limits.
    pub fn new(work: impl Fn(&Call) -> Result<Value, Refusal> + Send + Sync + 'static) -> Self {
        Self::exact(move |call| work(call).map(Json::Plain))
    }

    /// The same for a tool that passes on JSON from elsewhere, whose numbers a [`Value`] may round.
    pub fn exact(work: impl Fn(&Call) -> Result<Json, Refusal> + Send + Sync + 'static) -> Self {
        Self {
            work: Arc::new(work),
            scope: None,
            description: String::new(),
            arguments: None,
            max_input: 1 << 20,
            max_output: 4 << 20,
            timeout: Duration::from_secs(30),
            max_calls: 1000,
            rate: None,
            is_quick: false,
        }
    }

    /// Tells the agent what it is for.
    #[must_use]
    pub fn description(self, description: impl Into<String>) -> Self {
        Self { description: description.into(), ..self }
    }

    /// Refuses a call whose arguments are not these.
    #[must_use]
    pub fn arguments(self, arguments: impl IntoIterator<Item = Argument>) -> Self {
        Self { arguments: Some(arguments.into_iter().collect()), ..self }
    }

    /// Lets `check` refuse a call before it counts towards the cap and the rate.
    #[must_use]
    pub fn scope(
        self,
        check: impl Fn(&Call) -> Result<(), Refusal> + Send + Sync + 'static,
    ) -> Self {
        Self { scope: Some(Arc::new(check)), ..self }
    }

    /// Limits the arguments' bytes as JSON: 1 MiB by default, and never more than 4 MiB.
    #[must_use]
    pub fn max_input(self, max_input: usize) -> Self {
        Self { max_input, ..self }
    }

    /// Limits the result's bytes as JSON: 4 MiB by default.
    #[must_use]
    pub fn max_output(self, max_output: usize) -> Self {
        Self { max_output, ..self }
    }

    /// Limits how long the guest waits: 30 seconds by default. A thread cannot be stopped from
    /// outside, so slow work should watch [`Call::is_cancelled`].
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        // No clock overflows within a year.
        Self { timeout: timeout.min(Duration::from_secs(365 * 86_400)), ..self }
    }

    /// Limits the calls of one sandbox: 1,000 by default.
    #[must_use]
    pub fn max_calls(self, max_calls: u64) -> Self {
        Self { max_calls, ..self }
    }

    /// Limits the calls of all sandboxes and processes together.
    #[must_use]
    pub fn rate(self, rate: Rate) -> Self {
        Self { rate: Some(rate), ..self }
    }

    /// Promises that it never blocks. Unless it has a rate or an audit log, it then runs on the
    /// guest's own thread, which spares two handovers. No limit can end it there.
    #[must_use]
    pub fn quick(self) -> Self {
        Self { is_quick: true, ..self }
    }

    pub(super) fn describe(&self, name: &str) -> Value {
        let arguments = self
            .arguments
            .as_ref()
            .map(|all| Map::from_iter(all.iter().map(|it| (it.name().into(), it.describe()))));
        json!({
            "name": name,
            "description": self.description,
            "arguments": arguments,
            "max_calls": self.max_calls,
            "rate": self.rate.as_ref().map(Rate::to_string),
        })
    }
}

impl fmt::Debug for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tool").field("description", &self.description).finish_non_exhaustive()
    }
}

/// One call, whose arguments have been checked against those that the tool declares.
#[derive(Clone, Debug)]
pub struct Call {
    pub(super) arguments: Arc<Map<String, Value>>,
    /// The same as the guest wrote them. It is empty if they came from a service.
    pub(super) written: Arc<[u8]>,
    pub(super) deadline: Instant,
    pub(super) max_input: usize,
    pub(super) max_output: usize,
    pub(super) is_abandoned: Arc<AtomicBool>,
    pub(super) tools: Tools,
}

impl Call {
    /// All the arguments.
    pub fn arguments(&self) -> &Map<String, Value> {
        &self.arguments
    }

    /// All the arguments, with every digit that the guest gave their numbers.
    pub fn exact_arguments(&self) -> BTreeMap<String, Json> {
        match Json::parse(&self.written) {
            Ok(Json::Object(all)) => all,
            _ => {
                self.arguments.iter().map(|(name, it)| (name.clone(), it.clone().into())).collect()
            }
        }
    }

    /// An argument, or null if it was not given.
    pub fn get(&self, name: &str) -> &Value {
        self.arguments.get(name).unwrap_or(&Value::Null)
    }

    /// An argument that is a string, or else the empty one.
    pub fn text(&self, name: &str) -> &str {
        self.get(name).as_str().unwrap_or_default()
    }

    /// The time until the guest is told that the call has timed out.
    pub fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    /// Whether the time is up, or the guest has gone.
    pub fn is_cancelled(&self) -> bool {
        self.is_abandoned.load(Ordering::Relaxed) || self.time_left().is_zero()
    }

    /// What must not reach the guest. A result's strings are searched anyway, but not bytes that
    /// the tool has encoded.
    pub fn secrets(&self) -> &Secrets {
        &self.tools.0.secrets
    }

    /// The most bytes that the guest may send.
    pub fn max_input(&self) -> usize {
        self.max_input
    }

    /// The most bytes that the result may have.
    pub fn max_output(&self) -> usize {
        self.max_output
    }
}
