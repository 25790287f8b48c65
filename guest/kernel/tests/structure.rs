//! Checks the rules about which code may go where, which `src/lib.rs` gives.

use std::fs;
use std::path::{Path, PathBuf};

/// From the bottom up. Only the modules of the core may use others of their own layer.
const LAYERS: [&[&str]; 9] = [
    &["errno"],
    &["prelude"],
    &["sched", "io", "random"],
    &["channel", "system"],
    CORE,
    &["net"],
    &["fs", "exec", "event"],
    &["syscall"],
    &["host"],
];
const CORE: &[&str] = &["process", "signal", "mm", "vfs", "tty", "time", "ipc", "arch"];

const PARTICULAR_TO_X86: &str = "rax rbx rcx rdx rsi rdi rbp rsp rip rflags eax ebx ecx edx r8 r9 r10 \
    r11 r12 r13 r14 r15 cr3 xmm cpuid xsave rdtsc x86_64 asm global_asm registers_mut gs_base";

/// Each source file below `folder` of the guest, by its path from there, and its code. Comments and
/// tests are left out.
fn sources(folder: &str) -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(folder).join("src");
    let (mut pending, mut found) = (vec![root.clone()], Vec::new());
    while let Some(path) = pending.pop() {
        let is_test = ["tests.rs", "testing.rs", "fuzzing.rs", "example.rs", "compatibility.rs"];
        if path.is_dir() {
            pending.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else if !is_test.iter().any(|name| path.ends_with(name)) {
            let text = fs::read_to_string(&path).unwrap();
            let lines = text.lines().take_while(|&line| line != "mod tests {");
            let code =
                lines.flat_map(|line| line.split("//").next()).collect::<Vec<_>>().join("\n");
            found.push((path.strip_prefix(&root).unwrap().into(), code));
        }
    }
    found
}

fn words(code: &str) -> impl Iterator<Item = &str> {
    code.split(|it: char| !it.is_alphanumeric() && it != '_').filter(|word| !word.is_empty())
}

/// The modules in each `crate::module` and `crate::{one, other}`.
fn modules_used(code: &str) -> impl Iterator<Item = &str> {
    code.split("crate::").skip(1).flat_map(|rest| {
        let list = rest.strip_prefix('{').and_then(|rest| rest.split('}').next());
        list.map_or(vec![rest], |list| list.split(',').collect())
            .into_iter()
            .flat_map(|it| words(it).next())
    })
}

#[test]
fn a_module_uses_only_the_layers_below_it() {
    let layer = |module: &str| {
        let layer = LAYERS.iter().position(|layer| layer.contains(&module));
        layer.unwrap_or_else(|| panic!("{module} needs a place in LAYERS"))
    };
    for (path, code) in sources("kernel") {
        let own = words(path.to_str().unwrap()).next().unwrap();
        for used in modules_used(&code).filter(|&used| used != own) {
            let is_allowed =
                layer(used) < layer(own) || CORE.contains(&used) && CORE.contains(&own);
            assert!(is_allowed, "{} must not use {used}", path.display());
        }
    }
}

#[test]
fn only_arch_names_a_register_or_an_instruction() {
    for (path, code) in [sources("kernel"), sources("frame")].concat() {
        let found = words(&code).find(|&word| words(PARTICULAR_TO_X86).any(|it| it == word));
        assert!(path.starts_with("arch") || found.is_none(), "{} names {found:?}", path.display());
    }
}
