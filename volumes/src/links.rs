//! The links that a guest leaves behind. Nothing here follows one, but the user's programs will.

use rustix::fs::{self, FileType};
use rustix::io::Errno;

use crate::attributes::kind;
use crate::listing::{Name, read_names};
use crate::{Result, Root, ensure, is_repository};

/// The most bytes of paths that are searched for links when a folder moves up, which bounds both the
/// time and the memory that it takes.
const MAX_SEARCHED: usize = 16 << 20;

/// What a name counts for besides its path.
const NAME_COST: usize = 64;

/// Whether the link at `path` cannot lead out. `..` is allowed only at the start of its target,
/// where it climbs real folders; after a name, it could climb from wherever another link leads.
pub fn stays_inside(path: &[u8], target: &[u8]) -> bool {
    let names = target.split(|&byte| byte == b'/').filter(|name| !matches!(*name, b"" | b"."));
    let climbs = names.clone().take_while(|&name| name == b"..").count();
    !target.is_empty()
        && target[0] != b'/'
        && climbs <= depth(path)
        && names.skip(climbs).all(|name| name != b"..")
}

/// Whether a guest may put a link with this target at `path`.
pub(crate) fn is_harmless(path: &[u8], target: &[u8]) -> bool {
    stays_inside(path, target) && !target.split(|&byte| byte == b'/').any(is_repository)
}

pub(crate) fn target(root: &Root, path: &[u8]) -> Result<Vec<u8>> {
    let place = root.locate(path)?;
    Ok(fs::readlinkat(&place, place.name, Vec::new())?.into_bytes())
}

/// Fails if moving what is at `from` to `to` would make a link lead out, or put one that does under
/// a name of the guest's choice.
pub(crate) fn ensure_movable(root: &Root, from: &[u8], to: &[u8]) -> Result {
    match kind(&root.describe_path(from)?) {
        FileType::Symlink => ensure(is_harmless(to, &target(root, from)?), Errno::PERM),
        FileType::Directory if depth(to) < depth(from) => search(root, from, to),
        _ => Ok(()),
    }
}

/// Checks each relative link below the folder `from`, as it would be below `to`.
fn search(root: &Root, from: &[u8], to: &[u8]) -> Result {
    let (mut folders, mut left) = (vec![from.to_vec()], MAX_SEARCHED);
    while let Some(folder) = folders.pop() {
        let names = read_names(&root.open_folder(&folder)?, left / NAME_COST + 1)?;
        for Name { name, kind: listed, .. } in names {
            let path = [&folder[..], &name].join(&b'/');
            // `mv` then copies the folder, one checked name at a time.
            left = left.checked_sub(NAME_COST + path.len()).ok_or(Errno::XDEV)?;
            let is_told = listed != FileType::Unknown;
            match if is_told { listed } else { kind(&root.describe_path(&path)?) } {
                FileType::Directory => folders.push(path),
                FileType::Symlink => {
                    let (target, moved) =
                        (target(root, &path)?, [to, &path[from.len()..]].concat());
                    ensure(target.starts_with(b"/") || stays_inside(&moved, &target), Errno::PERM)?;
                }
                _ => {}
            }
        }
    }
    Ok(())
}

fn depth(path: &[u8]) -> usize {
    path.iter().filter(|&&byte| byte == b'/').count()
}
