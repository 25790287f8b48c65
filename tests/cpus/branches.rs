//! Snapshots, forks and pools of sandboxes whose CPUs are all at work.

use std::fs;

use thawbox::{Command, Options, Outcome, Pool, PoolOptions, Sandbox};

use crate::support::{Home, THAWBOX, default, prepare, store};

/// Three processes that hash for ever, each checking its own work, and that count in files.
const WORK: &str = r#"for i in 0 1 2; do python3 -c '
import hashlib, itertools, os, sys
data = os.urandom(100_000); digest = hashlib.sha256(data).digest()
for count in itertools.count():
    assert hashlib.sha256(data).digest() == digest
    with open(sys.argv[1], "a") as file: file.write(".")
' /tmp/$i >/dev/null 2>&1 & done"#;

/// Returns once each has counted further.
const AWAIT: &str =
    r#"for i in 0 1 2; do : >/tmp/$i; until [ -s /tmp/$i ]; do sleep 0.01; done; done; nproc"#;

#[track_caller]
fn sh(sandbox: &mut Sandbox, script: &str) -> String {
    let report = sandbox.run(Command::new("sh").args(["-c", script])).unwrap();
    assert_eq!(report.outcome, Outcome::Exited(0), "{report:?}");
    String::from_utf8(report.stdout).unwrap().trim_end().into()
}

#[test]
fn threads_go_on_in_forks_and_with_any_number_of_cpus() {
    let mut sandbox = Sandbox::start_with(&default(), Options::default().cpus(3)).unwrap();
    sh(&mut sandbox, WORK);
    for _ in 0..5 {
        assert_eq!(sh(&mut sandbox, AWAIT), "3");
        let fork = sandbox.fork().unwrap();
        assert_eq!(sh(&mut sandbox, AWAIT), "3");
        sandbox = fork;
    }
    let stored = sandbox.snapshot(&store(), "busy").unwrap();
    for (options, count) in [(None, "3"), (Some(1), "1"), (Some(8), "8")] {
        let options = options.into_iter().fold(Options::default(), Options::cpus);
        assert_eq!(sh(&mut Sandbox::start_with(&stored, options).unwrap(), AWAIT), count);
    }
}

#[test]
fn no_stack_in_a_stored_template_holds_what_was_read_from_a_volume() {
    let (home, folder) = (Home::shared(), tempfile::TempDir::new().unwrap());
    // No command line has the marker whole. So short a file is read through a buffer on the stack.
    prepare(&folder, "m=only-; yes ${m}on-the-host | head -c 4000 > file");
    let holds_marker = |cpu: u32, work: &str, name: &str| {
        let volume = format!("--volume={}:/data", folder.path().display());
        let code = format!("import os; os.sched_setaffinity(0, [{cpu}]); {work}");
        home.run(&["--cpus=2", &volume, "--snapshot", name, "python3", "-c", &code]).status(0);
        let files = home.files(name, "snap");
        files.iter().any(|it| fs::read(it).unwrap().windows(16).any(|it| it == b"only-on-the-host"))
    };
    assert!(holds_marker(1, "os.system('cp /data/file .')", "with-a-copy"));
    for cpu in 0..2 {
        let read = "os.read(os.open('/data/file', os.O_RDONLY), 4000)";
        assert!(!holds_marker(cpu, read, &format!("read-on-{cpu}")), "CPU {cpu}");
    }
}

#[test]
fn a_pool_reuses_a_vm_after_a_parallel_job_and_the_next_job_is_fresh() {
    let pool = Pool::new(&default(), PoolOptions::default().size(1).worker(THAWBOX)).unwrap();
    let start = |cpus| pool.start(Options::default().cpus(cpus)).unwrap();
    let on_each = "import ctypes, os
for cpu in 2, 1, 0: os.sched_setaffinity(0, {cpu}); print(ctypes.CDLL(None).sched_getcpu(), end=' ')
print(os.listdir('/tmp'), sum(it.isdigit() for it in os.listdir('/proc')))";
    let look = || start(3).run(Command::new("python3").args(["-c", on_each])).unwrap().stdout;
    let fresh = look();
    assert!(fresh.starts_with(b"2 1 0 [] "), "{}", fresh.escape_ascii());
    for _ in 0..3 {
        // It ends with every CPU at work.
        assert_eq!(sh(&mut start(3), &format!("{WORK}\n{AWAIT}")), "3");
        assert_eq!(look(), fresh);
    }
    assert_eq!((pool.stats().started, pool.stats().rewound), (1, 7));
    assert_eq!(sh(&mut start(1), "nproc"), "1");
}

#[test]
fn a_pooled_job_is_not_charged_for_the_cpus_of_the_last() {
    let pool = Pool::new(&default(), PoolOptions::default().size(1)).unwrap();
    let spin = |seconds: f64| {
        let code = format!(
            "import os, time; os.sched_setaffinity(0, {{1}}); end = time.monotonic() + {seconds}
while time.monotonic() < end: pass"
        );
        let mut sandbox = pool.start(Options::default().cpus(2)).unwrap();
        sandbox.run(&Command::code(code)).unwrap().cpu_time
    };
    let (long, short) = (spin(1.0), spin(0.0));
    assert!(short < long / 2, "{short:?} after {long:?}");
    assert_eq!(pool.stats().started, 1);
}
