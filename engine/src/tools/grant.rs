//! A sandbox's side of its tools: calls go to other threads, and are looked in on.

use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::task::Waker;
use std::time::{Duration, Instant};

use abi::packet::MAX_CALLS;

use super::{Caller, Code, File, Refusal, Tools};
use crate::thread_pool::ThreadPool;
use crate::{Connection, lock};

/// The most threads that one set's calls hold, with those that have outlived their sandboxes.
const MAX_THREADS: usize = 1024;

/// How long a call waits that is refused before it reaches a tool.
const UNKNOWN_TOOL_TIMEOUT: Duration = Duration::from_secs(30);

/// A set of tools, as one sandbox has it.
pub struct Grant {
    caller: Arc<Caller>,
    /// Each call under way holds a further reference, even once the guest has given it up.
    under_way: Arc<()>,
}

/// A call that the guest waits for. Dropping it tells the tool that nobody does.
pub struct Pending {
    answer: Option<Vec<u8>>,
    elsewhere: Option<(Receiver<Vec<u8>>, Instant, Arc<AtomicBool>)>,
}

/// What all the sandboxes of a set have under way.
pub struct Workload {
    threads: ThreadPool,
    count: Mutex<usize>,
    has_ended: Condvar,
}

struct Busy(Arc<Workload>);

impl Grant {
    pub(super) fn new(tools: Tools) -> Self {
        Self { caller: Caller::new(tools).into(), under_way: Arc::default() }
    }

    /// `request` is a tool's name, a line break and its arguments. Without a name it asks for the list.
    /// The guest's kernel asks for a [promised](abi::message::Request::Promise) file by its path.
    pub fn begin(&self, request: Vec<u8>, waker: &Waker) -> Pending {
        let set = &self.caller.tools.0;
        let is_asked_for =
            |it: &&File| it.is_on_demand && it.path.as_os_str().as_bytes() == request;
        if let Some(file) = set.files.iter().rfind(is_asked_for) {
            return Pending::ready(file.archive());
        }
        let end = request.iter().position(|&byte| byte == b'\n').unwrap_or(request.len());
        let name = String::from_utf8_lossy(&request[..end]).into_owned();
        if name.is_empty() {
            return Pending::ready(format!("+{}", self.caller.tools.list()).into());
        }
        let tool = set.tools.get(&name);
        let is_quick =
            set.audit.is_none() && tool.is_none_or(|it| it.is_quick && it.rate.is_none());
        let deadline = Instant::now() + tool.map_or(UNKNOWN_TOOL_TIMEOUT, |tool| tool.timeout);
        let (caller, is_abandoned) = (self.caller.clone(), Arc::<AtomicBool>::default());
        let told = is_abandoned.clone();
        let answer =
            move || match caller.answer(&name, request.get(end + 1..).unwrap_or_default(), told) {
                Ok(result) => [b"+", &result[..]].concat(),
                Err(refusal) => refusal.encode(),
            };
        if is_quick {
            return Pending::ready(answer());
        }

        let (sender, receiver) = mpsc::sync_channel(1);
        let (waker, held) = (waker.clone(), (self.under_way.clone(), Busy::new(&set.workload)));
        let work = Box::new(move || {
            let answer = answer();
            drop(held);
            if sender.send(answer).is_ok() {
                waker.wake();
            }
        });
        let has_room = Arc::strong_count(&self.under_way) <= 2 * MAX_CALLS;
        if !has_room || set.workload.threads.assign(work, 0).is_err() {
            let busy = Refusal::new(Code::Unavailable, "too many calls are still under way");
            return Pending::ready(busy.retry_after(Duration::from_secs(1)).encode());
        }
        Pending { answer: None, elsewhere: Some((receiver, deadline, is_abandoned)) }
    }

    pub fn env(&self) -> &[(String, String)] {
        &self.caller.tools.0.env
    }

    pub fn files(&self) -> &[File] {
        &self.caller.tools.0.files
    }

    pub fn diverts(&self) -> bool {
        self.caller.tools.diversion().is_some()
    }

    pub fn ports(&self) -> Vec<u16> {
        self.caller.tools.0.services.keys().copied().collect()
    }

    pub fn serve(&self, port: u16, connection: Connection) {
        let set = &self.caller.tools.0;
        let _busy = Busy::new(&set.workload);
        set.services
            .get(&port)
            .into_iter()
            .for_each(|serve| serve(connection.clone(), &self.caller));
    }
}

impl Pending {
    fn ready(answer: Vec<u8>) -> Self {
        Self { answer: Some(answer), elsewhere: None }
    }

    pub fn poll(&mut self) -> Option<Vec<u8>> {
        let Some((answer, deadline, _)) = &self.elsewhere else { return self.answer.take() };
        let late = || (Instant::now() >= *deadline).then(|| Refusal::timeout().encode());
        answer.try_recv().ok().or_else(late)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.elsewhere.as_ref().map(|(_, deadline, _)| *deadline)
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.elsewhere.iter().for_each(|(.., flag)| flag.store(true, Ordering::Relaxed));
    }
}

impl Default for Workload {
    fn default() -> Self {
        Self { threads: ThreadPool::new(MAX_THREADS), count: 0.into(), has_ended: Condvar::new() }
    }
}

impl Workload {
    pub fn wait_for_none(&self, patience: Duration) -> bool {
        let waited = self.has_ended.wait_timeout_while(lock(&self.count), patience, |it| *it > 0);
        *waited.unwrap_or_else(PoisonError::into_inner).0 == 0
    }
}

impl Busy {
    fn new(workload: &Arc<Workload>) -> Self {
        *lock(&workload.count) += 1;
        Self(workload.clone())
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        *lock(&self.0.count) -= 1;
        self.0.has_ended.notify_all();
    }
}
