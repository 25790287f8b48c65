//! The small programs in `cases/*.toml`. Each runs on Linux first, which proves the case, and then
//! in a sandbox. `CASES=word` runs only those whose `file/name` has that word in it. Those about
//! concurrency also run with four CPUs, and with `CPUS=N` all run with N as well.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;
use std::{env, fs, thread};

use crate::support::{Home, finish, finish_with_input, on_linux};
use serde::Deserialize;
use tempfile::TempDir;

/// Ends a case that hangs. It is no target for speed.
const PATIENCE: &str = "60s";

/// The files whose cases always run with several CPUs too.
const CONCURRENT: [&str; 5] = ["memory/", "processes/", "ptrace/", "signals/", "threads/"];

const TEMPLATE: &str = "cases";
/// What cases use beyond the default template.
const TOOLS: &str =
    "ps top pgrep free flock ionice chrt taskset setsid setpriv perl mount umount unshare";
const LIBRARIES: [&str; 2] = ["libm.so.6", "libgcc_s.so.1"];
/// Where the compiled programs are, on Linux and in the sandbox.
const PROGRAMS: &str = "/cases";

/// A program in one of the three languages, and what it must do.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    /// A script that fills the working directory. For the sandbox it runs when the template is
    /// built, so the case finds these files in the image.
    given: Option<String>,
    bash: Option<String>,
    python: Option<String>,
    c: Option<String>,
    stdout: String,
    #[serde(default)]
    exit: i32,
}

impl Case {
    fn command(&self, name: &str) -> Result<Vec<String>, String> {
        match (&self.bash, &self.python, &self.c) {
            (Some(script), None, None) => Ok(vec!["bash".into(), "-c".into(), script.into()]),
            (None, Some(script), None) => Ok(vec!["python3".into(), "-c".into(), script.into()]),
            (None, None, Some(_)) => Ok(vec![format!("{PROGRAMS}/{name}")]),
            _ => Err("needs one of `bash`, `python` and `c`".into()),
        }
    }

    fn check(&self, name: &str, programs: &str, is_proved: bool) -> Result<(), String> {
        let command = self.command(name)?;
        let mut linux = on_linux(&["--ro-bind", programs, PROGRAMS]);
        let mut options = vec![format!("--timeout={PATIENCE}")];
        if let Some(script) = &self.given {
            linux.args(["sh", "-ec", &format!("({script}); exec \"$@\""), "sh"]);
            options.push(format!("--workdir=/given/{name}"));
        }
        if is_proved {
            self.check_in("on Linux", linux.args(["timeout", PATIENCE]).args(&command))?;
        }
        let is_concurrent = CONCURRENT.iter().any(|file| name.starts_with(file));
        let several = env::var("CPUS").ok().or_else(|| is_concurrent.then(|| "4".into()));
        ["1".into()].into_iter().chain(several).try_for_each(|cpus: String| {
            let mut sandbox = Home::shared().command(&["run", "-T", TEMPLATE, "--cpus", &cpus]);
            sandbox.args(&options).arg("--").args(&command);
            self.check_in(&format!("in a sandbox with --cpus {cpus}"), &mut sandbox)
        })
    }

    fn check_in(&self, place: &str, command: &mut Command) -> Result<(), String> {
        let finished = finish(command);
        let (status, stdout) = (finished.0.status, finished.text());
        if status.code() == Some(self.exit) && stdout == self.stdout {
            return Ok(());
        }
        let (wanted, stderr) = (&self.stdout, finished.stderr());
        Err(format!(
            "{place}\n  wanted {wanted:?}, exit status: {}\n  got    {stdout:?}, {status}\n{stderr}",
            self.exit
        ))
    }
}

/// Every case, by `file/name`.
fn cases() -> BTreeMap<String, Case> {
    let mut all = BTreeMap::new();
    for entry in
        fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/linux/cases")).unwrap()
    {
        let path = entry.unwrap().path();
        let cases: BTreeMap<String, Case> = toml::from_str(&fs::read_to_string(&path).unwrap())
            .unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        let file = path.file_stem().unwrap().display();
        all.extend(cases.into_iter().map(|(name, case)| (format!("{file}/{name}"), case)));
    }
    all
}

/// Compiles the cases' C into `programs`, and builds the template that has all that they need.
fn build_template(cases: &BTreeMap<String, Case>, programs: &str) {
    let mut build = Home::shared().command(&["build", TEMPLATE]);
    build.args(["--copy-in", &format!("{programs}:{PROGRAMS}")]);
    build.args(TOOLS.split(' ').flat_map(|tool| ["--with", tool]));
    for library in LIBRARIES {
        let path = finish(Command::new("cc").arg(format!("-print-file-name={library}"))).stdout();
        let folder = Path::new(path.trim_end()).parent().unwrap().canonicalize().unwrap();
        build.arg("--with").arg(folder.join(library));
    }
    for (name, case) in cases {
        if let Some(source) = &case.c {
            let program = Path::new(programs).join(name);
            fs::create_dir_all(program.parent().unwrap()).unwrap();
            let mut compiler = Home::shared().program("cc");
            compiler.args(["-O1", "-xc", "-", "-pthread", "-lm", "-o"]).arg(program);
            finish_with_input(&mut compiler, source.as_bytes()).status(0);
        }
        if let Some(script) = &case.given {
            let enter = format!("set -e; mkdir -p /given/{name}; cd /given/{name}");
            build.args(["--run", &format!("{enter}\n{script}")]);
        }
    }
    finish(&mut build).status(0);
}

#[test]
fn each_case_gives_its_result_on_linux_and_in_a_sandbox() {
    let (mut cases, word) = (cases(), env::var("CASES").unwrap_or_default());
    cases.retain(|name, _| name.contains(&word));
    assert!(!cases.is_empty(), "no case has {word:?} in its name");
    let folder = TempDir::new().unwrap();
    let programs = folder.path().to_str().unwrap();
    build_template(&cases, programs);
    let is_proved = !crate::support::skips_without_namespaces("the runs on Linux");

    let (waiting, failures) = (Mutex::new(cases.iter()), Mutex::new(Vec::new()));
    let next = || waiting.lock().unwrap().next();
    thread::scope(|scope| {
        // Many cases sleep, so there are more workers than cores.
        for _ in 0..2 * thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                while let Some((name, case)) = next() {
                    if let Err(reason) = case.check(name, programs, is_proved) {
                        failures.lock().unwrap().push(format!("{name}: {reason}"));
                    }
                }
            });
        }
    });
    let mut failures = failures.into_inner().unwrap();
    failures.sort();
    let (failed, total) = (failures.len(), cases.len());
    assert!(failed == 0, "{failed} of {total} cases failed:\n\n{}", failures.join("\n"));
}
