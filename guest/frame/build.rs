//! Assembles the vDSO, and tells the build scripts of kernels how to link.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use abi::layout::{DIRECT_MAP, KERNEL};

const VDSO: &str = "src/arch/x86_64/vdso";

fn main() {
    let folder = |name| PathBuf::from(env::var_os(name).expect("Cargo names its folders"));
    println!("cargo::rerun-if-changed={VDSO}");
    println!("cargo::rerun-if-changed=kernel.ld");

    // Rust links through `cc`, so it is there.
    let status = Command::new("cc")
        .args([
            "-nostdlib",
            "-shared",
            "-s",
            &format!("{VDSO}/vdso.s"),
            &format!("-Wl,-T,{VDSO}/vdso.ld"),
        ])
        .arg("-Wl,-soname,linux-vdso.so.1,--hash-style=both,--build-id=none,--eh-frame-hdr")
        .args(["-Wl,-z,max-page-size=4096,-z,noexecstack", "-o"])
        .arg(folder("OUT_DIR").join("vdso.so"))
        .status()
        .expect("cannot run cc");
    assert!(status.success(), "cannot assemble the vDSO");

    let mut arguments = Vec::new();
    if env::var_os("CARGO_FEATURE_HOSTED").is_none() {
        arguments.extend(["-nostartfiles", "-nostdlib", "-static", "-no-pie"].map(String::from));
        arguments.push("-Wl,--no-pie,-z,norelro,--build-id=none".into());
        arguments.push(format!("-Wl,--defsym=kernel_start={:#x}", DIRECT_MAP + KERNEL));
        arguments.push(format!("-T{}", folder("CARGO_MANIFEST_DIR").join("kernel.ld").display()));
    }
    println!("cargo::metadata=link_args={}", arguments.join("\t"));
}
