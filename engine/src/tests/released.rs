//! What a stored snapshot of a sandbox relies on. It carries its kernel, so a later release must
//! speak to that kernel as this one does: these values may change only with a new `abi::VERSION`
//! or `STATE_VERSION`, and the old ones must then still be served.

use std::io::{self, Write};
use std::net::TcpStream;

use abi::message::{self, Failure, Notice, Reply, Request, Role, Spawn, Status, TerminalSize};
use abi::{control, layout};

use super::{create, new_store};
use crate::tools::Diversion;
use crate::{
    Command, Error, Outcome, PortMapping, Sandbox, Store, Tools, Volume, VolumeMode, snapshotter,
};
use thawbox_vm::{STATE_VERSION, State};

fn hex(message: &impl serde::Serialize) -> String {
    message::encode(message).iter().map(|byte| format!("{byte:02x}")).collect()
}

#[test]
fn the_messages_of_version_1_keep_their_bytes() {
    assert_eq!((abi::VERSION, STATE_VERSION), (1, 1));
    let size = TerminalSize { rows: 24, columns: 80 };
    let spawn = Spawn {
        argv: vec![b"a".into()],
        env: vec![b"b".into()],
        workdir: b"/".into(),
        uid: 1,
        gid: 2,
        stdin: 3,
        stdout: 4,
        stderr: 5,
        terminal: Some(size),
        trace: Some(6),
        role: Role::Runtime { orders: b"c".into(), may_be_warm: true },
    };
    for (request, bytes) in [
        (Request::Spawn(spawn), "00010161010162012f0102030405011850010602016301"),
        (Request::Signal { job: 1, signal: 9 }, "010109"),
        (Request::Resize { job: 1, size }, "02011850"),
        (Request::Import { path: b"/".into(), stream: 7 }, "03012f07"),
        (Request::Export { path: b"/".into(), changes_only: true, stream: 7 }, "04012f0107"),
        (Request::Quiesce, "05"),
    ] {
        assert_eq!(hex(&request), bytes);
    }
    for (notice, bytes) in [
        (Notice::Exited { status: Status::Signal(9), peak_memory: 300 }, "000109ac02"),
        (Notice::OutOfMemory { name: b"a".into(), pid: 2 }, "01016102"),
        (Notice::UnknownSyscall { number: 3 }, "0203"),
    ] {
        assert_eq!(hex(&notice), bytes);
    }
    let failure = Failure::File { path: b"/".into(), errno: 2 };
    assert_eq!([hex(&Reply::Ok(())), hex(&Reply::Err(failure))], ["00", "0105012f02"]);
}

#[test]
fn the_layout_of_version_1_stays() {
    let in_ram = [layout::CONTROL, layout::GDT, layout::IDT, layout::RINGS, layout::KERNEL];
    let offsets = in_ram.map(|address| address - layout::RAM);
    assert_eq!(offsets, [0x4_0000, 0x4_1000, 0x4_1100, 0x4_2000, 0x8_2000]);
    assert_eq!([layout::DOORBELL, layout::IMAGE, layout::RAM], [2 << 20, 4 << 30, 32 << 30]);
    let fields = [control!(to_host), control!(ram_limit), control!(entropy), control!(text)];
    assert_eq!(fields.map(|address| address - layout::CONTROL), [48, 72, 136, 424]);
}

/// The templates `plain` and `live`, as the first release stored them.
fn store_of_version_1() -> (tempfile::TempDir, Store) {
    let folder = tempfile::tempdir().unwrap();
    let archive = concat!(env!("CARGO_MANIFEST_DIR"), "/golden/store-v1.tar.gz");
    let mut tar = std::process::Command::new("tar");
    assert!(tar.args(["-xzf", archive]).current_dir(&folder).status().unwrap().success());
    let store = Store::at(folder.path());
    (folder, store)
}

fn read(sandbox: &mut Sandbox, path: &str) -> String {
    String::from_utf8(sandbox.read(path, 1024).unwrap()).unwrap()
}

#[test]
fn a_store_of_version_1_opens_whole() {
    let (_folder, store) = store_of_version_1();
    for name in ["live", "plain"] {
        assert_eq!(store.verify(name).unwrap(), []);
        let stored = std::fs::read(store.path().join(format!("templates/{name}/manifest.json")));
        let stored: serde_json::Value = serde_json::from_slice(&stored.unwrap()).unwrap();
        let settings = serde_json::to_value(store.info(name).unwrap().settings).unwrap();
        for (key, value) in stored["settings"].as_object().unwrap() {
            assert_eq!(&settings[key], value, "{key}");
        }
    }
    let mut sandbox = Sandbox::start(&store.open("plain", &mut |_| {}).unwrap()).unwrap();
    assert_eq!(read(&mut sandbox, "/etc/motd"), "from the image\n");
    assert_eq!(read(&mut sandbox, "/extra"), "from a layer\n");
}

fn start_first_kernel(store: &Store) -> Sandbox {
    // Its guest uses nothing that a CPU of the last ten years lacks.
    let path = snapshot_of(store, "live");
    let stored = snapshotter::Snapshot::open(&path).unwrap();
    let state = State::decode_for_any_cpu(stored.state()).unwrap();
    assert_eq!(state.encode(), stored.state());
    let state = state.made_here().unwrap().encode();
    snapshotter::Draft::new(stored.len()).parent(&stored).state(&state).finish(path).unwrap();
    Sandbox::start(&store.open("live", &mut |_| {}).unwrap()).unwrap()
}

#[test]
fn the_first_kernel_takes_published_ports_and_diverts_none() {
    let (_folder, store) = store_of_version_1();
    let (mut sandbox, mut tools) = (start_first_kernel(&store), Tools::new());
    let fallback_env = vec![("no_proxy".into(), "older".into())];
    tools.env("no_proxy", "newer").divert(Diversion { proxy: 7, addresses: vec![], fallback_env });
    tools.listen(7, |mut connection, _| connection.write_all(b"hello").unwrap());
    sandbox.grant(&tools).unwrap();
    assert_eq!(sandbox.grant.as_ref().unwrap().env()[0].1, "older");

    let address = sandbox.publish(PortMapping::new(0, 7)).unwrap();
    let _running = sandbox.share().unwrap();
    assert_eq!(io::read_to_string(TcpStream::connect(address).unwrap()).unwrap(), "hello");
}

#[test]
fn the_first_kernel_gets_a_file_on_demand_at_once() {
    let (_folder, store) = store_of_version_1();
    let mut sandbox = start_first_kernel(&store);
    sandbox.grant(Tools::new().file_on_demand("/dev/shm/given", || "whole".into())).unwrap();
    assert_eq!(read(&mut sandbox, "/dev/shm/given"), "whole");
}

#[test]
fn the_kernel_of_the_first_release_is_still_served() {
    let (_folder, store) = store_of_version_1();
    let mut sandbox = start_first_kernel(&store);
    let report = sandbox.run(Command::new("call-tool").arg("--help").stats(true)).unwrap();
    assert!(report.outcome == Outcome::Exited(0) && report.stdout.starts_with(b"Usage"));
    assert!(report.stats.is_none() && sandbox.page_owners(&[0]).unwrap().is_empty());
    sandbox.write("/d/new", "new").unwrap();
    let mut copy = sandbox.fork().unwrap();
    assert_eq!([read(&mut copy, "/note"), read(&mut copy, "/d/new")], ["from memory\n", "new"]);

    let volume = Volume::open(store.path(), "/data", VolumeMode::ReadOnly).unwrap();
    let mounting = store.open("live", &mut |_| {}).unwrap().with_volumes([volume]).unwrap();
    let refusal = Sandbox::start(&mounting).unwrap().run(&Command::new("call-tool")).unwrap_err();
    assert!(refusal.to_string().contains("older release, which cannot mount"), "{refusal}");
}

#[test]
fn the_first_kernel_watches_nothing_and_hands_its_files_to_todays() {
    let (_folder, store) = store_of_version_1();
    let (mut old, marks) = (start_first_kernel(&store), [(b"user.a".into(), vec![1])].into());
    assert!(old.watch("/", true).unwrap().is_none() && !old.knows_attributes().unwrap());
    assert!(!old.replace_attributes("/note", b"user.", &marks).unwrap());
    old.keep_boot_id().unwrap();
    old.remove("/etc/motd").unwrap();

    let mut new = old.reboot().unwrap();
    assert_eq!(read(&mut new, "/note"), "from memory\n");
    assert!(new.try_stat("/etc/motd", false).unwrap().is_none());
    assert!(new.watch("/", true).unwrap().is_some());
}

fn snapshot_of(store: &Store, name: &str) -> std::path::PathBuf {
    let folder = std::fs::read_dir(store.path().join("templates").join(name)).unwrap();
    let mut paths = folder.map(|entry| entry.unwrap().path());
    paths.find(|path| path.extension() == Some("snap".as_ref())).unwrap()
}

#[test]
fn a_snapshot_from_a_newer_release_or_a_richer_cpu_is_refused() {
    let (_folder, store) = new_store();
    let mut sandbox = Sandbox::start(&create(&store, "parent")).unwrap();
    for reason in ["newer release", "features that"] {
        let snapshot = sandbox.snapshot(&store, "live").unwrap().snapshot(false).clone();
        let state = State::decode_for_any_cpu(snapshot.state()).unwrap();
        let mut state = state.with_unknown_feature().encode();
        // The state begins with the two versions.
        state[1] |= if reason == "newer release" { 2 } else { 0 };
        let path = snapshot_of(&store, "live");
        snapshotter::Draft::new(snapshot.len())
            .parent(&snapshot)
            .state(&state)
            .finish(path)
            .unwrap();
        let error = store.open("live", &mut |_| {}).unwrap_err();
        assert!(matches!(error, Error::ForeignSnapshot { .. }), "{error}");
        assert!(error.to_string().contains(reason), "{error}");
    }
}
