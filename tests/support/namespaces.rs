//! Some hosts, such as Ubuntu, let only root make the namespaces that bubblewrap needs.

use std::io::{self, Write};
use std::process::Command;
use std::sync::LazyLock;
use std::thread;

static OBSTACLE: LazyLock<Option<String>> = LazyLock::new(|| {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/check-namespaces");
    let output = Command::new(script).output().unwrap();
    (!output.status.success()).then(|| String::from_utf8_lossy(&output.stdout).into())
});

/// Whether this test must leave out `part`. If so, that is reported with the reason.
pub fn skips_without_namespaces(part: &str) -> bool {
    OBSTACLE.as_ref().is_some_and(|reason| {
        let test = thread::current().name().unwrap_or_default().to_owned();
        // The harness would swallow what `eprintln` says in a test that passes.
        io::stderr().write_all(format!("SKIPPED {part} of {test}: {reason}").as_bytes()).unwrap();
        true
    })
}
