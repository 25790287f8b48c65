//! A VM in a worker, as its owner drives it.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use abi::packet::Header;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::SendFlags;
use thawbox_snapshotter::PAGE_SIZE;
use thawbox_vm::{Checkpoint, Counters, Medium, Packet, Usage, Wait};

use super::Member;
use super::checks::Bounds;
use super::process::Worker;
use super::protocol::{self, Answer, Launch, Notice, Order, Progress, SentPacket};
use super::timed::Timed;
use crate::{Error, Restore, Result};

/// Dropping it closes the socket, at which the worker destroys the VM.
pub struct Remote {
    socket: Arc<UnixStream>,
    /// Only if its worker is in a group.
    pub member: Option<Member>,
    wakeup: Arc<Wakeup>,
    bounds: Bounds,
    unsent: Vec<SentPacket>,
    cpus: u32,
    last: Progress,
    /// After a failure, answers could no longer be matched with orders.
    has_failed: bool,
    worker: Arc<Worker>,
}

struct Wakeup {
    notices: Weak<OwnedFd>,
    vm: u64,
    /// It has been used since the last answer, so the next is due.
    is_due: AtomicBool,
}

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        self.is_due.store(true, Ordering::Relaxed);
        if let Some(notices) = self.notices.upgrade() {
            // If the worker has gone or is stuck, the exchange finds that out.
            let wake = Notice::Wake { vm: self.vm };
            let _ = protocol::send_notice(&notices, &wake, &[], SendFlags::DONTWAIT);
        }
    }
}

impl Remote {
    /// Has the worker start a VM, and waits for that. `files` are those that `launch` describes.
    pub fn start(worker: Arc<Worker>, launch: &Launch, files: &[BorrowedFd]) -> Result<Self> {
        let (vm, socket) = worker.add_vm(files)?;
        let (bounds, lost) = (Bounds::of(launch), |cause| worker.lost(cause));
        Timed::new(&socket, worker.slack).write_all(&protocol::frame(launch)).map_err(lost)?;
        let last = protocol::read_frame::<Answer>(Timed::new(&socket, worker.slack));
        let last = bounds.check(last.map_err(lost)??).map_err(lost)?;
        let notices = Arc::downgrade(&worker.notices);
        let wakeup = Arc::new(Wakeup { notices, vm, is_due: false.into() });
        let socket = Arc::new(socket);
        let join = |group| Member::join(group, worker.id(), &socket, wakeup.clone().into());
        let member = worker.group.as_ref().map(join).inspect(|member| member.publish(&last));
        Ok(Self {
            socket,
            member,
            wakeup,
            bounds,
            unsent: Vec::new(),
            cpus: 1,
            last,
            has_failed: false,
            worker,
        })
    }

    /// Gives an order that does not wait for the guest.
    fn tell(&mut self, order: &Order) -> Result<()> {
        self.ask(order, Wait { until: Some(Instant::now()), writable: &[] })
    }

    fn ask(&mut self, order: &Order, wait: Wait) -> Result<()> {
        if std::mem::replace(&mut self.has_failed, true) {
            return Err(Error::protocol("has already failed"));
        }
        let lost = |cause| self.lost(cause);
        self.timed()
            .write_all(&protocol::frame(order))
            .and_then(|()| self.wait(wait))
            .map_err(lost)?;
        self.wakeup.is_due.store(false, Ordering::Relaxed);
        let progress = protocol::read_frame::<Answer>(self.timed()).map_err(lost)??;
        self.last = self.bounds.check(progress).map_err(lost)?;
        self.member.iter().for_each(|member| member.publish(&self.last));
        self.has_failed = false;
        Ok(())
    }

    /// The socket, for one message.
    fn timed(&self) -> Timed<'_> {
        Timed::new(&self.socket, self.worker.slack)
    }

    /// The error for a failure to talk to the worker, which is not to blame if the VM was ended.
    fn lost(&self, cause: io::Error) -> Error {
        self.member.as_ref().and_then(Member::failure).unwrap_or_else(|| self.worker.lost(cause))
    }

    /// Takes the pages that follow the last answer.
    fn receive_pages(&self, mut into: &mut [u8]) -> io::Result<()> {
        if self.last.is_zero.len() * PAGE_SIZE != into.len() {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut socket = self.timed();
        for run in self.last.is_zero.chunk_by(bool::eq) {
            let pages;
            (pages, into) = into.split_at_mut(run.len() * PAGE_SIZE);
            if run[0] { pages.fill(0) } else { socket.read_exact(pages)? }
        }
        Ok(())
    }

    /// Returns once the answer has begun. The worker cannot see the caller's descriptors, so it is
    /// woken when one of them becomes writable.
    fn wait(&self, Wait { until, writable }: Wait) -> io::Result<()> {
        let mut watched = vec![PollFd::from_borrowed_fd(self.socket.as_fd(), PollFlags::IN)];
        watched.extend(writable.iter().map(|&fd| PollFd::from_borrowed_fd(fd, PollFlags::OUT)));
        let timeout = Timespec::try_from(self.worker.slack).ok();
        // A notice can be lost, so a worker whose answer is due gets another before it counts as stuck.
        let mut is_reminded = false;
        loop {
            match rustix::event::poll(&mut watched, timeout.as_ref()) {
                Ok(0)
                    if is_reminded || until.is_some_and(|it| it.elapsed() >= self.worker.slack) =>
                {
                    return Err(io::ErrorKind::TimedOut.into());
                }
                Ok(0) if self.wakeup.is_due.load(Ordering::Relaxed) => {
                    is_reminded = true;
                    self.wakeup.wake_by_ref();
                }
                Ok(0) => {}
                Ok(_) if !watched[0].revents().is_empty() => return Ok(()),
                Ok(_) => {
                    watched.truncate(1);
                    self.wakeup.wake_by_ref();
                }
                Err(Errno::INTR) => {}
                Err(cause) => return Err(cause.into()),
            }
        }
    }
}

/// As those of [`Vm`](thawbox_vm::Vm).
impl Remote {
    pub fn send(&mut self, packet: Packet) {
        self.last.backlog += Header::SIZE + packet.payload.len();
        self.unsent.push(SentPacket::wrap(packet));
    }

    pub fn allow_cpus(&mut self, count: u32) {
        self.cpus = count;
    }

    pub fn backlog(&self) -> usize {
        self.last.backlog
    }

    pub fn exchange(&mut self, wait: Wait, received: &mut VecDeque<Packet>) -> Result<()> {
        let Some(member) = self.member.clone() else { return self.exchange_now(wait, received) };
        let Some(mut turn) = member.take_turn(wait.until) else { return Ok(()) };
        turn.request.take().into_iter().for_each(|request| self.send(request));
        self.exchange_now(Wait { until: turn.until, ..wait }, received)?;
        received.retain(|packet| !member.take_reply(packet));
        Ok(())
    }

    fn exchange_now(&mut self, wait: Wait, received: &mut VecDeque<Packet>) -> Result<()> {
        let patience = wait.until.map(|until| until.saturating_duration_since(Instant::now()));
        let packets = std::mem::take(&mut self.unsent);
        let disk = self.member.as_ref().and_then(|member| member.ration_disk(&self.last));
        self.ask(&Order::Exchange { packets, patience, disk, cpus: self.cpus }, wait)?;
        for packet in self.last.packets.drain(..) {
            received.push_back(packet.open().map_err(|cause| self.worker.lost(cause))?);
        }
        Ok(())
    }

    pub fn waker(&self) -> Waker {
        self.wakeup.clone().into()
    }

    pub fn cpu_time(&self) -> Duration {
        self.last.cpu_time
    }

    pub fn idle_time(&self) -> Duration {
        self.last.idle_time
    }

    pub fn counters(&mut self) -> Result<Counters> {
        // The worker knows nothing of the packets that have yet to be sent.
        let backlog = self.last.backlog;
        self.tell(&Order::Counters)?;
        self.last.backlog = backlog;
        Ok(self.last.counters.unwrap_or_default())
    }

    pub fn memory_extent(&self) -> u64 {
        self.last.memory_extent
    }

    pub fn memory_used(&self) -> u64 {
        self.last.memory_used
    }

    pub fn files_size(&self) -> u64 {
        self.last.files_size
    }

    pub fn restore(&self) -> Restore {
        self.last.restore
    }

    pub fn is_alive(&self) -> bool {
        self.worker.is_alive() && self.member.as_ref().and_then(Member::failure).is_none()
    }

    pub fn rewind(&mut self) -> Result<bool> {
        self.unsent.clear();
        self.tell(&Order::Rewind)?;
        Ok(self.last.is_rewound)
    }

    pub fn is_idle(&self) -> bool {
        self.last.is_idle && self.unsent.is_empty()
    }

    pub fn freeze(&mut self) -> Result<Checkpoint> {
        self.tell(&Order::Freeze).map(|()| std::mem::take(&mut self.last.checkpoint))
    }

    pub fn read_pages(&mut self, medium: Medium, pages: &[u32], into: &mut [u8]) -> Result<()> {
        self.tell(&Order::ReadPages(medium, pages.into()))?;
        let received = self.receive_pages(into);
        self.has_failed = received.is_err();
        received.map_err(|cause| self.lost(cause))
    }

    pub fn track_changes(&mut self) -> Result<()> {
        self.tell(&Order::TrackChanges)
    }

    pub fn usage(&mut self) -> Result<Usage> {
        self.tell(&Order::Usage).map(|()| std::mem::take(&mut self.last.usage))
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        self.member.iter().for_each(Member::leave);
    }
}
