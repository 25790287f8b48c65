//! The inside of a worker: one thread hears the pool, and one more runs each VM.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::thread;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags};
use rustix::io::retry_on_intr;
use rustix::process::{PidfdFlags, getppid, pidfd_open};
use thawbox_snapshotter::{Flat, PAGE_SIZE};

use super::protocol::{self, Answer, Notice, Order, Parcel, Progress, Start};
use crate::link::{Link, Saving, Wait};
use crate::vm::{Hypervisor, Image, Seed, State, Vm};
use crate::{Error, Jail, Result, kernel, lock};

#[derive(Default)]
struct Server {
    /// Why it can start no VM. The pool is told when it asks for one.
    refusal: Option<String>,
    /// The idle snapshot and the warm one.
    seeds: Mutex<[Option<Arc<Seed>>; 2]>,
    wakers: Mutex<HashMap<u64, Waker>>,
}

/// Works for the [`Pool`](crate::Pool) that started this process as its
/// [worker](crate::PoolOptions::worker), until the pool has gone. The process should then exit.
///
/// It first puts the whole process in a [`Jail`] that opens no file, unless jails are
/// [turned off](Jail::is_turned_off).
pub fn serve_pool() -> Result<()> {
    // The socket alone would stay open for as long as any child that the owner has forked.
    let owner = getppid().and_then(|owner| pidfd_open(owner, PidfdFlags::empty()).ok());
    let refusal = enter_jail().err().map(|error| error.to_string());
    let server = Arc::new(Server { refusal, ..Server::default() });
    let failed = || Error::system("hear from a pool, which alone starts workers");
    while let Some((notice, descriptors)) = next_notice(owner.as_ref()).map_err(failed())? {
        let mut descriptors = descriptors.into_iter();
        match (notice, descriptors.next()) {
            (Notice::Wake { vm }, _) => {
                lock(&server.wakers).get(&vm).into_iter().for_each(Waker::wake_by_ref);
            }
            (Notice::Start(start), Some(socket)) => {
                let (server, files) = (server.clone(), descriptors.map(File::from).collect());
                // Without a thread the socket closes, which the pool reports.
                let _ = thread::Builder::new().spawn(move || {
                    let _ = server.serve(&start, &socket.into(), files);
                    lock(&server.wakers).remove(&start.vm);
                });
            }
            // There was no room for the socket in this process, so it is closed.
            (Notice::Start(_), None) => {}
        }
    }
    Ok(())
}

fn enter_jail() -> Result<()> {
    if Jail::is_turned_off() { Ok(()) } else { Jail::for_worker()?.enter() }
}

/// `None` once the pool, or the process that owns it, has gone.
fn next_notice(owner: Option<&OwnedFd>) -> io::Result<Option<(Notice, Vec<OwnedFd>)>> {
    let socket = io::stdin();
    if let Some(owner) = owner {
        let mut watched =
            [socket.as_fd(), owner.as_fd()].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        retry_on_intr(|| rustix::event::poll(&mut watched, None))?;
        if !watched[1].revents().is_empty() {
            return Ok(None);
        }
    }
    protocol::receive_notice(socket)
}

impl Server {
    /// Serves one VM, until its socket closes or fails.
    fn serve(&self, start: &Start, socket: &UnixStream, files: Vec<File>) -> io::Result<()> {
        let mut vm = match self.seed(start, files).and_then(|seed| seed.start(start.limit)) {
            Ok(vm) => vm,
            Err(error) => return protocol::write_frame(socket, &Answer::Err(error.into())),
        };
        lock(&self.wakers).insert(start.vm, vm.waker());
        let mut outcome = Ok(Progress::default());
        loop {
            let (backlog, cpu_time, memory_extent) =
                (vm.backlog(), vm.cpu_time(), vm.memory_extent());
            let is_idle = vm.is_idle();
            let answer =
                outcome.map(|it| Progress { backlog, cpu_time, memory_extent, is_idle, ..it });
            protocol::write_frame::<Answer>(socket, &answer.map_err(Error::into))?;
            outcome = obey(&mut vm, protocol::read_frame(socket)?);
        }
    }

    fn seed(&self, start: &Start, mut files: Vec<File>) -> Result<Arc<Seed>> {
        let (ours, theirs) = (protocol::release(), &start.release);
        if ours != *theirs {
            let what = format!("it is release {ours}, and the pool is {theirs}; use the same one");
            return Err(Error::InvalidInput(what));
        }
        if let Some(refusal) = &self.refusal {
            return Err(Error::InvalidInput(refusal.clone()));
        }
        match &mut lock(&self.seeds)[usize::from(start.is_warm)] {
            Some(seed) => Ok(seed.clone()),
            _ if files.len() != 1 + start.shapes.len() => {
                let cause = io::Error::from_raw_os_error(libc::EMFILE);
                Err(Error::System { action: "take the template's files", cause })
            }
            empty => {
                let state = State::decode(&start.state, Hypervisor::get()?)
                    .map_err(|reason| Error::InvalidInput(reason.into()))?;
                let flat = Flat::from_file(files.remove(0), start.snapshot_len)?;
                let image = Arc::new(Image::map(start.shapes.clone(), files)?);
                let seed = Seed::new(&kernel::LINUX, image, flat, Arc::new(state))?;
                Ok(empty.insert(Arc::new(seed)).clone())
            }
        }
    }
}

fn obey(vm: &mut Vm, order: Order) -> Result<Progress> {
    match order {
        Order::Exchange { packets, patience } => {
            for parcel in packets {
                vm.send(parcel.open().map_err(Error::system("read the pool's packets"))?);
            }
            let until = patience.and_then(|patience| Instant::now().checked_add(patience));
            let mut received = VecDeque::new();
            vm.exchange(Wait { until, writable: &[] }, &mut received)?;
            let packets = received.into_iter().map(Parcel::wrap).collect();
            Ok(Progress { packets, ..Progress::default() })
        }
        Order::Rewind => Ok(Progress { is_rewound: vm.rewind()?, ..Progress::default() }),
        Order::Freeze => Ok(Progress { standstill: vm.freeze()?, ..Progress::default() }),
        Order::ReadPages(numbers) => {
            let mut pages = vec![0; numbers.len() * PAGE_SIZE];
            let mut places = numbers.into_iter().zip(pages.chunks_mut(PAGE_SIZE));
            places.try_for_each(|(page, into)| vm.read_page(page, into))?;
            Ok(Progress { pages, ..Progress::default() })
        }
        Order::TrackChanges => vm.track_changes().map(|()| Progress::default()),
    }
}
