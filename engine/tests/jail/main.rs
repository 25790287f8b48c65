//! The real jails, each entered by a child of this program. Every attempt that one must refuse is
//! first seen to succeed outside. A test that this host cannot run is reported as ignored.

mod attempts;

use std::os::unix::net::{UnixDatagram, UnixListener};
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};
use std::sync::{OnceLock, mpsc};
use std::{env, fs, thread};

use libc::{EACCES, ENOSYS, EXDEV};
use libtest_mimic::{Arguments, Trial};
use rustix::fs::{CWD, Mode, OFlags};
use tempfile::TempDir;
use thawbox::copy::{CopyIn, CopyOut, Exclude};
use thawbox::image::Tree;
use thawbox::image::host::Collector;
use thawbox::snapshotter::unnamed;
use thawbox::{
    Error, Jail, Options, RestoreMode, Sandbox, Settings, Store, Template, Volume, VolumeMode,
    doctor,
};

use self::attempts::{Held, attempt};

const ALLOWED: i32 = 0;

/// The prisoners' store, which has a template with no files and one with `taskset`.
static HOME: OnceLock<PathBuf> = OnceLock::new();

fn main() -> ExitCode {
    if let [_, role, jail, what] = &Vec::from_iter(env::args())[..]
        && role == "prisoner"
    {
        println!("{}", be_prisoner(jail, what));
        return ExitCode::SUCCESS;
    }
    let (has_kvm, landlock) = (doctor::kvm().is_ok(), doctor::landlock().unwrap_or(0));
    let home = TempDir::new().unwrap();
    let store = Store::at(HOME.get_or_init(|| home.path().into()));
    if has_kvm {
        store.create("empty", &Tree::new(), Settings::default(), &mut |_| {}).unwrap();
        let mut programs = Collector::new(Tree::new());
        programs.add("taskset").unwrap();
        let tree = programs.finish().unwrap();
        store.create("taskset", &tree, Settings::default(), &mut |_| {}).unwrap();
    }
    let unnamed = unnamed::create(CWD, home.path(), OFlags::WRONLY, Mode::empty());
    macro_rules! trial {
        ($test:ident if $can_run:expr) => {
            Trial::test(stringify!($test), || {
                $test();
                Ok(())
            })
            .with_ignored_flag(!$can_run)
        };
    }
    let trials = vec![
        trial!(no_jail_allows_programs_sockets_or_other_processes if has_kvm),
        trial!(no_jail_allows_a_new_ring if has_kvm && doctor::io_uring().is_ok()),
        trial!(a_jail_without_copies_opens_no_file if has_kvm),
        trial!(a_copy_opens_no_old_file_for_writing if true),
        trial!(a_copy_removes_no_file_unless_it_overwrites if matches!(unnamed, Ok(Some(_)))),
        trial!(landlock_keeps_copies_to_their_paths if landlock >= 1),
        trial!(landlock_keeps_snapshots_to_the_store if has_kvm && landlock >= 2),
        trial!(landlock_keeps_volumes_to_their_folders if has_kvm && landlock >= 2),
        trial!(an_older_landlock_reaches_every_thread if has_kvm && landlock >= 7),
        trial!(a_call_that_was_not_allowed_for_is_explained if has_kvm),
    ];
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn no_jail_allows_programs_sockets_or_other_processes() {
    let calls = ["fork", "socket", "pair", "kill", "tgkill", "pin", "own", "ioctl", "map_code"];
    let on_paths = ["exec ./program", "connect stream", "send datagrams", "chmod out/old"];
    for what in [&calls[..], &on_paths, &["mkfifo out/new", "setuid out/new"]].concat() {
        check(&["worker", "widest"], what, ENOSYS);
    }
}

fn no_jail_allows_a_new_ring() {
    check(&["worker", "sandbox", "widest"], "io_uring", ENOSYS);
}

fn a_jail_without_copies_opens_no_file() {
    for what in ["read secret", "list .", "create new", "change secret", "remove secret"] {
        check(&["worker", "sandbox", "pool"], what, ENOSYS);
    }
}

/// This much holds without Landlock.
fn a_copy_opens_no_old_file_for_writing() {
    check(&["copies"], "read in/file", ALLOWED);
    check(&["copies"], "create out/new", ALLOWED);
    for what in ["change out/old", "truncate in/file"] {
        check(&["copies", "overwriting"], what, ENOSYS);
    }
}

fn a_copy_removes_no_file_unless_it_overwrites() {
    check(&["copies"], "remove out/old", ENOSYS);
    check(&["overwriting"], "remove out/old", ALLOWED);
}

fn landlock_keeps_copies_to_their_paths() {
    for what in ["read secret", "read in/../secret", "read in/door", "read out/old", "list in"] {
        check(&["overwriting"], what, EACCES);
    }
    for what in ["create new", "create in/new", "remove secret", "remove in/file"] {
        check(&["overwriting"], what, EACCES);
    }
    check(&["overwriting"], "link secret", EXDEV);
}

fn landlock_keeps_snapshots_to_the_store() {
    check(&["widest"], "create store/staging/new", ALLOWED);
    for what in ["read secret", "change secret", "change in/file", "create store/new"] {
        check(&["widest"], what, EACCES);
    }
}

fn landlock_keeps_volumes_to_their_folders() {
    for what in ["read in/file", "list in", "rewrite out/old", "create out/new", "remove out/old"] {
        check(&["volumes"], what, ALLOWED);
    }
    for what in ["read secret", "read in/door", "list .", "rewrite in/file", "create in/new"] {
        check(&["volumes"], what, EACCES);
    }
    for what in ["chmod secret", "setuid out/new", "mkfifo out/new", "truncate in/file"] {
        check(&["volumes"], what, ENOSYS);
    }
    check(&["volumes"], "link in/file", EXDEV);
    check(&["one file"], "read secret", ENOSYS);
}

/// Thawbox and the landlock crate are each told of the last version that confines only its caller.
fn an_older_landlock_reaches_every_thread() {
    let mut strace = Command::new("strace");
    strace.args(["-o", "/dev/null", "-e", "inject=landlock_create_ruleset:retval=7:when=1..2"]);
    strace.arg(env::current_exe().unwrap());
    assert_eq!(outcome_of(strace, "used", "read secret"), EACCES.to_string());
}

fn a_call_that_was_not_allowed_for_is_explained() {
    let message = outcome("sandbox", "store");
    assert!(message.contains("the jail forbids") && message.contains("THAWBOX_JAIL"), "{message}");
}

#[track_caller]
fn check(jails: &[&str], what: &str, errno: i32) {
    assert_eq!(outcome("none", what), ALLOWED.to_string(), "{what} without a jail");
    for jail in jails {
        assert_eq!(outcome(jail, what), errno.to_string(), "{what} in the jail {jail:?}");
    }
}

fn outcome(jail: &str, what: &str) -> String {
    outcome_of(Command::new(env::current_exe().unwrap()), jail, what)
}

/// What a prisoner prints, in a folder that is made for it.
fn outcome_of(mut prisoner: Command, jail: &str, what: &str) -> String {
    let folder = TempDir::new().unwrap();
    let at = |name| folder.path().join(name);
    ["in", "out"].map(at).iter().try_for_each(fs::create_dir).unwrap();
    ["secret", "in/file", "out/old"].map(at).iter().try_for_each(|it| fs::write(it, "x")).unwrap();
    for (target, link) in [("../secret", "in/door"), ("/bin/sh", "program")] {
        std::os::unix::fs::symlink(target, at(link)).unwrap();
    }
    let _stream = UnixListener::bind(at("stream")).unwrap();
    let _datagrams = UnixDatagram::bind(at("datagrams")).unwrap();
    fs::write(at("script"), format!("echo {ALLOWED}")).unwrap();

    prisoner.args(["prisoner", jail, what]).current_dir(&folder).env_remove("THAWBOX_JAIL");
    prisoner.env("THAWBOX_HOME", HOME.get().unwrap());
    prisoner.stdin(fs::File::open(at("script")).unwrap()).stderr(Stdio::inherit());
    let output = prisoner.output().unwrap();
    assert!(output.status.success(), "{what} in the jail {jail:?}: {}", output.status);
    String::from_utf8(output.stdout).unwrap().trim().into()
}

/// The attempt is made by a thread that is older than the jail, which is the harder case.
fn be_prisoner(jail: &str, what: &str) -> String {
    let (held, (go, wait)) = (Held::new(), mpsc::channel());
    thread::scope(|scope| {
        let older = scope.spawn(move || {
            wait.recv().unwrap();
            if what == "store" {
                return Store::from_env().unwrap().list().unwrap_err().to_string();
            }
            attempt(what, &held).map_or_else(|it| it.raw_os_error().unwrap(), |()| 0).to_string()
        });
        enter(jail).unwrap();
        go.send(()).unwrap();
        older.join().unwrap()
    })
}

fn enter(kind: &str) -> Result<(), Error> {
    let (mut jail, template) = (Jail::new(), || Template::open("empty"));
    let mut copy_in = CopyIn::new(&Settings::default(), 1 << 30);
    copy_in.add("in", "/", &Exclude::default())?;
    let copy_out = CopyOut::new("/", "out").overwrite(kind != "copies");
    fs::create_dir_all("store/staging").unwrap();
    match kind {
        "none" => return Ok(()),
        // It finds no pool on its input, and by then it is in its jail.
        "worker" => return thawbox::serve_pool().or(Ok(())),
        "sandbox" => jail.allow_sandbox(&Sandbox::start(&template()?)?),
        // A VM that has run may have a thread of the kernel's in this process, and has one for each
        // further CPU.
        "used" => {
            let options = Options::default().cpus(2);
            let mut sandbox = Sandbox::start_with(&Template::open("taskset")?, options)?;
            let mut on_second = thawbox::Command::new("taskset");
            on_second.args(["-c", "1", "taskset", "--version"]);
            assert!(sandbox.run(&on_second)?.stdout.starts_with(b"taskset"));
            jail.allow_sandbox(&sandbox).allow_copy_in(&copy_in).enter()?;
            assert!(sandbox.run(&on_second)?.stdout.starts_with(b"taskset"));
            return Ok(());
        }
        "pool" => jail.allow_pool(&template()?, RestoreMode::Auto)?,
        "volumes" | "one file" => {
            let [read, written] =
                if kind == "volumes" { ["in", "out"] } else { ["in/file", "out/old"] };
            let read = Volume::open(read, "/in", VolumeMode::Overlay)?;
            let written = Volume::open(written, "/out", VolumeMode::ReadWrite)?;
            jail.allow_sandbox(&Sandbox::start(&template()?.with_volumes([read, written])?)?)
        }
        "copies" | "overwriting" => jail.allow_copy_in(&copy_in).allow_copy_out(&copy_out)?,
        "widest" => {
            let is_lazy = doctor::userfaultfd().and(doctor::io_uring()).is_ok();
            let mode = if is_lazy { RestoreMode::Prefetch } else { RestoreMode::Mmap };
            jail.allow_pool(&template()?, mode)?.allow_snapshots(&Store::at("store"))?;
            jail.allow_terminal().allow_ports().allow_copy_in(&copy_in).allow_copy_out(&copy_out)?
        }
        _ => panic!("{kind} is no jail"),
    }
    .enter()
}
