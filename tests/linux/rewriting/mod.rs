//! Programs cannot tell that the guest's kernel has turned their system calls into jumps, unless
//! they read their own code.

use std::sync::OnceLock;

use crate::support::{Finished, Home, finish, prepare};
use thawbox::{Command, Outcome, Pool, PoolOptions, Sandbox, Store};

const TEMPLATE: &str = "rewriting";
const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/linux/rewriting");
const PROGRAMS: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/rewritten-programs");

/// The builds of `calls.c`, and whether their own code lies within reach of the stubs.
const BUILDS: [(&str, &str, bool); 5] = [
    ("glibc", "cc -no-pie", true),
    ("glibc-pie", "cc -pie", false),
    ("glibc-static", "cc -static", true),
    ("glibc-static-pie", "cc -static-pie", true),
    ("musl-static", "musl-gcc -static", true),
];

/// A store whose template has the programs in `/calls`.
fn home() -> &'static Home {
    static BUILT: OnceLock<()> = OnceLock::new();
    BUILT.get_or_init(|| {
        std::fs::create_dir_all(PROGRAMS).unwrap();
        for (name, compiler, _) in BUILDS {
            let sources = format!("'{SOURCES}/calls.c' '{SOURCES}/sites.S'");
            prepare(PROGRAMS, &format!("{compiler} -O1 -pthread {sources} -o {name}"));
        }
        let script = format!(
            "CGO_ENABLED=0 GOCACHE=\"$PWD/../go\" go build -o go '{SOURCES}/calls.go'
            for kind in address thread undefined; do
                cc -fsanitize=$kind -static-libasan -static-libtsan -static-libubsan -static-libgcc \
                    -pthread '{SOURCES}/sanitized.c' -o $kind
            done
            cp \"$(cc -print-file-name=libgcc_s.so.1)\" \"$(cc -print-file-name=libm.so.6)\" ."
        );
        prepare(PROGRAMS, &script);
        let copy = format!("{PROGRAMS}:/calls");
        let build = ["build", TEMPLATE, "--copy-in", &copy, "-e", "LD_LIBRARY_PATH=/calls"];
        Home::shared().thawbox(&[&build[..], &["--runtime", "none"]].concat()).status(0);
    });
    Home::shared()
}

fn run(arguments: &[&str]) -> Finished {
    home().run(&[&["-T", TEMPLATE, "--timeout", "60s"], arguments].concat())
}

/// Runs a scenario of `calls.c` in each build, on Linux and in a sandbox.
fn passes(scenario: &str) {
    for (name, _, is_in_reach) in BUILDS {
        let on_linux = finish(home().program(format!("{PROGRAMS}/{name}")).arg(scenario));
        let sandboxed = run(&[&format!("/calls/{name}"), scenario]);
        // That scenario changes a byte itself.
        let verdict = |is_changed| match is_changed || scenario == "own_bytes" {
            true => "changed\n",
            false => "unchanged\n",
        };
        assert_eq!(on_linux.text(), verdict(false), "{name} on Linux");
        assert_eq!(sandboxed.text(), verdict(is_in_reach), "{name}: {}", sandboxed.stderr());
    }
}

#[test]
fn a_call_keeps_the_registers_the_flags_and_the_red_zone() {
    passes("state");
}

#[test]
fn jumps_past_a_rewritten_instruction_work_and_a_site_in_doubt_stays() {
    passes("other_paths");
}

#[test]
fn a_signal_after_each_instruction_finds_the_same_places() {
    passes("single_steps");
}

#[test]
fn a_handler_unwinds_from_wherever_a_timer_strikes() {
    passes("signals");
}

#[test]
fn an_interrupted_call_restarts_or_fails() {
    passes("restarts");
}

#[test]
fn a_moved_instruction_faults_at_its_own_address() {
    passes("faults");
}

#[test]
fn threads_are_cancelled_in_and_between_calls() {
    passes("cancellation");
}

#[test]
fn threads_run_and_sleep_in_sites_while_they_are_rewritten() {
    passes("threads");
}

#[test]
fn children_of_fork_and_vfork_share_the_sites() {
    passes("children");
}

#[test]
fn the_file_and_writable_code_have_their_own_bytes() {
    passes("own_bytes");
}

#[test]
fn the_stubs_are_far_from_null_and_give_way_to_a_mapping() {
    passes("low_addresses");
}

#[test]
fn generated_code_runs_as_it_was_last_written() {
    passes("generated_code");
}

#[test]
fn a_program_that_was_written_in_the_sandbox_is_rewritten_and_can_be_replaced() {
    let script = "for build in glibc musl-static glibc-static; do
        cat /calls/$build >program; chmod +x program; ./program state; cmp program /calls/$build
    done";
    assert_eq!(run(&["bash", "-ec", script]).stdout(), "changed\n".repeat(3));
}

#[test]
fn go_preempts_and_profiles_its_calls() {
    assert_eq!(run(&["/calls/go"]).stdout(), "160000\n");
}

#[test]
fn the_sanitizers_find_mistakes_and_only_those() {
    let findings = [
        ("address", "heap-buffer-overflow"),
        ("thread", "data race"),
        ("undefined", "signed integer overflow"),
    ];
    for (kind, finding) in findings {
        let report = run(&[&format!("/calls/{kind}")]).stderr();
        assert!(report.starts_with("worked\n") && report.contains(finding), "{report}");
    }
}

#[test]
fn a_trace_has_every_call() {
    let traced = run(&["--strace", "/calls/glibc", "heat"]);
    assert_eq!(traced.stdout(), "changed\n");
    assert_eq!(traced.stderr().matches("getppid(").count(), 201);
}

#[test]
fn snapshots_forks_and_rewinds_resume_in_mid_call() {
    let sh = |sandbox: &mut Sandbox, script| {
        let report = sandbox.run(Command::new("sh").args(["-c", script])).unwrap();
        assert_eq!(report.outcome, Outcome::Exited(0), "{report:?}");
        String::from_utf8(report.stdout).unwrap()
    };
    let ask = |sandbox: &mut Sandbox| sh(sandbox, "echo >/tmp/ask; head -n 1 /tmp/answer");
    let store = Store::at(&home().path);
    let mut sandbox = Sandbox::start(&store.open(TEMPLATE, &mut |_| {}).unwrap()).unwrap();
    sh(&mut sandbox, "mkfifo /tmp/ask /tmp/answer; /calls/glibc serve >/dev/null 2>&1 &");
    for count in 1..=8 {
        assert_eq!(ask(&mut sandbox), format!("{count} rewritten\n"));
        sandbox = sandbox.fork().unwrap();
    }

    let live = sandbox.snapshot(&store, "in-mid-call").unwrap();
    let pool = Pool::new(&live, PoolOptions::default().size(1)).unwrap();
    for _ in 0..8 {
        let mut pooled = pool.start(thawbox::Options::default()).unwrap();
        assert_eq!([ask(&mut pooled), ask(&mut pooled)], ["9 rewritten\n", "10 rewritten\n"]);
    }
    assert!(pool.stats().rewound > 0);
}
