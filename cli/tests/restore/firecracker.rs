//! The page server under the real Firecracker that `$FIRECRACKER` names.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::page_server::Server;

const PAGE: usize = 4096;
const LOAD_ADDRESS: u64 = 0x20_0000;
/// The guest has each of these at the start of a page, and prints them over and over.
const LINE: &str = "abcdefghijklmnopqrstuvwxyz\n";
const CODE: &[&[u8]] = &[
    &[0xbe, 0x00, 0x10, 0x20, 0x00],       // line: mov esi, 0x201000
    &[0x66, 0xba, 0xf8, 0x03],             //       mov dx, 0x3f8
    &[0x8a, 0x06],                         // next: mov al, [rsi]
    &[0xee],                               //       out dx, al
    &[0x81, 0xc6, 0x00, 0x10, 0x00, 0x00], //       add esi, 0x1000
    &[0x3c, 0x0a],                         //       cmp al, '\n'
    &[0x75, 0xf3],                         //       jne next
    &[0xeb, 0xe8],                         //       jmp line
];

pub fn program() -> Option<PathBuf> {
    let named = std::env::var_os("FIRECRACKER").filter(|path| !path.is_empty());
    named.map(|path| std::path::absolute(path).unwrap())
}

pub fn a_real_vm_is_restored_twice() {
    let folder = TempDir::new().unwrap();
    let folder = folder.path();
    fs::write(folder.join("kernel"), kernel()).unwrap();
    let mut vm = Firecracker::start(folder, "original");
    vm.ask("PUT /machine-config", &json!({"vcpu_count": 1, "mem_size_mib": 32}));
    vm.ask("PUT /boot-source", &json!({"kernel_image_path": "kernel"}));
    vm.ask("PUT /actions", &json!({"action_type": "InstanceStart"}));
    vm.await_line();
    vm.ask("PATCH /vm", &json!({"state": "Paused"}));
    vm.ask("PUT /snapshot/create", &json!({"snapshot_path": "state", "mem_file_path": "memory"}));
    drop(vm);

    let restore = |name| {
        let mut vm = Firecracker::start(folder, name);
        let backend = json!({"backend_type": "Uffd", "backend_path": "socket"});
        let load = json!({"snapshot_path": "state", "mem_backend": backend, "resume_vm": true});
        vm.ask("PUT /snapshot/load", &load);
        vm.await_line();
        vm
    };
    let mut server = Server::start(folder, &[]);
    drop(restore("first"));
    let [faults, prefetched, _] = server.counts();
    assert!(faults > LINE.len() as u64 && prefetched == 0, "{faults} faults");

    let second = restore("second");
    server.stop();
    let [fewer, prefetched, _] = server.counts();
    assert!(fewer < faults && prefetched > LINE.len() as u64 / 2, "{fewer} faults");
    second.await_line();
}

/// An ELF file of one segment: a page of code, then the letters.
fn kernel() -> Vec<u8> {
    let (offset, size) = (PAGE as u64, ((1 + LINE.len()) * PAGE) as u64);
    let header = [
        b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec(),
        [2_u16, 62, 1, 0].map(u16::to_le_bytes).concat(),
        [LOAD_ADDRESS, 64, 0].map(u64::to_le_bytes).concat(),
        [0_u16, 0, 64, 56, 1, 64, 0, 0].map(u16::to_le_bytes).concat(),
        [1_u32, 7].map(u32::to_le_bytes).concat(),
        [offset, LOAD_ADDRESS, LOAD_ADDRESS, size, size, offset].map(u64::to_le_bytes).concat(),
    ];
    let pages = [header.concat(), CODE.concat()].into_iter().chain(LINE.bytes().map(|it| vec![it]));
    pages.flat_map(|page| page.into_iter().chain([0; PAGE]).take(PAGE)).collect()
}

struct Firecracker {
    process: Child,
    api: UnixStream,
    console: PathBuf,
}

impl Firecracker {
    fn start(folder: &Path, name: &str) -> Self {
        let console = folder.join(format!("{name}.console"));
        let mut command = Command::new(program().unwrap());
        command.args(["--api-sock", name]).current_dir(folder).stdin(Stdio::null());
        let process = command.stdout(File::create(&console).unwrap()).spawn().unwrap();
        Self { process, api: soon(|| UnixStream::connect(folder.join(name)).ok()), console }
    }

    fn ask(&mut self, request: &str, body: &Value) {
        let (body, mut reply) = (body.to_string(), [0; 4096]);
        let message = format!("{request} HTTP/1.1\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        self.api.write_all(message.as_bytes()).unwrap();
        let len = self.api.read(&mut reply).unwrap();
        let reply = String::from_utf8_lossy(&reply[..len]);
        assert!(reply.starts_with("HTTP/1.1 204"), "{request}: {reply}");
    }

    /// Waits for the guest to print its line once more.
    fn await_line(&self) {
        let count =
            || String::from_utf8_lossy(&fs::read(&self.console).unwrap()).matches(LINE).count();
        let before = count();
        soon(|| (count() > before).then_some(()));
    }
}

impl Drop for Firecracker {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

#[track_caller]
fn soon<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let after_a_pause = |_| {
        thread::sleep(Duration::from_millis(10));
        attempt()
    };
    (0..3000).find_map(after_a_pause).expect("Firecracker gets there in time")
}
