//! The store: sharing, checking, moving and tidying templates.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use crate::support::{Home, THAWBOX, expect, finish, prepare, wait};
use serde_json::Value;
use tempfile::TempDir;

fn derive(home: &Home, name: &str, base: &str, command: &str) {
    let from = format!("template:{base}");
    home.thawbox(&["build", name, "--from", &from, "--runtime", "none", "--run", command])
        .status(0);
}

fn inspect(home: &Home, name: &str) -> Value {
    serde_json::from_str(&home.thawbox(&["inspect", "--json", name]).stdout()).unwrap()
}

/// The room that a store takes, without its caches.
fn size_of(home: &Home) -> u64 {
    let text = prepare(&home.path, "du -sk --exclude '*.flat' .");
    text.split('\t').next().unwrap().parse::<u64>().unwrap() << 10
}

/// A store with the shared `default`, by hard links, for a test that changes only other files.
fn own_home() -> Home {
    let home = Home::empty();
    let mut copy = Home::shared().program("sh");
    copy.args(["-c", r#"cp -al "$0" "$1" 2>/dev/null || { rm -rf "$1"; cp -a "$0" "$1"; }"#]);
    finish(copy.args([&Home::shared().path, &home.path])).status(0);
    fs::remove_dir_all(home.path.join("locks")).unwrap();
    home
}

fn flip(path: &Path, at: u64) {
    let (file, mut byte) = (File::options().read(true).write(true).open(path).unwrap(), [0]);
    file.read_exact_at(&mut byte, at).unwrap();
    file.write_all_at(&[!byte[0]], at).unwrap();
}

#[test]
fn equal_content_is_stored_once_and_freed_with_its_last_user() {
    let home = Home::empty();
    home.run(&["true"]).status(0);
    let alone = size_of(&home);
    home.thawbox(&["build", "twin", "--runtime", "none"]).status(0);
    derive(&home, "data", "twin", "head -c 8M /dev/urandom > /data");
    derive(&home, "more", "data", "echo more > /more");
    assert!(size_of(&home) - alone < 24 << 20, "{} over {alone}", size_of(&home));

    let details = inspect(&home, "more");
    assert_eq!(details["image"]["layers"].as_array().unwrap().len(), 3);
    let idle = &details["snapshots"]["idle"];
    assert!(
        idle["shared_bytes"].as_u64() > Some(0) && idle["working_set_pages"].as_u64() > Some(0)
    );
    assert!(home.thawbox(&["inspect", "more"]).stdout().contains("shared with 3 more"));

    home.thawbox(&["rm", "default", "twin", "data"]).status(0);
    assert_eq!(
        home.run(&["-T", "more", "sh", "-c", "cat /more; wc -c </data"]).stdout(),
        "more\n8388608\n"
    );
    assert_eq!(home.thawbox(&["verify"]).stdout(), "more: ok\n");
    home.thawbox(&["rm", "more"]).status(0);
    assert!(size_of(&home) < 1 << 20);
}

#[test]
fn a_removed_file_is_not_in_what_a_guest_or_an_export_sees() {
    let (home, folder) = (own_home(), TempDir::new().unwrap());
    derive(
        &home,
        "keyed",
        "default",
        "head -c 1M /dev/urandom > /bulk; echo OLD$((40+2))KEY > /key",
    );
    derive(&home, "clean", "keyed", "rm /key");
    assert_eq!(inspect(&home, "clean")["image"]["layers"].as_array().unwrap().len(), 3);
    for (name, count) in [("keyed", "1\n"), ("clean", "0\n")] {
        home.thawbox_in(&folder, &["export", name, "out.tar"]).status(0);
        assert_eq!(prepare(&folder, "grep -ac OLD42KEY out.tar || true"), count);
    }
    prepare(&folder, "tar -xf out.tar && fsck.erofs clean/*.erofs");
}

#[test]
fn an_export_holds_only_its_own_snapshots_memory() {
    let (home, folder) = (own_home(), TempDir::new().unwrap());
    // The text is in no program's memory, only in the file's.
    let write =
        "head -c 1M /dev/urandom > /bulk; seq 9999 > /key; printf OLD >> /key; echo KEY >> /key";
    home.run(&["--snapshot", "keyed", "sh", "-c", write]).status(0);
    home.run(&["-T", "keyed", "--snapshot", "clean", "rm", "/key"]).status(0);
    for (name, count) in [("keyed", "1\n"), ("clean", "0\n")] {
        home.thawbox_in(&folder, &["export", name, "out.tar"]).status(0);
        assert_eq!(prepare(&folder, "grep -ac ^OLDKEY$ out.tar || true"), count);
    }
}

#[test]
fn a_templates_words_cannot_steer_the_terminal() {
    let home = own_home();
    home.run(&["--snapshot", "sly", "true"]).status(0);
    for field in ["description", "runtime"] {
        let edit =
            format!(r#"sed -i 's/"{field}": "/&\\u001b]0;title/' templates/sly/manifest.json"#);
        prepare(&home.path, &edit);
        for arguments in [&["ls"][..], &["inspect", "sly"]] {
            let finished = home.thawbox(arguments);
            let shown = finished.text() + &finished.stderr();
            assert!(shown.contains(" ]0;title") && !shown.contains('\x1b'), "{shown:?}");
        }
    }
}

#[test]
fn compression_saves_room_and_keeps_restores_lazy() {
    let home = Home::empty();
    home.thawbox(&["build", "packed", "--compress"]).status(0);
    let warm = &inspect(&home, "packed")["snapshots"]["warm"];
    assert!(
        warm["layers"][0]["bytes"].as_u64().unwrap() < warm["own_bytes"].as_u64().unwrap() * 3 / 4
    );
    let result = home.thawbox(&["eval", "-T", "packed", "--json", "-c", "print(1 + 1)"]).json();
    assert_eq!(result["stdout"], "2\n");
    if thawbox::doctor::userfaultfd().is_ok() && thawbox::doctor::io_uring().is_ok() {
        assert_eq!(result["restore"]["mode"], "prefetch");
        assert!(home.files("packed", "flat").is_empty());
    }
}

#[test]
fn a_users_own_work_sets_the_working_set_and_leaves_no_trace() {
    let home = own_home();
    let code =
        "import decimal, json; open('/mark', 'w').write(json.dumps(str(decimal.Decimal(1) / 3)))";
    let from = ["--from", "template:default", "--typical-code"];
    home.thawbox(&[&["build", "tuned"], &from[..], &[code]].concat()).status(0);
    let pages = |name| inspect(&home, name)["snapshots"]["warm"]["working_set_pages"].as_u64();
    assert!(pages("tuned") > pages("default"));
    let look = "import os, sys; print(os.path.exists('/mark'), 'decimal' in sys.modules)";
    assert_eq!(home.thawbox(&["eval", "-T", "tuned", "-c", look]).stdout(), "False False\n");
    let failing = home.thawbox(&[&["build", "tuned"], &from[..], &["1 / 0"]].concat());
    failing.ends_with_complaint(125, "ZeroDivisionError");
}

/// A snapshot of a sandbox, over a layered image, as an archive.
fn exported(folder: &TempDir) -> PathBuf {
    let home = own_home();
    derive(&home, "base", "default", "echo image > /a");
    let leave = "echo ram > /b; (sleep 600 &) >/dev/null 2>&1";
    home.run(&["-T", "base", "--snapshot", "live", "sh", "-c", leave]).status(0);
    home.thawbox_in(folder, &["export", "live", "live.tar"]).status(0);
    folder.path().join("live.tar")
}

#[test]
fn an_export_runs_in_another_store() {
    let (folder, other) = (TempDir::new().unwrap(), Home::empty());
    let archive = exported(&folder);
    other.thawbox_in(&folder, &["import", "live.tar"]).status(0);
    let look = "cat /a /b /proc/[0-9]*/comm | grep -v -e ^init -e ^sh -e ^cat -e ^grep";
    assert_eq!(other.run(&["-T", "live", "sh", "-c", look]).stdout(), "image\nram\nsleep\n");
    other.thawbox_in(&folder, &["import", "live.tar"]).complains(125, &["already", "--force"]);
    other.thawbox_in(&folder, &["import", "live.tar", "--force"]).status(0);
    finish(other.command(&["import", "-", "copy"]).stdin(File::open(archive).unwrap())).status(0);

    let mut export = Home::shared().command(&["export", "default", "-"]).spawn().unwrap();
    finish(other.command(&["import", "-", "plain"]).stdin(export.stdout.take().unwrap())).status(0);
    wait(export).status(0);
    assert_eq!(other.thawbox(&["eval", "-T", "plain", "-c", "print(1 + 1)"]).stdout(), "2\n");
    assert_eq!(other.thawbox(&["verify"]).stdout(), "copy: ok\nlive: ok\nplain: ok\n");
}

#[test]
fn a_damaged_archive_is_refused_with_its_cause() {
    let (folder, other) = (TempDir::new().unwrap(), Home::empty());
    let archive = exported(&folder);
    let refused = |file: &str, word: &str| {
        other.thawbox_in(&folder, &["import", file]).complains(125, &[word]);
        assert_eq!(other.thawbox(&["ls", "-q"]).stdout(), "");
    };
    let len = fs::metadata(&archive).unwrap().len();
    for (at, word) in [(520, "manifest"), (len / 2, "image"), (len - 20_000, "snapshot")] {
        flip(&archive, at);
        refused("live.tar", word);
        flip(&archive, at);
    }
    prepare(&folder, "head -c 3000000 live.tar > short; echo hello > text; : > empty");
    prepare(&folder, "tar -xvf live.tar | grep -v '[.]snap$' > kept; tar -cf bare -T kept");
    ["short", "bare"].into_iter().for_each(|file| refused(file, "truncated"));
    ["text", "empty"].into_iter().for_each(|file| refused(file, "thawbox export"));
    for name in ["x.snap.flat", "idle-0.snap", "0.layer"] {
        prepare(&folder, &format!(": > live/{name}; cp live.tar extra; tar -rf extra live/{name}"));
        refused("extra", "thawbox export");
    }
    refused("absent", "absent");
    refused(".", "Is a directory");
    assert!(size_of(&other) < 1 << 20);
}

#[test]
fn verify_and_run_name_the_damage() {
    let home = own_home();
    let remake = || home.run(&["-T", "base", "--snapshot", "live", "touch", "/a"]).stdout();
    derive(&home, "base", "default", "echo image > /a");
    remake();
    let snapshot = home.files("live", "snap").remove(0);
    flip(&snapshot, fs::metadata(&snapshot).unwrap().len() / 2);
    home.thawbox(&["verify", "live"]).complains(125, &["live", "corrupt"]);
    home.run(&["-T", "live", "--restore", "eager", "true"]).complains(125, &["corrupt"]);
    home.thawbox(&["export", "live", "/dev/null"]).complains(125, &["corrupt"]);

    remake();
    home.files("live", "layer").iter().for_each(|layer| fs::remove_file(layer).unwrap());
    home.run(&["-T", "live", "true"]).complains(125, &["parent layer", "missing"]);
    flip(&home.files("base", "erofs-layer")[0], 5000);
    home.thawbox(&["verify", "base"]).complains(125, &["image", "checksum"]);
    derive(&home, "base", "default", "echo image > /a");
    home.thawbox(&["verify", "base", "default"]).status(0);
}

#[test]
fn removing_and_tidying_harm_no_running_sandbox() {
    let home = own_home();
    derive(&home, "brief", "default", "seq 100000 > /numbers");
    let mode = if thawbox::doctor::userfaultfd().is_ok() { "uffd" } else { "mmap" };
    let script = "echo ready; read go; tail -n 1 /numbers | tr 0 o";
    let mut run = home.command(&["run", "-T", "brief", "--restore", mode, "sh", "-c", script]);
    let mut running = run.stdin(Stdio::piped()).spawn().unwrap();
    expect(running.stdout.as_mut().unwrap(), "ready\n");
    home.thawbox(&["rm", "brief", "default"]).status(0);
    home.thawbox(&["gc"]).status(0);
    assert_eq!(wait(running).text(), "1ooooo\n");
}

#[test]
fn a_writer_killed_at_any_step_leaves_the_old_template_or_the_new() {
    let home = own_home();
    let build = "build t --from template:default --runtime none --env MARK=new";
    let save = "run --snapshot t -- touch /new";
    let look = "if [ -e /new -o \"$MARK\" ]; then echo new; else echo old; fi";
    let mut seen = std::collections::BTreeSet::new();
    for (writer, calls) in [(build, "rename renameat2"), (save, "fsync linkat renameat2 unlinkat")]
    {
        for call in calls.split(' ') {
            for step in 1.. {
                home.run(&["--snapshot", "t", "true"]).status(0);
                let mut strace = home.program("strace");
                strace.args(["-o", "/dev/null", "-e", &format!("trace={call}"), "-e"]);
                strace.arg(format!("inject={call}:signal=KILL:when={step}")).arg(THAWBOX);
                let has_finished = finish(strace.args(writer.split(' '))).0.status.success();
                let found = home.run(&["-T", "t", "--restore", "eager", "sh", "-c", look]).stdout();
                assert!(!has_finished || found == "new\n");
                seen.insert((has_finished, found));
                if has_finished {
                    break;
                }
            }
        }
    }
    assert_eq!(seen.len(), 3, "kills came before and after the switch: {seen:?}");
    home.thawbox(&["gc"]).status(0);
    home.thawbox(&["verify"]).status(0);
    assert_eq!(fs::read_dir(home.path.join("staging")).unwrap().count(), 0);
    let mut layers = fs::read_dir(home.path.join("layers")).unwrap();
    assert!(layers.all(|layer| layer.unwrap().metadata().unwrap().nlink() > 1));
}

#[test]
fn a_full_disk_is_named_and_loses_nothing() {
    if crate::support::skips_without_namespaces("all") {
        return;
    }
    let script = r#"t="$0"; $t run --snapshot t sh -c 'echo old > /note' 2>/dev/null
        $t run --snapshot t sh -c 'head -c 300M /dev/urandom > /note' || echo refused
        $t build t --from template:t --run 'head -c 300M /dev/urandom > /note' 2>/dev/null || echo refused
        $t verify && $t run -T t cat /note"#;
    let home = Home::empty();
    fs::create_dir(&home.path).unwrap();
    let mut bwrap = home.program("bwrap");
    bwrap.args(["--dev-bind", "/", "/", "--size", "250000000", "--tmpfs"]).arg(&home.path);
    let finished = finish(bwrap.args(["sh", "-c", script, THAWBOX]));
    assert_eq!(finished.stdout(), "refused\nrefused\ndefault: ok\nt: ok\nold\n");
    assert!(finished.stderr().contains("No space left"), "{}", finished.stderr());

    let export = Home::shared().thawbox(&["export", "default", "/dev/full"]);
    export.complains(125, &["archive", "No space left"]);
    assert!(!export.stderr().contains("THAWBOX_HOME"), "it is not the store that is full");
}

#[test]
fn a_build_opens_few_files_however_large_the_store() {
    let home = own_home();
    let script = r#"ulimit -n 200; cd "$THAWBOX_HOME"; base=default; mkdir users
        for n in $(seq 250); do echo $n > layers/$n; ln layers/$n users; done
        for n in $(seq 25); do
            "$0" run -T $base --snapshot s$n sh -c "head -c 100k /dev/urandom > $n"; base=s$n
        done
        "$0" build last --from template:default"#;
    finish(home.program("sh").args(["-ec", script, THAWBOX])).status(0);
    assert_eq!(inspect(&home, "last")["image"]["layers"].as_array().unwrap().len(), 2);
}

#[test]
fn an_image_that_is_too_large_is_refused_before_it_is_written() {
    let (home, folder) = (own_home(), TempDir::new().unwrap());
    prepare(&folder, "truncate -s 1T vast");
    let build = ["build", "vast", "--from", "template:default", "--copy-in", "vast:/"];
    home.thawbox_in(&folder, &build).complains(125, &["must fit in"]);
}

#[test]
fn processes_share_a_store() {
    let home = own_home();
    std::thread::scope(|scope| {
        for name in ["a", "a", "b"] {
            let home = &home;
            scope.spawn(move || {
                for _ in 0..3 {
                    derive(home, name, "default", "echo built > /note");
                    home.run(&["-T", name, "--snapshot", "child", "true"]).status(0);
                    assert_eq!(home.run(&["-T", "child", "cat", "/note"]).stdout(), "built\n");
                }
            });
        }
        (0..20).for_each(|_| _ = home.thawbox(&["gc"]).status(0));
    });
    home.thawbox(&["verify"]).status(0);
}
