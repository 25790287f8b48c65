//! System V's message queues, semaphores and shared memory.

use crate::fs::tmpfs;
use crate::ipc::messages::{Message, MessageQueue};
use crate::ipc::segments::{self, Segment};
use crate::ipc::semaphores::{self, Operation, SemaphoreSet};
use crate::ipc::{Kind, Permissions, Table, namespace};
use crate::mm::{Placement, oom, page_floor};
use crate::prelude::*;
use crate::process::Thread;
use crate::time::{self, Timespec};

// The commands of every kind.
const IPC_RMID: u32 = 0;
const IPC_SET: u32 = 1;
const IPC_STAT: u32 = 2;
const IPC_INFO: u32 = 3;

fn control<T: Kind>(
    thread: &Thread,
    table: &Table<T>,
    id: i32,
    command: u32,
    address: usize,
) -> Result<i32> {
    ensure(id >= 0, EINVAL)?;
    let credentials = thread.process.credentials();
    let (stat_by_index, info_of_use, stat_any) =
        (T::STAT_BY_INDEX, T::STAT_BY_INDEX + 1, T::STAT_BY_INDEX + 2);
    let object = match command {
        IPC_RMID => return table.remove(&credentials, id).map(|()| 0),
        IPC_SET => {
            let length = T::status(&*table.find(&credentials, id, 0)?).len();
            let new = thread.read::<Permissions>(address)?;
            let status = thread.memory().read_array(address + size_of::<Permissions>(), length)?;
            return table.set(&credentials, id, new, &status).map(|()| 0);
        }
        _ if command == IPC_INFO || command == info_of_use => {
            thread.write(address, &T::summary(table, command == info_of_use)[..])?;
            return Ok(table.highest_index() as i32);
        }
        IPC_STAT => table.find(&credentials, id, R_OK)?,
        _ if command == stat_any => table.at_index(id as usize)?,
        _ if command == stat_by_index => {
            table.find(&credentials, table.at_index(id as usize)?.id, R_OK)?
        }
        _ => return Err(EINVAL),
    };
    thread.write(
        address,
        &[
            object.permissions.get().shown_to(&credentials).as_bytes(),
            T::status(&object).as_bytes(),
        ]
        .concat()[..],
    )?;
    Ok(if command == IPC_STAT { 0 } else { object.id })
}

pub fn msgget(thread: &Thread, key: i32, flags: u32) -> Result<i32> {
    let table = &namespace().messages;
    table.open(
        &thread.process.credentials(),
        (key, flags),
        |_| true,
        || Ok(MessageQueue::new(&table.limits)),
    )
}

pub async fn msgsnd(thread: &Thread, id: i32, address: usize, length: usize, flags: u32) -> Result {
    let (table, kind) = (&namespace().messages, thread.read::<i64>(address)?);
    ensure(length as u64 <= table.limits.message.get() && kind > 0, EINVAL)?;
    oom::make_room_in_heap(length)?;
    let text = thread.memory().read_array(address + size_of::<i64>(), length)?;
    let queue = table.find(&thread.process.credentials(), id, W_OK)?;
    queue.send(thread, Message { kind, text }, flags).await
}

pub async fn msgrcv(
    thread: &Thread,
    id: i32,
    address: usize,
    room: usize,
    wanted: i64,
    flags: u32,
) -> Result<usize> {
    ensure(room as isize >= 0, EINVAL)?;
    let queue = namespace().messages.find(&thread.process.credentials(), id, R_OK)?;
    let Message { kind, text } = queue.receive(thread, wanted, room, flags).await?;
    thread.write(address, &kind)?;
    thread.write(address + size_of::<i64>(), &text[..]).map(|()| text.len())
}

pub fn msgctl(thread: &Thread, id: i32, command: u32, address: usize) -> Result<i32> {
    control(thread, &namespace().messages, id, command, address)
}

pub fn semget(thread: &Thread, key: i32, count: u32, flags: u32) -> Result<i32> {
    let table = &namespace().semaphores;
    ensure(u64::from(count) <= table.limits.per_set.get(), EINVAL)?;
    let make = || SemaphoreSet::new(table, count as usize);
    table.open(&thread.process.credentials(), (key, flags), |set| count as usize <= set.len(), make)
}

pub async fn semtimedop(
    thread: &Thread,
    id: i32,
    address: usize,
    count: u32,
    timeout: usize,
) -> Result {
    let (table, timeout) = (&namespace().semaphores, thread.read_optional::<Timespec>(timeout)?);
    ensure(u64::from(count) <= table.limits.per_call.get(), E2BIG)?;
    ensure(count > 0, EINVAL)?;
    oom::make_room_in_heap(count as usize * size_of::<Operation>())?;
    let operations = thread.memory().read_array::<Operation>(address, count as usize)?;
    let deadline = timeout.map(Timespec::to_nanoseconds).transpose()?.map(time::after);
    let credentials = thread.process.credentials();
    let set = table.find(&credentials, id, 0)?;
    ensure(operations.iter().all(|it| usize::from(it.index) < set.len()), EFBIG)?;
    let alters = operations.iter().any(|operation| operation.change != 0);
    set.permissions.get().ensure(&credentials, if alters { W_OK } else { R_OK })?;
    set.operate(thread, operations, deadline).await
}

pub fn semctl(thread: &Thread, id: i32, index: u32, command: u32, argument: usize) -> Result<i32> {
    const GETPID: u32 = 11;
    const GETVAL: u32 = 12;
    const GETALL: u32 = 13;
    const GETNCNT: u32 = 14;
    const GETZCNT: u32 = 15;
    const SETVAL: u32 = 16;
    const SETALL: u32 = 17;
    let (table, index, pid) = (&namespace().semaphores, index as usize, thread.process.pid);
    let set = |wanted| table.find(&thread.process.credentials(), id, wanted);
    match command {
        GETPID => Ok(thread.process.pid_shown(set(R_OK)?.get(index)?.pid) as i32),
        GETVAL => Ok(set(R_OK)?.get(index)?.value.into()),
        GETALL => {
            let set = set(R_OK)?;
            let values = Vec::from_iter((0..).map_while(|index| Some(set.get(index).ok()?.value)));
            thread.write(argument, &values[..]).map(|()| 0)
        }
        GETNCNT | GETZCNT => {
            let set = set(R_OK)?;
            set.get(index).map(|_| set.waiters(index, command == GETZCNT) as i32)
        }
        SETVAL => {
            ensure((0..=semaphores::MAX_VALUE).contains(&(argument as i32)), ERANGE)?;
            set(W_OK)?.set_values(pid, index, &[argument as u16]).map(|()| 0)
        }
        SETALL => {
            let set = set(W_OK)?;
            set.set_values(pid, 0, &thread.memory().read_array(argument, set.len())?).map(|()| 0)
        }
        _ => control(thread, table, id, command, argument),
    }
}

pub fn shmget(thread: &Thread, key: i32, size: u64, flags: u32) -> Result<i32> {
    const HUGE_PAGES: u32 = 0o4000;
    let (table, credentials) = (&namespace().segments, thread.process.credentials());
    let make = || {
        ensure(
            flags & HUGE_PAGES == 0,
            if credentials.can(CAP_IPC_LOCK) { ENOMEM } else { EPERM },
        )?;
        Segment::new(table, thread.process.pid, key, size, tmpfs::unnamed_file)
    };
    table.open(&credentials, (key, flags), |segment| size <= segment.size, make)
}

pub fn shmat(thread: &Thread, id: i32, address: usize, flags: u32) -> Result<usize> {
    const READ_ONLY: u32 = 0o10000;
    const ROUND: u32 = 0o20000;
    const REPLACE: u32 = 0o40000;
    const EXECUTE: u32 = 0o100000;
    let has = |flag| flags & flag != 0;
    let placement = match if has(ROUND) { page_floor(address) } else { address } {
        0 if has(REPLACE) => return Err(EINVAL),
        _ if address == 0 => Placement::Near(0),
        start if has(REPLACE) => Placement::Replacing(start),
        start => Placement::Exactly(start),
    };
    let (mut protection, mut wanted) = (PROT_READ, R_OK);
    for (is_asked, bits) in
        [(!has(READ_ONLY), (PROT_WRITE, W_OK)), (has(EXECUTE), (PROT_EXEC, X_OK))]
    {
        if is_asked {
            (protection, wanted) = (protection | bits.0, wanted | bits.1);
        }
    }
    let segment = namespace().segments.find(&thread.process.credentials(), id, wanted)?;
    segment.attach(thread, placement, protection)
}

pub fn shmdt(thread: &Thread, address: usize) -> Result {
    segments::detach(&namespace().segments, thread, address)
}

pub fn shmctl(thread: &Thread, id: i32, command: u32, address: usize) -> Result<i32> {
    const SHM_LOCK: u32 = 11;
    const SHM_UNLOCK: u32 = 12;
    let (table, credentials) = (&namespace().segments, thread.process.credentials());
    if !matches!(command, SHM_LOCK | SHM_UNLOCK) {
        return control(thread, table, id, command, address);
    }
    let segment = table.find(&credentials, id, 0)?;
    segment.permissions.get().ensure_owner(&credentials, CAP_IPC_LOCK)?;
    segment.set_locked(command == SHM_LOCK);
    Ok(0)
}
