//! Virtual environments and wheels. Everything is local: no test reaches a package index.

mod support;

use std::fs;
use std::path::{Path, PathBuf};

use support::namespaces::skips_without_namespaces;
use support::{Unpacked, prepare};
use tempfile::TempDir;
use thawbox_image::host::{Collector, Python, SEARCH_PATH, Wheels, default_tree};
use thawbox_image::{Content, Node, Result, Tree};

/// Makes a wheel whose module and command print its version, and whose start-up hook leaves the
/// file `ran` in `folder`.
fn wheel(folder: &Path, name: &str, version: &str, requires: Option<&str>) -> PathBuf {
    let source = folder.join(format!("{name}-{version}"));
    let info = format!("{name}-{version}.dist-info");
    let requires = requires.map(|text| format!("Requires-Dist: {text}\n")).unwrap_or_default();
    fs::create_dir_all(source.join(&info)).unwrap();
    for (path, text) in [
        (format!("{name}.py"), format!("def main(): print('{name} {version}')")),
        (format!("{name}_only_{version}.py"), String::new()),
        (
            format!("{name}.pth"),
            format!(
                "import os; os.mkdir('{}/ran') if os.path.isfile('{0}/on-host') else 0",
                folder.display()
            ),
        ),
        (
            format!("{info}/METADATA"),
            format!("Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}"),
        ),
        (
            format!("{info}/WHEEL"),
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n".into(),
        ),
        (format!("{info}/entry_points.txt"), format!("[console_scripts]\n{name} = {name}:main\n")),
    ] {
        fs::write(source.join(path), text).unwrap();
    }
    let file = format!("{name}-{version}-py3-none-any.whl");
    prepare(
        &source,
        &format!(
            "touch {info}/RECORD; find * -type f | sed 's/$/,,/' > {info}/RECORD; /usr/bin/python3 -m zipfile -c ../{file} *"
        ),
    );
    folder.join(file)
}

fn default_set() -> (Collector, Python) {
    let collector = Collector::new(default_tree().unwrap().0);
    let python = collector.find_python(SEARCH_PATH.as_ref(), None).unwrap().unwrap();
    (collector, python)
}

/// Installs `requirement` with no index, and a requirements file that holds `file`.
fn install(
    collector: &mut Collector,
    python: &Python,
    requirement: &Path,
    file: &str,
) -> Result<()> {
    let saved = tempfile::NamedTempFile::new().unwrap();
    // As PowerShell saves it: UTF-16 with a byte-order mark and CRLF.
    let text = format!("\u{feff}# Local only\r\n--no-index\r\n{file}\r\n");
    fs::write(&saved, Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes))).unwrap();
    let mut wheels = Wheels::default();
    wheels.requirements.push(requirement.into());
    wheels.files.push(saved.path().into());
    collector.add_wheels(python, &wheels)
}

#[test]
fn wheels_are_installed_compiled_and_upgraded() {
    if skips_without_namespaces("all") {
        return;
    }
    let folder = TempDir::new().unwrap();
    let (mut collector, python) = default_set();
    let app = wheel(folder.path(), "app", "1", Some("base"));
    let base = wheel(folder.path(), "base", "1", None);
    install(&mut collector, &python, &app, &format!("{}  # a comment", base.display())).unwrap();
    // Only the tree has `base` now.
    install(&mut collector, &python, &wheel(folder.path(), "app", "2", Some("base")), "").unwrap();

    let script = "touch /tmp/before; app; base; head -n 1 /usr/local/bin/app
        find /usr -name '*.pyc' -newer /tmp/before -o -name 'app_only_1*' -o -name 'app-1*'";
    let output = Unpacked::new(&collector.finish().unwrap()).bash(script);
    assert_eq!(output, "app 2\nbase 1\n#!/usr/bin/python3\n");
}

#[test]
fn a_virtual_environment_keeps_its_packages_and_none_of_them_runs() {
    if skips_without_namespaces("all") {
        return;
    }
    let folder = TempDir::new().unwrap();
    wheel(folder.path(), "base", "1", None);
    prepare(
        folder.path(),
        "/usr/bin/python3 -m venv --without-pip 'my env'
        cp -r base-1/* 'my env'/lib/python3*/site-packages; touch on-host",
    );
    let (mut collector, _) = default_set();
    let python = collector.add_python(folder.path().join("my env")).unwrap();
    install(&mut collector, &python, &wheel(folder.path(), "app", "1", Some("base")), "").unwrap();
    assert!(!folder.path().join("ran").exists() && !python.scripts().join("app").exists());

    let script = format!(
        "PATH='{}':$PATH; app; python -c 'import base; base.main()'",
        python.scripts().display()
    );
    assert_eq!(Unpacked::new(&collector.finish().unwrap()).bash(&script), "app 1\nbase 1\n");
}

#[test]
fn no_source_package_is_built_on_the_host_however_it_is_asked_for() {
    let folder = TempDir::new().unwrap();
    let source = folder.path().join("source");
    fs::create_dir(&source).unwrap();
    fs::write(source.join("setup.py"), format!("open('{}/ran', 'w')", folder.path().display()))
        .unwrap();
    let plain = wheel(folder.path(), "plain", "1", None);
    let sly =
        wheel(folder.path(), "sly", "1", Some(&format!("source @ file://{}", source.display())));

    let (mut collector, python) = default_set();
    let editable = format!("--no-binary :all:\r\n-e {}", source.display());
    for (requirement, file) in [(&source, ""), (&plain, &*editable), (&sly, "")] {
        let error = install(&mut collector, &python, requirement, file).unwrap_err();
        assert!(error.to_string().contains("is source code"), "{error}");
    }
    assert!(!folder.path().join("ran").exists());
}

#[test]
fn a_requirement_is_never_an_option() {
    let (mut collector, python) = default_set();
    for (requirement, expected) in
        [("--help", "Invalid requirement"), ("absent", "No matching distribution")]
    {
        let error =
            install(&mut collector, &python, requirement.as_ref(), "").unwrap_err().to_string();
        assert!(error.contains(expected) && !error.contains('\n'), "{error}");
    }
}

#[test]
fn a_tree_cannot_choose_a_program_for_the_host_to_run() {
    let folder = TempDir::new().unwrap();
    prepare(folder.path(), r#"printf '#!/bin/sh\ntouch "$0.ran"\n' > python3; chmod +x python3"#);
    let planted = folder.path().join("python3");
    let mut tree = Tree::new();
    tree.insert(&planted, Node::file(Content::host(&planted).unwrap())).unwrap();
    tree.insert("/usr/bin/python3", Node::symlink(&planted)).unwrap();
    let collector = Collector::new(tree);
    let roundabout = format!("/usr/bin/../..{}", folder.path().display());
    for search_path in [folder.path().as_os_str(), SEARCH_PATH.as_ref(), roundabout.as_ref()] {
        assert!(collector.find_python(search_path, None).unwrap().is_none());
    }
    assert!(!planted.with_extension("ran").exists());
    assert!(collector.find_python(SEARCH_PATH.as_ref(), Some(folder.path())).is_err());
    assert!(planted.with_extension("ran").exists());
}
