//! A job is a folder with a `job.sh`. It runs in `/sandbox`, on the host and in a sandbox, which
//! has as many CPUs as `$CPUS` says, or one.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Once;

use tempfile::TempDir;

use crate::support::{
    Finished, Home, SYSTEM_PATH, finish, on_linux, prepare, skips_without_namespaces,
};

/// Ends a job that hangs. It is no target for speed.
const PATIENCE: &str = "240s";

pub static PYTHON: Template = Template::new(
    "python",
    "--with-package python3-pandas --with-package python3-matplotlib \
     --with-package python3-pytest --with-package python3-venv",
);
pub static TOOLS: Template =
    Template::new("tools", "--with git --with make --with gcc --with node --with sqlite3");

pub static SYSTEM_V: Template = Template::new(
    "system-v",
    "--runtime none --with-package postgresql --with-package fakeroot \
     --with getopt --with setpriv --with ipcs --with pgrep --with pkill",
);

/// A template that the first test to need it builds.
pub struct Template {
    name: &'static str,
    options: &'static str,
    built: Once,
}

impl Template {
    pub const fn new(name: &'static str, options: &'static str) -> Self {
        Self { name, options, built: Once::new() }
    }

    pub fn name(&self) -> &str {
        self.built.call_once(|| {
            let mut build = Home::shared().command(&["build", self.name]);
            build.args(self.options.split_whitespace()).env("PATH", SYSTEM_PATH);
            finish(&mut build).status(0);
        });
        self.name
    }
}

pub struct Job {
    /// Has a copy of the job's folder as `host`, and later the sandbox's product as `guest`.
    scratch: TempDir,
    product: Option<&'static str>,
}

/// What a job printed, which was the same in both places.
pub struct Outcome(String);

impl Job {
    pub fn named(name: &str) -> Self {
        let job = Self { scratch: TempDir::new().unwrap(), product: None };
        let source =
            Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/linux/programs/jobs").join(name);
        finish(Command::new("cp").arg("-R").arg(source).arg(job.folder("host"))).status(0);
        job
    }

    fn folder(&self, place: &str) -> PathBuf {
        self.scratch.path().join(place)
    }

    /// Runs `script` on the host in the job's folder, before either run.
    pub fn prepared(self, script: &str) -> Self {
        prepare(self.folder("host"), script);
        self
    }

    /// Names a file that the job makes, which is copied out and must be the same as the host's.
    pub fn making(self, product: &'static str) -> Self {
        Self { product: Some(product), ..self }
    }

    /// Runs a job that changes user, and so cannot run in a namespace of the host's. It must succeed.
    #[track_caller]
    pub fn run_in_sandbox(&self, template: &str) -> String {
        self.in_sandbox(template).stdout()
    }

    fn in_sandbox(&self, template: &str) -> Finished {
        let cpus = std::env::var("CPUS").unwrap_or("1".into());
        let mut arguments = vec!["run", "-T", template, "--timeout", PATIENCE, "--cpus", &cpus];
        arguments.extend(["--copy-in", "host:/sandbox"]);
        let copy = self.product.map(|name| format!("{name}:guest"));
        arguments.extend(copy.iter().flat_map(|copy| ["--copy-out", copy]));
        arguments.extend(["sh", "job.sh"]);
        Home::shared().thawbox_in(&self.scratch, &arguments)
    }

    /// Runs the job in both places. It must succeed, and print the same.
    #[track_caller]
    pub fn compare(self, template: &str) -> Outcome {
        // The sandbox goes first, since the host's run changes the folder.
        let guest = self.in_sandbox(template);
        if skips_without_namespaces("the run on Linux") {
            return Outcome(guest.stdout());
        }
        let mut linux = on_linux(&["--bind", self.folder("host").to_str().unwrap(), "/sandbox"]);
        let host = finish(linux.args(["timeout", PATIENCE, "sh", "job.sh"]));
        assert!(host.0.status.success(), "on the host: {}{}", host.text(), host.stderr());

        let stdout = guest.stdout();
        for (ours, theirs) in stdout.lines().zip(host.text().lines()) {
            assert_eq!(ours, theirs, "the sandbox (left) differs from the host");
        }
        assert_eq!((&stdout, guest.stderr()), (&host.text(), host.stderr()));
        if let Some(name) = self.product {
            let [ours, theirs] = [self.folder("guest"), self.folder("host").join(name)];
            assert!(fs::read(ours).unwrap() == fs::read(theirs).unwrap(), "{name} differs");
        }
        Outcome(stdout)
    }
}

impl Outcome {
    /// Checks that the job did its work, and did not merely agree with itself.
    #[track_caller]
    pub fn shows(&self, text: &str) {
        assert!(self.0.contains(text), "{text:?} in {}", self.0);
    }
}
