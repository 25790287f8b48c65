//! What keeps the runtime warm, and what the result says when it is not.

use std::collections::BTreeSet;
use std::{fs, thread};

use serde_json::{Value, json};
use tempfile::TempDir;
use thawbox::{ColdReason, Command, Options, Outcome, Sandbox, Store, Warmth};

use crate::support::{Home, prepare};
use crate::{batch, eval, node, parse_lines, to_lines};

fn result(options: &[&str], code: &str) -> Value {
    eval(&[options, &["--json", "-c", code]].concat()).json()
}

/// Returns the output.
#[track_caller]
fn assert_warm(options: &[&str], code: &str) -> String {
    let result = result(options, code);
    assert!(result["warm"] == true && result["exit_code"] == 0, "{options:?}: {result}");
    assert!(result.get("cold_reason").is_none(), "{result}");
    result["stdout"].as_str().unwrap().into()
}

#[track_caller]
fn assert_cold(options: &[&str], reason: &str) {
    let result = result(options, "1");
    assert!(result["warm"] == false && result["exit_code"] == 0, "{options:?}: {result}");
    assert!(result["cold_reason"].as_str().unwrap().contains(reason), "{result}");
}

/// A folder with one file, and the file's path.
fn file(name: &str, content: &str) -> (TempDir, String) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join(name);
    fs::write(&path, content).unwrap();
    (folder, path.display().to_string())
}

fn build_with_early(template: &str, source: &str) {
    let (_folder, path) = file("early.py", source);
    let copy = format!("{path}:.");
    Home::shared().thawbox(&["build", template, "--copy-in", &copy, "--preload", "early"]).stdout();
}

#[test]
fn thawboxs_own_features_keep_it_warm() {
    let (_folder, policy) = file("policy.toml", "[network]\nallow = [\"127.0.0.2:9\"]\n");
    let copy = format!("{policy}:.");
    for template in ["default", node()] {
        for options in [
            &[][..],
            &["--policy", &policy],
            &["--tty"],
            &["--copy-in", &copy],
            &["-e", "A=1", "-w", "/srv/new"],
            &["--restore", "eager"],
        ] {
            assert_warm(&[&["-T", template], options].concat(), "1");
        }
    }
}

#[test]
fn the_result_names_the_cause() {
    let early = "import os, ssl, sys
os.getenv('MODE'), sys.stdout.isatty(), open('early.py').close()
ssl.get_default_verify_paths()";
    build_with_early("particular", early);
    let (_folder, other) = file("other", "pass");
    let site = eval(&["-c", "import site; print(site.getusersitepackages(), end='')"]).stdout();
    for (options, reason) in [
        (&["-e", "TZ=UTC"][..], "changes TZ,"),
        (&["-e", "MODE=1"], "changes MODE,"),
        (&["-e", "SSL_CERT_FILE=/roots"], "changes SSL_CERT_FILE,"),
        (&["--copy-in", &format!("{other}:early.py")], "/sandbox/early.py has changed"),
        (&["--copy-in", &format!("{other}:{site}/a.py")], &site),
        (&["--tty"], "terminal"),
        (&["--restore", "boot"], "booted"),
    ] {
        assert_cold(&[&["-T", "particular"], options].concat(), reason);
    }
    assert_cold(&["--memory", "16M"], "memory");
    assert_cold(&["--memory", "64M"], "memory");
    assert_cold(&["-T", "particular", "--memory", "24M"], "memory");
    assert_cold(&["-T", node(), "-e", "NODE_DEBUG=a"], "NODE_DEBUG");
}

#[test]
fn a_preloaded_tls_context_gets_the_roots_that_the_run_names() {
    let early = "import ssl
usual, both = ssl.create_default_context(), ssl.create_default_context()
both.load_verify_locations('own.pem')
own = ssl.create_default_context(cafile='own.pem')";
    let (folder, _) = file("early.py", early);
    prepare(
        &folder,
        "for name in template own run late; do openssl req -x509 -newkey ed25519 -nodes \
         -subj /CN=$name -keyout /dev/null -out $name.pem; done",
    );
    let options = ["--copy-in", ".:.", "-e", "SSL_CERT_FILE=/sandbox/template.pem"];
    let build = [&["build", "tls", "--preload", "early"], &options[..]].concat();
    Home::shared().thawbox_in(&folder, &build).stdout();

    let code = "import early
early.usual.load_verify_locations('late.pem')
for it in early.usual, early.both, early.own:
    print(*sorted(root['subject'][0][0][1] for root in it.get_ca_certs()), end=';')";
    for (roots, trusted) in [
        ("/sandbox/template.pem", "late template;own template;own;"),
        ("run.pem", "late run;own run;own;"),
        ("/missing", "late;own;own;"),
    ] {
        let options = ["-T", "tls", "-e", &format!("SSL_CERT_FILE={roots}")];
        assert_eq!(assert_warm(&options, code), trusted);
        let cold = eval(&[&options[..], &["--restore", "boot", "-c", code]].concat());
        assert_eq!(cold.stdout(), trusted);
    }
}

#[test]
fn batch_tells_it_of_code_only() {
    let jobs = [json!({"code": "1"}), json!({"code": "1", "env": {"TZ": "UTC"}})];
    let lines = to_lines(&jobs) + &to_lines(&[json!({"command": ["true"]})]);
    let results = parse_lines(&batch(&[], lines).stdout());
    let told = Vec::from_iter(results.iter().map(|it| it.get("warm").cloned()));
    assert_eq!(told, [Some(true.into()), Some(false.into()), None]);
}

#[test]
fn a_stored_sandbox_has_its_runtime_waiting() {
    let home = Home::shared();
    home.run(&["--snapshot", "stored", "sh", "-c", "echo 'x = 1' >string.py"]).stdout();
    let code = "import random, string; print(string.x, random.random())";
    let first = assert_warm(&["-T", "stored", "--snapshot", "stored-again"], code);
    let later = [(); 2].map(|()| assert_warm(&["-T", "stored-again"], code));
    assert!(first.starts_with("1 ") && first != later[0] && later[0] != later[1], "{later:?}");

    home.run(&["-T", node(), "--snapshot", "stored-node", "true"]).stdout();
    assert_warm(&["-T", "stored-node", "--snapshot", "stored-node-again"], "1");
    assert_warm(&["-T", "stored-node-again"], "1");
}

/// Stores what `script` makes of `template`, and returns the name.
fn after(template: &str, script: &str) -> String {
    let name = format!("{template}-after");
    Home::shared().run(&["-T", template, "--snapshot", &name, "sh", "-c", script]).stdout();
    name
}

#[test]
fn a_file_that_was_looked_for_in_vain_is_a_change() {
    let early = "import os
conf = open('conf').read() if os.path.exists('conf') else 'default'
os.path.exists('/srv/a/b/conf')
try: import extra
except ImportError: pass";
    build_with_early("seeking", early);
    let stored = after("seeking", "echo mine >conf");
    let code = "import early; print(early.conf, end='')";
    assert_eq!(eval(&["-T", &stored, "-c", code]).stdout(), "mine\n");

    let site = "$(python3 -m site --user-site)";
    for (script, reason) in [
        ("touch extra.py", "/sandbox/extra.py"),
        ("mkdir -p tree/b /srv; touch tree/b/conf; mv tree /srv/a", "/srv/a/b/conf"),
        ("mkdir -p tree/b /srv; ln -s $PWD/tree /srv/a; touch tree/b/conf", "/srv/a/b/conf"),
        (&format!("s={site}; mkdir -p tree${{s#$HOME/.local}}; mv tree ~/.local"), "site-packages"),
        (
            "mkdir -p /usr/local/bin; ln -s /usr/bin/python3 /usr/local/bin",
            "/usr/local/bin/python3",
        ),
        ("mv /sandbox /moved; mkdir /sandbox; cp /moved/early.py /sandbox", "has changed"),
    ] {
        assert_cold(&["-T", &after("seeking", script)], reason);
    }
}

#[test]
fn other_new_files_are_no_change() {
    build_with_early(
        "tolerant",
        "import os; os.path.exists('conf'), os.path.exists('/srv/a/conf')",
    );
    let script = "mkdir -p /srv/a /usr/local/bin ~/.local/share node_modules __pycache__
touch conf data.csv main.py my.conf package.json /srv/a/other /usr/local/bin/ipython3 /usr/local/bin/ts-node
rm conf";
    for template in ["tolerant", node()] {
        assert_warm(&["-T", &after(template, script)], "1");
    }
}

#[test]
fn a_link_is_changed_only_by_another_target() {
    let (folder, _) = file("early.py", "open('conf').close()");
    prepare(&folder, "touch a b; ln -s a conf");
    let copy = format!("{}:.", folder.path().join(".").display());
    Home::shared().thawbox(&["build", "linked", "--copy-in", &copy, "--preload", "early"]).stdout();
    assert_warm(&["-T", "linked", "--copy-in", &copy], "1");
    assert_cold(&["-T", &after("linked", "ln -sf b conf")], "/sandbox/conf");
}

#[test]
fn a_runtime_with_a_port_makes_way() {
    build_with_early(
        "listening",
        "import socket; port = socket.create_server(('127.0.0.1', 8000))",
    );
    assert_warm(&["-T", "listening"], "1");
    assert_cold(&["-T", "listening", "-e", "TZ=UTC"], "changes TZ,");
    assert_cold(&["-T", &after("listening", "python3 -c 'import early'")], "made way");

    let (_folder, path) = file("early.js", "require('net').createServer().listen(8000).unref()");
    let (base, copy) = (format!("template:{}", node()), format!("{path}:."));
    let options = ["--from", &base, "--copy-in", &copy, "--preload", "./early.js"];
    Home::shared().thawbox(&[&["build", "listening-node"], &options[..]].concat()).stdout();
    assert_cold(&["-T", &after("listening-node", "node early.js")], "made way");
}

#[test]
fn pieces_of_code_share_nothing_that_was_preloaded() {
    for early in [
        "data = open('early.py', 'rb')",
        "import mmap; memory = mmap.mmap(-1, 1); memory[0] = 1
class data:
    def read(): was, memory[0] = memory[0], 0; return was",
        "import os; ends = os.pipe(); os.write(ends[1], b'a'); os.close(ends[1]); data = open(ends[0])",
    ] {
        build_with_early("opened", early);
        let mut sandbox = kept("opened");
        let code = Command::code("import early; print(bool(early.data.read()))");
        let [first, second] = [(); 2].map(|()| sandbox.run(&code).unwrap());
        assert_eq!([first.stdout, second.stdout], [b"True\n"; 2], "{early}");
        assert_eq!(second.warmth, Some(Warmth::Cold(ColdReason::Uncopied)));
    }
}

#[test]
fn a_kept_runtime_serves_each_piece_of_code_afresh() {
    build_with_early("kept", "import random; random.seed(1); own = random.Random(); seen = []");
    let template = Store::at(&Home::shared().path).open("kept", &mut |_| {}).unwrap();
    let start = || Sandbox::start_with(&template, Options::default().warm(true)).unwrap();
    let code = Command::code(
        "import early, os, random, threading
assert not early.seen and random.random() == random.Random(1).random()
assert os.getsid(0) == os.getpid() == threading.main_thread().native_id and os.getppid() == 1
early.seen.append(1)
print(early.own.random())
raise SystemExit(3)",
    );

    let mut sandbox = start();
    sandbox.keep_warm().unwrap();
    let reports = [(); 3].map(|()| sandbox.run(&code).unwrap());
    for report in &reports {
        let ending = (report.outcome.exit_code(), &report.warmth);
        assert_eq!(ending, (3, &Some(Warmth::Warm)), "{}", report.stderr.escape_ascii());
    }
    assert!(reports[0].stdout != reports[1].stdout && reports[1].stdout != reports[2].stdout);

    sandbox.run(Command::new("sh").args(["-c", "kill -9 2"])).unwrap();
    let report = sandbox.run(&code).unwrap();
    let ending = (report.outcome.exit_code(), report.warmth);
    assert_eq!(ending, (3, Some(Warmth::Cold(ColdReason::Ended))));

    let mut sandbox = start();
    let told = [(); 2].map(|()| sandbox.run(&code).unwrap().warmth.unwrap());
    assert_eq!(told, [Warmth::Warm, Warmth::Cold(ColdReason::Used)]);
}

fn kept(template: &str) -> Sandbox {
    let template = Store::at(&Home::shared().path).open(template, &mut |_| {}).unwrap();
    let mut sandbox = Sandbox::start_with(&template, Options::default().warm(true)).unwrap();
    sandbox.keep_warm().unwrap();
    sandbox
}

#[test]
fn a_kept_node_serves_each_piece_of_code_afresh() {
    let code = Command::code(
        "const { equal } = require('assert'), { once } = require('events');
equal(globalThis.seen, undefined);
globalThis.seen = true;
equal(process.pid, Number(fs.readlinkSync('/proc/self')));
(async () => {
  await fs.promises.readFile('/etc/passwd');
  await util.promisify(crypto.pbkdf2)('a', 'b', 1, 8, 'sha256');
  equal(await once(child_process.spawn('sh', ['-c', 'exit 7']), 'exit') + '', '7,');
  const source = `require('worker_threads').parentPort.postMessage(5)`;
  equal((await once(new worker_threads.Worker(source, { eval: true }), 'message'))[0], 5);
  const signal = once(process, 'SIGUSR2'), timer = setTimeout(() => {}, 60000);
  process.kill(process.pid, 'SIGUSR2');
  await signal;
  clearTimeout(timer);
  let garbage;
  for (let count = 0; count < 40; count++) garbage = Array.from({ length: 5e4 }, () => ({}));
  console.log(Math.random(), crypto.randomUUID(), process.pid);
  process.stderr.write('x'.repeat(300000));
  process.exitCode = 3;
})()",
    );
    let mut sandbox = kept(node());
    let mut words = BTreeSet::new();
    for _ in 0..3 {
        let report = sandbox.run(&code).unwrap();
        let ending = (report.outcome.exit_code(), report.warmth, report.stderr.len());
        assert_eq!(ending, (3, Some(Warmth::Warm), 300_000), "{}", report.stderr.escape_ascii());
        words.extend(report.stdout.split(|&byte| byte == b' ').map(Vec::from));
    }
    assert_eq!(words.len(), 9);

    // It signals its own thread, by the id that its C library has noted.
    let aborted = sandbox.run(&Command::code("process.abort()")).unwrap();
    assert_eq!(aborted.outcome, Outcome::Signaled(6));
    assert_eq!(sandbox.run(&Command::code("1")).unwrap().warmth, Some(Warmth::Warm));
}

#[test]
fn a_node_that_cannot_be_copied_says_so() {
    let (_folder, path) = file("early.js", "require('fs').openSync('/proc/uptime')");
    let (base, copy) = (format!("template:{}", node()), format!("{path}:."));
    let options = ["--from", &base, "--copy-in", &copy, "--preload", "./early.js"];
    Home::shared().thawbox(&[&["build", "opened-node"], &options[..]].concat()).stdout();
    let mut sandbox = kept("opened-node");
    let told = [(); 2].map(|()| sandbox.run(&Command::code("1")).unwrap().warmth.unwrap());
    assert_eq!(told, [Warmth::Warm, Warmth::Cold(ColdReason::Uncopied)]);
}

#[test]
fn a_kept_runtime_serves_several_callers_at_once() {
    for (template, print) in [("default", "print"), (node(), "console.log")] {
        let shared = kept(template).share().unwrap();
        thread::scope(|scope| {
            for number in 0..6 {
                let mut view = shared.open();
                scope.spawn(move || {
                    let report = view.run(&Command::code(format!("{print}({number})"))).unwrap();
                    assert_eq!(report.warmth, Some(Warmth::Warm));
                    assert_eq!(report.stdout, format!("{number}\n").as_bytes());
                });
            }
        });
    }
}
