//! What native code and preloaded modules do at the exit.

use tempfile::TempDir;

use crate::node;
use crate::support::{Home, prepare};

const LIBRARY: &str = r#"
#include <stdio.h>
#include <stdlib.h>
int Py_AtExit(void (*)(void));
static void handler(void) { puts("atexit"); }
static void pythons(void) { puts("Py_AtExit"); }
__attribute__((constructor)) static void start(void) { atexit(handler); }
__attribute__((destructor)) static void end(void) { puts("destructor"); }
void ask_python(void) { Py_AtExit(pythons); }
"#;

const ADD_ON: &str = r#"
#include <stdio.h>
#include <stdlib.h>
int napi_add_env_cleanup_hook(void *, void (*)(void *), void *);
static void hook(void *unused) { puts("hook"); }
static void handler(void) { puts("atexit"); }
void *napi_register_module_v1(void *env, void *exports) {
    napi_add_env_cleanup_hook(env, hook, 0);
    atexit(handler);
    return exports;
}
"#;

/// Builds `template` with `source` compiled as `library`, and these other files.
fn build(
    template: &str,
    options: &[&str],
    (library, source): (&str, &str),
    files: &[(&str, &str)],
) {
    let folder = TempDir::new().unwrap();
    for (name, content) in [("source.c", source)].iter().chain(files) {
        std::fs::write(folder.path().join(name), content).unwrap();
    }
    prepare(&folder, &format!("gcc -shared -fPIC source.c -o {library}"));
    let build = [&["build", template, "--copy-in", ".:."], options].concat();
    Home::shared().thawbox_in(&folder, &build).stdout();
}

fn printed(template: &str, code: &str) -> String {
    crate::eval(&["-T", template, "-c", code]).stdout()
}

#[test]
fn a_native_librarys_handlers_run() {
    let load = "import ctypes; library = ctypes.CDLL('./library.so')";
    build("native", &[], ("library.so", LIBRARY), &[]);
    assert_eq!(printed("native", load), "atexit\ndestructor\n");
    let code = format!("{load}; library.ask_python()");
    assert_eq!(printed("native", &code), "Py_AtExit\natexit\ndestructor\n");
    build("native", &["--preload", "early"], ("library.so", LIBRARY), &[("early.py", load)]);
    assert_eq!(printed("native", "print(1)"), "1\natexit\ndestructor\n");
    let site = [("sitecustomize.py", &*code)];
    build("native", &["-e", "PYTHONPATH=."], ("library.so", LIBRARY), &site);
    assert_eq!(printed("native", "print(1)"), "1\nPy_AtExit\natexit\ndestructor\n");
}

#[test]
fn what_is_left_in_the_c_librarys_buffer_is_written() {
    let puts = "_ctypes.call_function(_ctypes.dlsym(_ctypes.dlopen(None), 'puts'), (b'left',))";
    let code = format!("import _ctypes, sys; del sys.modules['_ctypes']; {puts}");
    assert_eq!(printed("default", &code), "left\n");
}

#[test]
fn what_is_left_in_an_extensions_own_stream_is_written() {
    let library = "#include <stdio.h>\nvoid leave(void) { fputs(\"left\", fdopen(1, \"w\")); }";
    let early = "import _ctypes
address = _ctypes.dlsym(_ctypes.dlopen('./libm.so'), 'leave')
def leave(): _ctypes.call_function(address, ())";
    // A library of this name is trusted to have nothing else to do at the exit.
    for (name, options) in
        [("early", ["--preload", "early"]), ("sitecustomize", ["-e", "PYTHONPATH=."])]
    {
        build("buffered", &options, ("libm.so", library), &[(&format!("{name}.py"), early)]);
        let code = format!("import {name}, sys; del sys.modules['_ctypes']; {name}.leave()");
        assert_eq!(printed("buffered", &code), "left", "{name}");
    }
}

#[test]
fn a_full_exit_uses_no_memory_that_it_has_freed() {
    let poison =
        "-e PYTHONMALLOC=malloc -e MALLOC_PERTURB_=2 -e GLIBC_TUNABLES=glibc.malloc.tcache_count=0";
    let words = Vec::from_iter(["build", "poisoned"].into_iter().chain(poison.split(' ')));
    Home::shared().thawbox(&words).stdout();
    let code = "import gc, sys; gc.unfreeze(); print(1, flush=True); sys.stdout = sys.stderr";
    assert_eq!(printed("poisoned", code), "1\n");
}

#[test]
fn a_handler_that_is_registered_through_a_preloaded_ctypes_runs() {
    Home::shared().thawbox(&["build", "ctypes", "--preload", "ctypes"]).stdout();
    let code = "import ctypes; c = ctypes.CDLL(None); c.strdup.restype = ctypes.c_void_p
c.__cxa_atexit(c.puts, ctypes.c_void_p(c.strdup(b'bye')), None)";
    assert_eq!(printed("ctypes", code), "bye\n");
}

#[test]
fn a_handler_runs_that_a_preloaded_module_registered_or_prepared_through_ctypes() {
    let start = "import ctypes; c = ctypes.CDLL(None); kind = ctypes.CFUNCTYPE(ctypes.c_void_p)
strdup, puts, register = (kind((name, c)) for name in ('strdup', 'puts', '__cxa_atexit'))
def greet(): register(puts, ctypes.c_void_p(strdup(b'bye')), None)";
    let early = format!("{start}\ngreet(); del c, strdup, puts, register");
    for (early, code) in [(&*early, "1"), (start, "import early; early.greet()")] {
        build("handled", &["--preload", "early"], ("library.so", ""), &[("early.py", early)]);
        assert_eq!(printed("handled", code), "bye\n", "{early}");
    }
}

#[test]
fn what_a_preloaded_module_made_is_finalised() {
    let early = "import gzip
class Log:
    def __del__(self): print('finalised', flush=True)
log = Log()
packed = gzip.open('/tmp/log.gz', 'wt')";
    build("finalised", &["--preload", "early"], ("library.so", ""), &[("early.py", early)]);
    let folder = TempDir::new().unwrap();
    let code = "import early; early.packed.write('kept')";
    let words = ["eval", "-T", "finalised", "--copy-out", "/tmp/log.gz:.", "-c", code];
    assert_eq!(Home::shared().thawbox_in(&folder, &words).stdout(), "finalised\n");
    assert_eq!(prepare(&folder, "zcat log.gz"), "kept");
}

#[test]
fn a_database_that_is_left_open_is_closed() {
    let folder = TempDir::new().unwrap();
    let code = "import sqlite3
database = sqlite3.connect('data')
database.executescript('pragma journal_mode = wal; create table numbers (number)')";
    Home::shared().thawbox_in(&folder, &["eval", "--copy-out", ".:.", "-c", code]).stdout();
    assert_eq!(prepare(&folder, "ls"), "data\n");
}

#[test]
fn an_add_ons_cleanup_hooks_run() {
    let base = format!("template:{}", node());
    build("add-on", &["--from", &base], ("a.node", ADD_ON), &[]);
    assert_eq!(printed("add-on", "require('./a.node')"), "hook\natexit\n");
    build("add-on", &["--from", &base, "--preload", "./a.node"], ("a.node", ADD_ON), &[]);
    assert_eq!(printed("add-on", "console.log(1)"), "1\nhook\natexit\n");
}
