//! Real programs on a volume.

use std::sync::OnceLock;

use thawbox::{Command, Outcome, VolumeMode};

use crate::support::{Home, store};
use crate::{Folder, sh};

const REPOSITORY: &str = "git init -q .; git config user.email a@b.c; git config user.name A
    mkdir src; echo one > src/a; echo two > b; git add .; git commit -qm first";

/// A template with git, and with Python's own pip and setuptools.
fn tools() -> &'static str {
    static BUILT: OnceLock<()> = OnceLock::new();
    let build = ["build", "tools", "--with", "git", "--with-package", "python3-venv"];
    BUILT.get_or_init(|| drop(Home::shared().thawbox(&build).stdout()));
    "tools"
}

#[test]
fn git_reads_a_repository_for_any_user_and_finds_its_index_up_to_date() {
    let folder = Folder::with(&format!("{REPOSITORY}; touch -d @1000 b src/a; git status -s"));
    folder.sh("echo changed > b");
    let template = store().open(tools(), &mut |_| {}).unwrap();
    for mode in VolumeMode::ALL {
        let mut sandbox = thawbox::Sandbox::start(&folder.mount_in(&template, mode)).unwrap();
        // Unlike `status`, `diff-files` goes by the index's record of each file alone.
        let script = "git diff-files --name-only; git status --short; git log --format=%s";
        let report =
            sandbox.run(Command::new("sh").args(["-ec", script]).user(1234, 1234)).unwrap();
        assert_eq!(report.outcome, Outcome::Exited(0), "{report:?}");
        assert_eq!(String::from_utf8_lossy(&report.stdout), "b\n M b\nfirst\n");
    }
}

#[test]
fn git_commits_only_to_a_repository_that_is_named() {
    let folder = Folder::with(REPOSITORY);
    let commit = "echo three >> b; git commit -qam second; git gc -q; git log --format=%s | xargs";
    let run = |volumes: &str, script| folder.run(&format!("-T {} {volumes}", tools()), script);
    assert!(run("-v .:.:rw", commit).status(128).stderr().contains("Read-only file system"));
    run("-v .:.:rw", "mv .git x || git init -q sub || echo > .git/hooks/post-commit").status(1);
    assert_eq!(run("-v .:.:overlay", commit).stdout(), "second first\n");
    assert_eq!(run("-v .:.:rw -v .git:.git:overlay", commit).stdout(), "second first\n");
    assert_eq!(folder.sh("git log --format=%s"), "first");
    assert_eq!(run("-v .:.:rw -v .git:.git:rw", commit).stdout(), "second first\n");
    assert_eq!(folder.sh("git fsck; git diff --stat; git log --format=%s | xargs"), "second first");
}

#[test]
fn an_editable_install_follows_the_hosts_source() {
    let setup = "from setuptools import setup; setup(name='greet', py_modules=['greet'])";
    let folder = Folder::with(&format!("echo \"{setup}\" > setup.py; echo 'print(1)' > greet.py"));
    let template = store().open(tools(), &mut |_| {}).unwrap();
    let mut sandbox =
        thawbox::Sandbox::start(&folder.mount_in(&template, VolumeMode::ReadWrite)).unwrap();
    let import = "cd /; /tmp/env/bin/python -c 'import greet'";
    sh(&mut sandbox, "python3 -m venv /tmp/env; /tmp/env/bin/pip install -q --no-index -e .");
    assert_eq!(sh(&mut sandbox, import), "1");
    folder.sh("test -d greet.egg-info; echo 'print(22)' > greet.py");
    assert_eq!(sh(&mut sandbox, import), "22");
}

#[test]
fn sqlite_keeps_its_data_in_every_journal_mode() {
    let script = r#"cat > /tmp/add.py <<'END'
import sqlite3, sys
db = sqlite3.connect("data.db", isolation_level=None, timeout=60)
db.execute("pragma mmap_size = 10000000")
for number in range(40):
    db.execute("insert into t values (randomblob(3000))")
END
        python3 -c "import sqlite3; sqlite3.connect('data.db').execute('pragma journal_mode = $MODE')"
        python3 /tmp/add.py & python3 /tmp/add.py; wait $!"#;
    let count = "python3 -c \"import sqlite3; db = sqlite3.connect('data.db')
print(*db.execute('select count(*) from t').fetchone(), *db.execute('pragma integrity_check').fetchone())\"";
    let create =
        "python3 -c \"import sqlite3; sqlite3.connect('data.db').execute('create table t (x)')\"";
    for journal in ["delete", "wal"] {
        let folder = Folder::with(create);
        let run = |mode| {
            folder.run(&format!("-e MODE={journal} -v .:.:{mode}"), &format!("{script}\n{count}"))
        };
        assert_eq!([run("overlay").stdout(), folder.sh(count)], ["80 ok\n", "0 ok"]);
        assert_eq!([run("rw").stdout(), folder.sh(count)], ["80 ok\n", "80 ok"]);
    }
}

#[test]
fn mappings_agree_with_reads_and_only_shared_ones_reach_the_host() {
    let script = "python3 -c '
import mmap, os
fd = os.open(\"file\", os.O_RDWR)
shared, private = mmap.mmap(fd, 0), mmap.mmap(fd, 0, mmap.MAP_PRIVATE)
private[1:2] = b\"P\"
shared[0:1] = b\"S\"
os.pwrite(fd, b\"W\", 2)
shared.flush()
if os.fork() == 0:
    shared[3:4] = b\"C\"
    os._exit(0)
os.wait()
print(shared[:5].decode(), private[1:2].decode(), os.pread(fd, 5, 0).decode())'";
    for (mode, on_host) in [("overlay", "abcde"), ("rw", "SbWCe")] {
        let folder = Folder::with("printf abcde > file");
        assert_eq!(folder.run(&format!("-v .:.:{mode}"), script).stdout(), "SbWCe P SbWCe\n");
        assert_eq!(folder.read("file"), on_host);
    }
}

#[test]
fn a_fetch_does_not_undo_what_a_mapping_has_written() {
    let script = "python3 -c '
import mmap, os
fd = os.open(\"file\", os.O_RDWR | os.O_CREAT)
os.write(fd, b\"old\")
mapping = mmap.mmap(fd, 0)
mapping[:] = b\"new\"
os.pwrite(fd, b\"x\", 5000)
print(open(\"file\").read(3))'";
    assert_eq!(Folder::with("").run("-v .:.:rw", script).stdout(), "new\n");
}

#[test]
fn what_a_mapping_holds_is_written_out_after_a_timeout() {
    let folder = Folder::with("printf before > file");
    let script = "exec python3 -c '
import mmap, os
file = mmap.mmap(os.open(\"file\", os.O_RDWR), 0)
file[:] = b\"after!\"
while True: pass'";
    folder.run("-v .:.:rw --timeout 2s", script).status(124);
    assert_eq!(folder.read("file"), "after!");
}

#[test]
fn a_program_runs_from_a_volume_as_it_is_now() {
    let folder = Folder::with("cp /usr/bin/seq program");
    let mut sandbox = folder.start(VolumeMode::ReadWrite);
    assert_eq!(sh(&mut sandbox, "./program 2; cp /usr/bin/seq made; ./made 1"), "1\n2\n1");
    assert_eq!(folder.sh("./made 1; cat /usr/bin/factor > program"), "1");
    assert_eq!(sh(&mut sandbox, "./program 6"), "6: 2 3");
}

#[test]
fn a_file_that_is_open_outlives_its_name() {
    let folder = Folder::with("echo old > file; ln file other");
    let script =
        "exec 3<> file; unlink other; unlink file; echo new > file; for it in {1..99}; do exec {fd}> $it; done
        cat <&3; echo more >&3; cat /dev/fd/3 file";
    assert_eq!(folder.run("-v .:.:rw", script).stdout(), "old\nold\nmore\nnew\n");
}

#[test]
fn a_file_that_is_open_outlives_one_of_its_names() {
    let folder = Folder::with("echo old > file; ln file unseen");
    let script = "exec 3> draft; ln draft final; unlink draft; exec 4< file; unlink file; cat <&4
        for it in {1..99}; do exec {fd}> $it; done; echo more >&3; chmod 600 /dev/fd/3";
    assert_eq!(folder.run("-v .:.:rw", script).stdout(), "old\n");
    assert_eq!(folder.sh("cat final; stat -c %a final"), "more\n600");
}

#[test]
fn a_name_stays_if_the_host_or_a_program_would_lose_the_file() {
    let folder = Folder::with("echo kept > file; head -c 9M /dev/urandom > large");
    let script = "exec 3< large 2>&1; ! unlink large; ! ln -sf /etc/passwd file; wc -c <&3";
    let said = folder.run("--disk 1M -v .:.:rw", script).stdout().to_owned();
    for part in ["No space left", "not permitted", "9437184"] {
        assert!(said.contains(part), "{said}");
    }
    assert_eq!(folder.sh("cat file; ls large"), "kept\nlarge");
}

#[test]
fn appending_that_is_asked_for_later_loses_nothing() {
    let folder = Folder::with("touch log");
    let mut sandbox = folder.start(VolumeMode::ReadWrite);
    let script = r#"python3 -c 'if True:
        import fcntl, os
        log = os.open("log", os.O_WRONLY)
        fcntl.fcntl(log, fcntl.F_SETFL, os.O_APPEND)
        for _ in range(2000): os.write(log, b"guest\n")'"#;
    let mut other = folder.start(VolumeMode::ReadWrite);
    std::thread::scope(|scope| {
        scope.spawn(|| sh(&mut other, script));
        sh(&mut sandbox, script);
    });
    assert_eq!(folder.sh("wc -l < log"), "4000");
}
