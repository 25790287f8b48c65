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
    OBSTACLE.as_ref().inspect(|reason| report_skipped(part, reason)).is_some()
}

/// Says that `part` of this test has been left out.
pub fn report_skipped(part: &str, reason: &str) {
    let test = thread::current().name().unwrap_or_default().to_owned();
    // The harness would swallow what `eprintln` says in a test that passes.
    let line = format!("SKIPPED {part} of {test}: {}\n", reason.trim_end());
    io::stderr().write_all(line.as_bytes()).unwrap();
}
