//! Every run draws its own random numbers, in a new VM and in a rewound one.

use std::collections::HashSet;
use std::fs;
use std::time::UNIX_EPOCH;

use serde_json::json;
use tempfile::TempDir;

use crate::support::Home;
use crate::{batch, eval, parse_lines, to_lines};

const RUNS: usize = 3;

/// Each of the `count` lines that `code` prints must differ in every run.
fn assert_fresh(template: &str, code: &str, count: usize) {
    let lines = to_lines(&vec![json!({"code": code}); RUNS + 1]);
    let pooled = parse_lines(&batch(&["-T", template, "-j", "1"], lines).stdout());
    assert!(pooled[1..].iter().all(|result| result["restore"]["rewound"] == true), "{pooled:?}");
    let new = (0..RUNS).map(|_| eval(&["-T", template, "--json", "-c", code]).json());
    let mut seen = HashSet::new();
    for result in new.chain(pooled) {
        let values = Vec::from_iter(result["stdout"].as_str().unwrap().lines());
        assert_eq!(values.len(), count, "{result}");
        for (index, value) in values.into_iter().enumerate() {
            assert!(seen.insert(value.to_owned()), "value {index} repeats: {value}");
        }
    }
}

/// Builds `template` with a module `early` of this `source` preloaded.
fn build_with_early(template: &str, options: &[&str], file: &str, source: &str) {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join(file), source).unwrap();
    let build = [&["build", template, "--copy-in", ".:."], options].concat();
    Home::shared().thawbox_in(&folder, &build).stdout();
}

const PYTHON: &str = "
import multiprocessing, random, secrets, ssl, tempfile, uuid
print(random.random(), ssl.RAND_bytes(16), secrets.token_hex(), uuid.uuid4(), sep='\\n')
print(tempfile.mktemp(), bytes(multiprocessing.current_process().authkey), sep='\\n')
";

const NODE: &str = "
const { getRandomValues, randomBytes, randomInt, randomUUID } = require('crypto');
console.log([Math.random(), randomBytes(16).toString('hex'), randomUUID()].join('\\n'));
console.log([randomInt(2 ** 47), getRandomValues(new Uint32Array(4))].join('\\n'));
console.log(require('vm').runInNewContext('Math.random()'));
randomBytes(16, (_, bytes) => console.log(bytes.toString('hex')));
";

#[test]
fn python() {
    assert_fresh("default", PYTHON, 6);
}

#[test]
fn python_with_generators_that_were_used_before_the_snapshot() {
    let early = format!(
        "{PYTHON}
import numpy.random
own, modern, legacy = random.Random(), numpy.random.default_rng(), numpy.random.RandomState()
chosen, chosen_modern = random.Random(1), numpy.random.default_rng(2 ** 100)
numpy.random.randn()
log = open('/dev/stdout', 'w')
"
    );
    let options = ["--with-package", "python3-pandas", "--preload", "pandas,early"];
    build_with_early("pandas", &options, "early.py", &early);
    let code = format!(
        "{PYTHON}
from early import *
print(numpy.random.randn(), own.random(), modern.random(), legacy.rand(), sep='\\n')"
    );
    assert_fresh("pandas", &code, 10);

    let code = "
import sys; assert 'pandas' in sys.modules
from early import *
assert chosen.random() == random.Random(1).random()
assert chosen_modern.random() == numpy.random.default_rng(2 ** 100).random()
print(sys.modules['pandas'].DataFrame({'a': [1, 2]}).sum().sum(), file=log)";
    assert_eq!(eval(&["-T", "pandas", "-c", code]).stdout(), "3\n");
}

#[test]
fn a_preloaded_module_keeps_its_seeds_and_sees_the_true_time() {
    let early = "import random, time, numpy.random
random.seed(42); numpy.random.seed(42); random.random(); made = time.time()";
    let options = ["--with-package", "python3-pandas", "--preload", "early"];
    let start = UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    build_with_early("seeded", &options, "early.py", early);
    let code = "from early import *; print(random.random(), numpy.random.rand())";
    let real = Home::shared().run(&["-T", "seeded", "python3", "-c", code]).stdout();
    assert_eq!(eval(&["-T", "seeded", "-c", code]).stdout(), real);
    let made = eval(&["-T", "seeded", "-c", "import early; print(early.made)"]).stdout();
    assert!(made.trim().parse::<f64>().unwrap() >= start, "{made} is before {start}");
}

#[test]
fn node() {
    assert_fresh(crate::node(), NODE, 7);
}

#[test]
fn node_with_generators_that_were_used_before_the_snapshot() {
    let (base, early) =
        (format!("template:{}", crate::node()), format!("{NODE}exports.random = Math.random"));
    build_with_early("early-node", &["--from", &base, "--preload", "./early"], "early.js", &early);
    assert_fresh("early-node", &format!("{NODE}console.log(require('./early').random())"), 8);
}
