//! Writing a tree into a folder of the host's.

use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use thawbox::image::{Content, Kind, Node, Tree};

/// A tree has nothing below a link, and each name is made anew, so no link is ever followed. Devices
/// and set-id bits are left out, and every folder is open to its owner.
pub fn unpack(tree: &Tree, folder: &Path) -> io::Result<()> {
    let (mut first_names, mut folders) = (HashMap::<*const Node, PathBuf>::new(), Vec::new());
    for (path, node) in tree.walk("/") {
        let path = folder.join(path.strip_prefix("/").unwrap_or(&path));
        match (&node.kind, first_names.get(&std::ptr::from_ref(node))) {
            (Kind::Folder, _) => {
                fs::create_dir(&path)?;
                folders.push((path, node));
            }
            (Kind::Symlink(target), _) => symlink(target, path)?,
            (Kind::File(_), Some(first)) => fs::hard_link(first, path)?,
            (Kind::File(content), None) => {
                let file = File::create_new(&path)?;
                write(content, &file)?;
                set_metadata(&file, node, 0o400)?;
                first_names.insert(node, path);
            }
            _ => {}
        }
    }
    folders.iter().try_for_each(|(path, node)| set_metadata(&File::open(path)?, node, 0o700))
}

fn write(content: &Content, mut target: &File) -> io::Result<()> {
    const PIECE: usize = 1 << 20;
    let Some((source, start)) = content.open().map_err(io::Error::other)? else {
        return target.write_all(&content.read(usize::MAX).map_err(io::Error::other)?);
    };
    let mut buffer = vec![0; (content.len() as usize).min(PIECE)];
    (0..content.len()).step_by(PIECE).try_for_each(|offset| {
        let piece = &mut buffer[..((content.len() - offset) as usize).min(PIECE)];
        source.read_exact_at(piece, start + offset)?;
        target.write_all(piece)
    })
}

/// The times matter: Python and `make` go by them.
fn set_metadata(file: &File, node: &Node, least_mode: u32) -> io::Result<()> {
    let (time, mode) = (node.metadata.modified, u32::from(node.metadata.mode));
    let since_1970 = Duration::new(time.seconds.clamp(0, 1 << 40) as u64, time.nanoseconds);
    file.set_modified(SystemTime::UNIX_EPOCH + since_1970)?;
    file.set_permissions(Permissions::from_mode(mode & 0o777 | least_mode))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn links_stay_links_and_no_file_gains_a_privilege() {
        let (scratch, mut tree) = (tempfile::tempdir().unwrap(), Tree::new());
        let mut program = Node::file("text");
        program.metadata.mode = 0o6755;
        tree.insert("/bin/a", program.clone()).unwrap();
        tree.hard_link("/bin/a", "/bin/b").unwrap();
        tree.insert("/out", Node::symlink(scratch.path())).unwrap();
        let root = scratch.path().join("root");
        unpack(&tree, &root).unwrap();

        let status = fs::metadata(root.join("bin/b")).unwrap();
        assert_eq!((status.mode() & 0o7777, status.nlink()), (0o755, 2));
        assert_eq!(status.mtime(), program.metadata.modified.seconds);
        assert_eq!(fs::read(root.join("bin/a")).unwrap(), b"text");
        assert_eq!(fs::read_link(root.join("out")).unwrap(), scratch.path());
    }
}
