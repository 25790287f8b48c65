//! Programs that would take the whole machine end at their limit, and a neighbour goes on working.

use std::path::Path;
use std::process::Child;
use std::time::Duration;
use std::{fs, io, thread};

use serde_json::Value;

use super::{PATIENCE, turns_and_time};
use crate::support::{Home, THAWBOX, expect, only_in_guest, run, wait};

fn start(options: &[&str], script: &str) -> Child {
    let script = only_in_guest(Path::new(THAWBOX), script);
    let arguments = [&["run"], options, &["bash", "-c", &script]].concat();
    Home::shared().command(&arguments).spawn().unwrap()
}

/// The result of `script`. Until there is one, other sandboxes run beside it, and must succeed.
fn beside_neighbours(options: &[&str], script: &str) -> Value {
    let child = start(&[&["--json"], options].concat(), script);
    thread::scope(|scope| {
        let greedy = scope.spawn(|| wait(child).json());
        loop {
            assert_eq!(run(&["bash", "-c", "seq 1000 | wc -l"]).stdout(), "1000\n");
            if greedy.is_finished() {
                return greedy.join().unwrap();
            }
        }
    })
}

#[track_caller]
fn runs_out_of_memory(script: &str) {
    let result = beside_neighbours(&["--memory=48M", "--timeout", PATIENCE], script);
    assert_eq!(result["outcome"], "out_of_memory", "{result}");
    assert!(result["peak_memory_bytes"].as_u64().unwrap() <= 48 << 20);
}

#[test]
fn a_fork_bomb_runs_out_of_memory() {
    runs_out_of_memory("bomb() { bomb | bomb; }; bomb");
    runs_out_of_memory("exec python3 -c 'import os\nwhile True: os.fork() or os.setsid()'");
}

#[test]
fn the_shell_that_started_a_fork_bomb_outlives_it() {
    let script = "python3 -c 'import os\nwhile True: os.fork()'; echo $?; seq 3 | wc -l";
    let result = beside_neighbours(&["--memory=48M", "--timeout", PATIENCE], script);
    assert_eq!(result["stdout"], "137\n3\n", "{result}");
}

#[test]
fn a_crowd_is_not_blamed_for_a_hog() {
    let script = "for _ in {1..80}; do sleep 999 & done; tail /dev/zero; echo $?; jobs -r | wc -l";
    let result = beside_neighbours(&["--memory=128M", "--timeout", PATIENCE], script);
    assert_eq!(result["stdout"], "137\n80\n", "{result}");
}

#[test]
fn a_memory_hog_runs_out_of_memory() {
    runs_out_of_memory("exec tail /dev/zero");
}

#[test]
fn an_endless_printer_times_out_with_its_output_capped() {
    let result = beside_neighbours(&["--cpu-time=1s", "--max-output=1K"], "yes");
    assert_eq!((&result["outcome"], &result["truncated"]), (&"timeout".into(), &true.into()));
    assert_eq!(result["stdout"], "y\n".repeat(512));
}

/// A program sees all that its kernel does, and `guest/abi` puts the image at this address.
#[test]
fn a_program_that_writes_to_the_image_crashes_only_its_own_sandbox() {
    let write = "import ctypes; ctypes.c_uint64.from_address(0xffff_9001_0000_0000).value = 0";
    let result = beside_neighbours(&["--timeout", PATIENCE], &format!("python3 -c '{write}'"));
    assert_eq!((&result["outcome"], &result["exit_code"]), (&"crashed".into(), &125.into()));
    assert!(result["error"].as_str().unwrap().contains("wrote to 0x100000000"), "{result}");
}

/// The anonymous memory that a process has, in bytes. A guest's RAM is part of it.
fn memory_of(pid: u32) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<u64>().unwrap() << 10
}

#[test]
fn a_stalled_reader_stops_the_writer_and_loses_nothing() {
    const OUTPUT: u64 = 100 << 20;
    let script = format!("echo ready; head -c {OUTPUT} /dev/zero");
    let mut child = start(&["--timeout", PATIENCE], &script);
    let (pid, mut stdout) = (child.id(), child.stdout.take().unwrap());
    expect(&mut stdout, "ready\n");
    let is_still = |_| {
        let before = turns_and_time(pid);
        thread::sleep(Duration::from_millis(300));
        turns_and_time(pid) == before
    };
    assert!((0..100).any(is_still), "the guest runs on with nobody reading");
    assert!(memory_of(pid) < OUTPUT / 2, "{} bytes", memory_of(pid));
    assert_eq!(io::copy(&mut stdout, &mut io::sink()).unwrap(), OUTPUT);
    wait(child).status(0);
}

#[test]
fn huge_pages_never_take_the_room_that_a_program_needs() {
    let touch = "import mmap, os, resource
heap = mmap.mmap(-1, 200 << 20, mmap.MAP_PRIVATE)
def touch(): heap[::128 << 10] = b'x' * 1600";
    let needs = [
        "touch(); b'y' * (150 << 20)",
        "touch(); heap.resize(400 << 20); b'y' * (150 << 20)",
        "touch(); os.posix_fallocate(os.open('file', os.O_CREAT | os.O_RDWR), 0, 150 << 20)",
        "heap.madvise(mmap.MADV_NOHUGEPAGE); touch(); assert resource.getrusage(0).ru_maxrss < 50_000",
    ];
    for need in needs {
        let code = format!("{touch}\n{need}\nprint(heap[:200 << 20:128 << 10].count(b'x'))");
        assert_eq!(run(&["--memory=256M", "python3", "-c", &code]).stdout(), "1600\n", "{need}");
    }
}
