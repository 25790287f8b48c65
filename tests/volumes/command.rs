//! `--volume`: its modes, its limits and its errors. The command is in its jail.

use std::fs;

use crate::Folder;
use crate::support::Home;

const PROJECT: &str = "mkdir -p p/sub; echo one > p/a; echo two > p/sub/b; ln -s sub/b p/link";

#[test]
fn a_volume_is_read_only_unless_told_otherwise() {
    let folder = Folder::with(PROJECT);
    let script = "cd /data; cat a link; find . | sort | xargs; test ! -w a
        for it in 'touch new' 'rm a' 'mkdir d' 'mv a c' 'chmod 600 a' 'tee a' 'ln a h' 'mkfifo f'; do
            $it 2>&1 </dev/null | grep -c 'Read-only file system'
        done | xargs
        grep /data /proc/mounts";
    let expected = "one\ntwo\n. ./a ./link ./sub ./sub/b\n1 1 1 1 1 1 1 1\nvolume /data volume ro,noatime 0 0\n";
    assert_eq!(folder.run("-v p:/data", script).stdout(), expected);
}

#[test]
fn an_overlay_keeps_its_changes_and_gives_them_to_a_copy() {
    let folder = Folder::with(PROJECT);
    let script = "echo more >> a; mv sub moved; echo new > moved/c; rm link; chmod 700 moved/b";
    folder.run("-v p:/sandbox:overlay --copy-out .:out", script).stdout();
    assert_eq!(folder.sh("cd p; find . | sort | xargs; cat a"), ". ./a ./link ./sub ./sub/b\none");
    let copied = folder.sh("cd out; find . | sort | xargs; cat a moved/*; stat -c %a moved/b");
    assert_eq!(copied, ". ./a ./moved ./moved/b ./moved/c\none\nmore\ntwo\nnew\n700");
}

#[test]
fn writes_reach_the_host_in_this_process_and_from_a_worker() {
    for options in ["", "--policy policy.toml"] {
        let folder = Folder::with(&format!("{PROJECT}; touch policy.toml; echo in > extra"));
        let script =
            "echo more >> a; mv sub/b c; rmdir sub; mkdir -p d/e; ln c d/e/f; ln -s ../a d/g
            chmod 750 c; touch -d @1000 a; chown 12:34 a; sync c d";
        folder.run(&format!("-v p:.:rw --copy-in extra:. {options}"), script).stdout();
        let seen =
            folder.sh("cd p; cat d/g d/e/f extra; stat -c '%a %h' c; stat -c %Y a; test -O a");
        assert_eq!(seen, "one\nmore\ntwo\nin\n750 2\n1000");
    }
}

#[test]
fn a_single_file_can_be_mounted() {
    for options in ["", "--policy policy.toml"] {
        let folder = Folder::with("for it in r o w; do echo $it > $it; done; touch policy.toml");
        let volumes = format!("-v r:/etc/passwd -v o:/new/o:overlay -v w:w:rw {options}");
        let script =
            "echo more | tee -a /new/o w >/dev/null; ! rm w 2>/dev/null; cat /etc/passwd /new/o";
        assert_eq!(folder.run(&volumes, script).stdout(), "r\no\nmore\n");
        assert_eq!(folder.sh("cat o w"), "o\nw\nmore");
    }
}

#[test]
fn a_volume_inside_another_leaves_no_trace_on_the_host() {
    let folder = Folder::with(&format!("{PROJECT}; mkdir q; echo inner > q/x"));
    for mode in ["ro", "overlay", "rw"] {
        let volumes = format!("-v q:/p/new/deep:rw -v p:/p:{mode} -v q:/p/sub -v q/x:/p/a");
        let script = "cd /p; ls | xargs; cat a sub/x new/deep/x; touch new/deep/y";
        assert_eq!(folder.run(&volumes, script).stdout(), "a link new sub\ninner\ninner\ninner\n");
        assert_eq!(folder.sh("rm q/y; ls p | xargs"), "a link sub");
    }
}

#[test]
fn a_volume_stays_whatever_is_done_to_its_place() {
    let folder = Folder::with(PROJECT);
    let script = "python3 -c 'import ctypes as c
libc = c.CDLL(None, use_errno=True)
errno = lambda result: result and c.get_errno()
MOVE, NEW_MOUNTS, DETACH = 0x2000, 0x20000, 2
print(errno(libc.mount(b\"/dev/shm\", b\"/tmp\", None, MOVE, None)))
print(libc.unshare(NEW_MOUNTS), libc.umount2(b\"/data\", DETACH))
print(errno(libc.rename(b\"/data\", b\"/moved\")), errno(libc.rmdir(b\"/data\")))'
        cat /data/a /dev/shm/p/a";
    let run = folder.run("-v p:/data -v p:/dev/shm/p", script);
    assert_eq!(run.stdout(), "16\n0 0\n16 16\none\none\n");
}

#[test]
fn links_are_followed_in_the_sandbox_and_those_that_lead_out_stay_there() {
    let folder =
        Folder::with("mkdir p; echo host > secret; ln -s ../secret p/up; ln -s $PWD p/abs");
    let script = "! cat up abs/secret 2>/dev/null; echo guest > /secret; cat up
        ln -s /secret mine; cat mine; mkfifo pipe; mknod zero c 1 5; touch s; chmod 6755 s; ls | xargs";
    let run = folder.run("-v p:.:rw", script);
    assert_eq!(run.stdout(), "guest\nguest\nabs mine pipe s up zero\n");
    run.complains(0, &["/sandbox/mine", "stayed in the sandbox"]);
    assert_eq!(folder.sh("ls p | xargs; stat -c %a p/s"), "abs s up\n755");
}

#[test]
fn a_writer_gets_enospc_at_the_limit_of_its_disk() {
    let folder = Folder::with("mkdir p");
    let script = "df --output=size . | tail -1 | xargs
        head -c 9M /dev/zero 2>&1 > big | grep -c 'No space'; ! truncate -s 1T sparse 2>/dev/null
        rm big; head -c 7M /dev/zero > fits";
    assert_eq!(folder.run("-v p:.:rw --disk 8M", script).stdout(), "8192\n1\n");
    assert_eq!(folder.sh("stat -c %s p/fits p/sparse"), "7340032\n0");
}

#[test]
fn a_file_larger_than_memory_is_read_mapped_and_written() {
    let folder = Folder::with("mkdir p; seq 9000000 > p/large");
    let sum = folder.sh("cksum < p/large");
    let script = "cksum < large; cp large copy; python3 -c '
import mmap, os
os.write(1, mmap.mmap(os.open(\"large\", 0), 0, prot=mmap.PROT_READ)[::4096][:1])
file = mmap.mmap(os.open(\"copy\", os.O_RDWR), 0)
for at in range(0, len(file), 1 << 16): file[at:at + (1 << 16)] = file[at:at + (1 << 16)]'";
    assert_eq!(folder.run("-v p:.:rw -m 48M", script).stdout(), format!("{sum}\n1"));
    assert_eq!(folder.sh("cksum < p/copy"), sum);
}

#[test]
fn calls_to_the_host_do_not_grow_with_the_files() {
    let folder = Folder::with(
        "mkdir few many; echo x | tee few/1 >many/1; cd many; seq 2 9000 | xargs touch",
    );
    let exits = |name: &str, script: &str| {
        let result = folder.run(&format!("--json --stats -v {name}:."), script).json();
        assert_eq!(result["exit_code"], 0, "{result}");
        result["stats"]["exits"].as_u64().unwrap()
    };
    assert!(exits("many", "cat 1") < exits("few", "cat 1") + 30);
    assert!(exits("many", "[[ $(ls -l | wc -l) == 9001 ]]") < 900);
}

#[test]
fn a_walk_gets_many_folders_in_one_call() {
    let fill = "for it in $(seq 600); do echo $it/a $it/b $it/c; done | xargs touch";
    let folder = Folder::with(&format!("seq 600 | xargs mkdir; {fill}"));
    let result =
        folder.run("--json --stats -v .:.", "find . -type f -size 0 | sort | cksum").json();
    assert_eq!(result["stdout"], folder.sh("find . -type f | LC_ALL=C sort | cksum") + "\n");
    assert!(result["stats"]["exits"].as_u64().unwrap() < 400, "{result}");
}

#[test]
fn code_runs_warm_and_imports_from_a_volume() {
    let folder = Folder::with("echo 'NAME = \"mine\"' > random.py");
    let code = "import random; print(random.NAME)";
    let result = Home::shared().thawbox_in(&folder.0, &["eval", "--json", "-v", ".:.", "-c", code]);
    assert_eq!(result.json()["stdout"], "mine\n");
    assert_eq!(result.json()["warm"], true);
}

#[test]
fn a_volume_that_cannot_be_mounted_is_explained_and_nothing_runs() {
    let folder = Folder::with("mkdir p q a:b; touch file; mkfifo pipe");
    for (volumes, words) in [
        ("-v missing:/x", &["missing", "No such file"][..]),
        ("-v pipe:/x", &["pipe", "not a regular file"]),
        ("-v p:/x/..", &["hide all"]),
        ("-v p:/x -v q:/x/", &["p is there already"]),
        ("-v file:/tmp", &["/tmp", "a folder is there"]),
        ("-v p:/etc/passwd", &["/etc/passwd", "a file is in the way"]),
        ("-v p:/proc/x", &["/proc/x"]),
    ] {
        let run = folder.run(volumes, "echo ran");
        run.complains(125, words);
        assert_eq!(run.text(), "");
    }
    for volume in ["p", "p:", ":/x", "p:rw", "p:/x:wr"] {
        assert!(folder.run(&format!("-v {volume}"), "").status(2).stderr().contains("HOST:GUEST"));
    }
    fs::write(folder.path("a:b/c"), "colon").unwrap();
    assert_eq!(folder.run("-v a:b:/x:ro", "cat /x/c").stdout(), "colon");
}
