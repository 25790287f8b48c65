//! Calls that only the machine's own root may make, so that no case can be proved on the host's Linux.

use crate::support::run;

fn python(code: &str) -> String {
    let prelude = "import ctypes as c, os, struct\nlibc = c.CDLL(None, use_errno=True)\n";
    run(&["python3", "-c", &format!("{prelude}{code}")]).stdout()
}

#[test]
fn a_handle_opens_its_file_until_that_is_removed() {
    let code = r#"
open("a", "w").write("text"); handle = (c.c_uint * 18)(64)
libc.name_to_handle_at(-100, b"a", handle, c.byref(c.c_int()), 0); os.rename("a", "/tmp/b")
print(os.read(libc.open_by_handle_at(-100, handle, 0), 9))
os.seteuid(9); print(libc.open_by_handle_at(-100, handle, 0), c.get_errno()); os.seteuid(0)
os.remove("/tmp/b"); print(libc.open_by_handle_at(-100, handle, 0), c.get_errno())"#;
    assert_eq!(python(code), "b'text'\n-1 1\n-1 116\n");
}

#[test]
fn fanotify_tells_who_has_used_which_file() {
    let code = r#"
group = libc.fanotify_init(2, 0)
mark = lambda flags, mask, path: libc.fanotify_mark(group, flags, c.c_uint64(mask), -100, path)
open("ignored", "w").close(); mark(1, 0x800002b, b"."); mark(0x61, 0x2b, b"ignored")
os.system("echo text > f; echo text > ignored; echo text > /tmp/elsewhere")
(_, _, mask, fd, pid), = struct.iter_unpack("IIQii", os.read(group, 999))
print(hex(mask), os.read(fd, 9), pid != os.getpid(), libc.read(group, b"", 0), c.get_errno())
print(libc.fanotify_init(4, 0), c.get_errno())"#;
    assert_eq!(python(code), "0x2a b'text\\n' True -1 11\n-1 22\n");
}

#[test]
fn ids_start_again_at_pid_max_and_can_run_out() {
    let code = r#"
open("/proc/sys/kernel/pid_max", "w").write("301")
children = []
while (pid := libc.fork()) > 0: children.append(pid)
pid or os._exit(0)
print(max(children), c.get_errno())
os.waitpid(children[5], 0); print((os.fork() or os._exit(0)) == children[5])"#;
    assert_eq!(python(code), "300 11\nTrue\n");
}

#[test]
fn nr_open_limits_descriptors_and_each_network_has_its_own_tag() {
    let code = r#"
tag = "/proc/sys/net/ipv4/conf/lo/tag"
os.dup2(0, 99); open("/proc/sys/fs/nr_open", "w").write("64"); open(tag, "w").write("7")
print(libc.unshare(0x400), c.get_errno(), libc.setrlimit(7, (c.c_ulong * 2)(65, 65)), c.get_errno())
print(int(open(tag).read()), libc.unshare(0x40000000), int(open(tag).read()))"#;
    assert_eq!(python(code), "-1 24 -1 1\n7 0 0\n");
}
