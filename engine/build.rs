//! Builds, for embedding, the guest's kernel, the probe that stands in for it in tests, and
//! `call-tool`.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// Naming the target keeps the flags below away from the guest's own build scripts.
const TARGET: &str = "x86_64-unknown-linux-gnu";

fn main() {
    let folder = |name| PathBuf::from(env::var_os(name).expect("Cargo names its folders"));
    let guest = folder("CARGO_MANIFEST_DIR").with_file_name("guest");
    let out = folder("OUT_DIR");
    for entry in fs::read_dir(&guest).expect("the guest's source is beside the engine's") {
        let path = entry.expect("the guest's folder is readable").path();
        if !path.ends_with("target") {
            println!("cargo::rerun-if-changed={}", path.display());
        }
    }

    // OUT_DIR is `target/PROFILE/build/PACKAGE/out`. All profiles share one build of the guest.
    let is_usual = out.ancestors().nth(2).is_some_and(|build| build.ends_with("build"));
    let target = out.ancestors().nth(4).filter(|_| is_usual).unwrap_or(&out).join("guest");
    build(&guest, &target);

    for name in ["kernel", "probe"] {
        let built = target.join(TARGET).join(format!("release/thawbox-{name}"));
        let elf = fs::read(built).expect("Cargo has built it");
        let mut hasher = DefaultHasher::new();
        elf.hash(&mut hasher);
        println!("cargo::rustc-env=THAWBOX_{}_ID={:016x}", name.to_uppercase(), hasher.finish());
        fs::write(out.join(name), elf).expect("OUT_DIR is writable");
    }
    let call_tool = target.join(TARGET).join("release/call-tool");
    fs::copy(call_tool, out.join("call-tool")).expect("Cargo has built it");
}

fn build(guest: &Path, target: &Path) {
    let mut cargo = Command::new(env::var_os("CARGO").expect("Cargo names itself"));
    // Whatever was asked of the host's build (Clippy, a profile, a linker) is not for the guest.
    for (name, _) in env::vars_os() {
        let leaks = ["RUSTFLAGS", "RUSTC_WRAPPER", "RUSTC_WORKSPACE_WRAPPER", "CLIPPY_"]
            .into_iter()
            .chain(["CARGO_BUILD_", "CARGO_PROFILE_", "CARGO_FEATURE_", "CARGO_CFG_"])
            .chain(["CARGO_TARGET_"])
            .any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes()));
        if leaks {
            cargo.env_remove(name);
        }
    }
    // Frame pointers give crashes a backtrace, and the remapping keeps this host's paths out of
    // the guest's memory.
    let mut flags = vec!["-Cforce-frame-pointers=yes".to_owned()];
    if let Some(home) = env::var_os("CARGO_HOME") {
        flags.push(format!("--remap-path-prefix={}=cargo", home.display()));
    }
    let status = cargo
        .current_dir(guest)
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .args(["build", "--release", "--locked", "--bins", "--target", TARGET])
        .args(["--workspace", "--target-dir"])
        .arg(target)
        .status()
        .expect("cannot run Cargo");
    assert!(status.success(), "cannot build the guest");
}
