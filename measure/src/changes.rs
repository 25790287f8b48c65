//! What it costs to keep, copy or undo what a sandbox has changed since its last checkpoint.

use std::time::{Duration, Instant};

use thawbox::{Options, Pool, PoolOptions, Sandbox, Store, Template};

use crate::error::Attempt;
use crate::transient::Transient;
use crate::{Failure, Way};

/// The file that is the change, and a small one that tells which state a sandbox is in.
const DATA: &str = "/tmp/thawbox-bench-data";
const MARK: &str = "/tmp/thawbox-bench-mark";
const BEFORE: &[u8] = b"before";
const AFTER: &[u8] = b"after";

/// Sandboxes that start from one checkpoint, and then gain a file of random bytes.
///
/// A step that gives a sandbox lasts until its guest has answered, since its memory may come only on
/// demand. What the step has made is checked afterwards.
pub struct Changes<'a> {
    store: &'a Store,
    data: Vec<u8>,
    options: Options,
    checkpoint: Template,
    pool: Option<Pool>,
    _stored: Transient<'a>,
}

impl<'a> Changes<'a> {
    /// Stores a checkpoint of a sandbox of `template`, until this is dropped. `size` is in bytes.
    pub fn new(
        store: &'a Store,
        template: &Template,
        way: Way,
        size: u64,
    ) -> Result<Self, Failure> {
        let memory = template.settings().memory + size.next_multiple_of(2 << 20);
        let (options, stored) = (Options::default().memory(memory), Transient::new(store));
        let mut sandbox = Sandbox::start_with(template, options)?;
        sandbox.install(MARK, 0o644, BEFORE)?;
        let checkpoint = sandbox.snapshot(store, &stored.name)?;
        let (options, pool) = match way {
            Way::Pool => (options, Some(Pool::new(&checkpoint, PoolOptions::default().size(1))?)),
            Way::NewVm(mode) => (options.restore(mode), None),
            Way::Cli => return Err(Failure::new("the command keeps no sandbox")),
        };
        let mut data = vec![0; size as usize];
        fastrand::Rng::with_seed(size).fill(&mut data);
        Ok(Self { store, data, options, checkpoint, pool, _stored: stored })
    }

    /// The time to store a further checkpoint, durably.
    pub fn checkpoint(&self) -> Result<Duration, Failure> {
        let (mut sandbox, stored) = (self.changed()?, Transient::new(self.store));
        let started = Instant::now();
        let saved = sandbox.snapshot(self.store, &stored.name)?;
        let elapsed = started.elapsed();
        expect(&mut Sandbox::start(&saved)?, DATA, &self.data).and(Ok(elapsed))
    }

    /// The time to start a copy of the sandbox.
    pub fn fork(&self) -> Result<Duration, Failure> {
        let mut sandbox = self.changed()?;
        let started = Instant::now();
        let mut copy = sandbox.fork()?;
        expect(&mut copy, MARK, AFTER)?;
        let elapsed = started.elapsed();
        expect(&mut copy, DATA, &self.data).and(Ok(elapsed))
    }

    /// The time to give the sandbox up, and have one that is at the checkpoint.
    pub fn rollback(&self) -> Result<Duration, Failure> {
        let sandbox = self.changed()?;
        let started = Instant::now();
        drop(sandbox);
        let mut again = self.start()?;
        expect(&mut again, MARK, BEFORE).map(|()| started.elapsed())
    }

    fn start(&self) -> thawbox::Result<Sandbox> {
        match &self.pool {
            Some(pool) => pool.start(self.options),
            None => Sandbox::start_with(&self.checkpoint, self.options),
        }
    }

    fn changed(&self) -> Attempt<Sandbox> {
        let mut sandbox = self.start()?;
        sandbox.install(DATA, 0o644, &self.data)?;
        sandbox.install(MARK, 0o644, AFTER)?;
        Ok(sandbox)
    }
}

fn expect(sandbox: &mut Sandbox, path: &str, content: &[u8]) -> Attempt<()> {
    match sandbox.read(path, content.len() as u64)? == content {
        true => Ok(()),
        false => Err(Failure(format!("wrong answer: {path} is not as it was written"))),
    }
}
