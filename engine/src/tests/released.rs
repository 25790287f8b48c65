//! What a stored snapshot of a sandbox relies on. It carries its kernel, so a later release must
//! speak to that kernel as this one does: these values may change only with a new `abi::VERSION`
//! or `STATE_VERSION`, and the old ones must then still be served.

use abi::message::{self, Failure, Notice, Reply, Request, Role, Spawn, Status, TerminalSize};
use abi::{control, layout};

use super::{create, new_store};
use crate::vm::STATE_VERSION;
use crate::{Error, Sandbox, snapshotter};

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

#[test]
fn a_snapshot_from_a_newer_release_or_a_richer_cpu_is_refused() {
    let (_folder, store) = new_store();
    let mut sandbox = Sandbox::start(&create(&store, "parent")).unwrap();
    // The state begins with the two versions and the kernel's name. Then comes a word of features,
    // seven bits to a byte, of which no CPU has bit 16.
    let bit_16 = 3 + store.kernel.id.len() + 2;
    for (at, bit, reason) in [(1, 2, "newer release"), (bit_16, 4, "features that")] {
        let snapshot = sandbox.snapshot(&store, "live").unwrap().snapshot(false).clone();
        let mut state = snapshot.state().to_vec();
        state[at] |= bit;
        let folder = std::fs::read_dir(store.path().join("templates/live")).unwrap();
        let mut paths = folder.map(|entry| entry.unwrap().path());
        let path = paths.find(|path| path.extension() == Some("snap".as_ref())).unwrap();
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
