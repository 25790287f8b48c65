//! Decoding `futex`, which is a dozen calls in one.

use crate::prelude::*;
use crate::process::{self, Thread, futex};
use crate::time::{Clock, Deadline, Timespec};

const ANY: u32 = u32::MAX;
const ROBUST_HEAD_SIZE: usize = 24;

/// The fourth argument is a timeout's address for the calls that wait, and a count for the others.
pub async fn futex(
    thread: &Thread,
    address: usize,
    operation: u32,
    value: u32,
    fourth: usize,
    other: usize,
    last: u32,
) -> Result<usize> {
    let timeout = || thread.read_optional(fourth)?.map(Timespec::to_nanoseconds).transpose();
    let clock =
        if operation & FUTEX_CLOCK_REALTIME != 0 { Clock::Realtime } else { Clock::Monotonic };
    let deadline = |clock| Deadline::read(thread, clock, fourth);
    // Linux wakes one waiter even when asked for none.
    let count = |count: u32| (count as i32).max(1) as usize;
    let command = operation & !(FUTEX_PRIVATE_FLAG | FUTEX_CLOCK_REALTIME);
    match command {
        FUTEX_WAIT_BITSET | FUTEX_WAKE_BITSET if last == 0 => return Err(EINVAL),
        FUTEX_WAIT => {
            futex::wait(thread, address, value, ANY, timeout()?.map(Deadline::after).as_ref())
                .await?
        }
        FUTEX_WAIT_BITSET => {
            futex::wait(thread, address, value, last, deadline(clock)?.as_ref()).await?
        }
        FUTEX_WAKE => return futex::wake(thread, address, count(value), ANY),
        FUTEX_WAKE_BITSET => return futex::wake(thread, address, count(value), last),
        FUTEX_REQUEUE | FUTEX_CMP_REQUEUE => {
            ensure(value as i32 >= 0 && fourth as i32 >= 0, EINVAL)?;
            ensure(command == FUTEX_REQUEUE || thread.read::<u32>(address)? == last, EAGAIN)?;
            return Ok(futex::wake(thread, address, value as usize, ANY)?
                + futex::requeue(thread, address, other, fourth as u32 as usize)?);
        }
        FUTEX_WAKE_OP => {
            frame::cpus::recall_all();
            let second = if operate(thread, other, last)? { count(fourth as u32) } else { 0 };
            return Ok(futex::wake(thread, address, count(value), ANY)?
                + futex::wake(thread, other, second, ANY)?);
        }
        FUTEX_LOCK_PI => futex::lock(thread, address, deadline(Clock::Realtime)?.as_ref()).await?,
        FUTEX_LOCK_PI2 => futex::lock(thread, address, deadline(clock)?.as_ref()).await?,
        FUTEX_TRYLOCK_PI => futex::try_lock(thread, address)?.map_err(|_| EAGAIN)?,
        FUTEX_UNLOCK_PI => futex::unlock(thread, address)?,
        _ => return Err(ENOSYS),
    }
    Ok(0)
}

/// `struct futex_waitv`.
#[derive(Clone, FromBytes, IntoBytes)]
#[repr(C)]
struct Word {
    expected: u64,
    address: usize,
    flags: u32,
    reserved: u32,
}

pub async fn futex_waitv(
    thread: &Thread,
    words: usize,
    count: u32,
    flags: u32,
    timeout: usize,
    clock: u32,
) -> Result<usize> {
    ensure(flags == 0 && words != 0 && (1..=FUTEX_WAITV_MAX).contains(&count), EINVAL)?;
    ensure(timeout == 0 || matches!(clock, CLOCK_REALTIME | CLOCK_MONOTONIC), EINVAL)?;
    let clock = if clock == CLOCK_REALTIME { Clock::Realtime } else { Clock::Monotonic };
    let deadline = Deadline::read(thread, clock, timeout)?;
    let decode = |word: Word| {
        ensure(word.flags & !FUTEX_PRIVATE_FLAG == FUTEX_32 && word.reserved == 0, EINVAL)?;
        Ok((word.address, word.expected as u32))
    };
    let words = thread.memory().read_array(words, count as usize)?.into_iter().map(decode);
    futex::wait_for_any(thread, &words.collect::<Result<Vec<_>>>()?, deadline.as_ref()).await
}

/// Changes the word at `address` as `encoded` says, and returns how its old value compared.
fn operate(thread: &Thread, address: usize, encoded: u32) -> Result<bool> {
    let (mut operand, bound) = ((encoded << 8) as i32 >> 20, (encoded << 20) as i32 >> 20);
    if encoded >> 28 & FUTEX_OP_OPARG_SHIFT != 0 {
        operand = 1 << (operand & 31);
    }
    let old = thread.read::<i32>(address)?;
    let new = match encoded >> 28 & 7 {
        FUTEX_OP_SET => operand,
        FUTEX_OP_ADD => old.wrapping_add(operand),
        FUTEX_OP_OR => old | operand,
        FUTEX_OP_ANDN => old & !operand,
        FUTEX_OP_XOR => old ^ operand,
        _ => return Err(ENOSYS),
    };
    thread.write(address, &new)?;
    match encoded >> 24 & 15 {
        FUTEX_OP_CMP_EQ => Ok(old == bound),
        FUTEX_OP_CMP_NE => Ok(old != bound),
        FUTEX_OP_CMP_LT => Ok(old < bound),
        FUTEX_OP_CMP_LE => Ok(old <= bound),
        FUTEX_OP_CMP_GT => Ok(old > bound),
        FUTEX_OP_CMP_GE => Ok(old >= bound),
        _ => Err(ENOSYS),
    }
}

pub fn set_robust_list(thread: &Thread, head: usize, size: usize) -> Result {
    ensure(size == ROBUST_HEAD_SIZE, EINVAL).map(|()| thread.robust_list.set(head))
}

pub fn get_robust_list(thread: &Thread, tid: u32, head: usize, size: usize) -> Result {
    let process = super::identity::process(thread, tid as i32)?;
    ensure(thread.process.may_inspect(&process), EPERM)?;
    let tid = if tid == 0 { thread.tid() } else { thread.process.pid_meant(tid) };
    let list = process::find_thread(tid).map_or(0, |target| target.robust_list.get());
    thread.write(head, &list).and_then(|()| thread.write(size, &ROBUST_HEAD_SIZE))
}
