//! System V semaphores.
//!
//! Whoever changes a set also carries out the operations that were waiting for that. So a wait for
//! zero ends even if the value is zero only for a moment.

use super::{Kind, NO_WAIT, Object, Table, now};
use crate::prelude::*;
use crate::process::{Process, Thread};
use crate::sched::{Events, Task, Watcher};

pub const MAX_VALUE: i32 = 32767;
const UNDO: u16 = 0x1000;

pub struct Limits {
    pub per_set: Cell<u64>,
    pub total: Cell<u64>,
    pub per_call: Cell<u64>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            per_set: Cell::new(32000),
            total: Cell::new(1_024_000_000),
            per_call: Cell::new(500),
        }
    }
}

/// `struct sembuf`.
#[derive(Clone, Copy, FromBytes, IntoBytes)]
#[repr(C)]
pub struct Operation {
    pub index: u16,
    /// Zero waits for the value to be zero.
    pub change: i16,
    flags: u16,
}

#[derive(Clone, Copy, Default)]
pub struct Semaphore {
    pub value: u16,
    /// The process that last used it.
    pub pid: u32,
}

/// One call's operations, which are carried out all at once.
struct Request {
    operations: Vec<Operation>,
    pid: u32,
    undo: Option<Rc<Undo>>,
    task: Rc<Task>,
    /// The operation that could not be carried out at the last try.
    obstacle: Cell<usize>,
    outcome: Cell<Result>,
}

/// What is added to each semaphore of a set when a process ends.
struct Undo {
    set: Weak<Object<SemaphoreSet>>,
    process: Weak<Process>,
    adjustments: RefCell<Vec<i16>>,
}

#[derive(Default)]
pub struct SemaphoreSet {
    semaphores: RefCell<Vec<Semaphore>>,
    /// When an operation was last carried out.
    pub used: Cell<u64>,
    waiting: RefCell<Vec<Rc<Request>>>,
    undos: RefCell<Vec<Rc<Undo>>>,
    is_removed: Cell<bool>,
}

impl SemaphoreSet {
    pub fn new(table: &Table<Self>, count: usize) -> Result<Self> {
        ensure(count > 0, EINVAL)?;
        ensure(total(table) + count as u64 <= table.limits.total.get(), ENOSPC)?;
        crate::mm::oom::make_room_in_heap(count * size_of::<Semaphore>())?;
        Ok(Self { semaphores: RefCell::new(vec![Semaphore::default(); count]), ..Self::default() })
    }

    pub fn len(&self) -> usize {
        self.semaphores.borrow().len()
    }

    pub fn get(&self, index: usize) -> Result<Semaphore> {
        self.semaphores.borrow().get(index).copied().ok_or(EINVAL)
    }

    /// How many calls wait for the semaphore to be zero, or else to rise.
    pub fn waiters(&self, index: usize, for_zero: bool) -> usize {
        let waiting = self.waiting.borrow();
        let obstacles = waiting.iter().map(|request| request.operations[request.obstacle.get()]);
        obstacles
            .filter(|it| usize::from(it.index) == index && (it.change == 0) == for_zero)
            .count()
    }

    /// Carries out all of `request` or none of it. Returns false if it has to wait.
    fn attempt(&self, request: &Request) -> bool {
        let mut semaphores = self.semaphores.borrow_mut();
        let mut adjustments = request.undo.as_ref().map(|undo| undo.adjustments.borrow_mut());
        let mut apply = |Operation { index, change, flags }, sign: i32| {
            let (index, change) = (usize::from(index), i32::from(change) * sign);
            let value = i32::from(semaphores[index].value) + change;
            ensure(if change == 0 { sign < 0 || value == 0 } else { value >= 0 }, EAGAIN)?;
            ensure(value <= MAX_VALUE, ERANGE)?;
            if let Some(adjustments) = adjustments.as_mut().filter(|_| flags & UNDO != 0) {
                let adjustment = i32::from(adjustments[index]) - change;
                adjustments[index] = adjustment.try_into().map_err(|_| ERANGE)?;
            }
            semaphores[index].value = value as u16;
            Ok(())
        };
        for (done, &operation) in request.operations.iter().enumerate() {
            if let Err(errno) = apply(operation, 1) {
                let undone =
                    request.operations[..done].iter().rev().try_for_each(|&it| apply(it, -1));
                request.obstacle.set(done);
                request.outcome.set(undone.and(Err(errno)));
                return errno != EAGAIN || u32::from(operation.flags) & NO_WAIT != 0;
            }
        }
        request
            .operations
            .iter()
            .for_each(|it| semaphores[usize::from(it.index)].pid = request.pid);
        self.used.set(now());
        request.outcome.set(Ok(()));
        true
    }

    /// Carries out the waiting requests that now can be, the oldest first.
    fn serve_waiting(&self) {
        let mut waiting = self.waiting.borrow_mut();
        while let Some(index) = waiting.iter().position(|request| self.attempt(request)) {
            waiting.remove(index).task.wake();
        }
    }
}

impl Object<SemaphoreSet> {
    /// As `semtimedop`.
    pub async fn operate(
        self: &Rc<Self>,
        thread: &Thread,
        operations: Vec<Operation>,
        deadline: Option<u64>,
    ) -> Result {
        let is_undone = operations.iter().any(|operation| operation.flags & UNDO != 0);
        let request = Rc::new(Request {
            operations,
            pid: thread.process.pid,
            undo: is_undone.then(|| self.undo_of(&thread.process)),
            task: thread.task.clone(),
            obstacle: Cell::new(0),
            outcome: Cell::new(Ok(())),
        });
        if self.attempt(&request) {
            self.serve_waiting();
            return request.outcome.get();
        }
        self.waiting.borrow_mut().push(request.clone());
        loop {
            let paused = thread.pause(deadline).await;
            let mut waiting = self.waiting.borrow_mut();
            match (waiting.iter().position(|it| Rc::ptr_eq(it, &request)), paused) {
                (None, _) => return request.outcome.get(),
                (Some(index), Err(errno)) => {
                    waiting.remove(index);
                    return Err(if errno == ETIMEDOUT { EAGAIN } else { EINTR });
                }
                (Some(_), Ok(())) => {}
            }
        }
    }

    /// Sets the semaphores from `first` on, and forgets what was to be undone to them.
    pub fn set_values(&self, pid: u32, first: usize, values: &[u16]) -> Result {
        let range = first..first.saturating_add(values.len());
        ensure(range.end <= self.len(), EINVAL)?;
        ensure(values.iter().all(|&value| i32::from(value) <= MAX_VALUE), ERANGE)?;
        for (semaphore, &value) in self.semaphores.borrow_mut()[first..].iter_mut().zip(values) {
            *semaphore = Semaphore { value, pid };
        }
        self.undos
            .borrow()
            .iter()
            .for_each(|it| it.adjustments.borrow_mut()[range.clone()].fill(0));
        self.changed.set(now());
        self.serve_waiting();
        Ok(())
    }

    fn undo_of(self: &Rc<Self>, process: &Rc<Process>) -> Rc<Undo> {
        let mut undos = self.undos.borrow_mut();
        let known = undos.iter().find(|it| it.process.as_ptr() == Rc::as_ptr(process)).cloned();
        known.unwrap_or_else(|| {
            let adjustments = RefCell::new(vec![0; self.len()]);
            let undo = Rc::new(Undo {
                set: Rc::downgrade(self),
                process: Rc::downgrade(process),
                adjustments,
            });
            process.queue.watch(Rc::<Undo>::downgrade(&undo));
            undos.push(undo.clone());
            undo
        })
    }
}

impl Watcher for Undo {
    /// The process has changed its state.
    fn notice(self: Rc<Self>, _: Events) {
        let ended = self.process.upgrade().filter(|process| process.status().is_some());
        let Some((process, set)) = ended.zip(self.set.upgrade()) else { return };
        set.undos.borrow_mut().retain(|undo| !Rc::ptr_eq(undo, &self));
        for (semaphore, change) in
            set.semaphores.borrow_mut().iter_mut().zip(self.adjustments.take())
        {
            if change != 0 {
                let value = (i32::from(semaphore.value) + i32::from(change)).clamp(0, MAX_VALUE);
                *semaphore = Semaphore { value: value as u16, pid: process.pid };
            }
        }
        set.serve_waiting();
    }
}

fn total(table: &Table<SemaphoreSet>) -> u64 {
    table.all().iter().map(|set| set.len() as u64).sum()
}

impl Kind for SemaphoreSet {
    type Limits = Limits;
    const USUAL_MOST: u64 = 32000;
    const STAT_BY_INDEX: u32 = 18;

    fn status(it: &Object<Self>) -> Vec<u64> {
        vec![it.used.get(), 0, it.changed.get(), 0, it.len() as u64, 0, 0]
    }

    fn summary(table: &Table<Self>, is_of_use: bool) -> Vec<u8> {
        let [per_set, most, per_call] =
            [&table.limits.per_set, &table.limits.total, &table.limits.per_call].map(Cell::get);
        let largest = MAX_VALUE as u64;
        let (sets, used) =
            if is_of_use { (table.all().len() as u64, total(table)) } else { (20, largest) };
        let fields =
            [most, table.most.get(), most, most, per_set, per_call, per_call, sets, largest, used];
        fields.map(|field| field as u32).as_bytes().into()
    }

    fn remove(it: &Object<Self>) {
        it.is_removed.set(true);
        for request in it.waiting.take() {
            request.outcome.set(Err(EIDRM));
            request.task.wake();
        }
    }

    fn is_gone(&self) -> bool {
        self.is_removed.get()
    }
}
