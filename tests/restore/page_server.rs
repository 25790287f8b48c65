//! `thawbox page-server`, and clients that speak Firecracker's protocol.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::support::{Finished, Home, expect, wait};

const CLIENT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/restore/client.py");
const SERVE: [&str; 5] = ["page-server", "--socket", "socket", "--memory", "memory"];

/// Serves the file `memory` at `socket`, in one folder. It is killed if it is dropped.
pub struct Server(Child);

impl Server {
    pub fn start(folder: &Path, options: &[&str]) -> Self {
        let mut command = Home::empty().command(&[&SERVE, options].concat());
        let mut server = Self(command.current_dir(folder).spawn().unwrap());
        server.says("listening at socket\n");
        server
    }

    pub fn says(&mut self, text: &str) {
        expect(self.0.stderr.as_mut().unwrap(), text);
    }

    /// The next VM's faults, pages prefetched and pages removed.
    pub fn counts(&mut self) -> [u64; 3] {
        let mut line = String::new();
        BufReader::with_capacity(1, self.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        ["faults=", "pages_prefetched=", "pages_removed="].map(|name| {
            let count = line.split_whitespace().find_map(|field| field.strip_prefix(name));
            count.unwrap_or_else(|| panic!("{name} in {line:?}")).parse().unwrap()
        })
    }

    pub fn stop(&mut self) {
        kill_process(Pid::from_child(&self.0), Signal::TERM).unwrap();
        assert!(self.0.wait().unwrap().success());
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// A folder with a memory of 2048 pages, of which each fifth is zero.
fn folder() -> TempDir {
    let word = |page: u32| if page % 5 == 4 { 0 } else { page + 1 };
    let memory = Vec::from_iter((0..2048).map(|page| word(page).to_le_bytes().repeat(1024)));
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("memory"), memory.concat()).unwrap();
    folder
}

fn client(folder: &TempDir, steps: &[&str]) -> Child {
    // A client that the server fails would otherwise wait for ever.
    let mut command = Home::empty().program("timeout");
    command.args(["-sKILL", "60", "/usr/bin/python3", CLIENT, "socket", "memory"]).args(steps);
    command.current_dir(folder).stdin(Stdio::piped()).spawn().unwrap()
}

fn paused(folder: &TempDir, steps: &[&str]) -> Child {
    let mut client = client(folder, steps);
    expect(client.stdout.as_mut().unwrap(), "paused\n");
    client
}

#[track_caller]
fn assert_killed(Finished(output): Finished) {
    assert_eq!(output.status.signal(), Some(libc::SIGKILL), "{output:?}");
}

pub fn the_first_vm_records_and_later_ones_prefetch() {
    let (folder, keep) = (folder(), ["--working-set", "pages"]);
    let mut server = Server::start(folder.path(), &keep);
    wait(client(&folder, &["connect"])).stdout();
    assert_eq!(server.counts(), [0, 0, 0]);
    wait(client(&folder, &["connect", "read 1500 7 8 7", "remove 9", "read 9"])).stdout();
    assert_eq!(server.counts(), [4, 0, 1]);
    assert_eq!(fs::read_to_string(folder.path().join("pages")).unwrap(), "1500\n7\n8\n");

    for _ in 0..2 {
        wait(client(&folder, &["connect", "await_pages 1500 7 8", "read 7 8 1500 20"])).stdout();
        assert_eq!(server.counts(), [1, 3, 0]);
        server.stop();
        server = Server::start(folder.path(), &keep);
    }
}

pub fn a_recording_ends_while_its_vm_runs() {
    let folder = folder();
    let mut server = Server::start(folder.path(), &["--record-for", "1s"]);
    let first = paused(&folder, &["connect", "read 3 1030", "pause", "read"]);
    server.says("recorded a working set of 2 pages");
    wait(client(&folder, &["connect", "await_pages 3 1030", "read 3 1030"])).stdout();
    assert_eq!(server.counts(), [0, 2, 0]);
    wait(first).stdout();
}

pub fn many_vms_remove_pages_while_they_fault() {
    let folder = folder();
    let all = String::from_iter((0..2048).rev().map(|page| format!("{page}\n")));
    fs::write(folder.path().join("pages"), all).unwrap();
    for options in [&[][..], &["--working-set", "pages"]] {
        let mut server = Server::start(folder.path(), options);
        let storm = |seed| client(&folder, &["connect", &format!("storm {seed}0"), "read"]);
        for client in Vec::from_iter((0..6).map(storm)) {
            wait(client).stdout();
            assert!(server.counts()[2] > 100);
        }
    }
}

pub fn huge_pages_and_older_handshakes_work() {
    let folder = folder();
    for (connect, faults) in
        [("connect page_size 2097152", 5), ("connect page_size_kib 4096", 2560)]
    {
        let mut server = Server::start(folder.path(), &[]);
        let steps = [connect, "hang_up", "read", "remove 512 512", "read"];
        wait(client(&folder, &steps)).stdout();
        assert_eq!(server.counts(), [faults, 0, 512]);
    }
}

pub fn a_bad_handshake_harms_no_other_vm() {
    let folder = folder();
    let mut server = Server::start(folder.path(), &[]);
    let bystander = paused(&folder, &["connect", "read 1", "pause", "read"]);
    let connect = || UnixStream::connect(folder.path().join("socket")).unwrap();
    let _silent = connect();
    for (text, complaint) in [
        ("hello", "expected value"),
        ("[{", "EOF"),
        ("[{}]", "missing field"),
        ("[]", "no userfaultfd"),
    ] {
        connect().write_all(text.as_bytes()).unwrap();
        server.says(complaint);
    }
    for (step, complaint) in [
        ("connect page_size 4", "page size"),
        ("connect page_size 4096 4096", "more than the memory"),
    ] {
        assert_killed(wait(client(&folder, &[step, "read"])));
        server.says(complaint);
    }
    wait(bystander).stdout();
}

pub fn a_failed_read_kills_the_vm() {
    let folder = folder();
    let mut server = Server::start(folder.path(), &[]);
    let [near, far] =
        ["read 2", "read 2000"].map(|last| paused(&folder, &["connect", "read 1", "pause", last]));
    let memory = File::options().write(true).open(folder.path().join("memory")).unwrap();
    memory.set_len(1 << 20).unwrap();
    assert_killed(wait(far));
    server.says("cannot read memory: it has been truncated");
    wait(near).stdout();
}

pub fn vms_outlive_a_server_that_is_stopped() {
    let folder = folder();
    let mut server = Server::start(folder.path(), &[]);
    let steps = ["connect", "write 1", "remove 2", "pause", "read", "remove 3", "read"];
    let (idle, busy) = (paused(&folder, &steps), ["connect", "read 0", "pause", "storm 1", "read"]);
    let mut busy = paused(&folder, &busy);
    drop(busy.stdin.take());
    server.stop();
    assert!(!folder.path().join("socket").exists());
    for client in [idle, busy] {
        wait(client).stdout();
    }
}

pub fn only_a_dead_socket_is_replaced() {
    let folder = folder();
    let socket = folder.path().join("socket");
    let permissions = || socket.metadata().unwrap().permissions().mode() & 0o777;
    let another = || Home::empty().thawbox_in(&folder, &SERVE);
    let server = Server::start(folder.path(), &[]);
    another().complains(125, &["another server"]);
    drop(server);
    assert_eq!(permissions(), 0o600);

    let mut server = Server::start(folder.path(), &["--socket-mode", "660"]);
    assert_eq!(permissions(), 0o660);
    server.stop();
    fs::write(&socket, "precious").unwrap();
    another().complains(125, &["not a socket"]);
    assert_eq!(fs::read(&socket).unwrap(), b"precious");
}

pub fn bad_files_are_named() {
    let folder = folder();
    let serve = |more: &[&str]| Home::empty().thawbox_in(&folder, &[&SERVE, more].concat());
    fs::write(folder.path().join("pages"), "1\n2048\n").unwrap();
    serve(&["--working-set", "pages"]).complains(125, &["pages", "line 2"]);
    serve(&["--working-set", "missing/pages"]).complains(125, &["missing/pages"]);
    serve(&["--socket-mode", "9"]).status(2);
    fs::write(folder.path().join("memory"), "short").unwrap();
    serve(&[]).complains(125, &["whole pages"]);
    fs::remove_file(folder.path().join("memory")).unwrap();
    serve(&[]).complains(125, &["cannot open memory"]);
    assert!(!folder.path().join("socket").exists());
}
