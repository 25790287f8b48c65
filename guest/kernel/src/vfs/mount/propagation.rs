//! Propagation: how what is mounted on one mount, or unmounted from it, happens to others too.
//!
//! The mounts of a peer group pass such events to each other, and to the slaves of the group. A group
//! is only a number, and its members are searched for: until a program shares a mount there is none.

use super::{Mount, VFS, make_room};
use crate::prelude::*;
use crate::vfs::Path;

frame::global! {
    static LAST_GROUP: Cell<u32> = Cell::new(0);
}

/// A mount's part in propagation. Zero is no group.
#[derive(Clone, Copy, Default)]
pub struct Propagation {
    pub group: u32,
    /// The group whose slave it is.
    pub master: u32,
    pub is_unbindable: bool,
}

/// What the copy of a shared mount is to its original.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kinship {
    Peer,
    Slave,
}

impl Propagation {
    pub(super) fn for_copy(self, kinship: Kinship) -> Self {
        match kinship {
            Kinship::Slave if self.group != 0 => Self { master: self.group, ..Self::default() },
            _ => Self { is_unbindable: false, ..self },
        }
    }
}

impl Mount {
    pub fn propagation(&self) -> Propagation {
        self.propagation.get()
    }

    pub(super) fn is_shared(&self) -> bool {
        self.propagation().group != 0
    }

    /// Makes it `MS_SHARED`, `MS_SLAVE`, `MS_PRIVATE` or `MS_UNBINDABLE`.
    pub(super) fn set_propagation(&self, kind: u32) {
        let old = self.propagation();
        let new = match kind {
            MS_SHARED if old.group != 0 => old,
            MS_SHARED => {
                LAST_GROUP.update(|group| group.wrapping_add(1).max(1));
                Propagation { group: LAST_GROUP.get(), master: old.master, is_unbindable: false }
            }
            MS_SLAVE => Propagation { group: 0, master: self.leave_group(), ..old },
            _ => {
                self.leave_group();
                Propagation { is_unbindable: kind == MS_UNBINDABLE, ..Propagation::default() }
            }
        };
        self.propagation.set(new);
    }

    /// Returns the group that it would be a slave of. The last to leave hands the slaves to its master.
    fn leave_group(&self) -> u32 {
        let Propagation { group, master, .. } = self.propagation.take();
        if group == 0 {
            return master;
        }
        let all = VFS.mounts();
        if all.iter().any(|mount| mount.propagation().group == group) {
            return group;
        }
        for slave in all.iter().filter(|mount| mount.propagation().master == group) {
            slave.propagation.update(|it| Propagation { master, ..it });
        }
        master
    }

    /// The other mounts that its events reach. Each comes after those through which they reach it.
    fn receivers(self: &Rc<Self>) -> Vec<Rc<Mount>> {
        let (mut found, mut groups, mut next) = (Vec::new(), vec![self.propagation().group], 0);
        let mut others = if self.is_shared() { VFS.mounts() } else { return found };
        others.retain(|mount| !Rc::ptr_eq(mount, self));
        while let Some(&group) = groups.get(next) {
            found.extend(others.extract_if(.., |mount| mount.propagation().group == group));
            for slave in others.extract_if(.., |mount| mount.propagation().master == group) {
                let own = slave.propagation().group;
                groups.extend(Some(own).filter(|own| *own != 0 && !groups.contains(own)));
                found.push(slave);
            }
            next += 1;
        }
        found
    }

    /// The mounts that are at the same place as this one, on the receivers of its parent.
    pub(super) fn counterparts(&self) -> Vec<Rc<Mount>> {
        let Some(point) = self.mount_point() else { return Vec::new() };
        point.mount.receivers().iter().filter_map(|it| it.child_at(&point)).collect()
    }

    /// Moves this mount to `at`, and puts a copy at the same place in each receiver of that mount.
    pub(super) fn graft(self: &Rc<Self>, at: &Path) -> Result {
        let (family, receivers) = (self.family(), at.mount.receivers());
        make_room(family.len() * receivers.len())?;
        if at.mount.is_shared() {
            family.iter().for_each(|mount| mount.set_propagation(MS_SHARED));
        }
        // For each group so far, the copy that it has got or else the nearest that a master has.
        let mut given = vec![(at.mount.propagation().group, self.clone(), Kinship::Peer)];
        let mut copies = Vec::new();
        for receiver in receivers {
            let Propagation { group, master, .. } = receiver.propagation();
            let find = |group| given.iter().rfind(|it| it.0 == group).cloned();
            let from_master = || find(master).map(|(_, model, _)| (group, model, Kinship::Slave));
            let Some((_, mut model, mut kinship)) = find(group).or_else(from_master) else {
                continue;
            };
            if receiver.shows(at) {
                model = model.top().copy(kinship, &|_| true);
                if group != 0 {
                    model.family().iter().for_each(|mount| mount.set_propagation(MS_SHARED));
                }
                kinship = Kinship::Peer;
                copies.push((model.clone(), Path { mount: receiver, inode: at.inode.clone() }));
            }
            given.extend((group != 0).then_some((group, model, kinship)));
        }
        self.unlink();
        self.attach(at);
        let depth = |mount: &Mount| mount.tree.borrow().upgrade().map(|tree| tree.depth);
        for (copy, place) in copies {
            if depth(&place.mount) != depth(&at.mount) {
                copy.lock();
            }
            copy.attach(&place);
        }
        Ok(())
    }
}
