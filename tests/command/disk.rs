//! Files that are larger than the sandbox's memory.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Child;

use crate::support::{Home, THAWBOX, expect, finish, run, skips_without_namespaces};

/// Writes so many MiB that differ, and checks them by `read` and through a mapping.
const WRITE_READ_MAP: &str = "
import mmap, sys, zlib
written = read = 0
with open('big', 'w+b') as file:
    for number in range(int(sys.argv[1])):
        block = number.to_bytes(8, 'little') * (1 << 17)
        written = zlib.crc32(block, written)
        file.write(block)
    file.seek(0)
    while block := file.read(100_000):
        read = zlib.crc32(block, read)
    mapped = zlib.crc32(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ))
print(written == read == mapped, flush=True)
input()";

/// Holds most of 128M, and outlives the script's writes or says so.
const BYSTANDER: &str = "mkfifo ready
    python3 -c 'import time; held = b\"x\" * (70 << 20); open(\"ready\", \"w\"); time.sleep(600)' &
    cat ready; trap 'kill $! || echo killed' EXIT";

fn start(arguments: &[&str]) -> Child {
    Home::shared().command(arguments).stdin(std::process::Stdio::piped()).spawn().unwrap()
}

/// The bytes that a process's nameless disk takes on the host.
fn disk_of(child: &Child) -> u64 {
    let open = fs::read_dir(format!("/proc/{}/fd", child.id())).unwrap().flatten();
    let disks = Home::shared().path.join("disks");
    let is_disk = |it: &fs::DirEntry| it.path().read_link().is_ok_and(|to| to.starts_with(&disks));
    open.filter(is_disk).map(|it| fs::metadata(it.path()).unwrap().blocks() * 512).sum()
}

#[test]
fn a_file_of_ten_times_the_memory_is_read_and_mapped_and_leaves_nothing() {
    let mut child = start(&["run", "-m", "64M", "python3", "-c", WRITE_READ_MAP, "640"]);
    expect(child.stdout.as_mut().unwrap(), "True\n");
    let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
    let anonymous = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    let kibibytes: u64 = anonymous.trim_end_matches("kB").trim().parse().unwrap();
    assert!(kibibytes < 64 << 10, "{anonymous}");
    assert!(disk_of(&child) > 580 << 20);
    child.kill().and_then(|()| child.wait()).unwrap();
    assert_eq!(fs::read_dir(Home::shared().path.join("disks")).unwrap().count(), 0);
}

#[test]
fn removing_a_file_gives_the_host_its_room_back() {
    let script = "head -c 100M /dev/urandom >a; python3 -c 'import os
os.posix_fallocate(os.open(\"b\", os.O_CREAT | os.O_RDWR), 0, 50 << 20)'
        echo made; read; rm a; truncate -s 0 b; echo gone; read";
    let mut child = start(&["run", "-m", "64M", "bash", "-c", script]);
    expect(child.stdout.as_mut().unwrap(), "made\n");
    assert!((140 << 20..151 << 20).contains(&disk_of(&child)), "{}", disk_of(&child));
    std::io::Write::write_all(child.stdin.as_mut().unwrap(), b"\n").unwrap();
    expect(child.stdout.as_mut().unwrap(), "gone\n");
    assert!(disk_of(&child) < 1 << 20);
    child.wait().unwrap();
}

#[test]
fn at_the_limit_the_writer_is_refused_and_nobody_is_killed() {
    let script = format!(
        "{BYSTANDER}; room() {{ echo $(df -BM --output=size,used,avail / | tail -1); }}
        room; cat /dev/zero >f 2>/dev/null; echo $? $(stat -c %s f); room; rm f; room"
    );
    let finished = run(&["-m", "128M", "--disk", "200M", "bash", "-c", &script]);
    assert_eq!(finished.text(), "200M 0M 200M\n1 209715200\n200M 200M 0M\n200M 0M 200M\n");
    finished.complains(0, &["200M of disk", "--disk"]);
}

#[test]
fn files_that_stay_in_ram_get_nobody_killed_either() {
    let script = format!("{BYSTANDER}; cat /dev/zero >/dev/shm/f 2>/dev/null; echo $?");
    let finished = run(&["-m", "128M", "bash", "-c", &script]);
    assert_eq!(finished.text(), "1\n");
    finished.complains(0, &["128M of memory", "--memory"]);
}

#[test]
fn files_make_way_for_a_program() {
    let script = "head -c 200M /dev/urandom | tee f | cksum >sum
        python3 -c 'import mmap, zlib; f = open(\"f\", \"r+b\"); m = mmap.mmap(f.fileno(), 0)
zlib.crc32(m); print(len(b\"x\" * (100 << 20)) >> 20)'; cksum <f | cmp - sum";
    assert_eq!(run(&["-m", "128M", "bash", "-c", script]).stdout(), "100\n");
}

#[test]
fn a_program_on_the_disk_runs() {
    let script = "cp $(realpath /usr/bin/python3) p; head -c 100M /dev/zero >f
        ./p -c 'open(\"g\", \"wb\").writelines(bytes(1 << 20) for _ in range(100)); print(6 * 7)'";
    assert_eq!(run(&["-m", "32M", "bash", "-c", script]).stdout(), "42\n");
}

#[test]
fn a_hog_is_killed_though_its_code_could_always_be_evicted() {
    let script = "cp $(realpath /usr/bin/python3) p
        exec ./p -c 'held = []\nwhile True: held.append(str(len(held)) * 9)'";
    run(&["-m", "64M", "--timeout", "2m", "bash", "-c", script]).complains(137, &["--memory"]);
}

#[test]
fn a_host_that_is_full_refuses_the_writer_and_one_with_no_disk_leaves_files_in_ram() {
    if skips_without_namespaces("all") {
        return;
    }
    let script = "df -BM --output=avail / | tail -1; yes | head -c 200M >f 2>/dev/null
        echo $(( $(stat -c %s f) >> 20 )); uniq f";
    let with_disks = |mount: &[&str]| {
        let mut bwrap = Home::shared().program("bwrap");
        let disks = Home::shared().path.join("disks");
        bwrap.args(["--dev-bind", "/", "/"]).args(mount).arg(disks);
        finish(bwrap.args([THAWBOX, "run", "-m", "128M", "bash", "-c", script]))
    };
    let full = with_disks(&["--size", "52428800", "--tmpfs"]);
    assert_eq!(Vec::from_iter(full.text().split_whitespace()), ["66M", "66", "y"]);
    full.complains(0, &["host's disk", "THAWBOX_HOME"]);

    let absent = with_disks(&["--ro-bind", "/usr"]);
    let size: u32 = absent.text().lines().nth(1).unwrap().parse().unwrap();
    assert!((80..96).contains(&size), "{size}");
    absent.complains(0, &["--memory"]);
}

#[test]
fn a_build_and_a_copy_use_the_disk() {
    let (home, folder) = (Home::with_default(), tempfile::tempdir().unwrap());
    let make = "head -c 150M /dev/urandom >/data; cksum </data >/sum";
    let build = |disk| {
        let from = ["build", "big", "--from", "template:default", "-m", "64M"];
        home.thawbox(&[&from[..], &["--disk", disk, "--run", make]].concat())
    };
    build("100M").ends_with_complaint(125, "--disk");
    build("200M").status(0);
    let big = |rest: &[&str]| home.thawbox_in(&folder, &[&["run", "-T", "big"], rest].concat());
    big(&["--copy-out", "/data:data", "true"]).status(0);
    big(&["--copy-in", "data:copy", "sh", "-c", "cksum <copy | cmp - /sum"]).status(0);
    big(&["--disk", "99M", "--copy-in", "data:copy", "true"]).complains(125, &["99M", "--disk"]);
}

#[test]
fn a_disk_of_no_possible_size_is_refused() {
    run(&["--disk", "2000G", "true"]).complains(125, &["disk", "at most 1024G"]);
}
