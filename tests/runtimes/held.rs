//! The standard modules that the Python runtime holds ready. `held.toml` has more cases.

use std::fs;

use serde_json::json;
use tempfile::TempDir;

use crate::support::Home;
use crate::{batch, eval, parity, parse_lines, to_lines};

/// Defines `is_held`. The collector does not list what is older than the snapshot.
const IS_HELD: &str = "import gc
def is_held(name):
    module = __import__(name)
    return not any(it is module for it in gc.get_objects())
";

fn common() -> Vec<&'static str> {
    let source = include_str!("../../guest/runtimes/held.py");
    let (_, rest) = source.split_once("COMMON = \"\"\"").unwrap();
    rest.split_once('"').unwrap().0.split_whitespace().collect()
}

#[test]
fn each_brings_the_modules_that_its_import_would() {
    parity::for_each_python("modules", |template| {
        let code = |name| {
            format!(
                "import sys\ntry: import {name}\nexcept ImportError: pass\nprint(sorted(sys.modules))"
            )
        };
        let run = |job: &dyn Fn(String) -> _| {
            let lines = to_lines(&Vec::from_iter(common().into_iter().map(code).map(job)));
            parse_lines(&batch(&["-T", template, "-j", "1"], lines).stdout())
        };
        let real = run(&|code| json!({"command": ["python3", "-c", code]}));
        let warm = run(&|code| json!({"code": code}));
        assert_eq!(real.len(), common().len());
        for ((name, real), warm) in common().into_iter().zip(real).zip(warm) {
            assert!(real["stdout"].as_str().unwrap().contains("'sys'"), "{real}");
            assert_eq!(warm["stdout"], real["stdout"], "{name}");
        }
    });
}

#[test]
fn they_are_used_unless_they_would_differ() {
    let report = "print(*map(is_held, ['json', 'random', 'decimal']))";
    let held = |options: &[&str], start: &str| {
        eval(&[options, &["-c", &format!("{IS_HELD}{start}\n{report}")]].concat()).stdout()
    };
    assert_eq!(held(&[], ""), "True True True\n");
    assert_eq!(held(&[], "open('data.csv', 'w').close()"), "True True True\n");
    assert_eq!(held(&[], "import sys; sys.path.insert(0, '/srv')"), "True True True\n");

    let library = eval(&["-c", "import os; print(os.path.dirname(os.__file__), end='')"]).stdout();
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("bisect.py");
    fs::write(&file, "def bisect(): pass").unwrap();
    for place in [".", &library] {
        let copy = format!("{}:{place}/bisect.py", file.display());
        assert_eq!(held(&["--copy-in", &copy], ""), "True False True\n", "{place}");
    }
}

#[test]
fn a_templates_own_module_is_not_run_for_them() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("string.py"), "open('/tmp/ran', 'x').close()").unwrap();
    Home::shared().thawbox_in(&folder, &["build", "shadowing", "--copy-in", ".:."]).stdout();
    let code = "import os; print(os.listdir('/tmp')); import string; print(os.listdir('/tmp'))";
    assert_eq!(eval(&["-T", "shadowing", "-c", code]).stdout(), "[]\n['ran']\n");
}
