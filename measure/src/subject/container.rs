//! A runtime with runc's command line, which runs a bundle or restores a checkpoint of one.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::process::{getegid, geteuid};
use serde_json::{Value, json};

use super::plain::Plain;
use super::{Child, Held, Setup, Subject, Timing};
use crate::error::Attempt;
use crate::job::Job;
use crate::stage::Stage;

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
        let stage = setup.stage()?;
        let runtime = Plain::on(stage.clone(), setup, &words, Vec::new())?;
        write_bundle(runtime.folder.path(), setup, stage.as_deref(), &argv)?;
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
    fn run(&self) -> Attempt<Timing> {
        self.with_name(|name| self.start(name)?.finish())
    }

    fn hold(&self) -> Attempt<(Timing, Held)> {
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

fn mount(path: impl AsRef<Path>, kind: &str, source: impl AsRef<Path>, options: &[&str]) -> Value {
    let (path, source) = (path.as_ref(), source.as_ref());
    json!({"destination": path, "type": kind, "source": source, "options": options})
}

/// Makes `root` a place for the host's system folders, and for somewhere to write.
fn share_hosts_folders(root: &Path, job: &Job, mounts: &mut Vec<Value>) -> Attempt<()> {
    let inside = |path: &Path| root.join(path.strip_prefix("/").unwrap_or(path));
    for path in ["/proc", "/dev", "/tmp", "/sandbox"] {
        fs::create_dir_all(inside(path.as_ref()))?;
    }
    mounts.extend(["/tmp", "/sandbox"].map(|path| mount(path, "tmpfs", "tmpfs", &[])));
    let programs = job.programs.first().and_then(|(path, _)| Path::new(path).parent());
    for path in SHARED.iter().map(Path::new).chain(programs).filter(|path| path.exists()) {
        if let Ok(target) = fs::read_link(path) {
            symlink(target, inside(path))?;
        } else {
            fs::create_dir_all(inside(path))?;
            mounts.push(mount(path, "bind", path, &["rbind", "ro"]));
        }
    }
    Ok(())
}

/// A bundle with every usual namespace, and with the stage's files or else the host's.
fn write_bundle(
    bundle: &Path,
    setup: Setup,
    stage: Option<&Stage>,
    argv: &[String],
) -> Attempt<()> {
    let (job, mut mounts) = (setup.job, vec![mount("/proc", "proc", "proc", &[])]);
    mounts.extend(["/dev", "/dev/shm"].map(|path| mount(path, "tmpfs", "tmpfs", &[])));
    let (root, workdir, env) = match stage {
        Some(Stage { layout, .. }) => (layout.root.clone(), &*layout.workdir, layout.env.clone()),
        None => {
            share_hosts_folders(&bundle.join("root"), job, &mut mounts)?;
            let usual = [("PATH", &*job.path), ("LANG", "C.UTF-8"), ("HOME", "/sandbox")];
            let usual = usual.into_iter().map(|(name, value)| (name.into(), value.into()));
            let env = BTreeMap::from_iter(usual.chain(job.inputs.env.clone()));
            (bundle.join("root"), Path::new("/sandbox"), env)
        }
    };
    // Only root is sure to be given a control group.
    let limit = job.inputs.memory.filter(|_| geteuid().is_root());

    let user = (!geteuid().is_root()).then_some("user");
    let namespaces = ["pid", "network", "ipc", "uts", "mount"].into_iter().chain(user);
    let mapped = |id: u32| {
        Value::from_iter(user.map(|_| json!({"hostID": id, "containerID": 0, "size": 1})))
    };
    let config = json!({
        "ociVersion": "1.0.2",
        // A stage is read-only already, but for the folders that must not be.
        "root": {"path": root, "readonly": stage.is_none()},
        "mounts": mounts,
        "process": {
            "args": argv,
            "env": Value::from_iter(env.iter().map(|(name, value)| format!("{name}={value}"))),
            "cwd": workdir,
            "user": {"uid": 0, "gid": 0},
            "noNewPrivileges": true,
        },
        "linux": {
            "namespaces": Value::from_iter(namespaces.map(|kind| json!({"type": kind}))),
            "resources": limit.map(|bytes| json!({"memory": {"limit": bytes}})),
            "uidMappings": mapped(geteuid().as_raw()),
            "gidMappings": mapped(getegid().as_raw()),
        },
    });
    Ok(fs::write(bundle.join("config.json"), config.to_string())?)
}
