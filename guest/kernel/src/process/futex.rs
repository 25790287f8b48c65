//! Futexes: waiting on a word of memory. Nobody can wake a thread between its look at the word
//! and its sleep, since that takes the kernel. For a read followed by a write, which is rare, the other
//! CPUs are recalled.

use super::Thread;
use crate::prelude::*;
use crate::sched::Task;
use crate::time::Deadline;

/// Bounds the walk of a robust list, which a program can make circular.
const MAX_ROBUST_ENTRIES: usize = 2048;

/// Names a word: an address space and an address, or for shared memory a file and an offset.
type Key = (usize, u64);

struct Waiter {
    /// None once it has been woken.
    key: Cell<Option<Key>>,
    bits: u32,
    task: Rc<Task>,
}

frame::global! {
    static WAITERS: RefCell<BTreeMap<Key, VecDeque<Rc<Waiter>>>> = RefCell::default();
}

fn key(thread: &Thread, address: usize) -> Result<Key> {
    ensure(address.is_multiple_of(4), EINVAL)?;
    let memory = thread.memory();
    let shared = memory.area_at(address).filter(|area| area.is_shared);
    Ok(match shared.as_ref().and_then(|area| area.file_page(address)) {
        Some((inode, page)) => {
            (Rc::as_ptr(inode).addr(), page * PAGE_SIZE as u64 + (address % PAGE_SIZE) as u64)
        }
        None => (Rc::as_ptr(&memory).addr(), address as u64),
    })
}

/// Takes up to `most` waiters that `suits` off the queue of `key`, the oldest first.
fn take(key: Key, most: usize, suits: impl Fn(&Rc<Waiter>) -> bool) -> Vec<Rc<Waiter>> {
    let (mut waiters, mut taken, mut next) = (WAITERS.borrow_mut(), Vec::new(), 0);
    let Some(queue) = waiters.get_mut(&key) else { return taken };
    while taken.len() < most && next < queue.len() {
        if suits(&queue[next]) { taken.extend(queue.remove(next)) } else { next += 1 }
    }
    if queue.is_empty() {
        waiters.remove(&key);
    }
    taken
}

fn put(key: Key, waiter: Rc<Waiter>) {
    waiter.key.set(Some(key));
    WAITERS.borrow_mut().entry(key).or_default().push_back(waiter);
}

/// Waits to be woken at `address`, provided that it holds `expected`.
pub async fn wait(
    thread: &Thread,
    address: usize,
    expected: u32,
    bits: u32,
    deadline: Option<&Deadline>,
) -> Result {
    let waiter = enlist(thread, address, expected, bits)?;
    match sleep(thread, &[waiter], deadline).await {
        Err(ERESTART_IF_ASKED) if deadline.is_some() => Err(EINTR),
        outcome => outcome.map(drop),
    }
}

/// The same for several words, each an address and what it must hold. Returns which was woken.
pub async fn wait_for_any(
    thread: &Thread,
    words: &[(usize, u32)],
    deadline: Option<&Deadline>,
) -> Result<usize> {
    let waiters =
        words.iter().map(|&(address, expected)| enlist(thread, address, expected, u32::MAX));
    sleep(thread, &waiters.collect::<Result<Vec<_>>>()?, deadline).await
}

/// A waiter that leaves its queue when this is dropped.
struct Enlisted(Rc<Waiter>);

impl Drop for Enlisted {
    fn drop(&mut self) {
        if let Some(key) = self.0.key.get() {
            take(key, 1, |other| Rc::ptr_eq(other, &self.0));
        }
    }
}

fn enlist(thread: &Thread, address: usize, expected: u32, bits: u32) -> Result<Enlisted> {
    let key = key(thread, address)?;
    ensure(thread.read::<u32>(address)? == expected, EAGAIN)?;
    let waiter = Rc::new(Waiter { key: Cell::new(None), bits, task: thread.task.clone() });
    put(key, waiter.clone());
    Ok(Enlisted(waiter))
}

async fn sleep(
    thread: &Thread,
    waiters: &[Enlisted],
    deadline: Option<&Deadline>,
) -> Result<usize> {
    loop {
        let outcome = thread.pause(deadline.map(Deadline::watch)).await;
        if let Some(woken) = waiters.iter().position(|waiter| waiter.0.key.get().is_none()) {
            return Ok(woken);
        }
        outcome?;
    }
}

/// Wakes up to `most` of those who wait at `address` for any of `bits`, and returns how many.
pub fn wake(thread: &Thread, address: usize, most: usize, bits: u32) -> Result<usize> {
    let woken = take(key(thread, address)?, most, |waiter| waiter.bits & bits != 0);
    for waiter in &woken {
        waiter.key.set(None);
        waiter.task.wake();
    }
    Ok(woken.len())
}

/// Has up to `most` of those who wait at `from` wait at `to` instead, and returns how many.
pub fn requeue(thread: &Thread, from: usize, to: usize, most: usize) -> Result<usize> {
    let to = key(thread, to)?;
    Ok(take(key(thread, from)?, most, |_| true).into_iter().map(|waiter| put(to, waiter)).count())
}

/// Takes a priority-inheriting lock if it is free, and otherwise returns the word that holds it.
pub fn try_lock(thread: &Thread, address: usize) -> Result<Result<(), u32>> {
    frame::cpus::recall_all();
    let word = thread.read::<u32>(address)?;
    ensure(word & FUTEX_TID_MASK != thread.own_tid(), EDEADLK)?;
    if word & FUTEX_TID_MASK != 0 {
        return Ok(Err(word));
    }
    let waiters =
        if WAITERS.borrow().contains_key(&key(thread, address)?) { FUTEX_WAITERS } else { 0 };
    thread.write(address, &(thread.own_tid() | word & FUTEX_OWNER_DIED | waiters)).map(Ok)
}

/// Waits for a priority-inheriting lock. It is a plain lock: its holder inherits nothing.
pub async fn lock(thread: &Thread, address: usize, deadline: Option<&Deadline>) -> Result {
    while let Err(word) = try_lock(thread, address)? {
        super::find_thread(thread.process.pid_meant(word & FUTEX_TID_MASK)).ok_or(ESRCH)?;
        thread.write(address, &(word | FUTEX_WAITERS))?;
        match wait(thread, address, word | FUTEX_WAITERS, u32::MAX, deadline).await {
            Err(EINTR | ERESTART_IF_ASKED) => return Err(ERESTART_ALWAYS),
            outcome => outcome?,
        }
    }
    Ok(())
}

pub fn unlock(thread: &Thread, address: usize) -> Result {
    frame::cpus::recall_all();
    ensure(thread.read::<u32>(address)? & FUTEX_TID_MASK == thread.own_tid(), EPERM)?;
    thread.write(address, &0u32)?;
    wake(thread, address, 1, u32::MAX).map(drop)
}

/// Marks the robust locks that a departing thread still holds, and wakes a waiter of each.
pub(super) fn release_robust_list(thread: &Thread, head: usize) {
    let Ok(Some([first, offset, pending])) = thread.read_optional::<[usize; 3]>(head) else {
        return;
    };
    // The lowest bit of a link tells the kind of lock.
    let links = core::iter::successors(Some(first & !1), |&entry| {
        thread.read::<usize>(entry).ok().map(|next| next & !1)
    });
    let held: Vec<_> = links.take_while(|&entry| entry != head).take(MAX_ROBUST_ENTRIES).collect();
    for address in held
        .into_iter()
        .chain((pending != 0).then_some(pending & !1))
        .map(|entry| entry.wrapping_add(offset))
    {
        frame::cpus::recall_all();
        if let Ok(word) = thread.read::<u32>(address)
            && word & FUTEX_TID_MASK == thread.own_tid()
        {
            let _ = thread.write(address, &(word & FUTEX_WAITERS | FUTEX_OWNER_DIED));
            let _ = wake(thread, address, 1, u32::MAX);
        }
    }
}
