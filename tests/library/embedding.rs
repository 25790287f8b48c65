//! The library as an async program or an interpreter uses it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use crate::support::default;
use thawbox::{Command, Error, Options, Outcome, Pool, PoolOptions, Sandbox, Ticket};
use tokio::sync::oneshot;

fn forever() -> Command {
    Command::new("sleep").arg("inf").timeout(None).clone()
}

#[tokio::test]
async fn many_futures_share_a_small_pool_on_one_thread() {
    let pool = Pool::new(&default(), PoolOptions::default().size(3)).unwrap();
    let tasks =
        Vec::from_iter((0..40).map(|n| pool.run_async(&Command::code(format!("print({n} * 2)")))));
    for (number, task) in tasks.into_iter().enumerate() {
        assert_eq!(task.await.unwrap().stdout, format!("{}\n", number * 2).as_bytes());
    }
    assert!(pool.stats().started <= 3);
}

#[tokio::test]
async fn dropping_a_future_cancels_its_run_and_all_that_follow() {
    let pool = Pool::new(&default(), PoolOptions::default().size(1).max_waiting(2)).unwrap();
    let ((began, has_begun), (ended, outcomes)) = (oneshot::channel(), oneshot::channel());
    let running = pool.spawn(Options::default(), move |sandbox| {
        began.send(()).unwrap();
        ended.send([sandbox.run(&forever())?.outcome, sandbox.run(&forever())?.outcome]).unwrap();
        Ok(())
    });
    let never =
        pool.spawn(Options::default(), |_| -> thawbox::Result<()> { std::process::abort() });
    let next = pool.run_async(&Command::code("print('next')"));
    assert!(matches!(pool.run_async(&forever()).await, Err(Error::Busy)));

    has_begun.await.unwrap();
    drop((never, running));
    assert_eq!(outcomes.await.unwrap(), [Outcome::Cancelled; 2]);
    assert_eq!(next.await.unwrap().stdout, b"next\n");
}

#[tokio::test]
async fn a_panic_reaches_the_task_that_waits_and_spares_the_pool() {
    let pool = Pool::new(&default(), PoolOptions::default().size(1)).unwrap();
    let task = pool.spawn(Options::default(), |_| -> thawbox::Result<()> { panic!("on purpose") });
    assert!(tokio::spawn(task).await.unwrap_err().is_panic());
    assert_eq!(pool.run_async(&Command::new("true")).await.unwrap().outcome, Outcome::Exited(0));
}

#[tokio::test]
async fn a_shared_sandbox_outlives_a_cancelled_task() {
    let shared = Sandbox::start(&default()).unwrap().share().unwrap();
    let sleeper = shared.spawn(|view| view.run(&forever()));
    assert!(tokio::time::timeout(Duration::from_millis(20), sleeper).await.is_err());
    let report = shared.spawn(|view| view.run(Command::new("echo").arg("on"))).await.unwrap();
    assert_eq!(report.stdout, b"on\n");
}

#[test]
fn a_watch_is_asked_on_the_waiting_thread_and_can_cancel() {
    let pool = Pool::new(&default(), PoolOptions::default().size(1)).unwrap();
    let (asked, thread) = (Arc::new(AtomicUsize::new(0)), std::thread::current().id());
    let ticket = || {
        let (ticket, asked) = (Ticket::new(Options::default()), asked.clone());
        ticket.handle().watch(Duration::from_millis(2), move || {
            assert_eq!(std::thread::current().id(), thread);
            asked.fetch_add(1, Ordering::Relaxed) % 3 == 2
        });
        ticket
    };
    let mut sandbox = pool.start(ticket()).unwrap();
    assert!(matches!(pool.start(ticket()), Err(Error::Cancelled)));
    assert_eq!(sandbox.run(&forever()).unwrap().outcome, Outcome::Cancelled);
}
