//! Links the command so that it starts sooner, where it is built for the host that builds it.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Each is used if a program that is linked with it runs here.
const OPTIONS: [&str; 4] = [
    // The loader has a megabyte less to read.
    "-Wl,-z,pack-relative-relocs",
    // Tables that are alike become one, so fewer pages are copied to be relocated.
    "-Wl,--icf=all",
    // Written in one go, the file is cached in large pieces, as an installed copy is.
    "-Wl,--no-mmap-output-file",
    // Such a piece can then be mapped by one fault.
    "-Wl,-z,max-page-size=0x200000",
];

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // Another linker may be for other hosts, as that of `make dist` is.
    if env::var_os("HOST") != env::var_os("TARGET") || env::var_os("RUSTC_LINKER").is_some() {
        return;
    }
    for option in OPTIONS.into_iter().filter(|option| works(option).unwrap_or(false)) {
        println!("cargo::rustc-link-arg-bins={option}");
    }
    // With the unwinder in the command, `libgcc_s` need not be loaded.
    let unwinder = Command::new("cc").arg("-print-file-name=libgcc_eh.a").output();
    if unwinder.is_ok_and(|it| Path::new(String::from_utf8_lossy(&it.stdout).trim()).exists()) {
        println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
    }
}

fn works(option: &str) -> Option<bool> {
    let program = PathBuf::from(env::var_os("OUT_DIR")?).join("trial");
    let source = program.with_extension("rs");
    fs::write(&source, "fn main() {}").ok()?;
    // They may choose the linker.
    let flags = env::var("CARGO_ENCODED_RUSTFLAGS").ok()?;
    let mut rustc = Command::new(env::var_os("RUSTC")?);
    rustc.args(flags.split_terminator('\x1f')).arg(format!("-Clink-arg={option}"));
    let is_linked = rustc.arg(source).arg("-o").arg(&program).output().ok()?.status.success();
    Some(is_linked && Command::new(program).output().ok()?.status.success())
}
