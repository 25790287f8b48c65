//! A runtime with runc's command line, which runs a bundle or restores a checkpoint of one.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::process::{getegid, geteuid};
use serde_json::{Value, json};

use super::plain::Plain;
use super::{Child, Held, Life, Setup, Subject};
use crate::error::Attempt;
use crate::job::Job;

/// The host's folders that a bundle sees, read-only.
const SHARED: [&str; 7] = ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", "/opt"];
const CHECKPOINT: &str = "checkpoint";

pub struct Container {
    /// Its folder is the bundle.
    runtime: Plain,
    restores: bool,
}

impl Container {
    /// One that is started anew for each run.
    pub fn new(setup: Setup, words: &[String]) -> Attempt<Self> {
        Self::running(setup, words, setup.job.argv())
    }

    /// One that is restored for each run, with its interpreter waiting if the job is Python code.
    pub fn checkpointed(setup: Setup, words: &[String]) -> Attempt<Self> {
        let shell = ["sh", "-c", r#"echo ready; read -r _; exec "$@""#, "sh"].map(String::from);
        let argv = standby(setup.job).unwrap_or([&shell[..], &setup.job.argv()].concat());
        let mut container = Self::running(setup, words, argv)?;
        fs::create_dir(container.runtime.folder.path().join(CHECKPOINT))?;
        container.with_name(|name| {
            let mut waiting = container.runtime.spawn(&["run", name])?;
            waiting.await_text("ready\n")?;
            container.runtime.spawn(&["checkpoint", "--image-path", CHECKPOINT, name])?.finish()
        })?;
        container.restores = true;
        Ok(container)
    }

    fn running(setup: Setup, words: &[String], argv: Vec<String>) -> Attempt<Self> {
        let words = [words, &["--root".into(), "{workdir}/state".into()]].concat();
        let runtime = Plain::new(setup, &words, Vec::new())?;
        write_bundle(runtime.folder.path(), setup, &argv)?;
        Ok(Self { runtime, restores: false })
    }

    fn start(&self, name: &str) -> Attempt<Child> {
        if !self.restores {
            return self.runtime.spawn(&["run", name]);
        }
        let mut child = self.runtime.spawn(&["restore", "--image-path", CHECKPOINT, name])?;
        child.send(b"\n").map(|()| child)
    }

    /// A container outlives a runtime that is killed, so it is deleted after a failure.
    fn with_name<T>(&self, work: impl FnOnce(&str) -> Attempt<T>) -> Attempt<T> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let number = COUNT.fetch_add(1, Ordering::Relaxed);
        // runsc takes a name that begins another for an abbreviation of it.
        let name = format!("thawbox-{}-{number}-bench", std::process::id());
        let delete = || self.runtime.spawn(&["delete", "--force", &name])?.finish();
        work(&name).inspect_err(|_| drop(delete()))
    }
}

impl Subject for Container {
    fn run(&self) -> Attempt<Life> {
        self.with_name(|name| self.start(name)?.finish())
    }

    fn hold(&self) -> Attempt<(Life, Held)> {
        self.with_name(|name| self.start(name)?.hold())
    }

    fn snapshots(&self) -> Vec<PathBuf> {
        Vec::from_iter(self.restores.then(|| self.runtime.folder.path().join(CHECKPOINT)))
    }
}

/// The command of a Python that prints `ready` and waits to run the job, if that is Python code.
fn standby(job: &Job) -> Option<Vec<String>> {
    let argv = ["python3", "-c", include_str!("standby.py"), job.python()?].map(String::from);
    Some([&argv[..], &job.preload].concat())
}

/// A bundle with the host's system folders, every usual namespace, and somewhere to write.
fn write_bundle(bundle: &Path, setup: Setup, argv: &[String]) -> Attempt<()> {
    let root = bundle.join("root");
    let inside = |path: &Path| root.join(path.strip_prefix("/").unwrap_or(path));
    let mut mounts = Vec::new();
    let mut mount = |path: &Path, kind: &str, source: &Path, options: &[&str]| {
        mounts
            .push(json!({"destination": path, "type": kind, "source": source, "options": options}));
        fs::create_dir_all(inside(path))
    };
    mount("/proc".as_ref(), "proc", "proc".as_ref(), &[])?;
    for path in ["/dev", "/dev/shm", "/tmp", "/sandbox"] {
        mount(path.as_ref(), "tmpfs", "tmpfs".as_ref(), &[])?;
    }
    let program = setup.job.program.and(Path::new(&argv[0]).parent());
    for path in SHARED.iter().map(Path::new).chain(program).filter(|path| path.exists()) {
        match fs::read_link(path) {
            Ok(target) => symlink(target, inside(path))?,
            Err(_) => mount(path, "bind", path, &["rbind", "ro"])?,
        }
    }

    let user = (!geteuid().is_root()).then_some("user");
    let namespaces = ["pid", "network", "ipc", "uts", "mount"].into_iter().chain(user);
    let mapped = |id: u32| {
        Value::from_iter(user.map(|_| json!({"hostID": id, "containerID": 0, "size": 1})))
    };
    let config = json!({
        "ociVersion": "1.0.2",
        "root": {"path": root, "readonly": true},
        "mounts": mounts,
        "process": {
            "args": argv,
            "env": [format!("PATH={}", setup.job.path), "LANG=C.UTF-8", "HOME=/sandbox"],
            "cwd": "/sandbox",
            "user": {"uid": 0, "gid": 0},
            "noNewPrivileges": true,
        },
        "linux": {
            "namespaces": Value::from_iter(namespaces.map(|kind| json!({"type": kind}))),
            "uidMappings": mapped(geteuid().as_raw()),
            "gidMappings": mapped(getegid().as_raw()),
        },
    });
    Ok(fs::write(bundle.join("config.json"), config.to_string())?)
}
