//! The gate that every call passes: its arguments, its scope, the cap, the rate and the audit log.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use serde_json::{Map, Value};

use super::audit::{Record, abridge};
use super::{Call, Code, Destination, Refusal, Secrets, Tool, Tools, argument};
use crate::{lock, printable};

/// The most of a call's arguments that is recorded, and of a refused one's.
const MAX_RECORDED: usize = 64 << 10;
const MAX_RECORDED_IF_REFUSED: usize = 1 << 10;
const MAX_REASON: usize = 2000;

/// Past so many records of refusals and connections, each of a guest's takes a pause, so that it
/// cannot fill the disk quickly.
const FREE_RECORDS: u64 = 1000;
const PAUSE: Duration = Duration::from_millis(200);

/// One sandbox, as its tools know it. A [service](Tools::listen) uses it to share a tool's limits.
#[derive(Debug)]
pub struct Caller {
    pub(super) tools: Tools,
    id: OnceLock<String>,
    calls: AtomicU64,
    uncapped_records: AtomicU64,
    admitted: Mutex<HashMap<String, u64>>,
}

/// Leave to act, which has been recorded. If it is dropped unfinished, that counts as a failure.
#[derive(Debug)]
pub struct Permit<'a> {
    caller: &'a Caller,
    number: u64,
    tool: &'a str,
    started: Instant,
    is_finished: bool,
}

impl Caller {
    pub(super) fn new(tools: Tools) -> Self {
        let (id, calls, uncapped_records, admitted) = Default::default();
        Self { tools, id, calls, uncapped_records, admitted }
    }

    fn secrets(&self) -> &Secrets {
        &self.tools.0.secrets
    }

    /// Checks and counts a call to the tool `name` that the service will carry out itself.
    pub fn admit<'a>(
        &'a self,
        name: &'a str,
        arguments: Map<String, Value>,
    ) -> Result<(Call, Permit<'a>), Refusal> {
        let tool = self.tool(name).map_err(|refusal| self.refuse(name, Value::Null, refusal))?;
        let call = self.call(tool, arguments, &[], Arc::default());
        self.pass(name, tool, &call).map(|permit| (call, permit))
    }

    /// Records an action that belongs to no tool, and so has no cap.
    pub fn announce<'a>(&'a self, name: &'a str, arguments: Value) -> Result<Permit<'a>, Refusal> {
        self.pace();
        self.record_call(name, || arguments)
    }

    /// Records a refusal, and returns it as the guest may see it.
    pub fn refuse(&self, name: &str, arguments: Value, refusal: Refusal) -> Refusal {
        let refusal = self.veiled(refusal);
        if let Some(audit) = &self.tools.0.audit {
            self.pace();
            let name = format!("{:.64}", self.secrets().hide(name));
            let record = Record {
                arguments: Some(self.recordable(arguments, MAX_RECORDED_IF_REFUSED)),
                code: Some(refusal.code.name()),
                reason: Some(&refusal.message),
                ..self.record("refused", self.next_number(), &name)
            };
            // The call is refused either way.
            let _ = audit.write(&record, false);
        }
        refusal
    }

    /// Carries out a call that came through `/dev/tools`, and returns its result as JSON.
    pub(super) fn answer(
        &self,
        name: &str,
        arguments: &[u8],
        is_abandoned: Arc<AtomicBool>,
    ) -> Result<Vec<u8>, Refusal> {
        let parsed = self.tool(name).and_then(|tool| Ok((tool, parse(arguments, tool.max_input)?)));
        let as_text = || String::from_utf8_lossy(arguments).into();
        let (tool, parsed) = parsed.map_err(|refusal| self.refuse(name, as_text(), refusal))?;
        let call = self.call(tool, parsed, arguments, is_abandoned);
        let permit = self.pass(name, tool, &call)?;
        // Waiting for the rate's file or the log may have taken all its time.
        let work =
            || if call.is_cancelled() { Err(Refusal::timeout()) } else { (tool.work)(&call) };
        let encoded = contain(work).and_then(|mut result| {
            self.secrets().hide_in_exact(&mut result);
            let encoded =
                Some(result.to_string().into_bytes()).filter(|it| it.len() <= tool.max_output);
            encoded.ok_or_else(|| {
                Refusal::too_large("the tool has acted, but its result", tool.max_output)
            })
        });
        match encoded {
            Ok(encoded) => {
                permit.succeed(encoded.len() as u64);
                Ok(encoded)
            }
            Err(refusal) => Err(permit.fail(refusal)),
        }
    }

    fn tool(&self, name: &str) -> Result<&Tool, Refusal> {
        let all = &self.tools.0.tools;
        all.get(name).ok_or_else(|| {
            let names = Vec::from_iter(all.keys().map(String::as_str)).join(", ");
            let message = match all.is_empty() {
                true => "this sandbox has no tools; --policy grants them".into(),
                false => format!("there is no tool \"{name:.64}\"; there are: {names}"),
            };
            Refusal::new(Code::UnknownTool, message)
        })
    }

    fn call(
        &self,
        tool: &Tool,
        arguments: Map<String, Value>,
        written: &[u8],
        is_abandoned: Arc<AtomicBool>,
    ) -> Call {
        let (arguments, deadline) = (arguments.into(), Instant::now() + tool.timeout);
        Call {
            arguments,
            written: written.into(),
            deadline,
            max_input: tool.max_input,
            max_output: tool.max_output,
            is_abandoned,
            tools: self.tools.clone(),
        }
    }

    fn pass<'a>(&'a self, name: &'a str, tool: &Tool, call: &Call) -> Result<Permit<'a>, Refusal> {
        let arguments = || Value::Object(call.arguments().clone());
        let is_valid = |it: &Vec<_>| argument::check(it, call.arguments());
        let checked = (self.may_reach(Destination::Tool(name)))
            .and_then(|()| tool.arguments.iter().try_for_each(is_valid))
            .and_then(|()| tool.scope.iter().try_for_each(|check| contain(|| check(call))))
            .and_then(|()| self.count(name, tool));
        checked.map_err(|refusal| self.refuse(name, arguments(), refusal))?;
        self.record_call(name, arguments)
    }

    /// Only a call that goes ahead counts, for the cap as for the rate.
    fn count(&self, name: &str, tool: &Tool) -> Result<(), Refusal> {
        let mut admitted = lock(&self.admitted);
        let count = admitted.entry(name.into()).or_default();
        if *count >= tool.max_calls {
            let message = format!("this run has made all {count} calls to {name} that it may");
            return Err(Refusal::new(Code::CallLimit, message));
        }
        *count += 1;
        // The rate's file may be locked, and other tools must not wait for that.
        drop(admitted);
        let shared = self.tools.0.shared_rates.as_ref();
        tool.rate.iter().try_for_each(|rate| rate.take(name, shared)).inspect_err(|_| {
            lock(&self.admitted).entry(name.into()).and_modify(|count| *count -= 1);
        })
    }

    fn record_call<'a>(
        &'a self,
        tool: &'a str,
        arguments: impl FnOnce() -> Value,
    ) -> Result<Permit<'a>, Refusal> {
        let number = self.next_number();
        if let Some(audit) = &self.tools.0.audit {
            let arguments = Some(self.recordable(arguments(), MAX_RECORDED));
            audit.write(&Record { arguments, ..self.record("call", number, tool) }, true).map_err(
                |cause| {
                    Refusal::new(
                        Code::Unavailable,
                        format!("the host cannot write its audit log: {cause}"),
                    )
                },
            )?;
        }
        Ok(Permit { caller: self, number, tool, started: Instant::now(), is_finished: false })
    }

    fn record<'a>(&'a self, event: &'a str, call: u64, tool: &'a str) -> Record<'a> {
        use std::hash::{BuildHasher, RandomState};
        let run = self.id.get_or_init(|| format!("{:016x}", RandomState::new().hash_one(0)));
        Record { event, run, call, tool, ..Record::default() }
    }

    fn recordable(&self, mut arguments: Value, most: usize) -> Value {
        self.secrets().hide_in(&mut arguments);
        abridge(arguments, most)
    }

    fn veiled(&self, refusal: Refusal) -> Refusal {
        let message = printable(self.secrets().hide(&refusal.message));
        Refusal { message: format!("{message:.MAX_REASON$}"), ..refusal }
    }

    fn next_number(&self) -> u64 {
        self.calls.fetch_add(1, Ordering::Relaxed) + 1
    }

    fn pace(&self) {
        let is_recorded = self.tools.0.audit.is_some();
        if is_recorded && self.uncapped_records.fetch_add(1, Ordering::Relaxed) >= FREE_RECORDS {
            std::thread::sleep(PAUSE);
        }
    }
}

impl Permit<'_> {
    /// Records that the action is done, and how much the guest was given.
    pub fn succeed(mut self, result_bytes: u64) {
        self.finish(Ok(result_bytes));
    }

    /// Records a failure, and returns it as the guest may see it.
    pub fn fail(mut self, refusal: Refusal) -> Refusal {
        let refusal = self.caller.veiled(refusal);
        self.finish(Err(&refusal));
        refusal
    }

    fn finish(&mut self, outcome: Result<u64, &Refusal>) {
        let was_finished = std::mem::replace(&mut self.is_finished, true);
        let Some(audit) = self.caller.tools.0.audit.as_ref().filter(|_| !was_finished) else {
            return;
        };
        let event = if outcome.is_ok() { "done" } else { "failed" };
        let record = Record {
            code: outcome.err().map(|refusal| refusal.code.name()),
            reason: outcome.err().map(|refusal| &*refusal.message),
            result_bytes: outcome.ok(),
            duration_us: Some(self.started.elapsed().as_micros() as u64),
            ..self.caller.record(event, self.number, self.tool)
        };
        // The action has been taken, and the agent must hear of it or it would take it again.
        let _ = audit.write(&record, false);
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        if !self.is_finished {
            self.finish(Err(&Refusal::failed("it was cut short")));
        }
    }
}

fn parse(arguments: &[u8], most: usize) -> Result<Map<String, Value>, Refusal> {
    if arguments.len() > most {
        return Err(Refusal::too_large("the arguments", most));
    } else if arguments.trim_ascii().is_empty() {
        return Ok(Map::new());
    }
    serde_json::from_slice(arguments)
        .map_err(|cause| Refusal::invalid(format!("the arguments must be a JSON object: {cause}")))
}

/// A panic's message stays on the host.
fn contain<T>(step: impl FnOnce() -> Result<T, Refusal>) -> Result<T, Refusal> {
    catch_unwind(AssertUnwindSafe(step))
        .unwrap_or_else(|_| Err(Refusal::failed("the tool has crashed")))
}
