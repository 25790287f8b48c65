//! Servers that a test starts on loopback.

use std::io::{Read, Seek};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

/// An address on loopback that nothing listens on.
pub fn free_address() -> String {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}

/// It is stopped when it is dropped.
pub struct Daemon {
    child: Child,
    output: std::fs::File,
}

impl Daemon {
    /// Returns once `command` listens on `address`.
    pub fn start(command: &mut Command, address: &str) -> Self {
        let output = tempfile::tempfile().unwrap();
        let sink = || output.try_clone().unwrap();
        let child = command.stdin(Stdio::null()).stdout(sink()).stderr(sink()).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        let (mut daemon, deadline) =
            (Self { child, output }, Instant::now() + Duration::from_secs(120));
        while TcpStream::connect(address).is_err() {
            let is_starting = daemon.child.try_wait().unwrap().is_none();
            assert!(is_starting && Instant::now() < deadline, "{command:?}: {}", daemon.output());
            thread::sleep(Duration::from_millis(10));
        }
        daemon
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// All that it has printed.
    pub fn output(&self) -> String {
        // Opened anew, the file has a cursor that the daemon does not share.
        let path = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&self.output));
        let (mut file, mut bytes) = (std::fs::File::open(path).unwrap(), Vec::new());
        file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
        String::from_utf8_lossy(&bytes).into()
    }

    pub fn signal(&mut self, signal: Signal) {
        if self.child.try_wait().unwrap().is_none() {
            kill_process(Pid::from_child(&self.child), signal).unwrap();
        }
    }

    pub fn wait(&mut self) -> Option<i32> {
        self.child.wait().unwrap().code()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("a server printed:\n{:.4000}", self.output());
        }
        // Asked first, so that it can stop its own children.
        self.signal(Signal::INT);
        let deadline = Instant::now() + Duration::from_secs(3);
        while self.child.try_wait().unwrap().is_none() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(10));
        }
        self.signal(Signal::KILL);
        self.wait();
    }
}
