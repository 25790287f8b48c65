//! The answer to `/run_code`.
//!
//! `Failed` blames the program, and a trainer learns from it. `SandboxError` blames the server, and
//! clients try again or leave the sample out. So neither may stand for the other.

use std::collections::BTreeMap;

use serde::Serialize;
use thawbox::{Error, NoSpace, Outcome, Report, Result};

#[derive(Default, Serialize)]
pub struct Verdict {
    status: Status,
    message: String,
    compile_result: Option<Step>,
    run_result: Option<Step>,
    executor_pod_name: Option<String>,
    /// In Base64.
    pub files: BTreeMap<String, String>,
}

#[derive(Default, PartialEq, Serialize)]
enum Status {
    #[default]
    Success,
    Failed,
    SandboxError,
}

#[derive(Serialize)]
struct Step {
    status: Ending,
    execution_time: f64,
    cpu_time: f64,
    /// As Python gives it: minus the number of a signal.
    return_code: Option<i32>,
    stdout: String,
    stderr: String,
}

#[derive(Serialize)]
enum Ending {
    Finished,
    TimeLimitExceeded,
}

/// The number of `SIGKILL`.
const KILLED: i32 = 9;

impl Verdict {
    pub fn is_success(&self) -> bool {
        self.status == Status::Success
    }

    pub fn compiled(&mut self, report: Report) -> Result<()> {
        self.step(report).map(|step| self.compile_result = Some(step))
    }

    pub fn ran(&mut self, report: Report) -> Result<()> {
        self.step(report).map(|step| self.run_result = Some(step))
    }

    /// The job could not be judged.
    pub fn fail(&mut self, error: &Error) {
        self.status = Status::SandboxError;
        self.remark(match error {
            Error::ProgramNotFound { program, .. } => {
                format!("the template has no {program}; build one with it (--with {program})")
            }
            error => error.to_string(),
        });
    }

    pub fn remark(&mut self, text: String) {
        let separator = if self.message.is_empty() { "" } else { "; " };
        self.message.extend([separator, &text]);
    }

    fn step(&mut self, report: Report) -> Result<Step> {
        let return_code = match report.outcome {
            Outcome::Exited(code) => Some(code.into()),
            Outcome::Signaled(signal) => Some(-i32::from(signal)),
            Outcome::OutOfMemory => Some(-KILLED),
            Outcome::Timeout => None,
            Outcome::Crashed => return Err(Error::Crashed(report.crash.unwrap_or_default())),
            _ => return Err(Error::Cancelled),
        };
        if return_code != Some(0) {
            self.status = Status::Failed;
        }
        let was_shed = report.out_of_memory.iter().any(|killed| killed.limit.is_none());
        if was_shed || report.no_space == Some(NoSpace::HostDisk) {
            self.status = Status::SandboxError;
            self.remark("the server ran out of memory or disk for its sandboxes".into());
        } else if !report.out_of_memory.is_empty() {
            self.remark("the job ran out of memory".into());
        }
        if report.truncated && return_code.is_some() {
            self.remark("output past 16 MiB was dropped".into());
        }
        Ok(Step {
            status: return_code.map_or(Ending::TimeLimitExceeded, |_| Ending::Finished),
            execution_time: report.own_time.as_secs_f64(),
            cpu_time: report.cpu_time.as_secs_f64(),
            return_code,
            stdout: String::from_utf8_lossy(&report.stdout).into(),
            stderr: String::from_utf8_lossy(&report.stderr).into(),
        })
    }
}
