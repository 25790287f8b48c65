//! A sandbox that runs all the time, and that many threads use at once.
//!
//! One thread, the [driver], owns the real sandbox. Each user has a [view]: a session whose link
//! leads through the [hub] to the driver, and gets only the packets that bear its numbers. So
//! commands and copies are the same code whether or not the VM is shared.

mod driver;
mod hub;
mod view;

use std::fmt;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use abi::message::Request;
use abi::packet::Kind;

use self::hub::Hub;
pub use self::view::View;
use super::Sandbox;
use crate::session::Profile;
use crate::tools::Grant;
use crate::{Connection, Error, PortMapping, Result, Session, Store, Task, Template, lock};

/// A sandbox with a thread of its own, made by [`Sandbox::share`]. Clones share it.
///
/// Its background processes run between calls too, until it is [ended](Self::end) or its last clone
/// and [view](Self::open) are dropped. A command's limit has the guest's kernel kill that command;
/// only the end of the sandbox stops a guest whose kernel will not.
///
/// ```no_run
/// use std::io::{Read, Write};
/// use thawbox::{Command, Sandbox, Template};
///
/// let shared = Sandbox::start(&Template::open("default")?)?.share()?;
/// let mut server = shared.open();
/// std::thread::spawn(move || server.run(Command::new("python3").args(["-m", "http.server"])));
///
/// let mut connection = loop {
///     match shared.connect(8000) {
///         Err(thawbox::Error::GuestPort { .. }) => std::thread::yield_now(),
///         connected => break connected?,
///     }
/// };
/// connection.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
/// connection.read_to_end(&mut Vec::new())?;
/// shared.end();
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct SharedSandbox(Arc<Owner>);

/// The answer of [`SharedSandbox::present_use`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PresentUse {
    /// The CPU time that the guest has used so far.
    pub cpu_time: Duration,
    /// The bytes of RAM in use. The guest reports it, and the host bounds it. A sandbox that the first
    /// release stored gives its peak.
    pub memory: u64,
    /// The bytes of files that count against its disk's limit, by the guest's word too.
    pub disk: u64,
}

/// Ends the sandbox when its last user has gone.
struct Owner {
    hub: Arc<Hub>,
    profile: Profile,
    grant: Option<Arc<Grant>>,
    driver: Mutex<Option<JoinHandle<()>>>,
}

impl Sandbox {
    /// Gives the sandbox a thread that runs it all the time, so that others can use it at once.
    pub fn share(mut self) -> Result<SharedSandbox> {
        if let Some(reason) = self.crash.take() {
            return Err(Error::Crashed(reason));
        }
        self.ensure_mounted()?;
        // The guest of a snapshot stands still until its first packet. This one means nothing.
        self.wire.send(Kind::Reset, 0, &[]);
        let hub = Arc::new(Hub::new(self.owned()));
        let (profile, grant) = (self.profile.clone(), self.grant.clone());
        let drivers_hub = hub.clone();
        let driver = thread::Builder::new()
            .name("thawbox-sandbox".into())
            .spawn(move || driver::drive(self, &drivers_hub))
            .map_err(Error::system("start the sandbox's thread"))?;
        Ok(SharedSandbox(Arc::new(Owner { hub, profile, grant, driver: Some(driver).into() })))
    }
}

impl SharedSandbox {
    /// A view of the guest, for one thread's commands and copies. It is cheap.
    pub fn open(&self) -> View {
        View::new(self.0.clone())
    }

    /// Calls `work` with a [view](Self::open), on a new thread. Once the future is dropped, every
    /// command and copy of `work` is cancelled.
    pub fn spawn<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Session) -> Result<T> + Send + 'static,
    ) -> Task<T> {
        let mut view = self.open();
        let (task, run) = Task::new(view.handle(), move || (work(&mut view), view));
        let spawned = thread::Builder::new().name("thawbox-task".into()).spawn(run);
        spawned.map_err(Error::system("start a thread")).map_or_else(Task::failed, |_| task)
    }

    /// Connects to a program that listens on the guest's loopback.
    pub fn connect(&self, port: u16) -> Result<Connection> {
        let (pair, connection) = self.on_driver(|sandbox| Ok(sandbox.wire.dial()))?;
        self.open().ask("connect", |_| Ok(Request::Connect { port, pair }))?;
        Ok(connection)
    }

    /// Does what [`Sandbox::publish`] does.
    pub fn publish(&self, mapping: PortMapping) -> Result<SocketAddr> {
        self.on_driver(move |sandbox| sandbox.publish(mapping))
    }

    /// Does what [`Sandbox::published`] does.
    pub fn published(&self) -> Result<Vec<PortMapping>> {
        self.on_driver(|sandbox| Ok(sandbox.published()))
    }

    /// Does what [`Sandbox::unpublish`] does.
    pub fn unpublish(&self, address: SocketAddr) -> Result<bool> {
        self.on_driver(move |sandbox| Ok(sandbox.unpublish(address)))
    }

    /// Does what [`Sandbox::snapshot`] does. The guest stands still meanwhile, and then its commands
    /// and connections go on. In a sandbox of the new template the connections are closed, and the
    /// commands wait to be [attached](crate::Command::attach).
    pub fn snapshot(&self, store: &Store, name: &str) -> Result<Template> {
        let (store, name) = (store.clone(), name.to_owned());
        self.on_driver(move |sandbox| sandbox.snapshot(&store, &name))
    }

    /// Makes a [snapshot](Self::snapshot) that is the guest's last moment, so that nothing it does is
    /// done again from there. `confirm` is called while the guest stands still and its commands have
    /// had their last output, and must not use the sandbox. If that or the snapshot fails, the
    /// sandbox goes on; otherwise it [ends](Self::end).
    ///
    /// In a store that [syncs once](Store::sync_once), `confirm` must call [`Store::sync`].
    pub fn snapshot_and_end<E: From<Error>>(
        &self,
        store: &Store,
        name: &str,
        confirm: impl FnOnce() -> Result<(), E>,
    ) -> Result<Template, E> {
        let (store, name) = (store.clone(), name.to_owned());
        let ((sender, saved), (hold, held)) = (mpsc::sync_channel(1), mpsc::channel::<()>());
        let hub = self.0.hub.clone();
        self.0.hub.assign(Box::new(move |sandbox| {
            let saved = sandbox.save_aside(Some((&store, &name)));
            let _ = sender.send(hub.publish_held(sandbox.owned()).and(saved));
            let _ = held.recv();
            if hub.state().failure().is_some() {
                sandbox.owned().forgo_flush();
            }
        }));
        let template = saved.recv().unwrap_or_else(|_| Err(self.failure()))?;
        self.0.hub.settle();
        confirm()?;
        self.0.hub.end(None);
        drop(hold);
        self.end();
        Ok(template)
    }

    /// Does what [`Sandbox::fork`] does, with the effects of a [snapshot](Self::snapshot).
    pub fn fork(&self) -> Result<Sandbox> {
        self.on_driver(Sandbox::fork)
    }

    /// Destroys the sandbox, or gives it back to its pool, and waits for that. Calls to it then
    /// fail with [`Error::Ended`].
    pub fn end(&self) {
        self.0.end();
    }

    /// Whether it has neither been ended nor crashed.
    pub fn is_alive(&self) -> bool {
        self.0.hub.state().failure().is_none()
    }

    /// The CPU time that the guest has used, and the most RAM that it can have had in use, in bytes.
    pub fn usage(&self) -> (Duration, u64) {
        let state = self.0.hub.refreshed();
        (state.cpu_time, state.memory_extent)
    }

    /// What the guest is using now.
    pub fn present_use(&self) -> PresentUse {
        let state = self.0.hub.refreshed();
        PresentUse { cpu_time: state.cpu_time, memory: state.memory_used, disk: state.files_size }
    }

    fn on_driver<T: Send + 'static>(
        &self,
        task: impl FnOnce(&mut Sandbox) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (sender, result) = mpsc::sync_channel(1);
        // The caller is waiting, so the send cannot fail.
        self.0.hub.assign(Box::new(move |sandbox| drop(sender.send(task(sandbox)))));
        result.recv().unwrap_or_else(|_| Err(self.failure()))
    }

    fn failure(&self) -> Error {
        self.0.hub.state().failure().unwrap_or(Error::Ended)
    }
}

impl fmt::Debug for SharedSandbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let template = &self.0.profile.template;
        f.debug_struct("SharedSandbox").field("template", template).finish_non_exhaustive()
    }
}

impl Owner {
    fn end(&self) {
        self.hub.end(None);
        let driver = lock(&self.driver).take();
        // A tool that runs in place is on the driver's own thread.
        if let Some(driver) = driver.filter(|it| it.thread().id() != thread::current().id()) {
            // Its panic has been printed already.
            let _ = driver.join();
        }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.end();
    }
}
