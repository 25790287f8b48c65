//! The inside of a worker: one thread hears its owner, and one more runs each VM.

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
use thawbox_snapshotter::PAGE_SIZE;
use thawbox_vm::{Hypervisor, Vm, Wait};

use super::launch::{Launcher, Mapping};
use super::protocol::{self, Answer, Launch, Notice, Order, Progress, SentPacket};
use super::reach::Reach;
use crate::confine::{Confinement, Need};
use crate::{Error, Result, jailed, lock};

#[derive(Default)]
struct Server {
    /// Why it can start no VM. The owner is told when it asks for one.
    refusal: Option<String>,
    reach: Reach,
    launcher: Launcher,
    wakers: Mutex<HashMap<u64, Waker>>,
}

/// A [`Notice::Start`] with what came of its files.
struct Start {
    release: String,
    vm: u64,
    files: Option<Vec<File>>,
}

/// Works for the process that started this one among its [`Workers`](crate::Workers), until that has
/// no more use for it. This process should then exit.
///
/// It first puts the whole process in a [`Jail`](crate::Jail) that opens no file by name, unless jails are
/// [turned off](crate::Jail::is_turned_off).
pub fn serve_pool() -> Result<()> {
    // The socket alone would stay open for as long as any child that the owner has forked.
    let owner = getppid().and_then(|owner| pidfd_open(owner, PidfdFlags::empty()).ok());
    let mut reach = Reach::from_env();
    let refusal = reach
        .receive_volumes()
        .and_then(|()| enter_jail(&reach))
        .err()
        .map(|error| error.to_string());
    let server = Arc::new(Server { refusal, reach, ..Server::default() });
    let failed = || Error::system("hear from a pool, which alone starts workers");
    while let Some((notice, descriptors)) = next_notice(owner.as_ref()).map_err(failed())? {
        let mut descriptors = descriptors.into_iter();
        match (notice, descriptors.next()) {
            (Notice::Wake { vm }, _) => {
                lock(&server.wakers).get(&vm).into_iter().for_each(Waker::wake_by_ref);
            }
            (Notice::Start { release, vm, files: count }, Some(socket)) => {
                let files = Vec::from_iter(descriptors.map(File::from));
                let start = Start { release, vm, files: (files.len() == count).then_some(files) };
                let (server, socket) = (server.clone(), Arc::new(UnixStream::from(socket)));
                let theirs = socket.clone();
                let spawned = thread::Builder::new().spawn(move || {
                    let _ = server.serve(start, &theirs);
                    lock(&server.wakers).remove(&vm);
                });
                if let Err(cause) = spawned {
                    let refusal = Answer::Err(Error::system("start a thread")(cause).into());
                    let _ = protocol::read_frame::<Launch>(&*socket)
                        .and_then(|_| protocol::write_frame(&socket, &refusal));
                }
            }
            // There was no room for the socket in this process, so it is closed.
            (Notice::Start { .. }, None) => {}
            // It is too late for the jail.
            (Notice::Volumes(_), _) => {}
        }
    }
    Ok(())
}

fn enter_jail(reach: &Reach) -> Result<()> {
    if jailed::is_turned_off() {
        return Ok(());
    }
    Hypervisor::get()?;
    // It tells which pages a guest has used or changed.
    thawbox_snapshotter::pagemap::keep_open();
    // It tells a restore whether a core is spare.
    thawbox_sys::cores::keep_load_open();
    // A restore that needs what is missing says so.
    let _ = thawbox_snapshotter::reserve(reach.mode.to_snapshotter().unwrap_or_default());
    let mut jail = Confinement::default();
    jail.allow(&[Need::StartVm, Need::AddCpu, Need::TrackVm, Need::ServePool]);
    reach.allow_in(&mut jail);
    jail.enter()
}

/// `None` once the owner has let go of this worker, or has ended.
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
    fn serve(&self, start: Start, socket: &UnixStream) -> io::Result<()> {
        let (number, launch) = (start.vm, protocol::read_frame(socket));
        let (_mapping, mut vm) = match self.start(start, launch) {
            Ok(started) => started,
            Err(error) => return protocol::write_frame(socket, &Answer::Err(error.into())),
        };
        lock(&self.wakers).insert(number, vm.waker());
        let (mut outcome, mut pages) = (Ok(Progress::default()), Vec::new());
        loop {
            let answer = outcome.map(|progress| Progress {
                backlog: vm.backlog(),
                cpu_time: vm.cpu_time(),
                idle_time: vm.idle_time(),
                memory_extent: vm.memory_extent(),
                memory_used: vm.memory_used(),
                ram_addresses: vm.ram_addresses(),
                files_size: vm.files_size(),
                disk_used: vm.disk_used(),
                disk_wanted: vm.disk_wanted(),
                is_idle: vm.is_idle(),
                restore: vm.restore(),
                ..progress
            });
            protocol::write_frame::<Answer>(socket, &answer.map_err(Error::into))?;
            protocol::write_bytes(socket, pages.as_flattened())?;
            let order = protocol::read_frame(socket)?;
            match order {
                // Its room serves all of one snapshot's batches.
                Order::ReadPages(..) => pages.clear(),
                _ => pages = Vec::new(),
            }
            outcome = obey(&mut vm, order, &mut pages).inspect_err(|_| pages.clear());
        }
    }

    fn start(&self, start: Start, launch: io::Result<Launch>) -> Result<(Mapping, Vm)> {
        let (ours, theirs) = (protocol::release(), start.release);
        if ours != theirs {
            let what = format!("it is release {ours}, and its owner is {theirs}; use the same one");
            return Err(Error::InvalidInput(what));
        } else if let Some(refusal) = &self.refusal {
            return Err(Error::InvalidInput(refusal.clone()));
        }
        let launch = launch.map_err(Error::system("hear which VM is wanted"))?;
        self.launcher.start(launch, start.files, &self.reach)
    }
}

/// Adds to `pages` those that are to follow the answer.
fn obey(vm: &mut Vm, order: Order, pages: &mut Vec<[u8; PAGE_SIZE]>) -> Result<Progress> {
    match order {
        Order::Exchange { packets, patience, disk, cpus } => {
            vm.allow_cpus(cpus);
            vm.ration_disk(disk);
            for packet in packets {
                vm.send(packet.open().map_err(Error::system("read the owner's packets"))?);
            }
            let until = patience.and_then(|patience| Instant::now().checked_add(patience));
            let mut received = VecDeque::new();
            vm.exchange(Wait { until, writable: &[] }, &mut received)?;
            let packets = received.into_iter().map(SentPacket::wrap).collect();
            Ok(Progress { packets, ..Progress::default() })
        }
        Order::Rewind => Ok(Progress { is_rewound: vm.rewind()?, ..Progress::default() }),
        Order::Freeze => Ok(Progress { checkpoint: vm.freeze()?, ..Progress::default() }),
        Order::ReadPages(medium, numbers) => {
            pages.resize(numbers.len(), [0; PAGE_SIZE]);
            vm.read_pages(medium, &numbers, pages.as_flattened_mut())?;
            let mut is_zero = Vec::new();
            pages.retain(|page| !*is_zero.push_mut(*page == [0; PAGE_SIZE]));
            Ok(Progress { is_zero, ..Progress::default() })
        }
        Order::Usage => Ok(Progress { usage: vm.usage()?, ..Progress::default() }),
        Order::Counters => Ok(Progress { counters: Some(vm.counters()), ..Progress::default() }),
        Order::TrackChanges => Ok(vm.track_changes().map(|()| Progress::default())?),
    }
}
