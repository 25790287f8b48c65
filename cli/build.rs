//! Links the command so that it starts sooner, where it is built for the host that builds it.

use std::env;
use std::path::Path;
use std::process::Command;

/// The first whose loader reads packed relocations.
const GLIBC_WITH_RELR: [u32; 2] = [2, 36];

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // Another linker may be for other hosts, as that of `make dist` is.
    let is_native =
        env::var_os("HOST") == env::var_os("TARGET") && env::var_os("RUSTC_LINKER").is_none();
    let Some(glibc) = glibc_version().filter(|_| is_native) else { return };

    // The loader then has a megabyte less to read.
    if glibc[..] >= GLIBC_WITH_RELR[..] {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
    // With the unwinder in the command, `libgcc_s` need not be loaded.
    if output_of("cc", "-print-file-name=libgcc_eh.a").is_some_and(|it| Path::new(&it).exists()) {
        println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
    }
}

fn glibc_version() -> Option<Vec<u32>> {
    let text = output_of("getconf", "GNU_LIBC_VERSION")?;
    text.strip_prefix("glibc ")?.split('.').map(|number| number.parse().ok()).collect()
}

fn output_of(program: &str, argument: &str) -> Option<String> {
    let output = Command::new(program).arg(argument).output().ok()?;
    Some(String::from_utf8(output.stdout).ok()?.trim().into())
}
