//! The output of what a job has left in the background.
//!
//! Closing the job's pipes would kill a server there at its first line of log. So they stay open for
//! as long as they have writers. A host that wants what comes [attaches](attach) to the job once
//! more; if none does, it is discarded.

use abi::message::{Failure, Notice, Reply, Status};

use super::pump::Output;
use crate::channel;
use crate::channel::stream::Outgoing;
use crate::io::VecSink;
use crate::prelude::*;
use crate::sched::{self, Alarm, Events, WaitQueue};
use crate::time::{self, SECOND};
use crate::vfs::File;

/// How long output waits in the pipes for a host to attach.
const GRACE: u64 = SECOND;

/// A job's standard output and error, where they are still open.
pub type Pipes = [Option<Rc<File>>; 2];

frame::global! {
    /// By the process id of the job.
    static BY_PID: RefCell<BTreeMap<u32, Rc<Background>>> = RefCell::default();
}

#[derive(Default)]
struct Background {
    /// The request that has just attached, and its streams.
    follower: RefCell<Option<(u32, [Outgoing; 2])>>,
    queue: WaitQueue,
}

/// Takes over the pipes of a job that has ended.
pub fn keep(pid: u32, mut pipes: Pipes) {
    close_spent(&mut pipes);
    if pipes.iter().any(Option::is_some) {
        let background = Rc::new(Background::default());
        BY_PID.borrow_mut().insert(pid, background.clone());
        sched::spawn_service(serve_followers(pid, background, pipes));
    }
}

/// The request gets the output as a job would, and exits with 0 once there can be no more.
pub fn attach(id: u32, pid: u32, streams: [Outgoing; 2]) -> Reply {
    let background = BY_PID.borrow().get(&pid).cloned().ok_or(Failure::UnknownJob)?;
    background.follower.replace(Some((id, streams)));
    background.queue.wake();
    Ok(())
}

async fn serve_followers(pid: u32, background: Rc<Background>, mut pipes: Pipes) {
    while let Some((id, streams)) = background.next_follower(&mut pipes).await {
        if pass_on(&mut pipes, streams).await {
            let peak_memory = frame::memory::usage().peak;
            channel::notify(id, &Notice::Exited { status: Status::Code(0), peak_memory });
        }
    }
    // The id may have gone to another job since.
    BY_PID.borrow_mut().retain(|&key, it| key != pid || !Rc::ptr_eq(it, &background));
}

impl Background {
    /// `None` once the pipes are spent.
    async fn next_follower(&self, pipes: &mut Pipes) -> Option<(u32, [Outgoing; 2])> {
        let end = time::after(GRACE);
        let _alarm = Alarm::set(end, Rc::downgrade(&sched::current()) as _);
        loop {
            if let Some(follower) = self.follower.take() {
                return Some(follower);
            }
            for pipe in pipes.iter().flatten().filter(|_| time::until(end) == 0) {
                while let Ok(1..) = pipe.try_read(None, &mut VecSink::new(1 << 16)) {}
            }
            close_spent(pipes);
            pipes.iter().flatten().next()?;
            pipes.iter().flatten().flat_map(|it| it.ops().queue()).for_each(|it| it.add_waiter());
            self.queue.wait().await;
        }
    }
}

/// Returns whether the pipes are spent. If not, the host has gone.
async fn pass_on(pipes: &mut Pipes, streams: [Outgoing; 2]) -> bool {
    let output = |(pipe, stream): (&Option<Rc<File>>, _)| {
        Some(Output { file: pipe.clone()?, stream, left: usize::MAX })
    };
    let mut outputs = Vec::from_iter(pipes.iter().zip(streams).filter_map(output));
    loop {
        outputs.retain_mut(Output::pump);
        if outputs.is_empty() {
            close_spent(pipes);
            return pipes.iter().all(Option::is_none);
        }
        sched::park().await;
    }
}

/// Closes those that are empty and have no writer.
fn close_spent(pipes: &mut Pipes) {
    let is_spent = |pipe: &mut Rc<File>| {
        pipe.ops().poll().contains(Events::HUNG_UP)
            && !pipe.ops().readable_bytes().is_ok_and(|count| count > 0)
    };
    pipes.iter_mut().for_each(|pipe| drop(pipe.take_if(is_spent)));
}
