//! `--copy-in` and `--copy-out`.

use std::fs::File;
use std::io::Write;
use std::process::Stdio;
use std::time::Duration;

use crate::support::{Finished, Home, expect, finish, finish_with_input, prepare, wait};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tempfile::TempDir;

fn folder_with(script: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    prepare(&folder, script);
    folder
}

/// `options` has no spaces within an argument.
fn bash_in(folder: &TempDir, options: &str, script: &str) -> Finished {
    let options = Vec::from_iter(options.split(' '));
    Home::shared().thawbox_in(folder, &[&["run"], &options[..], &["bash", "-ec", script]].concat())
}

#[test]
fn a_folder_survives_the_round_trip() {
    let folder = folder_with(
        r#"mkdir -p in/deep/empty; cd in; seq 200000 > deep/big; : > 'no bytes'; echo x > "$(printf '\377')"
        echo 'echo ran' > tool; chmod 700 tool; touch -d @1000000000.5 tool; ln tool twin; ln -s ../tool deep/link"#,
    );
    let finished = bash_in(
        &folder,
        "--copy-in in:/work --copy-out /work:made/out",
        "/work/tool; stat -c %U /work/tool",
    );
    assert_eq!((finished.stdout(), finished.stderr()), ("ran\nroot\n".into(), String::new()));
    let check = "diff -r --no-dereference in made/out; stat -c '%a %h %.1Y' made/out/tool";
    assert_eq!(prepare(&folder, check), "700 2 1000000000.5\n");
}

#[test]
fn a_file_goes_into_a_folder_or_takes_the_name_given() {
    let folder = folder_with("echo data > a:b; mkdir old");
    let options = "-w /work --copy-in a:b:/tmp --copy-in a:b:new/ --copy-in a:b:renamed \
                   --copy-out renamed:old --copy-out renamed:new/ --copy-out renamed:c:d --copy-out renamed:absent/../e";
    assert_eq!(
        bash_in(&folder, options, "cat /tmp/a:b new/a:b renamed").stdout(),
        "data\n".repeat(3)
    );
    assert_eq!(prepare(&folder, "cat old/renamed new/renamed c:d e"), "data\n".repeat(4));
}

#[test]
fn excluded_names_travel_in_neither_direction() {
    let folder = folder_with("mkdir -p in/cache; touch in/cache/a in/b.log in/kept");
    let options = "--copy-in in:. --copy-out .:out --exclude cache --exclude *.log";
    assert_eq!(
        bash_in(&folder, options, "ls; mkdir cache; touch cache/c d.log new").stdout(),
        "kept\n"
    );
    assert_eq!(prepare(&folder, "ls out"), "kept\nnew\n");
}

#[test]
fn a_copy_that_is_sure_to_fail_stops_the_run_before_it_starts() {
    let folder = folder_with(
        "truncate -s 100G huge; touch taken; mkfifo pipe; ln -s /proc/self/fd/1 fd; ln -s fd stream",
    );
    for (options, words) in [
        ("--copy-in huge:/x", ["huge", "--disk"]),
        ("--copy-in absent:/x", ["absent", "No such file"]),
        ("--copy-in pipe:/x", ["pipe", "a pipe cannot be copied"]),
        ("--copy-in stream:/x", ["stream", "a pipe cannot be copied"]),
        ("--copy-out /x:stream", ["stream", "/dev or /proc"]),
        ("--copy-out /x:taken", ["taken", "--force"]),
        ("--copy-out /x:taken/below", ["taken", "Not a directory"]),
        ("--force --copy-out /x:pipe", ["pipe", "not a regular file"]),
        ("--exclude [", ["[", "not a pattern"]),
    ] {
        let finished = bash_in(&folder, options, "echo ran");
        finished.complains(125, &words);
        assert_eq!(finished.text(), "");
    }
}

#[test]
fn only_force_overwrites() {
    let folder = folder_with("mkdir out; echo host > out/a");
    let script = "echo guest | tee a > b";
    bash_in(&folder, "--copy-out .:out", script).ends_with_complaint(125, "--force");
    assert_eq!(prepare(&folder, "cat out/a out/b"), "host\nguest\n");
    bash_in(&folder, "--force --copy-out .:out", script).stdout();
    assert_eq!(prepare(&folder, "cat out/a; ls -A out"), "guest\na\nb\n");
}

#[test]
fn nothing_dangerous_comes_out() {
    let folder = folder_with("mkdir out elsewhere; ln -s ../elsewhere out/door");
    let script =
        "mkdir -p door sub/.git/hooks; touch door/x sub/.git/hooks/y setuid; chmod 6755 setuid
        ln -s /etc absolute; ln -s ../elsewhere above; mkfifo pipe";
    let finished = bash_in(&folder, "--force --copy-out .:out --copy-out sub/.git:named", script);
    let remarks = finished.status(125).stderr();
    for name in ["door", "sub/.git", "absolute", "above", "pipe"] {
        assert!(remarks.contains(&format!("left out out/{name}: ")), "{remarks}");
    }
    let check = "find elsewhere named out -mindepth 1 ! -perm /6000 | sort";
    assert_eq!(
        prepare(&folder, check),
        "named/hooks\nnamed/hooks/y\nout/door\nout/setuid\nout/sub\n"
    );
}

#[test]
fn a_sparse_file_cannot_fill_the_hosts_disk() {
    let folder = folder_with(":");
    bash_in(&folder, "--copy-out hole:.", "truncate -s 1T hole")
        .complains(125, &["--max-copy-size"]);
    assert_eq!(prepare(&folder, "ls -A"), "");
}

#[test]
fn work_is_saved_after_a_failure_and_what_is_missing_is_named() {
    let folder = folder_with(":");
    let options = "--timeout 2s --copy-out absent:. --copy-out work:.";
    bash_in(&folder, options, "echo saved > work; sleep 600")
        .ends_with_complaint(124, "/sandbox/absent");
    assert_eq!(prepare(&folder, "cat work"), "saved\n");
}

#[test]
fn a_hard_link_is_copied_when_its_first_name_is_left_out() {
    let folder = folder_with("mkdir out; echo host > out/b");
    let script = "mkdir .git a; echo 1 > .git/f; echo 2 > a/f; echo 3 > b; ln -s nowhere a/l
        ln .git/f x; ln a/f y; ln b z; ln a/l w";
    let finished = bash_in(&folder, "--copy-out .:out --exclude a", script);
    finished.ends_with_complaint(125, "found 1 of its names taken");
    assert!(finished.stderr().contains("left out out/w"), "{}", finished.stderr());
    assert_eq!(prepare(&folder, "cd out; ls -A; cat *"), "b\nx\ny\nz\nhost\n1\n2\n3\n");
}

#[test]
fn work_is_saved_when_memory_runs_out_or_the_output_fails() {
    let folder = folder_with(":");
    let hog = "echo 1 > work; exec python3 -c 'x = b\"x\" * 2**30'";
    bash_in(&folder, "-m 64M --copy-out work:hog", hog).complains(137, &["--memory"]);
    let filler = "echo 2 > work; exec cat /dev/zero > /tmp/all";
    assert!(!bash_in(&folder, "--disk 32M --copy-out work:filler", filler).0.status.success());

    let arguments = ["run", "--copy-out", "work:full", "sh", "-c", "echo 3 > work; echo lost"];
    let mut run = Home::shared().command(&arguments);
    run.current_dir(&folder).stdout(File::options().write(true).open("/dev/full").unwrap());
    finish(&mut run).complains(125, &["cannot write the command's output"]);
    assert_eq!(prepare(&folder, "cat hog filler full"), "1\n2\n3\n");
}

#[test]
fn a_copy_that_is_cut_short_says_what_is_missing() {
    let script = "touch a b /tmp/z; truncate -s 1T hole";
    for (options, flag) in [
        ("--max-copy-size 1G", "--max-copy-size"),
        ("--max-copy-size 2T --max-copy-files 3", "--max-copy-files"),
        ("--max-copy-size 2T --copy-timeout 1s", "--copy-timeout"),
    ] {
        let folder = folder_with(":");
        bash_in(&folder, &format!("{options} --copy-out .:out --copy-out /tmp/z:."), script)
            .complains(125, &[flag, "2 copied", r#"missing from "hole""#]);
        assert_eq!(prepare(&folder, "find . -type f | sort"), "./out/a\n./out/b\n./z\n");
    }
}

#[test]
fn it_takes_two_signals_to_give_up_a_copy() {
    let folder = folder_with(":");
    let options = "run --copy-out .:out --copy-out a:later --exclude hole sh -c".split(' ');
    let mut run = Home::shared().command(&Vec::from_iter(options));
    let mut run = run.arg("touch a; truncate -s 1T hole").current_dir(&folder).spawn().unwrap();
    while !folder.path().join("out/a").exists() {
        assert!(run.try_wait().unwrap().is_none());
        std::thread::sleep(Duration::from_millis(2));
    }
    let pid = Pid::from_child(&run);
    kill_process(pid, Signal::INT).unwrap();
    expect(run.stderr.as_mut().unwrap(), "interrupt again");
    kill_process(pid, Signal::INT).unwrap();
    let remarks = wait(run).status(130).stderr();
    assert_eq!(remarks.matches("was not copied out").count(), 2, "{remarks}");
}

#[test]
fn one_copy_cannot_steer_the_next() {
    let folder = folder_with("mkdir -p out/.git/hooks elsewhere; ln -s ../elsewhere out/door");
    let options = "--copy-out .:out --copy-out /tmp:out/a --copy-out /tmp:out/b";
    let script = "ln -s .git/hooks a; ln -s door b; touch /tmp/pre-commit";
    bash_in(&folder, options, script).ends_with_complaint(125, "a link has appeared");
    assert_eq!(prepare(&folder, "find . -type f"), "./out/a/pre-commit\n");
}

#[test]
fn a_batch_collects_by_the_same_rules() {
    let script = "mkdir -p .git/hooks; touch .git/hooks/x a b.log; truncate -s 1T /tmp/hole.log";
    let line = json!({"command": ["sh", "-c", script], "collect": ["/tmp", ".", ".git/hooks"]});
    let mut batch =
        Home::shared().command(&["batch", "--exclude", "*.log", "--copy-timeout", "1s"]);
    let finished = finish_with_input(&mut batch, line.to_string().as_bytes());
    let result = finished.status(125).json();
    let files = json!({"/tmp": null, "./.git": null, "./a": "", ".git/hooks/x": ""});
    assert_eq!((&result["files"], &result["truncated"]), (&files, &json!(true)));
    assert!(result["error"].as_str().unwrap().contains("--copy-timeout"), "{result}");
}

/// Runs `change` on the host while a guest that has made `d/f` waits.
fn copy_out_after(folder: &TempDir, copy: &str, change: &str) -> Finished {
    let script = "mkdir d; echo 1 > d/f; echo ready; cat";
    let mut run = Home::shared().command(&["run", "--copy-out", copy, "sh", "-c", script]);
    let mut run = run.current_dir(folder).stdin(Stdio::piped()).spawn().unwrap();
    expect(run.stdout.as_mut().unwrap(), "ready\n");
    prepare(folder, change);
    wait(run)
}

#[test]
fn a_copy_follows_a_folder_that_is_renamed() {
    for (copy, file) in [
        ("d/f:res/", "./old/f\n"),
        ("d/f:res/g", "./old/g\n"),
        ("d:res/", "./old/f\n"),
        ("d:res/sub", "./old/sub/f\n"),
    ] {
        for change in ["mv res old", "mv res old; mkdir res"] {
            let folder = folder_with(":");
            copy_out_after(&folder, copy, change).complains(0, &["renamed", "/old/"]);
            assert_eq!(prepare(&folder, "find . -type f -size +0"), file);
        }
    }
}

#[test]
fn a_folder_that_is_removed_is_named_as_the_cause() {
    for change in ["rmdir res", "rmdir res; mkdir res"] {
        let folder = folder_with(":");
        let finished = copy_out_after(&folder, "d:res/", change);
        if thawbox::doctor::landlock().is_ok() {
            finished.complains(125, &["res was removed during the run"]);
        } else {
            assert_eq!(prepare(&folder, "cat res/f"), "1\n");
        }
    }
    let folder = folder_with(":");
    copy_out_after(&folder, "d:res", "mkdir res; rmdir res").status(0);
    assert_eq!(prepare(&folder, "cat res/f"), "1\n");
}

#[test]
fn a_descriptor_is_no_target_even_if_it_is_a_file() {
    let folder = folder_with("ln -s /proc/self/fd/1 stream");
    let mut run = Home::shared().command(&["run", "--force", "--copy-out=f:stream", "touch", "f"]);
    run.current_dir(&folder).stdout(File::create(folder.path().join("log")).unwrap());
    finish(&mut run).complains(125, &["stream", "/dev or /proc"]);
}

#[test]
fn force_is_not_advised_where_a_file_meets_a_folder() {
    for options in ["--copy-out .:out", "--force --copy-out .:out"] {
        let finished = bash_in(&folder_with("mkdir -p out/a"), options, "touch a");
        finished.ends_with_complaint(125, "never replace each other");
        assert!(!finished.stderr().contains("--force"));
    }
}

#[test]
fn a_batch_says_when_its_input_file_has_been_replaced() {
    let folder = folder_with("echo old > in");
    let mut batch = Home::shared().command(&["batch", "--unordered", "--copy-in", "in:i"]);
    let mut batch = batch.current_dir(&folder).stdin(Stdio::piped()).spawn().unwrap();
    let line = json!({"command": ["cat", "i"]});
    writeln!(batch.stdin.as_ref().unwrap(), "{line}").unwrap();
    expect(batch.stdout.as_mut().unwrap(), "\n");
    prepare(&folder, "sed -i s/old/new/ in");
    // Sandboxes may have been filled ahead of their lines.
    write!(batch.stdin.as_ref().unwrap(), "{}", format!("{line}\n").repeat(20)).unwrap();
    let finished = wait(batch);
    let said = finished.text() + &finished.stderr();
    let is_confined = thawbox::doctor::landlock().is_ok();
    assert!(said.contains(if is_confined { "in has been replaced" } else { "new" }), "{said}");
}
