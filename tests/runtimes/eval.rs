//! Where `eval` takes its code from, and how `build` chooses the runtime.

use std::fs;

use tempfile::TempDir;

use crate::support::{Finished, Home, finish_with_input};
use crate::{eval, node};

fn eval_file(options: &[&str], name: &str, source: impl AsRef<[u8]>) -> Finished {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join(name), source).unwrap();
    Home::shared().thawbox_in(&folder, &[&["eval"], options, &[name, "--flag"]].concat())
}

#[test]
fn the_runtime_is_waiting() {
    for (template, code, stdout) in
        [("default", "print(2)", "2\n"), (node(), "console.log(2)", "2\n")]
    {
        let traced = eval(&["-T", template, "--strace", "-c", code]);
        assert_eq!(traced.stdout(), stdout);
        assert!(traced.stderr().contains("write(1") && !traced.stderr().contains(".so"));
    }
    let cold = eval(&["--restore", "boot", "--strace", "-c", "print(2)"]);
    assert_eq!(cold.stdout(), "2\n");
    assert!(cold.stderr().contains(".so"));
}

#[test]
fn a_file_is_decoded_as_python_does() {
    let wide = Vec::from_iter("\u{feff}print('é')\r\n".encode_utf16().flat_map(u16::to_le_bytes));
    for (source, stdout) in [
        ("\u{feff}if 1:\r\n    print('é', repr('''\r\n'''))".as_bytes(), "é '\\n'\n"),
        (b"# coding: latin-1\nprint('\xe9')", "é\n"),
        (b"#!/usr/bin/python3\n# coding: latin-1\nprint('\xc3\xa9')", "Ã©\n"),
        (&wide, "é\n"),
        (b"", ""),
    ] {
        assert_eq!(eval_file(&[], "job.py", source).stdout(), stdout);
    }
    assert!(eval_file(&[], "job.py", b"print('\xe9')").status(1).stderr().contains("SyntaxError"));
    assert_eq!(eval(&["-c", "# coding: latin-1\nprint('é')"]).stdout(), "é\n");
}

#[test]
fn a_python_file_can_be_read_again() {
    let source = "
import multiprocessing, sys
def double(x): return 2 * x
if __name__ == '__main__':
    with multiprocessing.get_context('spawn').Pool(1) as pool: print(pool.map(double, [4]), sys.argv)
    1 / 0
";
    let finished = eval_file(&[], "job.py", source);
    assert_eq!(finished.status(1).text(), "[8] ['/tmp/job.py', '--flag']\n");
    let start = "last):\n  File \"/tmp/job.py\", line 6, in <module>\n    1 / 0\n";
    assert!(finished.stderr().contains(start), "{}", finished.stderr());
    let copied = eval_file(&["--copy-in", ".:."], "job.py", "print(__file__)");
    assert_eq!(copied.stdout(), "/sandbox/job.py\n");
}

#[test]
fn a_node_file_is_the_main_module() {
    let source =
        "\u{feff}#!/usr/bin/node\r\nconsole.log(require.main === module, process.argv.slice(1))";
    let finished = eval_file(&["-T", node()], "job.js", source);
    assert_eq!(finished.stdout(), "true [ '/sandbox/job.js', '--flag' ]\n");
}

#[test]
fn long_code_comes_from_standard_input() {
    let text = "é".repeat(200_000);
    for (template, code) in [
        ("default", format!("import sys; print(len('{text}'), *sys.argv)")),
        (node(), format!("console.log('{text}'.length, ...process.argv.slice(1))")),
    ] {
        let mut command = Home::shared().command(&["eval", "-T", template, "-", "a"]);
        assert_eq!(finish_with_input(&mut command, code.as_bytes()).stdout(), "200000 - a\n");
    }
}

#[test]
fn the_options_of_run_apply() {
    let folder = TempDir::new().unwrap();
    let code = "cycle = [open('out', 'w')]; cycle[0].write('kept'); cycle.append(cycle)";
    Home::shared().thawbox_in(&folder, &["eval", "--copy-out", "out:.", "-c", code]).stdout();
    assert_eq!(fs::read(folder.path().join("out")).unwrap(), b"kept");
    eval(&["--timeout", "50ms", "-c", "while True: pass"]).complains(124, &["--timeout"]);
    let result = eval(&["-c", "print(1 + 1)", "--json"]).json();
    assert_eq!((&result["stdout"], &result["restore"]["rewound"]), (&"2\n".into(), &false.into()));
}

#[test]
fn missing_code_is_explained() {
    assert!(eval(&[]).status(2).stderr().contains("-c CODE | FILE | -"));
    eval(&["/no/such.py"]).complains(125, &["/no/such.py", "No such file"]);
    eval(&["/"]).complains(125, &["directory"]);
    eval(&["/dev/zero"]).complains(125, &["longer than 4M"]);
}

#[test]
fn a_template_inherits_its_runtime_and_survives_a_failed_preload() {
    let build = |name, base: &str, options: &[&str]| {
        let from = format!("template:{base}");
        Home::shared().thawbox(&[&["build", name, "--from", &from], options].concat())
    };
    build("first", "default", &["--preload", "csv, json"]).stdout();
    build("first", "default", &["--preload", "nope"]).ends_with_complaint(125, "named 'nope'");
    build("second", "first", &["--preload", "decimal", "--typical-code", "pass"]).stdout();
    // Neither the modules nor the code are for Node.
    build("third", "second", &["--runtime", "node"]).stdout();
    let code = "import sys; print({'csv', 'json', 'decimal'} - set(sys.modules))";
    assert_eq!(eval(&["-T", "second", "-c", code]).stdout(), "set()\n");

    build("second", "first", &["--runtime", "none"]).stdout();
    eval(&["-T", "second", "-c", "1"]).complains(125, &["no runtime", "--runtime"]);
    build("third", "second", &["--preload", "json"]).ends_with_complaint(125, "--runtime");
    build("third", "first", &["--preload", "a,,b"]).complains(125, &["cannot name a module"]);
    build("third", "first", &["-e", "PATH=/none"]).ends_with_complaint(125, "needs python3");
    build("third", node(), &["--preload", "nope"]).ends_with_complaint(125, "module 'nope'");
    assert!(build("third", "first", &["--runtime", "go"]).status(2).stderr().contains("node"));
}

#[test]
fn a_run_that_changes_what_a_preloaded_module_has_read_starts_cold() {
    let base = format!("template:{}", node());
    let python = "import os; seen = os.getenv('MODE', '-'), open('config').read(), 'one', os.urandom(8).hex()";
    let script =
        "exports.seen = [process.env.MODE ?? '-', `${require('fs').readFileSync('config')}`,
        'one', require('crypto').randomUUID()]";
    for (options, file, source, code) in [
        (&["--preload", "early"][..], "early.py", python, "import early; print(*early.seen)"),
        (
            &["--preload", "./early", "--from", &base],
            "early.js",
            script,
            "console.log(...require('./early').seen)",
        ),
    ] {
        let folder = TempDir::new().unwrap();
        let write = |name, text: &str| fs::write(folder.path().join(name), text).unwrap();
        let thawbox = |words: &[&str], options: &[&str]| {
            Home::shared()
                .thawbox_in(&folder, &[words, &["--copy-in", ".:."], options].concat())
                .stdout()
        };
        write(file, source);
        write("config", "old");
        thawbox(&["build", "reader"], options);
        let seen = |options: &[&str]| {
            thawbox(&["eval", "-T", "reader"], &[options, &["-c", code]].concat())
        };
        let warm = seen(&[]);
        assert!(warm.starts_with("- old one "), "{warm}");
        assert_eq!(seen(&["-e", "OTHER=1"]), warm);
        assert!(seen(&["-e", "MODE=set"]).starts_with("set old one "));
        write("config", "new");
        assert!(seen(&[]).starts_with("- new one "));
        write("config", "old");
        write(file, &source.replace("one", "three"));
        assert!(seen(&[]).starts_with("- old three "));
    }
}
