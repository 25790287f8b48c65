//! `stat`, `status` and `limits`: the state of a process or a thread.

use super::task::Task;
use crate::fs::cpus::{cpu_list, cpu_mask};
use crate::prelude::*;
use crate::process::{Capabilities, Count, IdKind, Ids, Limit, Resource, State};
use crate::signal::{Action, SignalSet};
use crate::time::TICK;

impl Task {
    /// The letter that `ps` shows, and the word for it.
    fn state(&self) -> (char, &'static str) {
        match (self.process.state.get(), &self.thread) {
            (_, Some(thread)) if thread.tracee().is_some_and(|it| it.is_stopped()) => {
                ('t', "tracing stop")
            }
            (State::Stopped, _) => ('T', "stopped"),
            (_, Some(thread)) if thread.task.is_runnable() => ('R', "running"),
            (_, None) if self.process.pid != 1 => ('Z', "zombie"),
            _ => ('S', "sleeping"),
        }
    }

    fn parent_id(&self) -> u32 {
        self.process.parent().map_or(0, |parent| self.view.pid_shown(parent.pid))
    }

    fn thread_count(&self) -> usize {
        self.process.threads().len().max(1)
    }

    /// The signals that wait for the thread, those that it blocks, ignores and catches.
    fn signal_sets(&self) -> [u64; 4] {
        let having = |suits: fn(&Action) -> bool| {
            let signals = (!SignalSet(0)).iter();
            let chosen = signals.filter(|&signal| suits(&self.process.signals.action(signal)));
            chosen.map(|signal| SignalSet::of(&[signal]).0).sum()
        };
        let own = self.thread.as_ref().map(|it| (it.signals.pending.set(), it.signals.mask()));
        let (pending, blocked) = own.unwrap_or_default();
        [pending.0, blocked.0, having(Action::is_ignore), having(Action::is_handler)]
    }
}

pub fn stat(task: &Task) -> Vec<u8> {
    let process = &task.process;
    let (own, children) = (task.usage(), process.spent_by_children.get());
    let [minor, their_minor] = [own, children].map(|usage| usage.minor_faults());
    let [major, their_major] = [own, children].map(|usage| usage[Count::DiskFaults]);
    let [code, data] = task.program_ranges().map(|range| format!("{} {}", range.start, range.end));
    let policy = task.thread.as_ref().map(|thread| thread.task.policy()).unwrap_or_default();
    let cpu = task.thread.as_ref().map_or(0, |thread| thread.task.cpu());
    let (memory, niceness) = (process.memory(), policy.niceness);
    let (mapped, resident, layout, heap) = memory.map_or_else(Default::default, |it| {
        let resident = it.space.borrow().resident();
        (it.mapped_bytes(), resident, it.layout.borrow().clone(), it.heap.borrow().start)
    });
    let shown = |id| task.view.pid_shown(id);
    let terminal = process.session.borrow().terminal();
    let foreground: i64 =
        terminal.as_ref().and_then(|it| it.foreground()).map_or(-1, |id| shown(id).into());
    let terminal = terminal.map_or(0, |terminal| terminal.device());
    let exit = process.status().map_or(0, |status| process.report_of(status).to_word());

    let mut text = format!("{} (", shown(task.id)).into_bytes();
    text.extend(task.name());
    let (state, parent, group, session) =
        (task.state().0, task.parent_id(), shown(process.group.get()), shown(process.session_id()));
    let [user, system, their_user, their_system, started] =
        [own.user, own.system, children.user, children.system, process.started].map(|it| it / TICK);
    let [pending, blocked, ignored, caught] = task.signal_sets().map(|set| set & 0x7fff_ffff);
    let (priority, threads, unlimited) =
        (policy.shown_priority(), task.thread_count(), Limit::NONE);
    let (stack, arguments, environment) =
        (layout.auxiliary.start, layout.arguments, layout.environment);
    let rest = format!(
        ") {state} {parent} {group} {session} {terminal} {foreground} 0 \
         {minor} {their_minor} {major} {their_major} \
         {user} {system} {their_user} {their_system} {priority} {niceness} {threads} 0 {started} \
         {mapped} {resident} {unlimited} {code} {stack} 0 0 {pending} {blocked} {ignored} {caught} \
         0 0 0 {SIGCHLD} {cpu} {} {} 0 0 0 {data} {heap} {} {} {} {} {exit}\n",
        policy.priority,
        policy.kind,
        arguments.start,
        arguments.end,
        environment.start,
        environment.end
    );
    [text, rest.into()].concat()
}

pub fn status(task: &Task) -> Vec<u8> {
    let (process, credentials) = (&task.process, task.process.credentials());
    let mut name = b"Name:\t".to_vec();
    for byte in task.name() {
        match byte {
            b'\n' | b'\\' => name.extend(byte.escape_ascii()),
            _ => name.push(byte),
        }
    }
    let viewer = super::namespaces::viewer();
    let [users, groups] = [IdKind::User, IdKind::Group].map(|kind| {
        let Ids { real, effective, saved, for_files } = credentials.ids(kind);
        [real, effective, saved, for_files]
            .map(|id| format!("{}", viewer.id_shown(kind, id)))
            .join("\t")
    });
    let other = |&gid| format!("{} ", viewer.id_shown(IdKind::Group, gid));
    let others: String = credentials.supplementary.iter().map(other).collect();
    let ((letter, word), umask) = (task.state(), process.caller.borrow().umask);
    let (pid, id, parent) =
        (task.view.pid_shown(process.pid), task.view.pid_shown(task.id), task.parent_id());
    let views =
        Vec::from_iter(process.pid_namespace.ancestry().filter(|it| it.is_within(&task.view)));
    let ids = [
        ("tgid", process.pid),
        ("pid", task.id),
        ("pgid", process.group.get()),
        ("sid", process.session_id()),
    ];
    let nested = String::from_iter(ids.map(|(name, id)| {
        let each = views.iter().rev().map(|view| format!("\t{}", view.pid_shown(id)));
        format!("NS{name}:{}\n", String::from_iter(each))
    }));
    let last_fd = process.descriptors().numbers().pop().unwrap_or(0) as usize;
    let slots = (last_fd + 1).next_power_of_two().max(64);
    let memory = super::sizes::lines(task);
    let usage = task.thread.as_ref().map_or_else(|| process.usage(), |thread| thread.usage());
    let (waits, preemptions) = (usage[Count::Waits], usage[Count::Preemptions]);
    let (queued, queue_limit) =
        (process.signals_of_user(), process.limit(Resource::PendingSignals));
    let (threads, shared) = (task.thread_count(), process.signals.pending.set().0);
    let [pending, blocked, ignored, caught] = task.signal_sets();
    let Capabilities { effective, permitted, inheritable, bounding, ambient, .. } =
        credentials.capabilities;
    let tracer = task
        .thread
        .as_ref()
        .and_then(|it| it.tracee()?.tracer())
        .map_or(0, |it| task.view.pid_shown(it.pid));
    let (seccomp, filters) = task.thread.as_ref().map(|it| it.seccomp_mode()).unwrap_or_default();
    let affinity = task.thread.as_ref().map_or_else(frame::cpus::all, |it| it.task.affinity());
    let (mask, list) = (cpu_mask(affinity), cpu_list(affinity));
    let restricted = u8::from(credentials.no_new_privileges);
    let rest = format!(
        "\nUmask:\t{umask:04o}\nState:\t{letter} ({word})\nTgid:\t{pid}\nNgid:\t0\nPid:\t{id}\n\
         PPid:\t{parent}\nTracerPid:\t{tracer}\nUid:\t{users}\nGid:\t{groups}\nFDSize:\t{slots}\n\
         Groups:\t{others}\n{nested}{memory}Threads:\t{threads}\nSigQ:\t{queued}/{queue_limit}\n\
         SigPnd:\t{pending:016x}\n\
         ShdPnd:\t{shared:016x}\nSigBlk:\t{blocked:016x}\nSigIgn:\t{ignored:016x}\n\
         SigCgt:\t{caught:016x}\nCapInh:\t{inheritable:016x}\nCapPrm:\t{permitted:016x}\n\
         CapEff:\t{effective:016x}\nCapBnd:\t{bounding:016x}\nCapAmb:\t{ambient:016x}\n\
         NoNewPrivs:\t{restricted}\nSeccomp:\t{seccomp}\nSeccomp_filters:\t{filters}\n\
         Cpus_allowed:\t{mask}\nCpus_allowed_list:\t{list}\nMems_allowed:\t1\nMems_allowed_list:\t0\n\
         voluntary_ctxt_switches:\t{waits}\nnonvoluntary_ctxt_switches:\t{preemptions}\n"
    );
    [name, rest.into()].concat()
}

pub fn limits(task: &Task) -> Vec<u8> {
    /// The name and unit of each resource, by its `RLIMIT_` number.
    const RESOURCES: [(&str, &str); RLIM_NLIMITS as usize] = [
        ("cpu time", "seconds"),
        ("file size", "bytes"),
        ("data size", "bytes"),
        ("stack size", "bytes"),
        ("core file size", "bytes"),
        ("resident set", "bytes"),
        ("processes", "processes"),
        ("open files", "files"),
        ("locked memory", "bytes"),
        ("address space", "bytes"),
        ("file locks", "locks"),
        ("pending signals", "signals"),
        ("msgqueue size", "bytes"),
        ("nice priority", ""),
        ("realtime priority", ""),
        ("realtime timeout", "us"),
    ];
    let row = |name: &str, soft: &str, hard: &str, unit: &str| {
        let width = if unit.is_empty() { 0 } else { 10 };
        format!("{name:25} {soft:20} {hard:20} {unit:width$}\n")
    };
    let amount = |limit| if limit == Limit::NONE { "unlimited".into() } else { format!("{limit}") };
    let mut text = row("Limit", "Soft Limit", "Hard Limit", "Units");
    for (resource, (name, unit)) in (0..).zip(&RESOURCES) {
        if let Ok(Limit { soft, hard }) = task.process.limits(resource) {
            text += &row(&format!("Max {name}"), &amount(soft), &amount(hard), unit);
        }
    }
    text.into()
}
