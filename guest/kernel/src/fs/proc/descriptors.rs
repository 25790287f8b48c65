//! `fd` and `fdinfo`: a process's open files.

use super::task::Id;
use crate::prelude::*;
use crate::vfs::synthetic::{Listing, Site, number_named, numbered_names};
use crate::vfs::{Direction, File, Inode, MagicLink};

/// What each descriptor is shown as.
#[derive(Clone, Copy)]
pub enum View {
    Links,
    Details,
}

pub struct Descriptors {
    pub id: Id,
    pub view: View,
}

impl Listing for Descriptors {
    fn find(&self, site: Site, name: &[u8]) -> Option<Rc<Inode>> {
        let (id, fd) = (self.id, number_named(name)? as i32);
        let (file, _) = look_up(id, fd).ok()?;
        Some(match self.view {
            View::Links => {
                let bits = |direction, bits| if file.allows(direction) { bits } else { 0 };
                let mode = S_IFLNK | bits(Direction::Read, 0o500) | bits(Direction::Write, 0o300);
                let target = move || id.living().and_then(|_| Ok(look_up(id, fd)?.0.path()));
                site.inode(mode, MagicLink(target))
            }
            View::Details => site.file(0o444, move || id.living().and_then(|_| details(id, fd))),
        })
    }

    fn names(&self) -> Vec<(u64, Vec<u8>)> {
        let numbers = self.id.task().map(|task| task.process.descriptors().numbers());
        numbered_names(0, numbers.into_iter().flatten().map(i32::cast_unsigned).collect())
    }
}

/// The file, and whether its descriptor closes on exec.
fn look_up(id: Id, fd: i32) -> Result<(Rc<File>, bool)> {
    let descriptors = id.task().map_err(|_| ENOENT)?.process.descriptors();
    descriptors.get(fd).ok().zip(descriptors.closes_on_exec(fd).ok()).ok_or(ENOENT)
}

fn details(id: Id, fd: i32) -> Result<Vec<u8>> {
    let (file, closes_on_exec) = look_up(id, fd)?;
    let flags = file.flags.get() | if closes_on_exec { O_CLOEXEC } else { 0 };
    let (position, mount, number) = (file.position.get(), file.path().mount.id, file.inode.number);
    let own = file.ops().details();
    Ok(format!("pos:\t{position}\nflags:\t0{flags:o}\nmnt_id:\t{mount}\nino:\t{number}\n{own}")
        .into())
}
