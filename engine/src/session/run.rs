//! One command, from its request to its report.

use std::time::{Duration, Instant};

use abi::message::{Counts, Notice, Request, Shortage, Status};

use super::handle::Requests;
use super::output::Sink;
use super::stream::{Inbound, Outbound};
use super::wire::{Event, Wire};
use super::{
    Command, Handle, Input, Killed, NoSpace, Output, Profile, Report, Stats, Stdio, Warmth,
};
use crate::options::Limits;
use crate::printable;
use crate::{Error, Outcome, Result, Settings};
use thawbox_vm::{Counters, Wait};

/// How long a guest gets to hand over the last output of a command that has been killed.
const GRACE: Duration = Duration::from_millis(50);

/// The least time between two looks at the CPU time, so that an idle guest near its limit is cheap.
const CPU_CHECK: Duration = Duration::from_millis(10);

/// The most notices of each kind that are kept.
const MAX_NOTICES: usize = 64;

const STDOUT: usize = 0;
const STDERR: usize = 1;
const TRACE: usize = 2;

pub struct Run<'a, 'io> {
    wire: &'a mut Wire,
    handle: &'a Handle,
    settings: &'a Settings,
    command: &'a Command,
    id: u32,
    input: Input<'io>,
    on_start: Option<&'io mut dyn FnMut(u32)>,
    on_warmth: Option<&'io mut dyn FnMut(Warmth)>,
    on_out_of_memory: Option<&'io mut dyn FnMut(&Killed)>,
    on_no_space: Option<&'io mut dyn FnMut(NoSpace)>,
    /// The sandbox's limit on memory, and whether the next kill is not for that.
    limits: Limits,
    is_shedding: bool,
    stdin: Outbound,
    sinks: [Sink<'io>; 3],
    /// How much output has counted towards the cap.
    output_len: u64,
    started: Instant,
    cpu_before: Duration,
    idle_before: Duration,
    /// Both are there only if the command asks for stats.
    counters_before: Option<Counters>,
    counts: Option<Counts>,
    has_spawned: bool,
    status: Option<Status>,
    /// How the command has ended, while the guest still waits for what it left in the background.
    early_status: Option<Status>,
    /// Its outcome once the host has killed it, and when its grace is over.
    killed: Option<(Outcome, Instant)>,
    report: Report,
}

impl<'a, 'io> Run<'a, 'io> {
    pub fn spawn(
        wire: &'a mut Wire,
        handle: &'a Handle,
        profile: &'a Profile,
        command: &'a Command,
        stdio: Stdio<'io>,
    ) -> Result<Self> {
        let Stdio { stdin: input, stdout, stderr, trace, .. } = stdio;
        let started = Instant::now();
        let is_traced = trace.is_some();
        let stdin = Outbound::new(wire);
        let mut sinks = [stdout, stderr, trace.unwrap_or(Output::Discard)]
            .map(|output| Sink::new(Inbound::new(wire), output));
        if !is_traced {
            sinks[TRACE].stream.ended();
        }
        let streams = [stdin.id, sinks[STDOUT].stream.id, sinks[STDERR].stream.id];
        let trace = is_traced.then_some(sinks[TRACE].stream.id);
        let (request, id) = (command.to_request(profile, streams, trace)?, wire.new_id());
        let counters_before = command.wants_stats.then(|| wire.link.counters()).transpose()?;
        if command.wants_stats {
            // An older kernel refuses it, and nothing waits for the reply.
            wire.request(&Request::Count { job: id })?;
        }
        if let Some(bytes) = command.stack {
            wire.request(&Request::LimitStack { job: id, bytes })?;
        }
        wire.request_as(id, &request)?;
        let report = Report {
            outcome: Outcome::Crashed,
            stdout: Vec::new(),
            stderr: Vec::new(),
            truncated: false,
            wall_time: Duration::ZERO,
            cpu_time: Duration::ZERO,
            own_time: Duration::ZERO,
            peak_memory: u64::MAX,
            out_of_memory: Vec::new(),
            no_space: None,
            kept_links: Vec::new(),
            unknown_syscalls: Vec::new(),
            crash: None,
            warmth: command.cold_reason(profile).map(Warmth::Cold),
            stats: None,
        };
        Ok(Self {
            cpu_before: wire.link.cpu_clock(),
            idle_before: wire.link.idle_time(),
            counters_before,
            counts: None,
            wire,
            handle,
            settings: &profile.settings,
            command,
            id,
            input,
            on_start: stdio.on_start,
            on_warmth: stdio.on_warmth,
            on_out_of_memory: stdio.on_out_of_memory,
            on_no_space: stdio.on_no_space,
            limits: profile.limits,
            is_shedding: false,
            stdin,
            sinks,
            output_len: 0,
            started,
            has_spawned: false,
            status: None,
            early_status: None,
            killed: None,
            report,
        })
    }

    pub fn finish(mut self) -> Result<Report> {
        let outcome = self.supervise();
        if self.killed.is_some() || matches!(outcome, Err(Error::Crashed(_))) {
            self.wire.is_spoilt = true;
        }
        if self.status.is_none() && self.killed.is_none() && self.has_spawned {
            self.signal(libc::SIGKILL as u8)?;
        }
        self.stdin.end(self.wire);
        self.sinks.iter_mut().for_each(|sink| sink.stream.close(self.wire));
        match outcome {
            Ok(outcome) => self.report.outcome = outcome,
            Err(Error::Crashed(reason)) => self.report.crash = Some(reason),
            Err(error) => return Err(error),
        }
        let truncated = self.report.truncated || self.is_stalled();
        let cpu_time = self.cpu_time();
        let own_time = cpu_time + self.idle_time();
        let stats = self.counts.take().zip(self.counters_before).and_then(|(counts, before)| {
            Some(Stats::new(counts, [before, self.wire.link.counters().ok()?], cpu_time))
        });
        let [stdout, mut stderr, trace] = self.sinks.map(|sink| sink.captured);
        stderr.extend(trace);
        Ok(Report {
            stdout,
            stderr,
            truncated,
            wall_time: self.started.elapsed(),
            cpu_time,
            own_time,
            stats,
            peak_memory: self.report.peak_memory.min(self.wire.link.memory_extent()),
            ..self.report
        })
    }

    fn supervise(&mut self) -> Result<Outcome> {
        loop {
            while let Some((id, event)) = self.wire.event()? {
                self.on_event(id, event)?;
            }
            self.sinks.iter_mut().try_for_each(|sink| sink.flush(self.wire))?;
            let now = Instant::now();
            let status = self.status.filter(|_| !self.is_stalled());
            match (self.killed, status) {
                (Some((why, grace)), _) if status.is_some() || grace <= now => return Ok(why),
                (_, Some(status)) => return Ok(outcome_of(status)),
                (_, None) => {}
            }
            let until = self.handle.check().into_iter().chain(self.enforce(now)?).min();
            self.input.pump(&mut self.stdin, self.wire);
            let writable: Vec<_> = self.sinks.iter().filter_map(Sink::stalled).collect();
            self.wire.wait(Wait { until, writable: &writable })?;
        }
    }

    /// Acts on the limits and the handle, and returns when they need another look.
    fn enforce(&mut self, now: Instant) -> Result<Option<Instant>> {
        let requests =
            if self.has_spawned { self.handle.take_requests() } else { Requests::default() };
        // With only its reader to wait for, a signal can have no effect but to end the wait.
        let is_cancelled =
            self.handle.take_cancel() || self.status.is_some() && !requests.signals.is_empty();
        requests.signals.into_iter().try_for_each(|signal| self.signal(signal))?;
        if let Some(size) = requests.size {
            self.wire.request(&Request::Resize { job: self.id, size })?;
        }

        let deadline = self.command.timeout.and_then(|limit| self.started.checked_add(limit));
        let cpu_left = self.command.cpu_time.map(|limit| limit.saturating_sub(self.cpu_time()));
        let own_left = (self.command.own_time)
            .map(|limit| limit.saturating_sub(self.cpu_time() + self.idle_time()));
        let reasons = [
            (is_cancelled, Outcome::Cancelled),
            (deadline.is_some_and(|deadline| deadline <= now), Outcome::Timeout),
            (own_left == Some(Duration::ZERO), Outcome::Timeout),
            (cpu_left == Some(Duration::ZERO), Outcome::CpuTimeout),
        ];
        if self.killed.is_none()
            && let Some((_, why)) = reasons.into_iter().find(|(applies, _)| *applies)
        {
            // A command that has ended in time is not late because of its background.
            let ended = self.early_status.filter(|_| !is_cancelled && !self.is_stalled());
            self.killed = Some((ended.map_or(why, outcome_of), now + GRACE));
            self.signal(libc::SIGKILL as u8)?;
        }
        // No CPU can use CPU time faster than the wall clock runs.
        let left = cpu_left.into_iter().chain(own_left).min();
        let cpu_check =
            left.and_then(|left| now.checked_add((left / self.limits.cpus).max(CPU_CHECK)));
        Ok(self.killed.map(|(_, grace)| grace).or(deadline.into_iter().chain(cpu_check).min()))
    }

    fn on_event(&mut self, id: u32, event: Event) -> Result<()> {
        let sink = self.sinks.iter().position(|sink| sink.stream.is(id));
        match (event, sink) {
            (Event::Data(bytes), Some(sink)) => self.on_output(sink, &bytes)?,
            (Event::End, Some(sink)) => self.sinks[sink].stream.ended(),
            (Event::Credit(len), _) if id == self.stdin.id => self.stdin.grant(len),
            (Event::Reset, _) if id == self.stdin.id => self.stdin.reset(),
            (Event::Reply(reply), _) if id == self.id => {
                reply.map_err(|failure| self.command.explain(failure, self.settings))?;
                self.has_spawned = true;
            }
            (Event::Notice(notice), _) => self.on_notice(id, notice),
            // It is about something that is over.
            _ => {}
        }
        Ok(())
    }

    fn on_output(&mut self, index: usize, bytes: &[u8]) -> Result<()> {
        let sink = &mut self.sinks[index];
        sink.stream.accept(bytes.len())?;
        let default_cap = sink.is_capturing().then_some(Command::DEFAULT_MAX_CAPTURED);
        let counts = sink.is_capturing() || index != TRACE && !sink.is_discarding();
        let mut kept = bytes.len();
        if let Some(cap) = self.command.max_output.or(default_cap).filter(|_| counts) {
            kept = (kept as u64).min(cap - self.output_len) as usize;
            self.output_len += kept as u64;
            self.report.truncated |= kept < bytes.len();
        }
        sink.stream.release(self.wire, bytes.len() - kept);
        sink.write(&bytes[..kept], self.wire)
    }

    fn on_notice(&mut self, id: u32, notice: Notice) {
        let Report { out_of_memory, no_space, kept_links, unknown_syscalls, warmth, .. } =
            &mut self.report;
        let is_own_code = id == self.id && self.command.is_code();
        match notice {
            Notice::Exited { status, peak_memory } if id == self.id => {
                self.status = Some(status);
                self.report.peak_memory = peak_memory;
            }
            Notice::Lingering { status } if id == self.id => self.early_status = Some(status),
            Notice::Counted(counts) if id == self.id => self.counts = Some(counts),
            Notice::Warm if is_own_code => _ = warmth.get_or_insert(Warmth::Warm),
            Notice::Cold(unfit) if is_own_code => {
                _ = warmth.get_or_insert(Warmth::Cold(unfit.into()))
            }
            Notice::Started { pid } if id == self.id => {
                self.on_warmth.take().zip(warmth.clone()).into_iter().for_each(|(to, it)| to(it));
                self.on_start.take().into_iter().for_each(|on_start| on_start(pid));
            }
            Notice::OutOfMemory { name, pid } if out_of_memory.len() < MAX_NOTICES => {
                let limit = (!std::mem::take(&mut self.is_shedding)).then_some(self.limits.memory);
                let killed = Killed { name: printable(&name[..name.len().min(255)]), pid, limit };
                self.on_out_of_memory.iter_mut().for_each(|tell| tell(&killed));
                out_of_memory.push(killed);
            }
            Notice::NoSpace(shortage) if no_space.is_none() => {
                let no_space = *no_space.insert(match shortage {
                    Shortage::Disk => NoSpace::Disk(self.limits.disk),
                    Shortage::HostDisk => NoSpace::HostDisk,
                    Shortage::Memory => NoSpace::Memory(self.limits.memory),
                });
                self.on_no_space.iter_mut().for_each(|tell| tell(no_space));
            }
            Notice::KeptLink { path } if kept_links.len() < MAX_NOTICES => {
                kept_links.push(printable(path));
            }
            Notice::Shedding => self.is_shedding = true,
            Notice::UnknownSyscall { number } if unknown_syscalls.len() < MAX_NOTICES => {
                unknown_syscalls.push(number);
            }
            _ => {}
        }
    }

    fn signal(&mut self, signal: u8) -> Result<()> {
        self.wire.request(&Request::Signal { job: self.id, signal }).map(drop)
    }

    fn is_stalled(&self) -> bool {
        self.sinks.iter().any(|sink| sink.stalled().is_some())
    }

    fn cpu_time(&self) -> Duration {
        self.wire.link.cpu_clock().saturating_sub(self.cpu_before)
    }

    fn idle_time(&self) -> Duration {
        self.wire.link.idle_time().saturating_sub(self.idle_before)
    }
}

fn outcome_of(status: Status) -> Outcome {
    match status {
        Status::Code(code) => Outcome::Exited(code),
        Status::Signal(signal) => Outcome::Signaled(signal),
        Status::OutOfMemory => Outcome::OutOfMemory,
    }
}
