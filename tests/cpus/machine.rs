//! What programs and the host see of the CPUs.

use std::fs;
use std::process::Stdio;
use std::time::Duration;

use crate::run;
use crate::support::{Home, expect, wait};

#[test]
fn every_account_of_the_cpus_agrees() {
    let script = r#"nproc; nproc --all
        grep -c ^processor /proc/cpuinfo; grep -c '^cpu[0-9]' /proc/stat
        cd /sys/devices/system; ls -d cpu/cpu[0-9]* | wc -l; ls -d node/node0/cpu[0-9]* | wc -l
        cat cpu/online node/node0/cpumap cpu/cpu4/topology/thread_siblings
        python3 -c 'import os; os.sched_setaffinity(0, {0, 2, 3, 9}); print(os.cpu_count())
os.system("nproc; grep Cpus_allowed /proc/self/status")'"#;
    let expected =
        "5\n".repeat(6) + "0-4\n1f\n10\n5\n3\nCpus_allowed:\t0d\nCpus_allowed_list:\t0,2-3\n";
    assert_eq!(run(5, &["env", "PYTHONUNBUFFERED=1", "bash", "-c", script]).stdout(), expected);
    for count in [0, 65] {
        run(count, &["true"]).complains(125, &["from 1 to 64"]);
    }
}

#[test]
fn busy_processes_spread_over_the_cpus() {
    let code = "import ctypes, mmap, os
seen, cpu = mmap.mmap(-1, 3), ctypes.CDLL(None).sched_getcpu
is_parent = os.fork() and os.fork()
while seen[:] != b'xxx': seen[cpu()] = ord('x')
is_parent and print('all three')";
    assert_eq!(run(3, &["python3", "-c", code]).stdout(), "all three\n");
}

#[test]
fn a_cpu_has_a_thread_only_once_it_has_had_work_and_sleeps_when_it_has_none() {
    let code = "import os
for cpu in 0, 5:
    os.sched_setaffinity(0, {cpu}); print('idle', flush=True); input()";
    let mut command = Home::shared().command(&["run", "--cpus", "8", "python3", "-c", code]);
    let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
    let (mut input, pid) = (child.stdin.take().unwrap(), child.id());
    let tasks = || fs::read_dir(format!("/proc/{pid}/task")).unwrap().map(|it| it.unwrap().path());
    let cpus =
        || tasks().filter(|it| fs::read(it.join("comm")).unwrap().starts_with(b"cpu")).count();
    for started in [0, 1] {
        expect(child.stdout.as_mut().unwrap(), "idle\n");
        assert_eq!(cpus(), started);
        let turns = || Vec::from_iter(tasks().map(|it| fs::read(it.join("schedstat")).unwrap()));
        let is_still = |_| {
            let before = turns();
            std::thread::sleep(Duration::from_millis(300));
            before == turns()
        };
        assert!((0..50).any(is_still), "an idle guest keeps running");
        std::io::Write::write_all(&mut input, b"\n").unwrap();
    }
    wait(child).status(0);
}

#[test]
fn limits_count_and_stop_every_cpu() {
    let spin_on_second = "import os; os.sched_setaffinity(0, {1})\nwhile True: pass";
    let spin_on_all = "import os; os.fork(); os.fork()\nwhile True: pass";
    for code in [spin_on_second, spin_on_all] {
        for limit in ["--cpu-time=300ms", "--timeout=300ms"] {
            let finished =
                Home::shared().thawbox(&["eval", "--json", "--cpus=4", limit, "-c", code]);
            let used = finished.status(124).json()["cpu_us"].as_u64().unwrap();
            assert!(limit.starts_with("--timeout") || (300_000..600_000).contains(&used), "{used}");
        }
    }
}

#[test]
fn a_thread_that_never_leaves_its_program_has_its_time_counted_there() {
    let code = "import os, signal
os.sched_setaffinity(0, {1})
signal.signal(signal.SIGVTALRM, lambda *_: print('rang', flush=True) or os._exit(0))
signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
while True: pass";
    assert_eq!(run(2, &["python3", "-c", code]).stdout(), "rang\n");
}

#[test]
fn the_first_cpu_is_idle_while_only_the_second_works() {
    let code = "import os, time
os.sched_setaffinity(0, {1})
idle = lambda: [int(line.split()[4]) for line in open('/proc/stat').readlines()[1:3]]
before, end = idle(), time.monotonic() + 0.5
while time.monotonic() < end: pass
print([now - then > 25 for now, then in zip(idle(), before)])";
    assert_eq!(run(2, &["python3", "-c", code]).stdout(), "[True, False]\n");
}

#[test]
fn a_hog_on_one_cpu_is_killed_while_others_work() {
    let shell = r#"for i in 1 2; do while :; do seq 9 | wc >/dev/null; done & done; python3 -c "$0"; echo $?"#;
    let hog = "held = []\nwhile True: held.append(b'x' * 100_000)";
    let finished = crate::support::run(&["--cpus=3", "-m", "64M", "bash", "-c", shell, hog]);
    assert_eq!(finished.stdout(), "137\n");
}

#[test]
fn files_on_the_disk_and_in_a_volume_are_right_from_every_cpu() {
    let folder = tempfile::TempDir::new().unwrap();
    let script =
        "for i in 1 2 3; do (seq 3000000 >/tmp/$i; cp /tmp/$i /out/; cksum </out/$i) & done; wait";
    let volume = format!("--volume={}:/out:rw", folder.path().display());
    let sums =
        crate::support::run(&["--cpus=3", "-m", "48M", &volume, "sh", "-c", script]).stdout();
    assert_eq!(sums, crate::support::prepare(&folder, "seq 3000000 | cksum").repeat(3));
    assert_eq!(sums, crate::support::prepare(&folder, "for i in 1 2 3; do cksum <$i; done"));
}

#[test]
fn a_runtime_that_has_counted_the_cpus_is_warm_only_with_as_many() {
    let (home, folder) = (Home::shared(), tempfile::TempDir::new().unwrap());
    fs::write(folder.path().join("sized.py"), "import os; WORKERS = os.cpu_count()").unwrap();
    let options =
        "build sized --cpus 3 --copy-in sized.py:/opt/ -e PYTHONPATH=/opt --preload sized";
    home.thawbox_in(&folder, &Vec::from_iter(options.split(' '))).status(0);
    let eval = |options: &[&str], code| {
        let result = home.thawbox(&[&["eval", "--json", "-c", code], options].concat()).json();
        (result["stdout"].as_str().unwrap().to_owned(), result["warm"] == true)
    };
    let code = "import sized; print(sized.WORKERS)";
    assert_eq!(eval(&["-T", "sized"], code), ("3\n".into(), true));
    assert_eq!(eval(&["-T", "sized", "--cpus=2"], code), ("2\n".into(), false));
    assert_eq!(eval(&["--cpus=2"], "import os; print(os.cpu_count())"), ("2\n".into(), true));
}

#[test]
fn a_thread_whose_cpu_has_no_ram_to_start_runs_elsewhere_until_it_has() {
    // The stacks of all these CPUs need 16 MiB.
    let code = "import ctypes, mmap, os
cpu, ballast = ctypes.CDLL(None).sched_getcpu, []
free = lambda: int(open('/proc/meminfo').readlines()[1].split()[1])
while free() > 10_000:
    ballast.append(mmap.mmap(-1, 1 << 20)); ballast[-1].write(bytes(1 << 20))
arrived = [os.sched_setaffinity(0, {it}) or cpu() == it for it in range(64)]
print(arrived[1], arrived[63])
ballast.clear()
while cpu() != 63: os.sched_yield()
print('arrived')";
    let finished = crate::support::run(&["--cpus=64", "-m", "64M", "python3", "-c", code]);
    assert_eq!(finished.stdout(), "True False\narrived\n");
}

#[test]
fn a_watchpoint_keeps_a_process_on_the_first_cpu_only_while_it_is_set() {
    let code = "import ctypes, os, signal
libc, watched = ctypes.CDLL(None), ctypes.c_long()
ptrace = lambda *words: libc.ptrace(*map(ctypes.c_long, words))
show = lambda: os.sched_yield() or print(libc.sched_getcpu(), end=' ', flush=True)
if not (pid := os.fork()):
    os.sched_setaffinity(0, {1}); ptrace(0, 0, 0, 0)
    for _ in range(4):
        signal.raise_signal(signal.SIGSTOP); show()
        if not os.fork(): show(); os._exit(0)
        os.wait()
    os._exit(0)
POKE, CONTINUE, DETACH, DR0, DR7, WRITES = 6, 7, 17, 848, 904, 0x90001
os.wait(); ptrace(POKE, pid, DR0, ctypes.addressof(watched))
for control in WRITES, 0, WRITES:
    ptrace(POKE, pid, DR7, control)
    while ptrace(CONTINUE, pid, 0, 0) or os.WSTOPSIG(os.wait()[1]) != signal.SIGSTOP: pass
ptrace(DETACH, pid, 0, 0); os.wait()";
    assert_eq!(run(2, &["python3", "-c", code]).stdout(), "0 1 1 1 0 1 1 1 ");
}
