//! Builds the probes for embedding, and notes what this crate is built from.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

fn main() {
    let rustc = env::var_os("RUSTC").expect("Cargo names the compiler");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo names its folders"));
    // Under `cargo clippy` the wrapper is Clippy, which so sees the probes too.
    let wrapper = env::var_os("RUSTC_WORKSPACE_WRAPPER").filter(|it| !it.is_empty());
    for (name, options) in [
        ("main", &["-Crelocation-model=static", "-Clink-args=-nostartfiles -nostdlib -static"][..]),
        ("linked", &["-Clink-args=-nostartfiles"]),
    ] {
        let mut words = wrapper.iter().chain([&rustc]);
        let status = Command::new(words.next().expect("there is one"))
            .args(words)
            .args([
                &format!("probe/{name}.rs"),
                "--edition=2024",
                "--target=x86_64-unknown-linux-gnu",
            ])
            .args(["-Copt-level=3", "-Clto", "-Cpanic=abort", "-Cstrip=symbols"])
            .args(options)
            .arg("-o")
            .arg(out.join(name))
            .status();
        assert!(
            status.expect("cannot run the compiler").success(),
            "cannot build the probe {name}"
        );
    }
    println!("cargo::rerun-if-changed=probe");

    let commit = output(Command::new("git").args(["rev-parse", "--short=12", "HEAD"]));
    println!("cargo::rustc-env=THAWBOX_COMMIT={}", commit.as_deref().unwrap_or("unknown"));
    let log = output(Command::new("git").args(["rev-parse", "--git-path", "logs/HEAD"]));
    if let Some(log) = log.filter(|log| Path::new(log).exists()) {
        println!("cargo::rerun-if-changed={log}");
    }
    let compiler = output(Command::new(&rustc).arg("--version")).unwrap_or_default();
    println!("cargo::rustc-env=THAWBOX_COMPILER={compiler}");
}

fn output(command: &mut Command) -> Option<String> {
    let output = command.output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().to_owned())
}
