//! Volumes across snapshots, forks and rewinds.

use std::fs;

use thawbox::{Options, Pool, PoolOptions, Sandbox, Transfer, Volume, VolumeMode, Workers};

use crate::support::{Home, THAWBOX, default, store};
use crate::{Folder, sh};

/// Has a file open, another mapped and its working directory in the volume, and evaluates what it is asked.
const SERVE: &str = r#"mkfifo /tmp/ask /tmp/answer; cd sub; python3 -c '
import mmap, os
log, mapped = os.open("log", os.O_RDWR | os.O_APPEND), mmap.mmap(os.open("mapped", os.O_RDWR), 0)
while True:
    try: answer = eval(open("/tmp/ask").read())
    except OSError as error: answer = error.strerror
    with open("/tmp/answer", "w") as pipe: print(answer, file=pipe)
' >/dev/null 2>&1 &"#;
const FILES: &str = "mkdir sub; printf a > sub/log; printf %s ---- > sub/mapped";

fn ask(sandbox: &mut Sandbox, code: &str) -> String {
    sh(sandbox, &format!("echo '{code}' > /tmp/ask; cat /tmp/answer"))
}

#[test]
fn a_resumed_sandbox_goes_on_with_its_volume_and_fails_cleanly_without() {
    let folder = Folder::with(FILES);
    let mut first = folder.start(VolumeMode::ReadWrite);
    sh(&mut first, SERVE);
    assert_eq!(ask(&mut first, r#"os.write(log, b"b"), mapped.write(b"1")"#), "(1, 1)");
    let paused = first.snapshot(&store(), "paused").unwrap();
    drop(first);
    assert!(paused.volumes().is_empty());
    folder.sh("printf c >> sub/log");

    let mut bare = Sandbox::start(&paused).unwrap();
    for code in ["os.pread(log, 9, 0)", r#"os.write(log, b"x")"#, "os.listdir()"] {
        assert_eq!(ask(&mut bare, code), "Stale file handle");
    }
    assert_eq!(sh(&mut bare, "touch own; ls"), "own");

    let in_worker = paused.in_workers(&Workers::new(THAWBOX));
    let mut resumed = Sandbox::start(&folder.mount_in(&in_worker, VolumeMode::ReadWrite)).unwrap();
    let code = r#"os.write(log, b"d"), mapped.write(b"2"), mapped[:], open("log").read()"#;
    assert_eq!(ask(&mut resumed, code), "(1, 1, b'12--', 'abcd')");
    assert_eq!(folder.sh("cat sub/log sub/mapped; ls"), "abcd12--sub");
}

#[test]
fn a_fork_shares_a_volume_for_writing_and_has_its_own_overlay() {
    for (mode, in_parent) in [(VolumeMode::ReadWrite, "apc"), (VolumeMode::Overlay, "ap")] {
        let folder = Folder::with(FILES);
        let mut parent = folder.start(mode);
        sh(&mut parent, SERVE);
        ask(&mut parent, r#"os.write(log, b"p")"#);
        let mut child = parent.fork().unwrap();
        assert_eq!(ask(&mut child, r#"os.write(log, b"c"), os.pread(log, 9, 0)"#), "(1, b'apc')");
        assert_eq!(sh(&mut parent, "cat sub/log"), in_parent);
    }
}

#[test]
fn a_stored_template_holds_nothing_of_a_volume() {
    // No command line has the marker whole.
    let folder = Folder::with(
        "mkdir p; cd p; m=only-; m=${m}on-the-host; yes $m | head -c 3M > large; echo $m > small
        for it in $(seq 300); do ln -s $m-target $m-$it; done",
    );
    let holds_marker = |script: &str, name: &str| {
        folder.run(&format!("-v p:/data --snapshot {name}"), script).stdout();
        let files = Home::shared().files(name, "snap");
        files.iter().any(|it| fs::read(it).unwrap().windows(16).any(|it| it == b"only-on-the-host"))
    };
    assert!(holds_marker("cp /data/small .", "with-a-copy"));
    let look = "ls -l /data; cat /data/small; grep -c x /data/large || tail -c 99999 /data/large";
    assert!(!holds_marker(look, "without"));
    assert_eq!(
        folder.run("-T without", "ls -A /data; grep -c volume /proc/mounts || :").stdout(),
        "0\n"
    );
}

#[test]
fn a_pool_mounts_again_after_each_rewind_and_forgets_the_last_run() {
    for options in [PoolOptions::default(), PoolOptions::default().worker(THAWBOX)] {
        let folder = Folder::with("mkdir in out");
        let volumes = [
            Volume::open(folder.path("in"), "in", VolumeMode::Overlay).unwrap(),
            Volume::open(folder.path("out"), "out", VolumeMode::ReadWrite).unwrap().limit(1 << 20),
        ];
        let pool = Pool::new(&default().with_volumes(volumes).unwrap(), options.size(1)).unwrap();
        for round in 0..3 {
            folder.sh(&format!("echo {round} > in/round"));
            let script =
                "cat in/*; echo left > in/own; head -c 900K /dev/zero > out/$(cat in/round)";
            assert_eq!(sh(&mut pool.start(Options::default()).unwrap(), script), round.to_string());
        }
        assert_eq!((pool.stats().started, folder.sh("ls out | xargs").as_str()), (1, "0 1 2"));
    }
}

#[test]
fn a_shared_sandbox_writes_out_its_mappings_at_a_snapshot_and_at_its_end() {
    let folder = Folder::with(FILES);
    let shared = folder.start(VolumeMode::ReadWrite).share().unwrap();
    let script = "python3 -c '
import mmap, os, time
mapped = mmap.mmap(os.open(\"sub/mapped\", os.O_RDWR), 0)
for step in \"12\":
    while not os.path.exists(\"/tmp/go\" + step): time.sleep(0.01)
    mapped.write(step.encode())
    os.mkdir(\"/tmp/done\" + step)
time.sleep(999)' >/dev/null 2>&1 &";
    sh(&mut shared.open(), script);
    let step = |number: u8| {
        shared.open().write(format!("/tmp/go{number}"), "").unwrap();
        while shared.open().try_stat(format!("/tmp/done{number}"), true).unwrap().is_none() {}
    };
    step(1);
    drop(shared.fork().unwrap());
    assert_eq!(folder.read("sub/mapped"), "1---");
    step(2);
    shared.end();
    assert_eq!(folder.read("sub/mapped"), "12--");
}

#[test]
fn the_library_reads_writes_and_lists_what_an_overlay_has_changed() {
    let folder = Folder::with(FILES);
    let mut writer = folder.start(VolumeMode::ReadWrite);
    writer.write("sub/log", "replaced").unwrap();
    writer.write("new/file", vec![b'x'; 1 << 20]).unwrap();
    writer.rename("new/file", "moved").unwrap();
    writer.remove("new").unwrap();
    assert_eq!(folder.sh("cat sub/log; wc -c < moved; ls | xargs"), "replaced1048576\nmoved sub");
    assert!(folder.start(VolumeMode::ReadOnly).write("sub/log", "refused").is_err());

    let (mut overlay, mut changed) = (folder.start(VolumeMode::Overlay), Vec::new());
    sh(&mut overlay, "cat sub/*; rm moved; echo more >> sub/log");
    let note = |entry: &thawbox::Entry, _: &mut dyn std::io::Read| {
        changed.push(String::from_utf8_lossy(&entry.path).into_owned());
        Ok(())
    };
    overlay.export(".", Transfer::default().changes_only(), note).unwrap();
    assert_eq!(changed, ["", "moved", "sub", "sub/log"]);
}
