//! Runs each snippet of a table through `eval`, and through the real interpreter in the same
//! template. `PYTHONS=PATH:...` tries the Python table on more interpreters than the system's.

use std::collections::BTreeMap;
use std::{env, fs};

use serde::Deserialize;
use tempfile::TempDir;

use crate::support::{Home, finish_with_input};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Case {
    code: String,
    arguments: Vec<String>,
    /// For `thawbox`.
    options: Vec<String>,
    stdin: String,
    files: BTreeMap<String, String>,
    /// A part of the output and the status, which prove that the snippet does what it is for.
    shows: String,
    exit: i32,
}

#[derive(Debug, PartialEq)]
struct Effects {
    status: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Case {
    fn run(&self, template: &str, action: &str, start: &[&str]) -> Effects {
        let folder = TempDir::new().unwrap();
        for (name, content) in &self.files {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }
        let mut command = Home::shared().command(&[action, "-T", template, "--timeout", "60s"]);
        command.current_dir(&folder).args(["--copy-in", ".:."]).args(&self.options);
        command.args(start).arg(&self.code).args(&self.arguments);
        let finished = finish_with_input(&mut command, self.stdin.as_bytes());
        let stderr = finished.stderr();
        Effects {
            status: finished.0.status.code(),
            stdout: finished.text(),
            stderr: stderr.split_inclusive('\n').filter(|line| !is_nodes_own(line)).collect(),
        }
    }
}

/// Node reaches the code by other calls of its own.
fn is_nodes_own(line: &str) -> bool {
    line.starts_with("    at ") && (line.contains("node:") || line.contains("[eval]-wrapper"))
}

fn compare(table: &str, template: &str, interpreter: [&str; 2]) {
    let mut failures = Vec::new();
    for (name, case) in toml::from_str::<BTreeMap<String, Case>>(table).unwrap() {
        let (real, warm) =
            (case.run(template, "run", &interpreter), case.run(template, "eval", &["-c"]));
        let is_shown = [&*real.stdout, &real.stderr].concat().contains(&case.shows);
        if real.status != Some(case.exit) || !is_shown {
            failures.push(format!("{name} is wrong for the real one: {real:?}"));
        } else if warm != real {
            failures.push(format!("{name} differs:\n  real {real:?}\n  warm {warm:?}"));
        }
    }
    assert!(failures.is_empty(), "in {template}:\n{}", failures.join("\n"));
}

/// Calls `check` with the default template, and then with one called `name` for each of `PYTHONS`.
pub fn for_each_python(name: &str, check: impl Fn(&str)) {
    check("default");
    for python in env::var("PYTHONS").unwrap_or_default().split_terminator(':') {
        Home::shared().thawbox(&["build", name, "--python", python]).stdout();
        check(name);
    }
}

#[test]
fn python_behaves_as_under_dash_c() {
    for_each_python("other", |it| compare(include_str!("python.toml"), it, ["python3", "-c"]));
}

#[test]
fn held_modules_behave_as_if_they_were_imported() {
    for_each_python("held", |it| compare(include_str!("held.toml"), it, ["python3", "-c"]));
}

#[test]
fn node_behaves_as_under_dash_e() {
    compare(include_str!("node.toml"), crate::node(), ["node", "-e"]);
}
