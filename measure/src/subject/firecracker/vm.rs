//! One Firecracker process, driven through its API socket.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};
use std::{fs, thread};

use serde_json::{Value, json};

use crate::Failure;
use crate::error::{Attempt, excerpt};
use crate::process;
use crate::subject::{Child, read_some};

/// Where a restored VM's memory comes from.
#[derive(Clone, Copy, Debug)]
pub enum Backend<'a> {
    /// Firecracker maps this file.
    File(&'a Path),
    /// A page server listens at this socket.
    Uffd(&'a Path),
}

/// A running Firecracker, which is killed when this is dropped.
pub struct Firecracker {
    child: Child,
    socket: PathBuf,
    api: Option<UnixStream>,
}

impl Firecracker {
    /// Starts `program` with its socket in `folder`, and waits until it listens. Every wait for it
    /// must be over within `timeout` from now.
    pub fn start(program: &Path, folder: &Path, timeout: Duration) -> Result<Self, Failure> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let socket = folder.join(format!("{}.socket", COUNT.fetch_add(1, Ordering::Relaxed)));
        let mut command = process(program, "/usr/bin")?;
        // Its log would be mixed into the guest's console.
        command.args(["--log-path", "/dev/null", "--api-sock"]).arg(&socket);
        let mut vm = Self { child: Child::spawn(&mut command, timeout)?, socket, api: None };
        while vm.api.is_none() {
            vm.child.check_alive()?;
            thread::sleep(Duration::from_micros(50));
            vm.api = UnixStream::connect(&vm.socket).ok();
        }
        vm.api.iter().try_for_each(|api| api.set_read_timeout(Some(timeout)))?;
        Ok(vm)
    }

    /// Loads a snapshot, and resumes it.
    pub fn restore(&mut self, state: &Path, memory: Backend) -> Result<(), Failure> {
        let (kind, path) = match memory {
            Backend::File(path) => ("File", path),
            Backend::Uffd(path) => ("Uffd", path),
        };
        let request = json!({
            "snapshot_path": state.to_string_lossy(),
            "mem_backend": {"backend_type": kind, "backend_path": path.to_string_lossy()},
            "resume_vm": true,
        });
        self.ask("PUT /snapshot/load", &request)
    }

    /// Waits until the guest has printed `text`, and returns all that has been read of its console
    /// since the last call.
    pub fn await_text(&mut self, text: &str) -> Result<Vec<u8>, Failure> {
        self.child.await_text(text).map(|()| self.child.stdout())
    }

    pub(super) fn pause(&mut self) -> Attempt<()> {
        self.ask("PATCH /vm", &json!({"state": "Paused"}))
    }

    /// Returns when it had gone.
    pub(super) fn kill(&mut self) -> Attempt<Instant> {
        self.child.kill()
    }

    /// Firecracker writes each reply at once.
    pub(super) fn ask(&mut self, request: &str, body: &Value) -> Attempt<()> {
        let (body, mut reply) = (body.to_string(), [0; 4096]);
        let message = format!("{request} HTTP/1.1\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        let api = self.api.as_mut().expect("it connected as it started");
        api.write_all(message.as_bytes())?;
        let len = read_some(api, &mut reply)?;
        let reply = String::from_utf8_lossy(&reply[..len]);
        let fault = reply.split_once("\r\n\r\n").map_or("no reply", |(_, body)| body);
        match reply.starts_with("HTTP/1.1 204") {
            true => Ok(()),
            false => Err(Failure(format!("{request} failed: {}", excerpt(fault)))),
        }
    }
}

impl Drop for Firecracker {
    fn drop(&mut self) {
        let _ = self.kill();
        let _ = fs::remove_file(&self.socket);
    }
}
