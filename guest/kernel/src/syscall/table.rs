//! Every system call of Linux on x86-64: its handler and its caveat, or why it is missing.
//!
//! Dispatch, the trace and `docs/compatibility.md` all come from here.

use super::at::FileRef::{At, Held, Link, Open, Path};
use super::transfer::Start::{Current, Either, Offset};
use super::waiting::Timeout::{Coarse, Fine, Milliseconds};
use super::*;
use crate::arch;
use crate::process::IdKind::{Group, User};
use crate::vfs::Direction::{Read, Write};

/// A system call that has a handler.
pub struct Served {
    pub number: u64,
    pub name: &'static str,
    pub arguments: &'static [&'static str],
    /// How it differs from Linux's, if it does.
    #[cfg(test)]
    pub caveat: Option<&'static str>,
}

/// A line is `number name(arguments) => handler(what it is given), "caveat";`. The handler also
/// gets the thread first, and its types decide how the registers are read. `(..)` gives it the
/// arguments as they are.
macro_rules! served {
    ($($number:literal $name:ident($($argument:ident),*) => $module:ident::$handler:ident $given:tt $(.$wait:tt)? $(, $caveat:literal)?;)*) => {
        pub const SERVED: &[Served] = &[$(Served {
            number: $number,
            name: stringify!($name),
            arguments: &[$(stringify!($argument)),*],
            #[cfg(test)]
            caveat: [$(Some($caveat),)? None][0],
        }),*];

        pub async fn dispatch(thread: &Rc<Thread>, call: Call) -> Result<u64> {
            match call.number {
                $($number => {
                    let [$($argument,)* ..] = call.arguments;
                    $(let $argument = Argument::from_register($argument);)*
                    served!(@call $module::$handler, thread, ($($argument),*), $given)$(.$wait)?.map(Outcome::to_register)
                })*
                number => {
                    if !OPTIONAL.contains(&number) {
                        crate::channel::report_unknown_syscall(number as u32);
                    }
                    Err(ENOSYS)
                }
            }
        }
    };
    (@call $handler:path, $thread:ident, ($($argument:ident),*), (..)) => { $handler($thread, $($argument),*) };
    (@call $handler:path, $thread:ident, $arguments:tt, ($($given:expr),*)) => { $handler($thread, $($given),*) };
}

served! {
    0 read(fd, buffer, count) => transfer::read(..).await;
    1 write(fd, buffer, count) => transfer::write(..).await;
    2 open(path, flags, mode) => files::open(AT_FDCWD, path, flags, mode).await;
    3 close(fd) => descriptors::close(..);
    4 stat(path, buffer) => status::stat(Path(path), buffer);
    5 fstat(fd, buffer) => status::stat(Held(fd), buffer);
    6 lstat(path, buffer) => status::stat(Link(path), buffer);
    7 poll(fds, count, milliseconds) => waiting::poll(fds, count, Milliseconds(milliseconds), 0, 0).await;
    8 lseek(fd, offset, whence) => transfer::lseek(..);
    9 mmap(address, length, protection, flags, fd, offset) => memory::mmap(..), "no `MAP_HUGETLB`; read-only data within 2 MiB of a large program's code may be executable; a private writable mapping need not show later changes to its file";
    10 mprotect(address, length, protection) => memory::mprotect(..);
    11 munmap(address, length) => memory::munmap(..), "once a process has given back the same anonymous memory 16 times, touching up to 1 MiB of it need not fault, unless the process has had such a fault before";
    12 brk(address) => memory::brk(..), "as for `munmap`, when the heap shrinks";
    13 rt_sigaction(signal, new, old, size) => signals::sigaction(..);
    14 rt_sigprocmask(how, new, old, size) => signals::sigprocmask(..);
    15 rt_sigreturn() => signals::sigreturn(..);
    16 ioctl(fd, request, argument) => control::ioctl(..), "only the requests of files, pipes, sockets and terminals";
    17 pread64(fd, buffer, count, offset) => transfer::pread(..).await;
    18 pwrite64(fd, buffer, count, offset) => transfer::pwrite(..).await;
    19 readv(fd, vectors, count) => transfer::preadv(fd, vectors, count, Current, 0).await;
    20 writev(fd, vectors, count) => transfer::pwritev(fd, vectors, count, Current, 0).await;
    21 access(path, mode) => status::access(AT_FDCWD, path, mode, 0);
    22 pipe(fds) => descriptors::pipe(fds, 0);
    23 select(count, reads, writes, errors, timeout) => waiting::select(count, [reads, writes, errors], Coarse(timeout), 0).await;
    24 sched_yield() => scheduling::sched_yield(..).await;
    25 mremap(address, old_length, new_length, flags, target) => memory::mremap(..);
    26 msync(address, length, flags) => memory::msync(..);
    27 mincore(address, length, vector) => memory::mincore(..), "pages are provided ahead of use, so untouched ones may be resident";
    28 madvise(address, length, advice) => memory::madvise(..), "no merging of pages; hints about paging have no effect; only private anonymous memory can be poisoned";
    29 shmget(key, size, flags) => system_v::shmget(..), "no huge pages";
    30 shmat(id, address, flags) => system_v::shmat(..);
    31 shmctl(id, command, buffer) => system_v::shmctl(..), "only `shmat` and `shmdt` set a segment's times and its last user";
    32 dup(fd) => descriptors::dup(..);
    33 dup2(old_fd, new_fd) => descriptors::dup2(..);
    34 pause() => signals::pause(..).await;
    35 nanosleep(request, left) => clocks::sleep(CLOCK_MONOTONIC as i32, 0, request, left).await;
    36 getitimer(which, setting) => clocks::getitimer(..);
    37 alarm(seconds) => clocks::alarm(..);
    38 setitimer(which, new, old) => clocks::setitimer(..);
    39 getpid() => identity::getpid(..);
    40 sendfile(out_fd, in_fd, position, count) => splice::sendfile(..).await;
    41 socket(family, kind, protocol) => sockets::socket(..), "Unix sockets, TCP and UDP, and `NETLINK_ROUTE` for listing the interface; no raw sockets";
    42 connect(fd, address, length) => sockets::connect(..).await, "only loopback can be reached, and by TCP what a [policy](tools.md#the-network) allows";
    43 accept(fd, address, length_at) => sockets::accept(fd, address, length_at, 0).await;
    44 sendto(fd, buffer, count, flags, address, length) => socket_messages::sendto(..).await, "no multicast and no TCP Fast Open";
    45 recvfrom(fd, buffer, count, flags, address, length_at) => socket_messages::recvfrom(..).await;
    46 sendmsg(fd, header, flags) => socket_messages::sendmsg(..).await;
    47 recvmsg(fd, header, flags) => socket_messages::recvmsg(..).await, "the queue of `MSG_ERRQUEUE` is always empty";
    48 shutdown(fd, how) => sockets::shutdown(..);
    49 bind(fd, address, length) => sockets::bind(..), "any user may have any port, unless `ip_unprivileged_port_start` is raised; a closed connection frees its port at once";
    50 listen(fd, backlog) => sockets::listen(..);
    51 getsockname(fd, address, length_at) => sockets::getsockname(..);
    52 getpeername(fd, address, length_at) => sockets::getpeername(..);
    53 socketpair(family, kind, protocol, fds) => sockets::socketpair(..);
    54 setsockopt(fd, level, option, value, length) => sockets::setsockopt(..), "no filters; options that tune the network are kept and have no effect";
    55 getsockopt(fd, level, option, value, length_at) => sockets::getsockopt(..), "`TCP_INFO` gives only the state";
    56 clone(flags, stack, parent_word, child_word, tls) => processes::clone(..).await, "threads must share descriptors, the working directory and namespaces; no namespaces of time or of control groups";
    57 fork() => processes::clone(SIGCHLD, 0, 0, 0, 0).await;
    58 vfork() => processes::clone(CLONE_VM | CLONE_VFORK | SIGCHLD, 0, 0, 0, 0).await;
    59 execve(path, argv, environment) => processes::execve(AT_FDCWD, path, argv, environment, 0), "64-bit programs only";
    60 exit(code) => processes::exit(..);
    61 wait4(pid, status, options, usage) => children::wait4(..).await;
    62 kill(pid, signal) => signals::kill(..);
    63 uname(buffer) => machine::uname(..);
    64 semget(key, count, flags) => system_v::semget(..);
    65 semop(id, operations, count) => system_v::semtimedop(id, operations, count, 0).await, "processes cannot share what is to be undone";
    66 semctl(id, index, command, argument) => system_v::semctl(..);
    67 shmdt(address) => system_v::shmdt(..);
    68 msgget(key, flags) => system_v::msgget(..);
    69 msgsnd(id, message, length, flags) => system_v::msgsnd(..).await;
    70 msgrcv(id, message, size, kind, flags) => system_v::msgrcv(..).await;
    71 msgctl(id, command, buffer) => system_v::msgctl(..);
    72 fcntl(fd, command, argument) => control::fcntl(..).await, "a terminal raises `SIGIO` only for input; only `open` and `truncate` break a lease";
    73 flock(fd, operation) => control::flock(..).await;
    74 fsync(fd) => files::fsync(..);
    75 fdatasync(fd) => files::fsync(..);
    76 truncate(path, length) => files::truncate(..).await;
    77 ftruncate(fd, length) => files::ftruncate(..);
    78 getdents(fd, buffer, size) => files::getdents(fd, buffer, size, true);
    79 getcwd(buffer, size) => names::getcwd(..);
    80 chdir(path) => names::chdir(Path(path));
    81 fchdir(fd) => names::chdir(Held(fd));
    82 rename(old_path, new_path) => names::rename(AT_FDCWD, old_path, AT_FDCWD, new_path, 0);
    83 mkdir(path, mode) => names::mkdir(AT_FDCWD, path, mode);
    84 rmdir(path) => names::unlink(AT_FDCWD, path, AT_REMOVEDIR);
    85 creat(path, mode) => files::open(AT_FDCWD, path, O_CREAT | O_WRONLY | O_TRUNC, mode).await;
    86 link(old_path, new_path) => names::link(AT_FDCWD, old_path, AT_FDCWD, new_path, 0);
    87 unlink(path) => names::unlink(AT_FDCWD, path, 0);
    88 symlink(target_path, path) => names::symlink(target_path, AT_FDCWD, path);
    89 readlink(path, buffer, size) => names::readlink(AT_FDCWD, path, buffer, size);
    90 chmod(path, mode) => attributes::chmod(Path(path), mode);
    91 fchmod(fd, mode) => attributes::chmod(Open(fd), mode);
    92 chown(path, uid, gid) => attributes::chown(Path(path), uid, gid);
    93 fchown(fd, uid, gid) => attributes::chown(Open(fd), uid, gid);
    94 lchown(path, uid, gid) => attributes::chown(Link(path), uid, gid);
    95 umask(mode) => names::umask(..);
    96 gettimeofday(time, zone) => clocks::gettimeofday(..);
    97 getrlimit(resource, old) => resources::prlimit(0, resource, 0, old);
    98 getrusage(who, usage) => resources::getrusage(..), "a fault brings many pages, so there are fewer of them";
    99 sysinfo(buffer) => machine::sysinfo(..);
    100 times(buffer) => resources::times(..);
    101 ptrace(request, tid, address, data) => ptrace::ptrace(..), "any thread of the tracer may make requests, and tracing lasts until its last has ended; no `PTRACE_SINGLEBLOCK`; the segment registers cannot be changed; a watchpoint misses a read that begins before its bytes";
    102 getuid() => identity::real(User);
    103 syslog(action, buffer, length) => machine::syslog(..).await, "the log has only the processes that were killed for memory";
    104 getgid() => identity::real(Group);
    105 setuid(uid) => identity::set(User, uid);
    106 setgid(gid) => identity::set(Group, gid);
    107 geteuid() => identity::effective(User);
    108 getegid() => identity::effective(Group);
    109 setpgid(pid, group_id) => identity::setpgid(..);
    110 getppid() => identity::getppid(..);
    111 getpgrp() => identity::getpgid(0);
    112 setsid() => identity::setsid(..);
    113 setreuid(real_uid, effective_uid) => identity::set_two(User, real_uid, effective_uid);
    114 setregid(real_gid, effective_gid) => identity::set_two(Group, real_gid, effective_gid);
    115 getgroups(count, list) => identity::getgroups(..);
    116 setgroups(count, list) => identity::setgroups(..);
    117 setresuid(real_uid, effective_uid, saved_uid) => identity::set_three(User, [real_uid, effective_uid, saved_uid]);
    118 getresuid(real, effective, saved) => identity::get_three(User, [real, effective, saved]);
    119 setresgid(real_gid, effective_gid, saved_gid) => identity::set_three(Group, [real_gid, effective_gid, saved_gid]);
    120 getresgid(real, effective, saved) => identity::get_three(Group, [real, effective, saved]);
    121 getpgid(pid) => identity::getpgid(..);
    122 setfsuid(uid) => identity::set_for_files(User, uid);
    123 setfsgid(gid) => identity::set_for_files(Group, gid);
    124 getsid(pid) => identity::getsid(..);
    125 capget(header, sets) => identity::capget(..);
    126 capset(header, sets) => identity::capset(..), "the threads of a process share their capabilities";
    127 rt_sigpending(set, size) => signals::sigpending(..);
    128 rt_sigtimedwait(set, info, timeout, size) => signals::sigtimedwait(..).await;
    129 rt_sigqueueinfo(pid, signal, info) => signals::sigqueueinfo(..);
    130 rt_sigsuspend(mask, size) => signals::sigsuspend(..).await;
    131 sigaltstack(new, old) => signals::sigaltstack(..);
    132 utime(path, times) => attributes::utime(..);
    133 mknod(path, mode, device) => names::mknod(AT_FDCWD, path, mode, device);
    135 personality(persona) => resources::personality(..), "addresses are never randomised, and page zero is never mapped";
    136 ustat(device, buffer) => machine::ustat(..);
    137 statfs(path, buffer) => status::statfs(Path(path), buffer);
    138 fstatfs(fd, buffer) => status::statfs(Held(fd), buffer);
    139 sysfs(option, first, second) => machine::sysfs(..);
    140 getpriority(which, id) => scheduling::getpriority(..);
    141 setpriority(which, id, niceness) => scheduling::setpriority(..);
    142 sched_setparam(pid, parameters) => scheduling::sched_setparam(..);
    143 sched_getparam(pid, parameters) => scheduling::sched_getparam(..);
    144 sched_setscheduler(pid, policy, parameters) => scheduling::sched_setscheduler(..);
    145 sched_getscheduler(pid) => scheduling::sched_getscheduler(..);
    146 sched_get_priority_max(policy) => scheduling::priority_bound(policy, true);
    147 sched_get_priority_min(policy) => scheduling::priority_bound(policy, false);
    148 sched_rr_get_interval(pid, interval) => scheduling::sched_rr_get_interval(..);
    149 mlock(address, length) => locking::mlock(address, length, 0), "a locked page of a file can still go to the disk when RAM runs short";
    150 munlock(address, length) => locking::munlock(..);
    151 mlockall(flags) => locking::mlockall(..), "as `mlock`; the first stack gets its pages as it is used";
    152 munlockall() => locking::munlockall(..);
    153 vhangup() => machine::vhangup(..), "the terminal cannot be opened again";
    155 pivot_root(new_path, old_path) => mounts::pivot_root(..), "only in a mount namespace of the program's own";
    157 prctl(option, argument, third, fourth, fifth) => prctl::prctl(option, argument, [third, fourth, fifth]), "only names, the parent-death signal, subreapers, no-new-privileges, dumpability, timer slack, seccomp, the bounding and ambient sets and the secure bits can be set";
    158 arch_prctl(option, address) => arch::arch_prctl(..), "no AMX, and no `ARCH_SET_CPUID`";
    159 adjtimex(adjustment) => clocks::clock_adjtime(CLOCK_REALTIME as i32, adjustment), "an offset is worked off at a steady rate; `CLOCK_TAI` and `CLOCK_MONOTONIC_RAW` follow the other clocks";
    160 setrlimit(resource, new) => resources::prlimit(0, resource, new, 0);
    161 chroot(path) => names::chroot(..);
    162 sync() => files::sync(None);
    164 settimeofday(time, zone) => clocks::settimeofday(..), "the kernel's time zone stays UTC";
    165 mount(source, path, kind, flags, options) => mounts::mount(..), "only tmpfs, proc, sysfs, devpts and binds";
    166 umount2(path, flags) => mounts::umount(..), "the sandbox's root and its volumes stay";
    169 reboot(magic, more_magic, command) => machine::reboot(..), "restarting and halting fail with `EPERM`";
    170 sethostname(buffer, length) => machine::set_name(|names| &names.host, buffer, length);
    171 setdomainname(buffer, length) => machine::set_name(|names| &names.domain, buffer, length);
    172 iopl(level) => arch::iopl(..), "there are no ports to be had";
    173 ioperm(first, count, is_wanted) => arch::ioperm(..), "as `iopl`";
    176 delete_module(path) => machine::delete_module(..), "there are no modules";
    186 gettid() => identity::gettid(..);
    187 readahead(fd) => files::readahead(fd);
    188 setxattr(path, name, value, size, flags) => attributes::setxattr(Path(path), name, value, size, flags), "a file's attributes can take 128 KiB in all";
    189 lsetxattr(path, name, value, size, flags) => attributes::setxattr(Link(path), name, value, size, flags);
    190 fsetxattr(fd, name, value, size, flags) => attributes::setxattr(Open(fd), name, value, size, flags);
    191 getxattr(path, name, value, size) => attributes::getxattr(Path(path), name, value, size);
    192 lgetxattr(path, name, value, size) => attributes::getxattr(Link(path), name, value, size);
    193 fgetxattr(fd, name, value, size) => attributes::getxattr(Open(fd), name, value, size);
    194 listxattr(path, list, size) => attributes::listxattr(Path(path), list, size);
    195 llistxattr(path, list, size) => attributes::listxattr(Link(path), list, size);
    196 flistxattr(fd, list, size) => attributes::listxattr(Open(fd), list, size);
    197 removexattr(path, name) => attributes::removexattr(Path(path), name);
    198 lremovexattr(path, name) => attributes::removexattr(Link(path), name);
    199 fremovexattr(fd, name) => attributes::removexattr(Open(fd), name);
    200 tkill(tid, signal) => signals::tgkill(None, tid, signal);
    201 time(address) => clocks::time(..);
    202 futex(address, operation, value, timeout, other, last) => futex::futex(..).await, "the holder of a priority-inheriting lock inherits nothing, and nobody is requeued to one";
    203 sched_setaffinity(pid, size, mask) => scheduling::sched_setaffinity(..);
    204 sched_getaffinity(pid, size, mask) => scheduling::sched_getaffinity(..);
    206 io_setup(count, context_at) => aio::setup(..);
    207 io_destroy(context) => aio::destroy(..);
    208 io_getevents(context, least, most, list, timeout) => aio::get_events(context, least, most, list, timeout, 0).await;
    209 io_submit(context, count, list) => aio::submit(..).await, "reads and writes are over when it returns, even with `O_DIRECT`";
    210 io_cancel(context, request) => aio::cancel(..);
    213 epoll_create(size) => events::epoll_create(size, 0);
    216 remap_file_pages(address, length, protection, page) => memory::remap_file_pages(..);
    217 getdents64(fd, buffer, size) => files::getdents(fd, buffer, size, false);
    218 set_tid_address(address) => processes::set_tid_address(..);
    219 restart_syscall(first, second, third, fourth) => restart::restart_syscall(..).await;
    220 semtimedop(id, operations, count, timeout) => system_v::semtimedop(..).await, "as `semop`";
    221 fadvise64(fd, offset, length, advice) => files::fadvise(..);
    222 timer_create(clock, event, address) => clocks::timer_create(..);
    223 timer_settime(id, flags, new, old) => clocks::timer_settime(..);
    224 timer_gettime(id, setting) => clocks::timer_gettime(..);
    225 timer_getoverrun(id) => clocks::timer_getoverrun(..);
    226 timer_delete(id) => clocks::timer_delete(..);
    227 clock_settime(clock, time) => clocks::clock_settime(..);
    228 clock_gettime(clock, time) => clocks::clock_gettime(..);
    229 clock_getres(clock, resolution) => clocks::clock_getres(..);
    230 clock_nanosleep(clock, flags, request, left) => clocks::sleep(..).await;
    231 exit_group(code) => processes::exit_group(..);
    232 epoll_wait(fd, list, count, milliseconds) => waiting::epoll_wait(fd, list, count, Milliseconds(milliseconds), 0, 0).await;
    233 epoll_ctl(epoll_fd, operation, fd, event) => events::epoll_ctl(..);
    234 tgkill(pid, tid, signal) => signals::tgkill(Some(pid), tid, signal);
    235 utimes(path, times) => attributes::utimes(AT_FDCWD, path, times);
    237 mbind(address, length, mode, nodes, size, flags) => numa::mbind(..);
    238 set_mempolicy(mode, nodes, size) => numa::set_mempolicy(..);
    239 get_mempolicy(policy, nodes, size, address, flags) => numa::get_mempolicy(..);
    240 mq_open(path, flags, mode, attributes) => message_queues::open(..), "the queues cannot be mounted as `/dev/mqueue`";
    241 mq_unlink(path) => message_queues::unlink(..);
    242 mq_timedsend(fd, buffer, count, priority, timeout) => message_queues::send(..).await;
    243 mq_timedreceive(fd, buffer, size, priority, timeout) => message_queues::receive(..).await;
    244 mq_notify(fd, event) => message_queues::notify(..);
    245 mq_getsetattr(fd, new, old) => message_queues::getsetattr(..);
    247 waitid(kind, id, info, options, usage) => children::waitid(..).await;
    248 add_key(kind, description, payload, length, ring) => keys::add_key(..), "only the types `user`, `logon` and `keyring`";
    249 request_key(kind, description, callout, ring) => keys::request_key(..), "no program is asked for a missing key";
    250 keyctl(operation, first, second, third, fourth) => keys::keyctl(..), "no change of owner, no cryptography and no watches; joining a session always makes a new one";
    251 ioprio_set(kind, id, priority) => scheduling::ioprio_set(..), "the priority is kept, and has no effect";
    252 ioprio_get(kind, id) => scheduling::ioprio_get(..);
    253 inotify_init() => events::inotify_init(0);
    254 inotify_add_watch(fd, path, mask) => events::inotify_add_watch(..);
    255 inotify_rm_watch(fd, id) => events::inotify_rm_watch(..);
    256 migrate_pages(pid, size, from, to) => numa::migrate_pages(..);
    257 openat(dirfd, path, flags, mode) => files::open(..).await;
    258 mkdirat(dirfd, path, mode) => names::mkdir(..);
    259 mknodat(dirfd, path, mode, device) => names::mknod(..);
    260 fchownat(dirfd, path, uid, gid, flags) => attributes::chown(At(dirfd, path, flags), uid, gid);
    261 futimesat(dirfd, path, times) => attributes::utimes(..);
    262 newfstatat(dirfd, path, buffer, flags) => status::stat(At(dirfd, path, flags), buffer);
    263 unlinkat(dirfd, path, flags) => names::unlink(..);
    264 renameat(old_dirfd, old_path, new_dirfd, new_path) => names::rename(old_dirfd, old_path, new_dirfd, new_path, 0);
    265 linkat(old_dirfd, old_path, new_dirfd, new_path, flags) => names::link(..);
    266 symlinkat(target_path, dirfd, path) => names::symlink(..);
    267 readlinkat(dirfd, path, buffer, size) => names::readlink(..);
    268 fchmodat(dirfd, path, mode) => attributes::chmod(At(dirfd, path, 0), mode);
    269 faccessat(dirfd, path, mode) => status::access(dirfd, path, mode, 0);
    270 pselect6(count, reads, writes, errors, timeout, mask) => waiting::select(count, [reads, writes, errors], Fine(timeout), mask).await;
    271 ppoll(fds, count, timeout, mask, size) => waiting::poll(fds, count, Fine(timeout), mask, size).await;
    272 unshare(flags) => processes::unshare(..), "only in a process with one thread; no namespaces of time or of control groups";
    273 set_robust_list(head, size) => futex::set_robust_list(..);
    274 get_robust_list(tid, head, extent) => futex::get_robust_list(..);
    275 splice(in_fd, from, out_fd, to, count, flags) => splice::splice((in_fd, from), (out_fd, to), count, flags).await;
    276 tee(in_fd, out_fd, count, flags) => splice::tee(..).await;
    277 sync_file_range(fd, offset, length, flags) => files::sync_file_range(..);
    278 vmsplice(fd, vectors, count, flags) => splice::vmsplice(..).await, "the pages are copied";
    279 move_pages(pid, count, pages, nodes, outcomes, flags) => numa::move_pages(..);
    280 utimensat(dirfd, path, times, flags) => attributes::utimensat(..);
    281 epoll_pwait(fd, list, count, milliseconds, mask, size) => waiting::epoll_wait(fd, list, count, Milliseconds(milliseconds), mask, size).await;
    282 signalfd(fd, set, size) => events::signalfd(fd, set, size, 0);
    283 timerfd_create(clock, flags) => events::timerfd_create(..);
    284 eventfd(count) => events::eventfd(count, 0);
    285 fallocate(fd, flags, offset, length) => files::fallocate(..), "only allocating and punching holes";
    286 timerfd_settime(fd, flags, new, old) => events::timerfd_settime(..);
    287 timerfd_gettime(fd, setting) => events::timerfd_gettime(..);
    288 accept4(fd, address, length_at, flags) => sockets::accept(..).await;
    289 signalfd4(fd, set, size, flags) => events::signalfd(..);
    290 eventfd2(count, flags) => events::eventfd(..);
    291 epoll_create1(flags) => events::epoll_create(1, flags);
    292 dup3(old_fd, new_fd, flags) => descriptors::dup3(..);
    293 pipe2(fds, flags) => descriptors::pipe(..);
    294 inotify_init1(flags) => events::inotify_init(..);
    295 preadv(fd, vectors, count, offset) => transfer::preadv(fd, vectors, count, Offset(offset), 0).await;
    296 pwritev(fd, vectors, count, offset) => transfer::pwritev(fd, vectors, count, Offset(offset), 0).await;
    297 rt_tgsigqueueinfo(pid, tid, signal, info) => signals::tgsigqueueinfo(..);
    299 recvmmsg(fd, entries, count, flags, timeout) => socket_messages::recvmmsg(..).await;
    300 fanotify_init(flags, file_flags) => fanotify::init(..), "only for root, and only to be notified: no events ask for permission or come with handles";
    301 fanotify_mark(fd, flags, mask, dirfd, path) => fanotify::mark(..), "only for opening, running, reading, writing and closing";
    302 prlimit64(pid, resource, new, old) => resources::prlimit(..);
    303 name_to_handle_at(dirfd, path, handle, mount, flags) => handles::name_to_handle_at(..), "not in volumes";
    304 open_by_handle_at(mount_fd, handle, flags) => handles::open_by_handle_at(..);
    305 clock_adjtime(clock, adjustment) => clocks::clock_adjtime(..), "as `adjtimex`";
    306 syncfs(fd) => files::sync(Some(fd));
    307 sendmmsg(fd, entries, count, flags) => socket_messages::sendmmsg(..).await;
    308 setns(fd, flags) => processes::setns(..), "only in a process with one thread";
    309 getcpu(cpu, node) => scheduling::getcpu(..);
    310 process_vm_readv(pid, local, count, remote, remote_count, flags) => inspect::transfer(Read, pid, (local, count), (remote, remote_count), flags);
    311 process_vm_writev(pid, local, count, remote, remote_count, flags) => inspect::transfer(Write, pid, (local, count), (remote, remote_count), flags);
    312 kcmp(pid, other_pid, kind, fd, other_fd) => inspect::kcmp(..), "no `KCMP_EPOLL_TFD`";
    314 sched_setattr(pid, attributes, flags) => scheduling::sched_setattr(..), "a thread under `SCHED_DEADLINE` runs before all others, whatever it has reserved";
    315 sched_getattr(pid, attributes, size, flags) => scheduling::sched_getattr(..);
    316 renameat2(old_dirfd, old_path, new_dirfd, new_path, flags) => names::rename(..), "no `RENAME_WHITEOUT`";
    317 seccomp(operation, flags, argument) => seccomp::seccomp(..), "no notifying of another process";
    318 getrandom(buffer, length, flags) => machine::getrandom(..);
    319 memfd_create(name, flags) => files::memfd_create(..), "no huge pages";
    322 execveat(dirfd, path, argv, environment, flags) => processes::execve(..);
    323 userfaultfd(flags) => memory::userfaultfd(..), "only private anonymous memory, and no events but faults; a system call that meets a missing page fails with `EFAULT`; a page of zeros counts as missing when it is registered";
    324 membarrier(command, flags) => memory::membarrier(..);
    325 mlock2(address, length, flags) => locking::mlock(..), "as `mlock`";
    326 copy_file_range(in_fd, from, out_fd, to, count, flags) => splice::copy_file_range((in_fd, from), (out_fd, to), count, flags).await;
    327 preadv2(fd, vectors, count, offset, high, flags) => transfer::preadv(fd, vectors, count, Either(unsplit(offset, high)), flags).await;
    328 pwritev2(fd, vectors, count, offset, high, flags) => transfer::pwritev(fd, vectors, count, Either(unsplit(offset, high)), flags).await;
    329 pkey_mprotect(address, length, protection, key) => memory::pkey_mprotect(..), "only the default key";
    330 pkey_alloc(flags, rights) => memory::pkey_alloc(..), "always fails, as on a CPU without protection keys";
    331 pkey_free() => memory::pkey_free(..), "as `pkey_alloc`";
    332 statx(dirfd, path, flags, mask, buffer) => status::statx(At(dirfd, path, flags), mask, buffer), "no time of birth";
    333 io_pgetevents(context, least, most, list, timeout, mask) => aio::get_events(..).await;
    424 pidfd_send_signal(fd, signal, info, flags) => signals::pidfd_send_signal(..);
    434 pidfd_open(pid, flags) => processes::pidfd_open(..);
    435 clone3(request, size) => processes::clone3(..).await, "as `clone`; no chosen ids and no control groups";
    436 close_range(first_fd, last_fd, flags) => descriptors::close_range(..);
    437 openat2(dirfd, path, how, size) => files::openat2(..).await;
    438 pidfd_getfd(pid_fd, fd, flags) => processes::pidfd_getfd(..);
    439 faccessat2(dirfd, path, mode, flags) => status::access(..);
    440 process_madvise(pid_fd, vectors, count, advice, flags) => inspect::process_madvise(..);
    441 epoll_pwait2(fd, list, count, timeout, mask, size) => waiting::epoll_wait(fd, list, count, Fine(timeout), mask, size).await;
    442 mount_setattr(dirfd, path, flags, request, size) => mounts::mount_setattr(..), "no mapping of ids";
    448 process_mrelease(pid_fd, flags) => inspect::process_mrelease(..);
    449 futex_waitv(words, count, flags, timeout, clock) => futex::futex_waitv(..).await;
    450 set_mempolicy_home_node(address, length, node, flags) => numa::set_mempolicy_home_node(..);
    452 fchmodat2(dirfd, path, mode, flags) => attributes::chmod(At(dirfd, path, flags), mode);
}

/// An offset that 32-bit machines pass in two halves fits the first register here.
fn unsplit(offset: i64, _high: u64) -> i64 {
    offset
}

/// `rseq` and `io_uring_setup`: C libraries and runtimes try them at every start and
/// do as well without, so the host is not told.
const OPTIONAL: [u64; 2] = [334, 425];

macro_rules! missing {
    ($($what:literal: $($number:literal $name:ident),*;)*) => {
        /// The calls that fail with `ENOSYS`, by what they are for.
        pub const MISSING: &[(&str, &[(u64, &str)])] = &[$(($what, &[$(($number, stringify!($name))),*])),*];
    };
}

missing! {
    "Performance counters, so no perf":
        298 perf_event_open;
    "io_uring (runtimes fall back to epoll and threads)":
        425 io_uring_setup, 426 io_uring_enter, 427 io_uring_register;
    "The newer way to mount (`mount` falls back to the older)":
        428 open_tree, 429 move_mount, 430 fsopen, 431 fsconfig, 432 fsmount, 433 fspick;
    "BPF and Landlock":
        321 bpf, 444 landlock_create_ruleset, 445 landlock_add_rule, 446 landlock_restrict_self;
    "Newer or rarer ways to do what other calls do":
        334 rseq, 451 cachestat;
    "Special memory":
        447 memfd_secret;
    "Running a machine":
        163 acct, 167 swapon, 168 swapoff, 175 init_module, 179 quotactl, 246 kexec_load,
        313 finit_module, 320 kexec_file_load, 443 quotactl_fd;
    "Obsolete, or for 32-bit code":
        134 uselib, 154 modify_ldt, 156 _sysctl, 174 create_module,
        177 get_kernel_syms, 178 query_module, 180 nfsservctl, 181 getpmsg, 182 putpmsg, 183 afs_syscall,
        184 tuxcall, 185 security, 205 set_thread_area, 211 get_thread_area, 212 lookup_dcookie,
        214 epoll_ctl_old, 215 epoll_wait_old, 236 vserver;
}

pub fn missing_name(number: u64) -> Option<&'static str> {
    MISSING.iter().flat_map(|&(_, calls)| calls).find(|call| call.0 == number).map(|call| call.1)
}
