//! Serving the host's requests: starting jobs, copying files and readying snapshots.

mod background;
mod code;
mod divert;
mod export;
mod groups;
mod holes;
mod import;
mod job;
mod launch;
mod linger;
mod names;
mod owners;
mod ports;
mod promise;
mod pump;
mod replica;
mod runtime;
mod spawn;
mod stack;
mod standby;
mod watch;

use abi::message::{self, Failure, MAX_REPLY, MAX_REQUEST, Notice, Reply, Request, Status};
use abi::packet::{Header, Kind};

use self::export::Scope;
use self::import::Mode;
use crate::channel::{self, notify, reply, stream};
use crate::fs::volume;
use crate::mm::{observe, oom, trim};
use crate::prelude::*;
use crate::process::{self, counters, keep_current};
use crate::sched;
use crate::vfs::{promises, tree_watch};

frame::global! {
    /// The parts so far of a request that takes several packets.
    static PARTIAL: RefCell<Vec<u8>> = RefCell::default();
    static PAYLOAD: RefCell<Vec<u8>> = RefCell::default();
    /// No packet has come since a `Quiesce`, so this may be a copy with another host.
    static MAY_BE_COPY: Cell<bool> = Cell::new(false);
}

/// After a boot or a restore: takes the host's entropy, and wipes the pages in which libraries keep
/// their own.
pub fn resume() {
    if crate::random::reseed_if_resumed() {
        crate::mm::wipe_for_copy();
        crate::arch::rewrite::redirect_stubs();
    }
}

/// Takes every packet that the host has posted.
pub fn receive() {
    let mut payload = PAYLOAD.borrow_mut();
    while let Some(Header { kind, id, .. }) = frame::host::receive(&mut payload) {
        if MAY_BE_COPY.take() && (kind != Kind::Request || !Request::is_continue(&payload)) {
            stream::cut_all();
            ports::close_all();
            divert::stop();
            job::detach_all();
            standby::keep(false);
            tree_watch::remove_all();
            volume::unmount_all();
        }
        if !matches!(kind, Kind::Part | Kind::Request) {
            stream::receive(kind, id, &payload);
            if kind == Kind::Data {
                // Its reader takes it now, or a whole ring's worth would wait in new pages.
                sched::run_services();
            }
            continue;
        }
        if PARTIAL.borrow().len() <= MAX_REQUEST {
            PARTIAL.borrow_mut().extend_from_slice(&payload);
        }
        if kind == Kind::Request {
            promises::hidden_from(|| serve(id, message::decode(&PARTIAL.take())));
        }
    }
}

/// Starts on a request. Its streams are open on return, since their data may be the next packet.
fn serve(id: u32, request: Option<Request>) {
    oom::free_deferred();
    channel::forget_shortage();
    volume::expire_all();
    match request {
        Some(Request::Spawn(spawn)) => {
            spawn::spawn(id, spawn);
            frame::space::forget_prefault();
        }
        Some(Request::Signal { job, signal }) => reply(id, job::signal(job, signal.into())),
        Some(Request::Resize { job, size }) => reply(id, job::resize(job, size)),
        Some(Request::Import { path, stream }) => import_later(id, path, Mode::Add, stream),
        Some(Request::ApplyChanges { stream }) => import_later(id, "/".into(), Mode::Match, stream),
        Some(Request::Promise { path }) => reply(id, promise::promise(path)),
        Some(Request::Export { path, changes_only, stream }) => {
            let scope = if changes_only { Scope::Changes } else { Scope::Everything };
            reply_later(id, export::export(path, scope, stream::Outgoing::open(stream)));
        }
        Some(Request::ExportPacked { stream }) => {
            let stream = stream::Outgoing::open(stream);
            reply_later(id, export::export("/".into(), Scope::PackedChanges, stream));
        }
        Some(Request::List { path, follows, depth, stream }) => {
            let scope = Scope::Names { follows, depth };
            reply_later(id, export::export(path, scope, stream::Outgoing::open(stream)));
        }
        Some(Request::Remove { path }) => reply(id, names::remove(&path)),
        Some(Request::Rename { from, to }) => reply(id, names::rename(&from, &to)),
        Some(Request::ReplaceAttributes { path, prefix, attributes }) => {
            reply(id, names::replace_attributes(&path, &prefix, attributes));
        }
        Some(Request::Watch { watcher, path, is_recursive }) => {
            reply(id, watch::start(watcher, &path, is_recursive));
        }
        Some(Request::TakeChanges { watcher, waits, stream }) => {
            let stream = stream::Outgoing::open(stream);
            sched::spawn_service(watch::send_changes(id, watcher, waits, stream));
        }
        Some(Request::Unwatch { watcher }) => tree_watch::remove(watcher),
        Some(Request::KillAll) => {
            let programs = process::all().into_iter().filter(|it| it.pid != 1);
            programs.for_each(|it| it.exit(Status::Signal(SIGKILL as u8)));
            reply(id, Ok(()));
        }
        Some(Request::KeepBootId) => {
            crate::random::keep_boot_id(true);
            reply(id, Ok(()));
        }
        Some(Request::Attach { pid, streams }) => reply(id, job::attach(id, pid, streams)),
        Some(Request::Listen { port }) => reply(id, ports::listen(port)),
        Some(Request::Connect { port, pair }) => {
            reply_later(id, ports::connect(port, stream::open_pair(pair)));
        }
        Some(Request::Divert { proxy, addresses }) => {
            divert::start(proxy, addresses);
            reply(id, Ok(()));
        }
        Some(Request::Continue) => crate::random::keep_boot_id(false),
        Some(Request::CheckAttributes) => reply(id, Ok(())),
        Some(Request::Quiesce) => keep_current(|| sched::alone(|| quiesce(id))),
        Some(Request::Observe) => {
            observe::start();
            reply(id, Ok(()));
        }
        Some(Request::Mirror { pages }) => {
            observe::keep_in_ram(pages);
            crate::arch::rewrite::all_that_trapped();
            crate::exec::tune_loader();
            reply(id, Ok(()));
        }
        Some(Request::Gather { uses }) => {
            frame::cpus::recall_all();
            standby::memory().inspect(|memory| memory.plan_prefault(&uses));
            crate::mm::gather(&uses);
            reply(id, Ok(()));
        }
        Some(Request::Remember { argv }) => {
            launch::remember(argv);
            reply(id, Ok(()));
        }
        Some(Request::KeepStandby) => {
            standby::keep(true);
            reply(id, Ok(()));
        }
        Some(Request::Count { job }) => {
            counters::ask_for(job);
            reply(id, Ok(()));
        }
        Some(Request::LimitStack { job, bytes }) => {
            stack::ask_for(job, bytes);
            reply(id, Ok(()));
        }
        Some(Request::Identify { pages }) => {
            owners::identify(id, pages);
            reply(id, Ok(()));
        }
        Some(Request::Trim) => {
            trim::trim();
            reply(id, Ok(()));
        }
        Some(Request::Shed) => {
            trim::shed();
            reply(id, Ok(()));
        }
        Some(Request::Mount { volumes }) => {
            let outcome = (0..).zip(&volumes).try_for_each(|(number, mount)| {
                volume::mount(number, mount).map_err(|errno| file_failure(&mount.path, errno))
            });
            reply(id, outcome);
        }
        Some(Request::Flush) => {
            reply(id, volume::flush_all(true).map_err(|(path, errno)| file_failure(&path, errno)));
        }
        None => reply(id, Err(Failure::UnknownRequest)),
    }
}

/// Readies the guest for a snapshot, and waits for the host.
fn quiesce(id: u32) {
    MAY_BE_COPY.set(true);
    channel::forget_unknown_syscalls();
    // An encoded number takes at most five bytes.
    for pages in observe::finish().chunks(MAX_REPLY / 8) {
        notify(id, &Notice::Observed { pages: pages.into() });
    }
    crate::mm::recycle::release();
    volume::prepare_snapshot();
    crate::vfs::cache::forget_streams();
    crate::vfs::disk::forget_absence();
    // Each copy then finds nothing to wipe.
    crate::mm::wipe_for_copy();
    trim::before_snapshot();
    reply(id, Ok(()));
    frame::host::pause();
    resume();
}

fn import_later(id: u32, root: Vec<u8>, mode: Mode, stream: message::StreamId) {
    let stream = stream::Incoming::open(stream);
    reply_later(id, async move { import::import(root, mode, &stream).await });
}

fn reply_later(id: u32, work: impl Future<Output = Reply> + 'static) {
    sched::spawn_service(async move { reply(id, work.await) });
}

/// The failure of a file operation on `path`, cut to a length that fits any reply.
fn file_failure(path: &[u8], Errno(errno): Errno) -> Failure {
    Failure::File { path: path[..path.len().min(PATH_MAX as usize)].to_vec(), errno }
}
