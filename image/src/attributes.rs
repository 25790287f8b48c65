//! Extended attributes, and which of them pass between the host and a sandbox.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use rustix::io::Errno;

/// A file's extended attributes: each whole name, with its value.
pub type Attributes = BTreeMap<Vec<u8>, Vec<u8>>;

/// The most that Linux allows for a value, or for a file's list of names.
const MAX_READ: usize = 64 << 10;

/// Programs of the host's act on these: they take a file's owner, mode, type or layer from them.
/// Desktops also keep there the address that a file was downloaded from, which may hold a secret.
const OF_HOST_PROGRAMS: [&str; 18] = [
    "baloo.",
    "ceph.",
    "containers.",
    "dosattrib",
    "dosstream.",
    "fuseoverlayfs.",
    "glusterfs.",
    "mime_type",
    "ntacl",
    "org.netatalk.",
    "ostreemeta",
    "overlay.",
    "pax.",
    "rootlesscontainers",
    "rsync.",
    "virtfs.",
    "virtiofs.",
    "xdg.",
];

/// Whether an attribute is only a note on its file, and so may pass between the host and a sandbox.
pub fn is_plain_attribute(name: &[u8]) -> bool {
    let is_free =
        |rest: Vec<u8>| !OF_HOST_PROGRAMS.iter().any(|it| rest.starts_with(it.as_bytes()));
    name.strip_prefix(b"user.")
        .is_some_and(|rest| !rest.is_empty() && is_free(rest.to_ascii_lowercase()))
}

/// Whether a whole root file system keeps an attribute. It keeps capabilities as it does setuid bits,
/// but not the labels of its maker's own machine.
pub fn is_attribute_of_root(name: &[u8]) -> bool {
    is_plain_attribute(name) || name == b"security.capability"
}

/// Those of a host file's attributes that are `wanted`. No link at the end of `path` is followed.
pub fn read_attributes(path: &Path, wanted: fn(&[u8]) -> bool) -> io::Result<Attributes> {
    let mut attributes = Attributes::new();
    // Most files have none, and then need no buffers. No name fits in this one.
    if matches!(rustix::fs::llistxattr(path, &mut [0_u8; 1]), Ok(0) | Err(Errno::NOTSUP)) {
        return Ok(attributes);
    }
    let (mut names, mut value) = (vec![0; MAX_READ], vec![0; MAX_READ]);
    let len = rustix::fs::llistxattr(path, &mut names[..])?;
    for name in names[..len].split(|&byte| byte == 0).filter(|name| wanted(name)) {
        match rustix::fs::lgetxattr(path, name, &mut value[..]) {
            Ok(len) => _ = attributes.insert(name.to_vec(), value[..len].to_vec()),
            // It has gone since it was listed.
            Err(Errno::NODATA) => {}
            Err(errno) => return Err(errno.into()),
        }
    }
    Ok(attributes)
}
