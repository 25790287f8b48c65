//! The mounts, which are the same for every process and never change.

use crate::fs::Volume;
use crate::prelude::*;

/// Each volume, the one that it is mounted on, where, and its type. A mount's id is its volume's.
const MOUNTS: [(Volume, Volume, &str, &str); 6] = [
    (Volume::Root, Volume::Root, "/", "tmpfs"),
    (Volume::Devices, Volume::Root, "/dev", "tmpfs"),
    (Volume::SharedMemory, Volume::Devices, "/dev/shm", "tmpfs"),
    (Volume::Terminals, Volume::Devices, "/dev/pts", "devpts"),
    (Volume::Processes, Volume::Root, "/proc", "proc"),
    (Volume::System, Volume::Root, "/sys", "sysfs"),
];

pub fn filesystems() -> Vec<u8> {
    b"nodev\tsysfs\nnodev\ttmpfs\nnodev\tproc\nnodev\tdevpts\n".into()
}

pub fn mounts() -> Vec<u8> {
    let lines = MOUNTS.iter().map(|(_, _, path, kind)| format!("{kind} {path} {kind} rw 0 0\n"));
    lines.collect::<String>().into()
}

pub fn mountinfo() -> Vec<u8> {
    let lines = MOUNTS.iter().map(|&(volume, parent, path, kind)| {
        let (id, parent) = (volume as u32, parent as u32);
        format!("{id} {parent} 0:{id} / {path} rw - {kind} {kind} rw\n")
    });
    lines.collect::<String>().into()
}
