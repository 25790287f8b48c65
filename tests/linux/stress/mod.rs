//! A guest at its extremes: idle, out of memory, and asked for nonsense.

mod limits;

use std::process::Stdio;
use std::time::Duration;
use std::{fs, thread};

use crate::support::{Finished, Home, expect, prepare, run, wait};
use tempfile::TempDir;

/// Ends a guest that hangs. It is no target for speed.
const PATIENCE: &str = "120s";

/// How many times the process's threads have been given a CPU, and for how many nanoseconds.
fn turns_and_time(pid: u32) -> (u64, u64) {
    fs::read_dir(format!("/proc/{pid}/task")).unwrap().fold((0, 0), |(turns, time), task| {
        let text = fs::read_to_string(task.unwrap().path().join("schedstat")).unwrap();
        let fields: Vec<u64> = text.split_whitespace().map(|it| it.parse().unwrap()).collect();
        (turns + fields[2], time + fields[0])
    })
}

#[test]
fn an_idle_guest_leaves_the_host_alone() {
    let script = "
import os, select, signal, socket, sys, threading, time
signal.setitimer(signal.ITIMER_PROF, 1000)
server = socket.create_server(('127.0.0.1', 0))
waits = [server.accept, select.epoll().poll, threading.Event().wait, lambda: time.sleep(1000)]
os.fork() or signal.pause()
for wait in *waits, os.wait:
    threading.Thread(target=wait, daemon=True).start()
time.sleep(0.1)
print('idle', flush=True)
sys.stdin.read()";
    let mut command = Home::shared().command(&["run", "python3", "-c", script]);
    let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
    expect(child.stdout.as_mut().unwrap(), "idle\n");

    // The guest may still be on its way to sleep, so it has several chances to be wholly still.
    let is_still = |_| {
        let before = turns_and_time(child.id());
        thread::sleep(Duration::from_secs(1));
        before.1 > 0 && turns_and_time(child.id()) == before
    };
    assert!((0..20).any(is_still), "the idle guest keeps waking or running");
    wait(child).status(0);
}

fn run_in_little_memory(command: &[&str]) -> Finished {
    run(&[&["--memory", "64M", "--timeout", PATIENCE, "--"], command].concat())
}

/// Checks that the script is killed, that the user is told, and that the guest goes on working.
#[track_caller]
fn is_killed(script: &str) {
    let shell = r#"python3 -c "$0"; echo $?; rm -f /tmp/f && seq 3 | wc -l"#;
    let finished = run_in_little_memory(&["bash", "-c", shell, script]);
    assert_eq!(finished.stdout(), "137\n3\n", "{}", finished.stderr());
    finished.ends_with_complaint(0, "ran out of its 64M of memory, and python3 was killed");
}

#[test]
fn a_hog_is_killed() {
    is_killed("held = []\nwhile True: held.append(b'x' * 100_000)");
    is_killed("import mmap\nm = mmap.mmap(-1, 1 << 30)\nwhile True: m.write(b'x' * 4096)");
    is_killed("import os; os.read(os.open('/dev/zero', 0), 1 << 30)");
}

#[test]
fn a_writer_that_fills_memory_or_the_disk_is_refused() {
    let ends = |script, status: &str, option| {
        let shell = r#"python3 -c "$0" 2>/dev/null; echo $?; rm -f /tmp/f && seq 3 | wc -l"#;
        let limits = ["--memory", "64M", "--disk", "100M", "--timeout", PATIENCE];
        let finished = run(&[&limits[..], &["bash", "-c", shell, script]].concat());
        assert_eq!(finished.stdout(), format!("{status}\n3\n"), "{}", finished.stderr());
        finished.ends_with_complaint(0, option);
    };
    ends("file = open('/tmp/f', 'wb')\nwhile True: file.write(bytes(100_000))", "1", "--disk");
    ends("import os\nfor name in range(1 << 30): os.mkdir(f'/tmp/{name}')", "1", "--memory");
    let attributes = "import os\nfor n in range(1 << 30): os.mknod(f := f'/tmp/{n}'); os.setxattr(f, 'user.a', bytes(9999))";
    ends(attributes, "1", "--memory");
    // A store has no error to return, so it gets `SIGBUS`, as in Linux.
    let mapper = "import mmap; file = open('/tmp/f', 'w+b'); file.truncate(1 << 30)\n\
         m = mmap.mmap(file.fileno(), 0)\nwhile True: m.write(b'x' * 4096)";
    ends(mapper, "135", "--disk");
}

#[test]
fn too_many_threads_or_mappings_are_killed() {
    is_killed("import _thread, time\nwhile True: _thread.start_new_thread(time.sleep, (999,))");
    is_killed("import mmap\nheld = []\nwhile True: held.append(m := mmap.mmap(-1, 1)); m[0] = 1");
    is_killed(
        "import mmap\nm = mmap.mmap(-1, 1 << 37, 2)\nfor at in range(0, 1 << 37, 1 << 21): m[at] = 1",
    );
}

#[test]
fn a_busy_bystander_outlives_a_hog_with_many_threads() {
    let hog = "import _thread, time\nwhile True: _thread.start_new_thread(time.sleep, (999,))";
    let shell = r#"while :; do :; done & python3 -c "$0"; kill $!; wait $!; echo $?"#;
    assert_eq!(run_in_little_memory(&["bash", "-c", shell, hog]).stdout(), "143\n");
}

#[test]
fn too_many_descriptors_are_killed() {
    let each = |step| {
        is_killed(&format!(
            "import os, resource, select, socket\n\
             resource.setrlimit(resource.RLIMIT_NOFILE, (1 << 20, 1 << 20))\n\
             while True: {step}"
        ));
    };
    each("os.eventfd(0)");
    each("os.write(os.pipe()[1], bytes(65536))");
    each("a, b = socket.socketpair(); a.send(bytes(65536)); a.detach(), b.detach()");
}

#[test]
fn a_call_that_needs_much_of_the_kernel_s_memory_does_not_crash_it() {
    let with_memory_full = |mappings, call| {
        is_killed(&format!(
            "import ctypes, os, resource, select\n\
             resource.setrlimit(resource.RLIMIT_NOFILE, (1 << 20, 1 << 20))\n\
             libc, words = ctypes.CDLL(None), (ctypes.c_char_p * 200_001)(*[b''] * 200_000)\n\
             held = [libc.mmap(0, 4096, n & 1, 0x22, -1, 0) for n in range({mappings})]\n\
             while os.sysconf('SC_AVPHYS_PAGES') > 1200: held.append(b'x' * 200_000)\n\
             {call}"
        ));
    };
    with_memory_full(0, "os.dup2(0, 1_000_000)");
    with_memory_full(0, "libc.poll(words, 200_000, 0)");
    with_memory_full(0, "libc.execv(b'/bin/sh', words)");
    with_memory_full(50_000, "os.fork()");
    with_memory_full(50_000, "open('/proc/self/smaps').read(1)");
}

#[test]
fn too_many_processes_are_killed() {
    let script = "
import os, signal
while (os.fork() or signal.pause()) and (ended := os.waitpid(-1, os.WNOHANG)) == (0, 0): pass
os._exit(128 + ended[1])";
    run_in_little_memory(&["python3", "-c", script]).complains(137, &["64M", "python3 was killed"]);
}

/// Each child runs in its parent's memory, and none of their calls ever returns.
#[test]
fn an_endless_chain_of_vforks_is_killed() {
    let script = "import ctypes\ncall = ctypes.PyDLL(None).syscall\nwhile True: call(58)";
    run_in_little_memory(&["python3", "-c", script]).complains(137, &["64M", "python3 was killed"]);
}

#[test]
fn random_system_calls_do_not_crash_the_kernel() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("nonsense.c"), include_str!("nonsense.c")).unwrap();
    prepare(&folder, "cc -O1 nonsense.c -o nonsense");
    let copy = format!("--copy-in={}/nonsense:/nonsense", folder.path().display());
    let finished = run(&[&copy, "--timeout", PATIENCE, "/nonsense", "1", "40"]);
    // Many rounds end early, having unmapped or overwritten themselves.
    let whole_rounds: u32 = finished.stdout().trim().parse().unwrap();
    assert!(whole_rounds > 0);
}
