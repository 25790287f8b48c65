//! The launcher: a process that makes one run's view of a stage, and then becomes the peer.
//!
//! That view keeps runs apart from each other. It does not keep them from the host.

#![allow(unsafe_code, reason = "the launcher has one thread, which makes `unshare` safe")]

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use rustix::fs::StatVfsMountFlags;
use rustix::mount::{self, MountFlags, MountPropagationFlags};
use rustix::process::{getegid, geteuid};
use rustix::thread::UnshareFlags;

use super::{Layout, Side};

/// What the launcher prints when only the program's start is left to do.
pub const READY: &str = "the stage is set\n";

/// What `thawbox bench stage ORDERS -- ARGV` does, for a benchmark that has started that. Call it
/// before any thread is started. It returns only if it fails.
pub fn enter_stage(orders: &str, argv: &[OsString]) -> io::Error {
    let launch = || {
        let (layout, side): (Layout, Side) = serde_json::from_str(orders)?;
        let (program, arguments) = argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let explain =
            |what: String| move |cause| io::Error::other(format!("cannot {what}: {cause}"));
        own_mounts().map_err(explain("make a namespace for the template's files".into()))?;
        assemble(&layout, side).map_err(explain("mount the template's files".into()))?;
        let mut command = Command::new(program);
        command.args(arguments).env_clear().envs(&layout.env);

        io::stdout().write_all(READY.as_bytes())?;
        // Without a buffer, which would take the program's input too.
        File::from(io::stdin().as_fd().try_clone_to_owned()?).read_exact(&mut [0])?;
        Err(explain(format!("run {}", program.display()))(command.exec()))
    };
    let failure: io::Result<std::convert::Infallible> = launch();
    let Err(error) = failure;
    error
}

/// Another user than root has the right to mount until the next `exec`, and keeps its own ids.
fn own_mounts() -> io::Result<()> {
    let (user, group) = (geteuid(), getegid());
    let own_user = if user.is_root() { UnshareFlags::empty() } else { UnshareFlags::NEWUSER };
    // SAFETY: the table of descriptors stays as it is.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS | own_user) }?;
    if !user.is_root() {
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{0} {0} 1", user.as_raw()))?;
        fs::write("/proc/self/gid_map", format!("{0} {0} 1", group.as_raw()))?;
    }
    Ok(mount::mount_change("/", MountPropagationFlags::REC | MountPropagationFlags::PRIVATE)?)
}

fn assemble(layout: &Layout, side: Side) -> io::Result<()> {
    let root = &layout.root;
    let in_memory = |path: &Path| mount::mount("tmpfs", path, "tmpfs", MountFlags::empty(), None);
    mount::mount_bind(&layout.files, root)?;
    mount::mount_remount(root, MountFlags::BIND | MountFlags::RDONLY | locked_flags(root)?, "")?;
    for folder in &layout.writable {
        in_memory(&root.join(folder))?;
        layout.fill(folder, root)?;
    }
    if side == Side::Inside {
        for name in ["dev", "proc", "sys"] {
            mount::mount_bind_recursive(Path::new("/").join(name), root.join(name))?;
        }
        std::os::unix::fs::chroot(root)?;
        in_memory("/dev/shm".as_ref())?;
        std::env::set_current_dir(&layout.workdir)?;
    }
    Ok(())
}

/// The flags that a namespace of another user than root cannot take off a mount.
fn locked_flags(path: &Path) -> io::Result<MountFlags> {
    let present = rustix::fs::statvfs(path)?.f_flag;
    let pairs = [
        (StatVfsMountFlags::NOSUID, MountFlags::NOSUID),
        (StatVfsMountFlags::NODEV, MountFlags::NODEV),
        (StatVfsMountFlags::NOEXEC, MountFlags::NOEXEC),
    ];
    Ok(pairs.into_iter().filter(|&(flag, _)| present.contains(flag)).map(|it| it.1).collect())
}
