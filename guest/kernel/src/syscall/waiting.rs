//! `poll`, `select` and `epoll_wait`, each with its several ways of giving a timeout.

use crate::event::{self, Epoll, EpollEvent, Probe};
use crate::mm::oom;
use crate::prelude::*;
use crate::process::{Quirk, Thread};
use crate::sched::Events;
use crate::time::{self, MILLISECOND, Time, Timespec, Timeval};

/// The most that waiting for one descriptor takes of the heap, its place in a queue included.
const PROBE_COST: usize = 96;

/// How a call was told how long to wait.
#[derive(Clone, Copy)]
pub enum Timeout {
    /// Negative for no limit.
    Milliseconds(i32),
    /// The address of a `timespec`, which gets the time that is left. Null for no limit.
    Fine(usize),
    /// The same for a `timeval`.
    Coarse(usize),
}

impl Timeout {
    fn deadline(self, thread: &Thread) -> Result<Option<u64>> {
        let span = match self {
            Self::Milliseconds(count) => u64::try_from(count).ok().map(|count| count * MILLISECOND),
            Self::Fine(address) => {
                thread.read_optional(address)?.map(Timespec::to_nanoseconds).transpose()?
            }
            Self::Coarse(address) => thread.read_optional(address)?.map(normalised).transpose()?,
        };
        Ok(span.map(time::after))
    }

    /// Waits as `poll` does. The timeout may lie in read-only memory, which is no error.
    async fn poll(self, thread: &Thread, probes: &mut [Probe], is_settled: bool) -> Result {
        let deadline = self.deadline(thread)?;
        let outcome =
            event::poll(thread, probes, if is_settled { Some(0) } else { deadline }).await;
        let left = deadline.map_or(0, time::until);
        let _ = match self {
            Self::Milliseconds(_) => Ok(()),
            _ if thread.process.has_quirk(Quirk::StickyTimeouts) => Ok(()),
            Self::Fine(address) => {
                thread.write_optional(address, &Timespec::from_nanoseconds(left))
            }
            Self::Coarse(address) => {
                thread.write_optional(address, &Timeval::from_nanoseconds(left))
            }
        };
        outcome.map(|()| thread.restore_signal_mask())
    }
}

/// `select` alone allows a million microseconds and more.
fn normalised(Time { seconds, fraction }: Timeval) -> Result<u64> {
    Timeval {
        seconds: seconds.saturating_add(fraction / 1_000_000),
        fraction: fraction % 1_000_000,
    }
    .to_nanoseconds()
}

/// `struct pollfd`.
#[derive(Clone, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct PollFd {
    fd: i32,
    wanted: u16,
    found: u16,
}

pub async fn poll(
    thread: &Thread,
    address: usize,
    count: u32,
    timeout: Timeout,
    mask: usize,
    mask_size: usize,
) -> Result<usize> {
    ensure(count as usize <= thread.process.descriptor_limit(), EINVAL)?;
    oom::make_room_in_heap(count as usize * PROBE_COST)?;
    let mut requests = thread.memory().read_array::<PollFd>(address, count as usize)?;
    let mut probes = Vec::new();
    for request in &mut requests {
        let wanted =
            Events::from_bits_retain(request.wanted.into()) | Events::ERROR | Events::HUNG_UP;
        let file = thread.file(request.fd);
        request.found = if file.is_err() && request.fd >= 0 { POLLNVAL as u16 } else { 0 };
        probes.extend(file.map(|file| Probe::new(file, wanted)));
    }
    thread.swap_signal_mask(mask, mask_size)?;
    timeout.poll(thread, &mut probes, requests.iter().any(|request| request.found != 0)).await?;
    for (request, probe) in requests.iter_mut().filter(|it| it.fd >= 0 && it.found == 0).zip(probes)
    {
        // A descriptor that another thread closed meanwhile is invalid, whatever its file says.
        request.found =
            if thread.file(request.fd).is_ok() { probe.found.bits() } else { POLLNVAL } as u16;
    }
    thread.write(address, &requests[..])?;
    Ok(requests.iter().filter(|request| request.found != 0).count())
}

pub async fn select(
    thread: &Thread,
    count: i32,
    addresses: [usize; 3],
    timeout: Timeout,
    mask: usize,
) -> Result<usize> {
    let meanings = [
        Events::READABLE | Events::HUNG_UP | Events::ERROR,
        Events::WRITABLE | Events::ERROR,
        Events::URGENT,
    ];
    // Programs pass their limit on descriptors here with a far smaller set, which Linux forgives.
    let count =
        usize::try_from(count).map_err(|_| EINVAL)?.min(thread.process.descriptors().size());
    let (mut probes, mut places, words) = (Vec::new(), Vec::new(), count.div_ceil(64));
    for (set, address) in addresses.into_iter().enumerate().filter(|&(_, address)| address != 0) {
        let bits = thread.memory().read_array::<u64>(address, words)?;
        let wanted: u32 = bits.iter().map(|word| word.count_ones()).sum();
        oom::make_room_in_heap((probes.len() + wanted as usize) * PROBE_COST)?;
        for fd in (0..count).filter(|fd| bits[fd / 64] >> (fd % 64) & 1 != 0) {
            probes.push(Probe::new(thread.file(fd as i32)?, meanings[set]));
            places.push((set, fd));
        }
    }
    if let Some([mask, size]) = thread.read_optional::<[usize; 2]>(mask)? {
        thread.swap_signal_mask(mask, size)?;
    }
    timeout.poll(thread, &mut probes, false).await?;
    let mut sets = [(); 3].map(|()| vec![0u64; words]);
    let ready = places.into_iter().zip(probes).filter(|(_, probe)| !probe.found.is_empty());
    let total = ready.map(|((set, fd), _)| sets[set][fd / 64] |= 1 << (fd % 64)).count();
    addresses
        .into_iter()
        .zip(sets)
        .try_for_each(|(address, set)| thread.write_optional(address, &set[..]))?;
    Ok(total)
}

pub async fn epoll_wait(
    thread: &Thread,
    fd: i32,
    address: usize,
    most: i32,
    timeout: Timeout,
    mask: usize,
    mask_size: usize,
) -> Result<usize> {
    ensure(most > 0 && most as usize <= i32::MAX as usize / size_of::<EpollEvent>(), EINVAL)?;
    let (file, deadline) = (thread.file(fd)?, timeout.deadline(thread)?);
    let (epoll, queue) = file.downcast::<Epoll>().zip(file.ops().queue()).ok_or(EINVAL)?;
    thread.swap_signal_mask(mask, mask_size)?;
    let events = match thread.block(queue, deadline, || epoll.take_events(most as usize)).await {
        Err(ETIMEDOUT) => Vec::new(),
        outcome => outcome.map_err(never_restart)?,
    };
    thread.restore_signal_mask();
    thread.write(address, &events[..]).map(|()| events.len())
}
