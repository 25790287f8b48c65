//! When a sandbox sees what the host changes.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use thawbox::{Session, VolumeMode};

use crate::{Folder, sh};

/// Runs `script` in the guest, and `change` on the host once that has made the file `ready`.
fn meanwhile(folder: &Folder, guest: &mut Session, script: &str, change: &str) -> String {
    thread::scope(|scope| {
        let wait = "for it in $(seq 3000); do [ -e ready ] && break; sleep 0.01; done";
        scope.spawn(move || folder.sh(&format!("{wait}; {change}")));
        sh(guest, script)
    })
}

#[test]
fn each_command_sees_the_host_as_it_is() {
    for mode in VolumeMode::ALL {
        let folder = Folder::with("mkdir d; echo aaa > same; echo b > d/gone; ln -s same link");
        let mut sandbox = folder.start(mode);
        let look = "find . -mindepth 1 | sort | xargs; cat link same";
        assert_eq!(sh(&mut sandbox, look), "./d ./d/gone ./link ./same\naaa\naaa");
        folder.sh("echo bbb > same; rm -r d; echo file > d; ln -sf d link");
        assert_eq!(sh(&mut sandbox, look), "./d ./link ./same\nfile\nbbb");
        folder.sh("echo longer > same");
        assert_eq!(sandbox.read("same", 99).unwrap(), b"longer\n");
    }
}

#[test]
fn an_overlays_changes_outlast_the_hosts() {
    let folder =
        Folder::with("mkdir d; echo a > d/a; echo b > d/b; echo c > d/c; echo m > m; echo x > x");
    let mut sandbox = folder.start(VolumeMode::Overlay);
    sh(&mut sandbox, "echo more >> d/a; rm d/b; echo n > d/n; mv m moved; chmod +x x");
    folder.sh("rm -r d m x; mkdir d; for it in a b c e; do echo host > d/$it; done");
    assert_eq!(
        sh(&mut sandbox, "ls d | xargs; cat d/* moved x | xargs"),
        "a c e n\na more host host n m x"
    );
}

#[test]
fn an_overlay_keeps_the_hosts_hard_links_together() {
    let folder = Folder::with("echo old > a; ln a b; ln a c");
    let mut sandbox = folder.start(VolumeMode::Overlay);
    sh(&mut sandbox, "rm c; echo new > a; rm a");
    assert_eq!(sh(&mut sandbox.fork().unwrap(), "cat b; stat -c %h b"), "new\n1");
}

#[test]
fn a_command_that_goes_on_sees_changes_too() {
    let folder = Folder::with("echo first > log");
    let script = "exec 3< log; read -u 3; test ! -e new; touch ready
        until read -u 3 line; do sleep 0.05; done; until [ -e new ]; do sleep 0.05; done; echo $line";
    let mut sandbox = folder.start(VolumeMode::ReadWrite);
    assert_eq!(meanwhile(&folder, &mut sandbox, script, "echo second >> log; touch new"), "second");
}

#[test]
fn inotify_tells_of_the_hosts_changes_and_only_once_of_its_own() {
    let folder = Folder::with("echo old | tee edited replaced removed");
    let script = r#"python3 -c '
import ctypes, os, struct
libc, kinds, seen = ctypes.CDLL(None), {8: "written", 0x80: "moved", 0x200: "deleted"}, []
fd = libc.inotify_init()
libc.inotify_add_watch(fd, b".", sum(kinds))
open("ready", "w").close()
while len(seen) < 5:
    events = os.read(fd, 4096)
    while events:
        _, mask, _, size = struct.unpack_from("iIII", events)
        name, events = events[16:16 + size].rstrip(b"\0").decode(), events[16 + size:]
        seen += [f"{name} {kinds[mask]}"] * (name != "draft")
print(*sorted(seen), sep=", ")
print(open("edited").read() + open("replaced").read())'"#;
    let change = "echo new 1<> edited; echo new > draft; mv draft replaced; rm removed; touch made";
    let seen = meanwhile(&folder, &mut folder.start(VolumeMode::ReadWrite), script, change);
    let events = "edited written, made written, ready written, removed deleted, replaced moved";
    assert_eq!(seen, format!("{events}\nnew\nnew"));
}

#[test]
fn a_file_that_the_host_keeps_replacing_is_always_read_whole() {
    let (folder, is_over) = (Folder::with("printf 1 > file"), AtomicBool::new(false));
    let script = r#"python3 -c '
seen = set()
while len(seen) < 40:
    with open("file", "rb") as file: data = file.read()
    assert data == b"1" or data == data[:1] * data[0] * 1000, (len(data), set(data))
    seen.add(data[0])'"#;
    let mut sandbox = folder.start(VolumeMode::ReadOnly);
    thread::scope(|scope| {
        scope.spawn(|| {
            for byte in
                (70..200).cycle().take(100_000).take_while(|_| !is_over.load(Ordering::Relaxed))
            {
                fs::write(folder.path("draft"), vec![byte; usize::from(byte) * 1000]).unwrap();
                fs::rename(folder.path("draft"), folder.path("file")).unwrap();
                thread::sleep(std::time::Duration::from_millis(1));
            }
        });
        let report = sandbox.run(thawbox::Command::new("sh").args(["-c", script]));
        is_over.store(true, Ordering::Relaxed);
        assert_eq!(String::from_utf8_lossy(&report.unwrap().stderr), "");
    });
}

#[test]
fn a_mapping_stores_only_the_pages_that_it_has_written() {
    let folder = Folder::with("head -c 8192 /dev/zero | tr '\\0' a > file");
    let script = "python3 -c '
import mmap, os, time
file = mmap.mmap(os.open(\"file\", os.O_RDWR), 0)
file[0] = file[4096] + 1
open(\"ready\", \"w\").close()
while not os.path.exists(\"done\"): time.sleep(0.05)'";
    let change = "printf H | dd of=file bs=1 seek=4096 conv=notrunc status=none; touch done";
    meanwhile(&folder, &mut folder.start(VolumeMode::ReadWrite), script, change);
    assert_eq!(folder.read("file").replace('a', ""), "bH");
}

#[test]
fn two_sandboxes_append_to_one_log_and_lose_nothing() {
    let folder = Folder::with("touch log");
    thread::scope(|scope| {
        for _ in 0..2 {
            let mut sandbox = folder.start(VolumeMode::ReadWrite);
            scope.spawn(move || sh(&mut sandbox, "for it in {1..2000}; do echo line; done >> log"));
        }
    });
    assert_eq!(folder.read("log"), "line\n".repeat(4000));
}
