//! The small programs in `cases/*.toml`. Each runs on Linux first, which proves the case, and then
//! in a sandbox. `CASES=word` runs only those whose `file/name` has that word in it.

mod support;

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;
use std::{env, fs, thread};

use serde::Deserialize;
use support::{Home, finish, on_linux};

/// Ends a case that hangs. It is no target for speed.
const PATIENCE: &str = "60s";

/// A program in one of the two languages, and what it must do.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    bash: Option<String>,
    python: Option<String>,
    stdout: String,
    #[serde(default)]
    exit: i32,
}

impl Case {
    fn command(&self) -> Result<[&str; 3], String> {
        match (&self.bash, &self.python) {
            (Some(script), None) => Ok(["bash", "-c", script]),
            (None, Some(script)) => Ok(["python3", "-c", script]),
            _ => Err("needs either `bash` or `python`".into()),
        }
    }

    fn check(&self) -> Result<(), String> {
        let command = self.command()?;
        self.check_in("on Linux", on_linux(&[]).args(["timeout", PATIENCE]).args(command))?;
        let mut sandbox = Home::shared().command(&["run", "--timeout", PATIENCE, "--"]);
        self.check_in("in the sandbox", sandbox.args(command))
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
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases")).unwrap() {
        let path = entry.unwrap().path();
        let cases: BTreeMap<String, Case> = toml::from_str(&fs::read_to_string(&path).unwrap())
            .unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        let file = path.file_stem().unwrap().display();
        all.extend(cases.into_iter().map(|(name, case)| (format!("{file}/{name}"), case)));
    }
    all
}

#[test]
fn each_case_gives_its_result_on_linux_and_in_a_sandbox() {
    let (mut cases, word) = (cases(), env::var("CASES").unwrap_or_default());
    cases.retain(|name, _| name.contains(&word));
    assert!(!cases.is_empty(), "no case has {word:?} in its name");

    let (waiting, failures) = (Mutex::new(cases.iter()), Mutex::new(Vec::new()));
    let next = || waiting.lock().unwrap().next();
    thread::scope(|scope| {
        // Many cases sleep, so there are more workers than cores.
        for _ in 0..2 * thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                while let Some((name, case)) = next() {
                    if let Err(reason) = case.check() {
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
