//! What a run tells of its own cost, and of its processes' ends.

use crate::support::{Home, default, finish_with_input, run};
use serde_json::{Value, json};
use thawbox::{Command, Options, Pool, PoolOptions, Report, Sandbox, Workers};

/// Makes a call that Python does not make by itself: `$COUNT` times, and twice as often in a child.
const CALLS: &str = "import os
count = int(os.environ['COUNT'])
child = os.fork()
for _ in range(count if child else 2 * count): os.getpgrp()
os.wait() if child else os._exit(0)";

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is no number"))
}

fn stats_of(code: &str) -> Value {
    let result = Home::shared().thawbox(&["eval", "--json", "--stats", "-c", code]).json();
    let stats = &result["stats"];
    let times = ["program_us", "kernel_us", "host_us"].map(|name| number(&stats[name]));
    assert!(number(&result["cpu_us"]).abs_diff(times.iter().sum()) <= 3, "{result}");
    stats.clone()
}

#[test]
fn calls_are_counted_by_name_and_only_when_asked() {
    let words = ["-e", "COUNT=7", "python3", "-c", CALLS];
    let result = run(&[&["--json", "--stats"], &words[..]].concat());
    assert_eq!(result.json()["stats"]["syscalls"]["getpgrp"], 21);
    assert_eq!(result.stderr(), "");
    assert!(run(&[&["--json"], &words[..]].concat()).json().get("stats").is_none());

    let finished = run(&[&["--stats", "--strace"], &words[..]].concat());
    let (stdout, stderr) = (finished.stdout(), finished.stderr());
    assert!(stdout.is_empty() && stderr.contains(" 21   getpgrp\n"), "{stderr}");
    assert!(stderr.contains("ms in the guest's kernel") && stderr.contains("exits to Thawbox"));
    assert_eq!(stderr.matches("] getpgrp() = ").count(), 21);

    let odd = "import ctypes; [ctypes.CDLL(None).syscall(it) for it in (29, 999, 5000, -1)]";
    let calls = &stats_of(odd)["syscalls"];
    assert_eq!([&calls["shmget"], &calls["unknown"]], [1, 3]);
}

#[test]
fn faults_and_exits_follow_the_work() {
    let idle = stats_of("pass");
    // Each child dies of a write to a read-only page, which no filling ahead can prevent.
    let faulting = stats_of(
        "import ctypes, mmap, os
memory, c = mmap.mmap(-1, 4096), ctypes.CDLL(None)
address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
c.mprotect(ctypes.c_void_p(address), 4096, 1)
for _ in range(40):
    os.wait() if os.fork() else memory.write(b'a')",
    );
    assert!(number(&faulting["page_faults"]) >= number(&idle["page_faults"]) + 40, "{faulting}");

    let sleeping = stats_of("import time\nfor _ in range(40): time.sleep(.02)");
    assert!(number(&sleeping["exits"]) >= 20, "{sleeping}");
    match sleeping["kvm_exits"].as_u64() {
        Some(all) => assert!(all >= 20, "{sleeping}"),
        None => eprintln!("SKIPPED the exits to KVM: this Linux does not count them"),
    }
}

#[test]
fn the_hosts_work_counts_on_whichever_cpu_it_is_done() {
    let template = default();
    let pool = Pool::new(&template, PoolOptions::default().size(1)).unwrap();
    let in_workers = template.in_workers(&Workers::new(crate::support::THAWBOX));
    let options = Options::default().warm(true).cpus(2);
    let exits = |sandbox: thawbox::Result<Sandbox>, cpu: u8| {
        let code = format!(
            "import os\nos.sched_setaffinity(0, [{cpu}])\nfor _ in range(8): b'a' * (32 << 20)"
        );
        sandbox.unwrap().run(Command::code(code).stats(true)).unwrap().stats.unwrap().kvm_exits
    };
    let Some(first) = exits(Sandbox::start_with(&template, options), 0) else {
        return eprintln!("SKIPPED the exits to KVM: this Linux does not count them");
    };
    let pooled = std::iter::repeat_with(|| pool.start(options)).take(2);
    for sandbox in pooled.chain([Sandbox::start_with(&in_workers, options)]) {
        let second = exits(sandbox, 1).unwrap();
        assert!(second > first / 2, "{second} exits on the second CPU, and {first} on the first");
    }
}

#[test]
fn computing_is_the_programs_time_and_copying_the_kernels() {
    let [computing, copying] = [
        "sum(range(30_000_000))",
        "file, room = open('/dev/urandom', 'rb', 0), bytearray(1 << 20)\n\
         for _ in range(200): file.readinto(room)",
    ]
    .map(stats_of);
    assert!(number(&computing["program_us"]) > number(&computing["kernel_us"]), "{computing}");
    assert!(number(&copying["kernel_us"]) > number(&copying["program_us"]), "{copying}");
}

#[test]
fn each_line_of_a_batch_asks_for_itself() {
    let line = |stats| json!({"code": CALLS, "env": {"COUNT": "2"}, "stats": stats}).to_string();
    let lines = [json!(true), json!(false), json!(true), json!("yes")].map(line).join("\n");
    let done = finish_with_input(&mut Home::shared().command(&["batch", "-j1"]), lines.as_bytes());
    let results: Vec<Value> =
        done.text().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let counts = results[..3].iter().map(|it| it["stats"]["syscalls"]["getpgrp"].as_u64());
    assert_eq!(Vec::from_iter(counts), [Some(6), None, Some(6)]);
    assert!(results[3]["error"].as_str().unwrap().contains("true or false"), "{}", results[3]);
}

#[test]
fn a_job_is_counted_alone_wherever_its_vm_is() {
    let template = default();
    let command =
        |count: u64| Command::code(CALLS).env("COUNT", count.to_string()).stats(true).clone();
    let check = |report: thawbox::Result<Report>, count: u64| {
        let Report { stats, cpu_time, .. } = report.unwrap();
        let stats = stats.unwrap();
        assert_eq!(stats.syscalls["getpgrp"], 3 * count);
        assert_eq!(stats.program_time + stats.kernel_time + stats.host_time, cpu_time);
        assert!(stats.exits > 0, "{stats:?}");
    };
    let pool = Pool::new(&template, PoolOptions::default().size(1)).unwrap();
    (1..3).for_each(|count| check(pool.run(&command(count)), count));

    let in_workers = template.in_workers(&Workers::new(crate::support::THAWBOX));
    let mut sandbox = Sandbox::start_with(&in_workers, Options::default().warm(true)).unwrap();
    sandbox.keep_warm().unwrap();
    check(sandbox.run(&command(1)), 1);
    let shared = sandbox.share().unwrap();
    std::thread::scope(|scope| {
        for count in [100, 2000, 30_000] {
            let mut view = shared.open();
            scope.spawn(move || check(view.run(&command(count)), count));
        }
    });
}

#[test]
fn a_trace_tells_of_each_death_by_a_signal() {
    let script = "sh -c 'kill -SEGV $$'; sh -c 'kill -35 $$'; sh -c 'exit 3'; kill -TERM $$";
    let trace = run(&["--strace", "sh", "-c", script]).status(143).stderr();
    let deaths = trace.lines().filter_map(|line| line.split_once(" +++ killed by "));
    let (pids, signals): (Vec<_>, Vec<_>) = deaths.unzip();
    assert_eq!(signals, ["SIGSEGV +++", "SIGRT_3 +++", "SIGTERM +++"], "{trace}");
    assert!(trace.starts_with(pids[2]) && trace.contains(&format!("{} kill(", pids[0])), "{trace}");

    let hog = run(&["--strace", "-m", "64M", "python3", "-c", "b'x' * (1 << 28)"]);
    assert!(hog.status(137).stderr().contains("+++ killed by SIGKILL (out of memory) +++"));
}
