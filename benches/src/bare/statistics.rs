//! KVM's own counts for a vCPU.

use std::fs::{self, File};
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::fs::FileExt;

use kvm_bindings::{KVMIO, kvm_stats_desc};

const KVM_GET_STATS_FD: libc::Ioctl = libc::_IO(KVMIO, 0xce);

/// The page faults that KVM has handled for the first vCPU of the one VM in this process. Before Linux 5.19 it does
/// not tell.
pub fn faults_so_far() -> Option<usize> {
    // SAFETY: it takes no pointers.
    let descriptor = unsafe { libc::ioctl(only_vcpu(), KVM_GET_STATS_FD, 0) };
    // SAFETY: the descriptor is new, so nothing else owns it.
    let file = (descriptor >= 0).then(|| unsafe { File::from_raw_fd(descriptor) })?;
    let word = |at: u64| u64::from(u32::from_le_bytes(read(&file, at)));
    // The fields of `kvm_stats_header`.
    let [_flags, name_size, count, _id, descriptions, values] = [0, 4, 8, 12, 16, 20].map(word);
    let size = size_of::<kvm_stats_desc>() as u64;
    let mut all = (0..count).map(|index| descriptions + index * (size + name_size));
    let found = all.find(|at| read(&file, at + size) == *b"pf_taken\0")?;
    let offset = word(found + std::mem::offset_of!(kvm_stats_desc, offset) as u64);
    Some(usize::from_le_bytes(read(&file, values + offset)))
}

fn read<const N: usize>(file: &File, at: u64) -> [u8; N] {
    let mut bytes = [0; N];
    file.read_exact_at(&mut bytes, at).expect("KVM's statistics are whole");
    bytes
}

fn only_vcpu() -> RawFd {
    let is_vcpu = |entry: &fs::DirEntry| {
        fs::read_link(entry.path()).is_ok_and(|it| it.as_os_str() == "anon_inode:kvm-vcpu:0")
    };
    let all = fs::read_dir("/proc/self/fd").expect("/proc is mounted").flatten().filter(is_vcpu);
    match Vec::from_iter(all.filter_map(|entry| entry.file_name().to_str()?.parse().ok()))[..] {
        [only] => only,
        ref others => panic!("this process has {} vCPUs", others.len()),
    }
}
