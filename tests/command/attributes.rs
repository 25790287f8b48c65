//! Extended attributes, in copies and in images.

use tempfile::TempDir;

use crate::support::{Home, prepare};

/// `attributes FILE NAME=VALUE...` sets those, and then prints all of the file's.
const TOOL: &str = r#"attributes() { python3 -c 'import os, sys
_, path, *pairs = sys.argv
for name, value in (pair.split("=") for pair in pairs): os.setxattr(path, name, value.encode())
print(*sorted(f"{name}={os.getxattr(path, name).decode()}" for name in os.listxattr(path) if "selinux" not in name))' "$@"; }
"#;

/// A folder with `in/file` and `in/sub`. It is not in `/tmp`, where a tmpfs may keep no attributes.
fn folder() -> TempDir {
    let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let script = "mkdir -p in/sub; touch in/file; attributes in/sub user.kind=folder
        attributes in/file user.note=kept user.xdg.origin.url=secret";
    prepare(&folder, &format!("{TOOL}{script}"));
    folder
}

fn bash_in(folder: &TempDir, options: &str, script: &str) -> String {
    let (options, script) = (Vec::from_iter(options.split(' ')), format!("{TOOL}{script}"));
    let arguments = [&["run"], &options[..], &["bash", "-ec", &script]].concat();
    Home::shared().thawbox_in(folder, &arguments).stdout()
}

#[test]
fn a_copy_in_brings_those_that_are_only_notes() {
    let folder = folder();
    let seen = bash_in(&folder, "--copy-in in:.", "attributes file; attributes sub");
    assert_eq!(seen, "user.note=kept\nuser.kind=folder\n");
}

#[test]
fn a_copy_out_writes_none_unless_asked_and_then_only_notes() {
    let folder = folder();
    let script = "touch f; attributes f user.a=1 trusted.b=2 security.c=3 user.overlay.redirect=/ user.rsync.%stat=4755
        chmod 444 f";
    bash_in(&folder, "--copy-out f:plain", script);
    bash_in(&folder, "--copy-out f:marked --copy-attributes", script);
    let check = format!("{TOOL}attributes plain; attributes marked; stat -c %a marked");
    assert_eq!(prepare(&folder, &check), "\nuser.a=1\n444\n");
}

#[test]
fn a_template_keeps_those_of_its_files_and_of_its_commands() {
    let folder = folder();
    let script = format!(
        "{TOOL}attributes /usr/bin/ls trusted.a=1 user.long=$(printf %09000d); attributes /in user.b=2"
    );
    let build = ["build", "marked", "--runtime", "none", "--copy-in", "in:/in", "--run", &script];
    Home::shared()
        .thawbox_in(&folder, &[&build[..], &["--run", "touch /in/new"]].concat())
        .status(0);
    let script =
        "attributes /in/file; attributes /in; attributes /usr/bin/ls | wc -c; ls /in | xargs";
    assert_eq!(
        bash_in(&folder, "-T marked", script),
        "user.note=kept\nuser.b=2\n9023\nfile new sub\n"
    );
}

#[test]
fn a_file_loses_its_capabilities_when_a_copy_gives_it_new_content() {
    let folder = folder();
    let script = r#"echo old > /file; python3 -c 'import os
os.setxattr("/file", "security.capability", bytes([0, 0, 0, 2, 1]) + bytes(15))'"#;
    let build = ["build", "capable", "--runtime", "none", "--run", script];
    Home::shared().thawbox_in(&folder, &build).status(0);
    let seen = bash_in(&folder, "-T capable --copy-in in/file:/file", "attributes /file");
    assert_eq!(seen, "user.note=kept\n");
}
