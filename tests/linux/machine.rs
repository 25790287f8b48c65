//! What root may do to a sandbox as a whole. Linux lets no container do it, so these have no run there.

use std::time::{Duration, SystemTime};

use crate::support::{bash, run};

fn python(script: &str) -> String {
    run(&["--timeout", "60s", "python3", "-c", script]).stdout()
}

#[test]
fn the_time_of_day_is_the_sandboxs_own_to_set() {
    let set = bash("date -s 2001-02-03 >/dev/null; touch file; date +%F; date -r file +%F");
    assert_eq!(set.stdout(), "2001-02-03\n2001-02-03\n");
    let next = Duration::from_secs(bash("date +%s").stdout().trim().parse().unwrap());
    assert!(next.abs_diff(SystemTime::UNIX_EPOCH.elapsed().unwrap()) < Duration::from_secs(600));
}

#[test]
fn setting_the_clock_ends_a_wait_for_a_time_and_not_for_a_span() {
    let script = "
import ctypes as c, threading, time
libc, woken, start = c.CDLL(None), [], time.time()
def sleep(flags, seconds):
    libc.clock_nanosleep(time.CLOCK_REALTIME, flags, (c.c_long * 2)(seconds), None)
    woken.append(flags)
threads = [threading.Thread(target=sleep, args=it, daemon=True) for it in [(0, 900), (1, int(start) + 900)]]
for thread in threads: thread.start()
time.sleep(0.05)
time.clock_settime(time.CLOCK_REALTIME, start + 1000)
threads[1].join()
time.sleep(0.05)
print(woken, time.monotonic() < 900)";
    assert_eq!(python(script), "[1] True\n");
}

#[test]
fn real_time_threads_run_by_priority_and_leave_others_a_little() {
    let script = "
import os, time
def become(priority): os.sched_setscheduler(0, os.SCHED_FIFO if priority else 0, os.sched_param(priority))
become(50)
for priority in 10, 0, 30, 20:
    if os.fork() == 0:
        become(priority)
        os.write(1, b'%d ' % priority)
        while priority == 10: pass
        os._exit(0)
for _ in range(3): os.wait()";
    assert_eq!(python(script), "30 20 10 0 ");
}

#[test]
fn the_kernels_log_names_a_process_that_was_killed_for_memory() {
    let script = "
import ctypes as c, subprocess
subprocess.run(['python3', '-c', 'b\"x\" * (200 << 20)'])
text = c.create_string_buffer(1000)
c.CDLL(None).klogctl(3, text, len(text))
print(text.value.decode().partition('] ')[2], end='')";
    let log = run(&["--memory", "64M", "python3", "-c", script]).stdout();
    assert!(
        log.starts_with("Out of memory: Killed process ") && log.ends_with(" (python3)\n"),
        "{log}"
    );
}

#[test]
fn root_chooses_the_next_pid_and_keeps_its_own_secrets() {
    let script = "
import ctypes as c, errno, fcntl, os
libc = c.CDLL(None, use_errno=True)
def error(*words): return libc.syscall(*words) and errno.errorcode[c.get_errno()]
def robust_list(pid): return error(274, pid, (c.c_long * 1)(), (c.c_long * 1)())
with open('/proc/sys/kernel/ns_last_pid', 'w') as file: file.write('4999')
print(os.spawnlp(os.P_NOWAIT, 'true', 'true'), error(176, b'any', 0), robust_list(1))
print(os.readlink(f'/proc/self/fd/{fcntl.ioctl(os.open(\"/dev/userfaultfd\", 2), 0xaa00)}'))
os.setuid(1000)
print(error(176, b'any', 0), robust_list(1))";
    assert_eq!(python(script), "5000 ENOENT 0\nanon_inode:[userfaultfd]\nEPERM EPERM\n");
}
