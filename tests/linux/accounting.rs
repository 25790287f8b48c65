//! The settings and counters that a case cannot try on the host: they are the whole machine's, or need root.

use std::path::Path;

use crate::support::{THAWBOX, only_in_guest, run};

fn in_guest(options: &[&str], script: &str) -> String {
    let script = only_in_guest(Path::new(THAWBOX), script);
    run(&[options, &["--timeout=60s", "bash", "-c", &script]].concat()).text()
}

#[test]
fn the_process_that_volunteers_is_killed_before_a_larger_one() {
    let script = r#"
        coproc python3 -c 'x = b"x" * (40 << 20); print(flush=True); input()'
        read <&$COPROC; echo 1000 > /proc/$!/oom_score_adj
        python3 -c 'print(len(b"x" * (90 << 20)) >> 20)'
        grep oom_kill /proc/vmstat"#;
    assert_eq!(in_guest(&["--memory=128M"], script), "90\noom_kill 1\n");
}

#[test]
fn the_disk_counts_what_it_moves_and_for_whom() {
    let script = r#"
        head -c 8M /dev/urandom > file; echo 1 > /proc/sys/vm/drop_caches
        python3 -c '
import mmap, os, resource
sum(mmap.mmap(os.open("file", os.O_RDWR), 0)[::4096])
used, disk = resource.getrusage(resource.RUSAGE_SELF), open("/proc/diskstats").read().split()
print(used.ru_majflt > 0, used.ru_inblock >> 11, disk[2], int(disk[5]) >> 11, int(disk[9]) >> 11 >= 8)'"#;
    assert_eq!(in_guest(&[], script), "True 8 vda 8 True\n");
}

#[test]
fn the_kernels_settings_are_obeyed() {
    let script = r#"
        cd /proc/sys; ulimit -c unlimited
        echo '/tmp/%e.%s' > kernel/core_pattern; bash -c 'kill -ABRT $$'; ls /tmp
        echo '|/bin/cat' > kernel/core_pattern || echo no pipe
        reserve() { python3 -c "import mmap; [mmap.mmap(-1, $1, $2) for _ in range($3)]"; echo $?; }
        reserve '4 << 30' mmap.MAP_PRIVATE 1; echo 0 > vm/overcommit_memory; reserve '4 << 30' mmap.MAP_PRIVATE 1
        reserve 1 mmap.MAP_SHARED 600; echo 500 > vm/max_map_count; reserve 1 mmap.MAP_SHARED 600"#;
    assert_eq!(in_guest(&[], script), "bash.6\nno pipe\n0\n1\n0\n1\n");
}

#[test]
fn only_a_users_own_processes_count_against_its_limit() {
    let script = r#"
        sleep 60 & sleep 60 & sleep 60 &
        python3 -c '
import os, resource, signal
resource.setrlimit(resource.RLIMIT_NPROC, (3, 3)); os.setuid(1000)
for made in range(9):
    try: os.fork() or signal.pause()
    except BlockingIOError: break
print(made)'"#;
    assert_eq!(in_guest(&[], script), "2\n");
}

#[test]
fn a_real_time_thread_must_wait_now_and_then() {
    let script = r#"python3 -c '
import os, resource, signal, time
resource.setrlimit(resource.RLIMIT_RTTIME, (200_000, 400_000))
signal.signal(signal.SIGXCPU, lambda *_: print("warned", flush=True))
os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
while time.process_time() < 0.5:
    sum(range(10_000)); time.sleep(0.0001)
print("waited", flush=True)
while True: pass'; echo $?"#;
    assert_eq!(in_guest(&[], script), "waited\nwarned\n137\n");
}

#[test]
fn poisoned_memory_raises_a_bus_error() {
    let script = "python3 -uc 'import mmap; area = mmap.mmap(-1, 8192, mmap.MAP_PRIVATE)
area.madvise(mmap.MADV_HWPOISON, 4096, 4096); print(area[0]); area[4096]'; echo $?";
    assert_eq!(in_guest(&[], script), "0\n135\n");
}

#[test]
fn an_ordinary_user_traces_only_its_own_and_gains_nothing_by_setuid() {
    let script = r#"cp /usr/bin/id /tmp; chmod u+s /tmp/id; python3 -uc '
import ctypes as c, os
TRACEME, CONT, ATTACH = 0, 7, 16
ptrace = lambda request, pid: c.CDLL(None).ptrace(request, pid, None, None)
os.setgid(1000); os.setuid(1000)
print(ptrace(ATTACH, os.getppid()), os.system("/tmp/id -u"))
if (child := os.fork()) == 0:
    ptrace(TRACEME, 0); os.execv("/tmp/id", ["id", "-u"])
os.wait(); ptrace(CONT, child); os.wait()'"#;
    assert_eq!(in_guest(&[], script), "0\n-1 0\n1000\n");
}

#[test]
fn the_load_average_rises_with_work() {
    let script = "while :; do :; done & until [[ $(< /proc/loadavg) != 0.00* ]]; do sleep 0.2; done; echo rose";
    assert_eq!(in_guest(&[], script), "rose\n");
}

#[test]
fn a_user_is_kept_out_of_a_process_that_has_or_had_more_power() {
    let script = r#"python3 -c '
import ctypes, os, resource, signal
libc = ctypes.CDLL(None)
def start(*users):
    pid = os.fork()
    if pid == 0: os.setresuid(*users); signal.raise_signal(signal.SIGSTOP); os._exit(0)
    os.waitpid(pid, os.WUNTRACED); return pid
def works(call, *arguments):
    try: call(*arguments); return 1
    except PermissionError: return 0
read = lambda pid, name: open(f"/proc/{pid}/{name}", "rb").read(1)
dropped, setuid = start(9, 9, 9), start(9, 0, 0)
ready, go = os.pipe()
if (powerful := os.fork()) == 0: os.read(ready, 1); os._exit(libc.ptrace(0, 0, 0, 0) == -1)
os.setuid(9); print(libc.prctl(3), libc.prctl(4, 1)); own = start(9, 9, 9)
for pid in dropped, setuid, own:
    files = [works(read, pid, name) for name in ("environ", "maps", "fdinfo/1", "status")]
    print(*files, works(resource.prlimit, pid, 0), libc.ptrace(0x4206, pid, 0, 0))
    os.kill(pid, signal.SIGKILL)
os.write(go, b"x"); print(os.waitpid(powerful, 0)[1] >> 8)'"#;
    let expected = "0 0\n0 0 0 1 1 -1\n0 0 0 1 0 -1\n1 1 1 1 1 0\n1\n";
    assert_eq!(in_guest(&[], script), expected);
}

#[test]
fn a_program_that_cannot_be_read_cannot_be_dumped() {
    let script = r#"cp /bin/cat /tmp/cat; for mode in 755 711; do chmod $mode /tmp/cat; python3 -c '
import os, subprocess as s
os.setuid(9); cat = s.Popen("/tmp/cat", stdin=s.PIPE)
try: open(f"/proc/{cat.pid}/mem"); print("open")
except PermissionError: print("closed")'; done"#;
    assert_eq!(in_guest(&[], script), "open\nclosed\n");
}

#[test]
fn a_job_that_asks_process_1_to_trace_it_is_not_left_stopped() {
    let script = r#"exec python3 -c '
import ctypes, os, signal
trace_me = lambda: print(ctypes.CDLL(None).ptrace(0, 0, 0, 0), flush=True)
signal.signal(signal.SIGUSR1, lambda *_: print("handled"))
trace_me(); signal.raise_signal(signal.SIGUSR1)
trace_me(); os.execvp("bash", ["bash", "-c", "/bin/true; echo ended"])'"#;
    assert_eq!(in_guest(&[], script), "0\nhandled\n0\nended\n");
}

#[test]
fn a_core_skips_the_holes_of_a_vast_mapping() {
    let script = r#"(ulimit -c unlimited; python3 -c '
import mmap, os
file = os.memfd_create("vast"); os.truncate(file, 1 << 42)
shared, private = mmap.mmap(file, 0), mmap.mmap(file, 1 << 20, mmap.MAP_PRIVATE)
for at in range(4096): shared[(1 << 41) + at], private[(1 << 19) + at] = 1, 2
os.abort()'; true) 2> /dev/null; python3 -c '
import os
core, at, pages = os.open("core", 0), 0, []
try:
    while True: at = os.lseek(core, at, os.SEEK_DATA); pages += [os.pread(core, 4096, at)]; at += 4096
except OSError: print([pages.count(bytes([byte]) * 4096) for byte in (1, 2)])'"#;
    assert_eq!(in_guest(&[], script), "[1, 1]\n");
}
