//! `mounts` and `mountinfo`, which show a process's mounts from its root, and `filesystems`.

use crate::fs::MOUNTABLE;
use crate::prelude::*;
use crate::process::Process;
use crate::vfs::{Mount, device};

const FLAG_NAMES: [(u32, &str); 7] = [
    (MS_NOSUID, ",nosuid"),
    (MS_NODEV, ",nodev"),
    (MS_NOEXEC, ",noexec"),
    (MS_NOATIME, ",noatime"),
    (MS_NODIRATIME, ",nodiratime"),
    (MS_RELATIME, ",relatime"),
    (MS_NOSYMFOLLOW, ",nosymfollow"),
];

/// The kinds of file system that can be mounted.
pub fn filesystems() -> Vec<u8> {
    MOUNTABLE.iter().map(|(kind, _)| format!("nodev\t{kind}\n")).collect::<String>().into()
}

pub fn mounts(process: &Process) -> Vec<u8> {
    lines(process, |mount, path| {
        let (file_system, source) =
            (&mount.root.superblock.file_system, escape(&mount.instance.source));
        let (kind, mode) = (file_system.name(), mode(mount.is_read_only()));
        format!("{source} {path} {kind} {mode}{}{} 0 0\n", flags(mount), file_system.options())
    })
}

pub fn mountinfo(process: &Process) -> Vec<u8> {
    lines(process, |mount, path| {
        let (superblock, instance) = (&mount.root.superblock, &mount.instance);
        let file_system = &superblock.file_system;
        let root = mount.root.label().unwrap_or_else(|| mount.root.path_in_file_system());
        format!(
            "{} {} 0:{} {}{} {path} {}{}{} - {} {} {}{}\n",
            mount.id,
            mount.parent().map_or(mount.id, |parent| parent.id),
            device::parts(superblock.device).1,
            escape(&root),
            if mount.root.metadata().links == 0 { "//deleted" } else { "" },
            mode(mount.flags() & MS_RDONLY != 0),
            flags(mount),
            propagation(mount),
            file_system.name(),
            escape(&instance.source),
            mode(instance.is_read_only.get() || file_system.is_read_only()),
            file_system.options(),
        )
    })
}

fn mode(is_read_only: bool) -> &'static str {
    if is_read_only { "ro" } else { "rw" }
}

fn flags(mount: &Mount) -> String {
    FLAG_NAMES.iter().filter(|(flag, _)| mount.has(*flag)).map(|(_, name)| *name).collect()
}

fn propagation(mount: &Mount) -> String {
    let it = mount.propagation();
    let groups = [("shared", it.group), ("master", it.master)].into_iter().filter(|it| it.1 != 0);
    let groups: String = groups.map(|(role, group)| format!(" {role}:{group}")).collect();
    groups + if it.is_unbindable { " unbindable" } else { "" }
}

/// A line for each mount that the process can reach.
fn lines(process: &Process, line: fn(&Mount, &str) -> String) -> Vec<u8> {
    let root = process.caller.borrow().root.clone();
    let line = |mount: &Rc<Mount>| Some(line(mount, &escape(&mount.top().text_below(&root).ok()?)));
    process.mounts().mounts().iter().filter_map(line).collect::<String>().into()
}

/// What would end a field is written in octal, and so is what is not text.
fn escape(path: &[u8]) -> String {
    let escaped = |&byte: &u8| match byte {
        b'!'..=b'~' if byte != b'\\' => char::from(byte).into(),
        _ => format!("\\{byte:03o}"),
    };
    path.iter().map(escaped).collect()
}
