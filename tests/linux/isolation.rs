//! Debian's `unshare` and bubblewrap confine commands in a sandbox, for root and for an ordinary user,
//! and the host goes on working whatever a program has mounted.

use std::sync::LazyLock;

use tempfile::TempDir;

use crate::support::{Finished, Home, finish, on_linux, prepare, run, skips_without_namespaces};

const AS_USER: &str = "setpriv --reuid 1000 --regid 1000 --clear-groups";
/// What agents' tools put before a command.
const WRAPPED: &str = "bwrap --new-session --die-with-parent --ro-bind / / --dev /dev --proc /proc \
    --tmpfs /tmp --bind /sandbox/open /sandbox/open --ro-bind /dev/null /sandbox/secret";

static TEMPLATE: LazyLock<&str> = LazyLock::new(|| {
    let tools =
        ["bwrap", "unshare", "nsenter", "mount", "umount", "setpriv", "ps", "setfacl", "getfacl"];
    let mut build = vec!["build", "isolation", "--runtime", "none"];
    build.extend(tools.into_iter().flat_map(|tool| ["--with", tool]));
    Home::shared().thawbox(&build).status(0);
    "isolation"
});

/// `options` has no spaces within an argument.
fn bash_in(folder: &TempDir, options: &str, script: &str) -> Finished {
    let options = Vec::from_iter(options.split_whitespace());
    let template = if options.contains(&"-T") { vec![] } else { vec!["-T", *TEMPLATE] };
    let arguments = [&["run"], &template[..], &options, &["bash", "-ec", script]].concat();
    Home::shared().thawbox_in(folder, &arguments)
}

fn bash(script: &str) -> String {
    bash_in(&TempDir::new().unwrap(), "", script).stdout()
}

#[test]
fn bubblewrap_confines_files_for_root_and_for_a_user() {
    for who in ["", AS_USER] {
        let script = format!(
            "mkdir -m 777 open closed; echo key > secret; touch /tmp/outer
            {who} {WRAPPED} --cap-drop ALL bash -c '
                touch open/made closed/made 2>&1 | grep -o Read-only; cat secret 2>/dev/null; ls /tmp
                mount -o remount,bind,rw / 2>/dev/null || umount secret 2>/dev/null || echo refused
                touch /proc/'$$'/root/sandbox/closed/made 2>&1 | grep -o denied'
            echo */made"
        );
        assert_eq!(bash(&script), "Read-only\nrefused\ndenied\nopen/made\n", "{who}");
    }
}

#[test]
fn bubblewrap_hides_processes_and_the_network_with_unshare_all() {
    for (who, uid) in [("", 0), (AS_USER, 1000)] {
        let script = format!(
            r#"mkdir open; touch secret
            python3 -uc 'import socket as s, time; it = s.create_server(("", 80)); print(); time.sleep(99)' > up &
            until [ -s up ]; do sleep 0.01; done; : < /dev/tcp/127.0.0.1/80
            {who} {WRAPPED} --unshare-all --hostname inner bash -c '
                id -u; uname -n; ps -eo pid=,comm= | head -2 | xargs
                {{ : < /dev/tcp/127.0.0.1/80; }} 2>&1 | grep -om1 refused
                python3 -c "import os; print(os.ttyname(os.openpty()[1])[:9])"
                sleep 99 & exit 7' || echo $?
            uname -n; kill $!"#
        );
        let expected = format!("{uid}\ninner\n1 bwrap 2 bash\nrefused\n/dev/pts/\n7\nthawbox\n");
        assert_eq!(bash(&script), expected);
    }
}

#[test]
fn bubblewrap_builds_a_root_from_parts_and_nests() {
    let parts = "--unshare-all --ro-bind /usr /usr --symlink usr/lib /lib --symlink usr/lib64 /lib64 \
        --proc /proc --dev /dev --dir /tmp";
    let script = format!("{AS_USER} bwrap {parts} bwrap {parts} --uid 5 bash -c 'echo /* $UID $$'");
    assert_eq!(bash(&script), "/dev /lib /lib64 /proc /tmp /usr 5 2\n");
}

#[test]
fn bubblewrap_can_forbid_further_user_namespaces() {
    let script = format!(
        "{AS_USER} bwrap --bind / / --unshare-user --disable-userns unshare -U true 2>&1 | grep -o 'No space'
        {AS_USER} unshare -U true"
    );
    assert_eq!(bash(&script), "No space\n");
}

#[test]
fn a_user_is_root_only_inside_unshare() {
    let script = format!(
        "chmod 777 .; touch roots; {AS_USER} mount -t tmpfs none /tmp 2>/dev/null || echo refused
        {AS_USER} unshare -rm bash -c '
            id -u; mount -t tmpfs none /tmp; cp /usr/bin/id /tmp; touch mine; stat -c %U mine roots
            for it in \"tee roots\" \"chown 0 roots\" \"mknod n c 1 3\" \"kill -0 '$$'\" \"mount -t proc proc /tmp\"
            do $it 2>/dev/null </dev/null && echo allowed: $it; done; true'
        ls /tmp; stat -c %u mine"
    );
    assert_eq!(bash(&script), "refused\n0\nroot\nnobody\n1000\n");
}

#[test]
fn nsenter_joins_a_process_whose_ids_root_has_mapped() {
    let script = "mkfifo ready; unshare -Uu sh -c 'echo > ready; exec sleep 99' & read _ < ready
        echo '0 5000 10' | tee /proc/$!/uid_map > /proc/$!/gid_map; chmod 777 .
        nsenter -t $! -U -u sh -c 'touch f; chown 3:4 f; stat -c %u:%g f'; stat -c %u:%g f; kill $!";
    assert_eq!(bash(script), "3:4\n5003:5004\n");
}

#[test]
fn a_namespace_that_the_kernel_lacks_is_refused() {
    let script =
        "for it in --cgroup --time; do unshare $it true 2>&1 | grep -o 'Invalid argument'; done
        ls /proc/self/ns | xargs";
    let expected =
        "Invalid argument\nInvalid argument\nipc mnt net pid pid_for_children user uts\n";
    assert_eq!(bash(script), expected);
}

#[test]
fn programs_gain_what_their_files_grant_unless_the_mount_is_nosuid() {
    let script = format!(
        r#"mkdir m; mount -t tmpfs none m; cp /usr/bin/id /usr/bin/cat m; chmod u+s m/id
        echo secret > key; chmod 600 key
        python3 -c 'import os, struct
os.setxattr("m/cat", "security.capability", struct.pack("5I", 0x2000001, 4, 0, 0, 0))'
        both() {{ {AS_USER} "$@" env m/id -u; {AS_USER} "$@" env m/cat key 2>/dev/null || echo denied; }}
        both; both --no-new-privs; mount -o remount,nosuid m; both
        mount -o remount,suid m; echo >> m/cat; both
        {AS_USER} --inh-caps +dac_read_search --ambient-caps +dac_read_search sh -c 'cat key'
        setpriv --securebits +noroot grep CapEff /proc/self/status"#
    );
    let expected =
        "0\nsecret\n1000\ndenied\n1000\ndenied\n0\ndenied\nsecret\nCapEff:\t0000000000000000\n";
    assert_eq!(bash(&script), expected);
}

#[test]
fn an_access_list_lets_a_user_in_as_far_as_its_mask_and_is_handed_down() {
    let script = format!(
        "mkdir -m 700 d; setfacl -m u:1000:rx,d:u:1000:rw,d:o::- d; echo text > d/f; mkdir d/sub
        tried() {{ {AS_USER} sh -c \"$1\" 2>/dev/null || echo denied; }}
        tried 'echo more >> d/f; cat d/f'; tried 'touch d/new'; chmod g=r d/f; tried 'echo >> d/f'
        getfacl -cE d/f | xargs; getfacl -cdE d/sub | xargs; cp -p d/f g; setfacl -b d/f; stat -c %a d/f
        tried 'cat d/f'; tried 'head -1 g'"
    );
    let expected = "text\nmore\ndenied\ndenied\nuser::rw- user:user:rw- group::--- mask::r-- other::---\n\
        user::rwx user:user:rw- group::--- mask::rw- other::---\n600\ndenied\ntext\n";
    assert_eq!(bash(&script), expected);
}

#[test]
fn files_go_by_the_id_that_setfsuid_sets() {
    let script = r#"chmod 777 .; touch key; chmod 600 key; python3 -c 'import ctypes, os
libc = ctypes.CDLL(None)
print(libc.setfsuid(9), libc.open(b"key", 0), os.fstat(os.open("made", os.O_CREAT)).st_uid, os.geteuid())
print(libc.setfsuid(0), libc.open(b"key", 0) > 0)'"#;
    assert_eq!(bash(script), "0 -1 9 0\n9 True\n");
}

#[test]
fn random_mounts_propagate_as_on_linux() {
    let program = ["python3", "-c", include_str!("random_mounts.py")];
    if skips_without_namespaces("all") {
        return;
    }
    let (ours, linuxs) = (run(&program).stdout(), finish(on_linux(&[]).args(program)).stdout());
    ours.lines().zip(linuxs.lines()).for_each(|(ours, linuxs)| assert_eq!(ours, linuxs));
    assert!(ours.len() == linuxs.len() && ours.contains("master"));
}

#[test]
fn no_program_can_unmount_a_volume_or_make_it_writable() {
    let folder = TempDir::new().unwrap();
    prepare(&folder, "mkdir ro rw; echo text > ro/f");
    let script = "mkdir m; mount --bind /ro m
        for it in 'mount -o remount,rw /ro' 'mount -o remount,bind,rw m' 'touch m/f' 'umount /ro' \
            'umount -l /rw' 'mount --move /rw m' 'umount -l /'
        do ! $it 2>/dev/null || echo allowed: $it; done
        bwrap --ro-bind / / touch /rw/refused 2>&1 | grep -o Read-only
        bwrap --ro-bind / / --bind /rw /tmp cp m/f /tmp";
    assert_eq!(bash_in(&folder, "-v ro:/ro -v rw:/rw:rw", script).stdout(), "Read-only\n");
    assert_eq!(prepare(&folder, "ls ro rw | xargs"), "ro: f rw: f\n");
}

#[test]
fn a_snapshot_keeps_its_mounts_and_takes_new_volumes_and_copies() {
    let folder = TempDir::new().unwrap();
    prepare(&folder, "mkdir -p p/cache q; echo host > p/f; echo in > extra");
    let mounts = "mkdir scratch proc bound; mount -t tmpfs none scratch; echo kept > scratch/f
        mount -t proc proc proc; mount --bind /p bound; mount -t tmpfs none /p/cache; touch /p/cache/c
        mount -o remount,ro /";
    bash_in(&folder, "-v p:/p --snapshot mounted", mounts).stdout();
    let options =
        "-T mounted -v p:/p -v q:/new/q --copy-in extra:. --copy-out .:out --exclude bound";
    let script =
        "cat extra bound/f; ls /p/cache; cd -P /new/q/..; pwd; touch /f 2>&1 | grep -o Read-only";
    assert_eq!(bash_in(&folder, options, script).stdout(), "in\nhost\nc\n/new\nRead-only\n");
    assert_eq!(
        prepare(&folder, "cd out; find . | sort | xargs"),
        ". ./extra ./scratch ./scratch/f\n"
    );
}

#[test]
fn a_build_keeps_the_files_under_a_mount_and_none_of_those_in_it() {
    let script = "mkdir /m; touch /m/under; mount -t tmpfs none /m; touch /m/over";
    let build = ["build", "covered", "--runtime", "none", "--with", "mount", "--run", script];
    Home::shared().thawbox(&build).status(0);
    assert_eq!(Home::shared().run(&["-T", "covered", "ls", "/m"]).stdout(), "under\n");
}

#[test]
fn mounts_are_limited_and_an_unmounted_tmpfs_gives_its_memory_back() {
    let script = "mkdir m
        for _ in 1 2 3 4 5 6; do mount -t tmpfs none m; mkdir m/d; head -c 60M /dev/zero > m/d/f; umount m; done
        python3 -c 'import ctypes as c
libc = c.CDLL(None, use_errno=True)
while libc.mount(b\"/\", b\"m\", None, 0x5000, None) == 0: pass
print(c.get_errno())'";
    assert_eq!(bash_in(&TempDir::new().unwrap(), "--memory 160M", script).stdout(), "28\n");
}
