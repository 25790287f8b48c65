//! Drives the real `thawbox` command.

#![allow(dead_code, reason = "each test program uses a part")]

mod daemon;
mod namespaces;

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::thread;

use serde_json::Value;
use tempfile::TempDir;
use thawbox::{Store, Template};

#[allow(unused_imports, reason = "each test program uses a part")]
pub use self::daemon::{Daemon, free_address};
#[allow(unused_imports, reason = "each test program uses a part")]
pub use self::namespaces::{report_skipped, skips_without_namespaces};

pub const THAWBOX: &str = env!("CARGO_BIN_EXE_thawbox");
/// A sandbox's `PATH`, less `/usr/local`, whose programs are not the distribution's.
pub const SYSTEM_PATH: &str = "/usr/sbin:/usr/bin:/sbin:/bin";

/// A store of templates.
pub struct Home {
    pub path: PathBuf,
    _owner: Option<TempDir>,
}

impl Home {
    pub fn empty() -> Self {
        let owner = TempDir::new().unwrap();
        Self { path: owner.path().join("store"), _owner: Some(owner) }
    }

    /// An empty store that stays behind.
    pub fn at(path: PathBuf) -> Self {
        let _ = fs::remove_dir_all(&path);
        Self { path, _owner: None }
    }

    /// A store of the test's own that has `default` already.
    pub fn with_default() -> Self {
        let home = Self::empty();
        copy_default_store(&home.path);
        home
    }

    /// The store that this test program's tests share, with only `default` at first. A static is
    /// never dropped, so it lies in Cargo's folder, where the next run replaces it.
    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<(Home, File)> = OnceLock::new();
        let (home, _lock) = SHARED.get_or_init(|| {
            let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(env!("CARGO_CRATE_NAME"));
            fs::create_dir_all(&path).unwrap();
            let lock = File::create(path.with_extension("lock")).unwrap();
            lock.lock().unwrap();
            // Under an emulated CPU, collecting the programs again would take minutes.
            if std::env::var_os("THAWBOX_TEST_KEEP_STORE").is_none() {
                fs::remove_dir_all(&path).unwrap();
                copy_default_store(&path);
            }
            let home = Self { path, _owner: None };
            home.run(&["true"]).stdout();
            (home, lock)
        });
        home
    }

    /// `program` with this store in its environment, no input, and its output captured.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env("THAWBOX_HOME", &self.path).env_remove("THAWBOX_TRACE");
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.program(THAWBOX);
        command.args(arguments);
        command
    }

    pub fn thawbox(&self, arguments: &[&str]) -> Finished {
        finish(&mut self.command(arguments))
    }

    pub fn run(&self, arguments: &[&str]) -> Finished {
        self.thawbox(&[&["run"], arguments].concat())
    }

    /// Runs `thawbox` in `folder`.
    pub fn thawbox_in(&self, folder: impl AsRef<Path>, arguments: &[&str]) -> Finished {
        finish(self.command(arguments).current_dir(folder))
    }

    /// A template's files with this extension.
    pub fn files(&self, template: &str, extension: &str) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.path.join("templates").join(template)).unwrap();
        let paths = entries.map(|entry| entry.unwrap().path());
        paths.filter(|path| path.extension() == Some(extension.as_ref())).collect()
    }
}

/// Copies a store in which this very build of the command has made `default`, which takes seconds.
fn copy_default_store(to: &Path) {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let (original, stamp) = (folder.join("original"), folder.join("original.stamp"));
    let lock = File::create(folder.join("original.lock")).unwrap();
    lock.lock().unwrap();
    let build = format!("{THAWBOX} {:?}", fs::metadata(THAWBOX).unwrap().modified().unwrap());
    if fs::read_to_string(&stamp).ok().as_ref() != Some(&build) {
        Home::at(original.clone()).run(&["true"]).stdout();
        fs::write(stamp, build).unwrap();
    }
    finish(Command::new("cp").arg("-a").args([&original, to])).stdout();
}

/// The shared store, for the library.
pub fn store() -> Store {
    Store::at(&Home::shared().path)
}

/// Its template `default`.
pub fn default() -> Template {
    store().open("default", &mut |_| {}).unwrap()
}

/// `thawbox run` with the shared store.
pub fn run(arguments: &[&str]) -> Finished {
    Home::shared().run(arguments)
}

pub fn bash(script: &str) -> Finished {
    run(&["--", "bash", "-c", script])
}

/// Prefixes `script` with a proof that it is in the guest: the kernel is Thawbox's, and `marker`, a
/// file on the host, is not there.
pub fn only_in_guest(marker: &Path, script: &str) -> String {
    assert!(marker.exists());
    let marker = marker.to_str().filter(|path| !path.contains('\'')).unwrap();
    format!("[[ $(uname -r) == *thawbox* && ! -e '{marker}' ]] || exit 99\n{script}")
}

/// The start of a command that runs on the host's Linux, in a world shaped like a sandbox's: the
/// system's programs on a read-only root, loopback only, and empty `/sandbox` and `/tmp` folders.
/// `options` are more of bubblewrap's.
pub fn on_linux(options: &[&str]) -> Command {
    let mut command = Command::new("bwrap");
    command.args(["--unshare-all", "--die-with-parent", "--new-session"]);
    command.args(["--uid", "0", "--gid", "0", "--cap-add", "ALL", "--hostname", "thawbox"]);
    for folder in ["/bin", "/etc", "/lib", "/lib64", "/sbin", "/sys", "/usr"] {
        command.args(["--ro-bind-try", folder, folder]);
    }
    for folder in ["/root", "/sandbox", "/tmp", "/var/tmp"] {
        command.args(["--perms", "1777", "--tmpfs", folder]);
    }
    command.args(["--proc", "/proc", "--dev", "/dev", "--chdir", "/sandbox", "--clearenv"]);
    for (name, value) in [("PATH", SYSTEM_PATH), ("HOME", "/root"), ("LANG", "C.UTF-8")] {
        command.args(["--setenv", name, value]);
    }
    command.args(options).args(["--remount-ro", "/", "--"]).stdin(Stdio::null());
    command
}

/// Runs a shell script on the host, in a folder of the test's.
pub fn prepare(folder: impl AsRef<Path>, script: &str) -> String {
    finish(Command::new("sh").args(["-ec", script]).current_dir(folder)).stdout()
}

pub fn finish(command: &mut Command) -> Finished {
    Finished(command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}")))
}

pub fn finish_with_input(command: &mut Command, input: &[u8]) -> Finished {
    let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input).unwrap());
        wait(child)
    })
}

pub fn wait(child: Child) -> Finished {
    Finished(child.wait_with_output().unwrap())
}

/// Reads up to the end of `text`, and no further.
pub fn expect(reader: &mut impl Read, text: &str) {
    let mut seen = Vec::new();
    while !seen.ends_with(text.as_bytes()) {
        let mut byte = [0];
        let ended = reader.read_exact(&mut byte).is_err();
        assert!(!ended, "expected {text:?} after {:?}", String::from_utf8_lossy(&seen));
        seen.extend(byte);
    }
}

pub struct Finished(pub std::process::Output);

impl Finished {
    #[track_caller]
    pub fn status(&self, expected: i32) -> &Self {
        assert_eq!(self.0.status.code(), Some(expected), "{}{}", self.text(), self.stderr());
        self
    }

    /// The output of a success.
    #[track_caller]
    pub fn stdout(&self) -> String {
        self.status(0).text()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.0.stdout).into()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&self.0.stderr).into()
    }

    /// The result object, whose exit code must be the command's status.
    #[track_caller]
    pub fn json(&self) -> Value {
        let object: Value = serde_json::from_slice(&self.0.stdout)
            .unwrap_or_else(|error| panic!("{error}: {}", self.stderr()));
        assert_eq!(object["exit_code"], self.0.status.code().unwrap());
        object
    }

    /// Checks for this status, and for one line on standard error that has all the `words`.
    #[track_caller]
    pub fn complains(&self, status: i32, words: &[&str]) {
        let line = self.status(status).stderr();
        assert!(line.starts_with("thawbox: ") && line.lines().count() == 1, "{line}");
        assert!(words.iter().all(|word| line.contains(word)), "{words:?} in {line}");
    }

    /// Like [`complains`](Self::complains), for the last of several lines.
    #[track_caller]
    pub fn ends_with_complaint(&self, status: i32, word: &str) {
        let text = self.status(status).stderr();
        assert!(text.lines().last().is_some_and(|line| line.contains(word)), "{word:?} in {text}");
    }
}
