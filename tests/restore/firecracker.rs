//! Under the real Firecracker that `$FIRECRACKER` names: the page server, and the benchmark's peers.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;
use thawbox_measure::firecracker::{Backend, Firecracker, save_printing_guest};

use crate::page_server::Server;
use crate::support::Home;

/// The guest has each of these in a page of its own, and prints them over and over.
const LINE: &str = "abcdefghijklmnopqrstuvwxyz";

pub fn program() -> Option<PathBuf> {
    std::env::var_os("FIRECRACKER").filter(|path| !path.is_empty()).map(Into::into)
}

pub fn a_real_vm_is_restored_twice() {
    let (program, folder) = (program().unwrap(), TempDir::new().unwrap());
    let folder = folder.path();
    let saved = save_printing_guest(&program, folder, LINE).unwrap();
    let restore = || {
        let mut vm = Firecracker::start(&program, folder, Duration::from_secs(60)).unwrap();
        vm.restore(&saved.state, Backend::Uffd(&folder.join("socket"))).unwrap();
        vm.await_text(LINE).unwrap();
        vm
    };
    let mut server = Server::start(folder, &[]);
    drop(restore());
    let [faults, prefetched, _] = server.counts();
    assert!(faults > LINE.len() as u64 && prefetched == 0, "{faults} faults");

    let mut second = restore();
    server.stop();
    let [fewer, prefetched, _] = server.counts();
    assert!(fewer < faults && prefetched > LINE.len() as u64 / 2, "{fewer} faults");
    // More than its pipe can have held from before.
    (0..8).for_each(|_| drop(second.await_text(LINE).unwrap()));
}

pub fn the_benchmark_restores_its_own_guest_and_a_users() {
    let folder = TempDir::new().unwrap();
    save_printing_guest(&program().unwrap(), folder.path(), LINE).unwrap();
    let options = "bench --parts starts --cache warm --modes pool --samples 2 --json out.json \
        --peers firecracker,firecracker-file,firecracker-page-server \
        --firecracker-snapshot state --firecracker-memory memory --firecracker-expect";
    let arguments = Vec::from_iter(options.split_whitespace().chain([LINE]));
    let mut bench = Home::shared().command(&arguments);
    bench.env("FIRECRACKER", std::path::absolute(program().unwrap()).unwrap());
    let output = bench.current_dir(&folder).output().unwrap();
    assert!(output.status.success(), "{output:?}");

    let results = std::fs::read(folder.path().join("out.json")).unwrap();
    let results: Value = serde_json::from_slice(&results).unwrap();
    assert_eq!(results["omitted"], Value::Array(Vec::new()));
    assert_eq!(results["series"].as_array().unwrap().len(), 4);
}
