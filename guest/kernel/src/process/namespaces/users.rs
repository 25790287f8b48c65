//! User namespaces: ids of their own for users and groups, and capabilities over what they own.

use core::cell::OnceCell;

use super::Namespace;
use crate::prelude::*;
use crate::process::Credentials;
use crate::vfs::Quota;

const MAX_EXTENTS: usize = 340;

/// Which ids something is about.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IdKind {
    User,
    Group,
}

/// Ids that a namespace has, and what they are in the first.
#[derive(Clone, Copy)]
struct Extent {
    inner: u32,
    outer: u32,
    count: u32,
}

frame::global! {
    static FIRST_ALLOWANCE: Rc<Quota> = usual_allowance();
}

fn usual_allowance() -> Rc<Quota> {
    Rc::new(Quota { limit: Cell::new(i32::MAX as u64), used: Cell::new(0) })
}

/// What a user namespace holds.
pub struct Users {
    /// Who made it, and has every capability in it from outside.
    pub(super) creator: u32,
    /// Whether the creator may give it root's id, with which it could make files grant capabilities.
    may_map_root: bool,
    maps: [OnceCell<Vec<Extent>>; 2],
    allows_setgroups: Cell<bool>,
    /// How many can be nested in it, and the same of those around it, which count it.
    allowance: Rc<Quota>,
    counted_in: Vec<Rc<Quota>>,
}

impl Users {
    pub(super) fn made_by(credentials: &Credentials) -> Result<Self> {
        let Credentials { namespace, user, group, .. } = credentials;
        namespace.inner_id(IdKind::User, user.effective).ok_or(EPERM)?;
        namespace.inner_id(IdKind::Group, group.effective).ok_or(EPERM)?;
        let counted_in = Vec::from_iter(namespace.ancestry().map(Namespace::allowance));
        ensure(counted_in.iter().all(|it| it.free() > 0), ENOSPC)?;
        counted_in.iter().for_each(|it| it.used.update(|used| used + 1));
        Ok(Self {
            allowance: usual_allowance(),
            counted_in,
            creator: user.effective,
            may_map_root: credentials.has(CAP_SETFCAP),
            maps: Default::default(),
            allows_setgroups: Cell::new(namespace.allows_setgroups()),
        })
    }

    fn extents(&self, kind: IdKind) -> &[Extent] {
        self.maps[kind as usize].get().map_or(&[], Vec::as_slice)
    }
}

impl Drop for Users {
    fn drop(&mut self) {
        self.counted_in.iter().for_each(|it| it.used.update(|used| used - 1));
    }
}

impl Namespace {
    /// How many user namespaces can be in this one, at any depth.
    pub fn allowance(&self) -> Rc<Quota> {
        self.state::<Users>()
            .map_or_else(|| FIRST_ALLOWANCE.clone(), |users| users.allowance.clone())
    }

    /// What this user namespace calls the kernel's `id`.
    #[inline]
    pub fn inner_id(&self, kind: IdKind, id: u32) -> Option<u32> {
        if self.is_first() { Some(id) } else { self.search(kind, id, 1, |it| (it.outer, it.inner)) }
    }

    /// What the kernel calls this user namespace's `id`.
    #[inline]
    pub fn outer_id(&self, kind: IdKind, id: u32) -> Option<u32> {
        self.outer_range(kind, id, 1)
    }

    #[inline]
    fn outer_range(&self, kind: IdKind, first: u32, count: u32) -> Option<u32> {
        match self.is_first() {
            true => first.checked_add(count).map(|_| first),
            false => self.search(kind, first, count, |it| (it.inner, it.outer)),
        }
    }

    /// Translates `count` ids that lie in one extent, in the `direction` from one of its ends to the other.
    fn search(
        &self,
        kind: IdKind,
        first: u32,
        count: u32,
        direction: fn(&Extent) -> (u32, u32),
    ) -> Option<u32> {
        self.state::<Users>()?.extents(kind).iter().find_map(|extent| {
            let (from, to) = direction(extent);
            let offset = first.checked_sub(from)?;
            (offset.checked_add(count)? <= extent.count).then(|| to + offset)
        })
    }

    /// The text of `uid_map` or `gid_map`, for a reader in the namespace `reader`.
    pub fn describe_map(&self, kind: IdKind, reader: &Namespace) -> String {
        let outside = if reader == self { self.owner() } else { reader.clone() };
        let line = |&Extent { inner, outer, count }: &Extent| {
            format!(
                "{inner:10} {:10} {count:10}\n",
                outside.inner_id(kind, outer).unwrap_or(u32::MAX)
            )
        };
        match self.state::<Users>() {
            Some(users) => users.extents(kind).iter().map(line).collect(),
            None => line(&Extent { inner: 0, outer: 0, count: u32::MAX }),
        }
    }

    /// Takes what is written to `uid_map` or `gid_map`, which can be done once.
    pub fn set_map(&self, kind: IdKind, text: &[u8], writer: &Credentials) -> Result {
        let (users, parent) = (self.state::<Users>().ok_or(EPERM)?, self.owner());
        let is_near = writer.namespace == *self || writer.namespace == parent;
        let is_empty = users.extents(kind).is_empty();
        ensure(is_near && is_empty && writer.can_in(self, CAP_SYS_ADMIN), EPERM)?;
        let mut extents = parse_map(text).ok_or(EINVAL)?;
        let may_map_root =
            if writer.namespace == parent { writer.has(CAP_SETFCAP) } else { users.may_map_root };
        ensure(
            kind == IdKind::Group || may_map_root || extents.iter().all(|it| it.outer != 0),
            EPERM,
        )?;
        for extent in &mut extents {
            extent.outer = parent.outer_range(kind, extent.outer, extent.count).ok_or(EPERM)?;
        }
        // Being able to leave a group could open what is closed to that group.
        let (own, needed) = match kind {
            IdKind::User => (Some(writer.user.effective), CAP_SETUID),
            IdKind::Group => {
                (Some(writer.group.effective).filter(|_| !self.allows_setgroups()), CAP_SETGID)
            }
        };
        let is_modest = users.creator == writer.user.effective
            && matches!(extents[..], [Extent { outer, count: 1, .. }] if Some(outer) == own);
        ensure(is_modest || writer.can_in(&parent, needed), EPERM)?;
        users.maps[kind as usize].set(extents).map_err(|_| EPERM)
    }

    pub fn allows_setgroups(&self) -> bool {
        self.state::<Users>().is_none_or(|users| users.allows_setgroups.get())
    }

    /// Whether `setgroups` works, which it does not before there are groups.
    pub fn can_set_groups(&self) -> bool {
        let has_groups = |users: Rc<Users>| !users.extents(IdKind::Group).is_empty();
        self.allows_setgroups() && self.state().is_none_or(has_groups)
    }

    /// Takes what is written to `setgroups`. It can be denied until there are groups, and for good.
    pub fn set_setgroups(&self, is_allowed: bool, writer: &Credentials) -> Result {
        ensure(writer.can_in(self, CAP_SYS_ADMIN), EACCES)?;
        if is_allowed {
            return ensure(self.allows_setgroups(), EPERM);
        }
        let users = self.state::<Users>().filter(|it| it.extents(IdKind::Group).is_empty());
        users.ok_or(EPERM).map(|users| users.allows_setgroups.set(false))
    }
}

/// Lines of an inner id, an outer id and a count, of which no two overlap.
fn parse_map(text: &[u8]) -> Option<Vec<Extent>> {
    let mut extents = Vec::<Extent>::new();
    for line in str::from_utf8(text).ok()?.split('\n') {
        let mut numbers = line.split_ascii_whitespace().map(|word| word.parse::<u32>().ok());
        let (inner, outer, count) = (numbers.next()??, numbers.next()??, numbers.next()??);
        inner.max(outer).checked_add(count).filter(|_| count > 0 && numbers.next().is_none())?;
        let overlaps = |old: &Extent| {
            let meets =
                |old_first, first| old_first < first + count && first < old_first + old.count;
            meets(old.inner, inner) || meets(old.outer, outer)
        };
        if extents.len() == MAX_EXTENTS || extents.iter().any(overlaps) {
            return None;
        }
        extents.push(Extent { inner, outer, count });
    }
    Some(extents)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Random;

    #[test]
    fn a_map_that_is_taken_translates_each_id_there_and_back() {
        let (root, first, mut taken) = (Credentials::default(), Namespace::default(), 0);
        for seed in 0..300 {
            let mut random = Random::new(seed);
            let lines = [(); 3].map(|()| [60, 60, 12].map(|bound| random.below(bound) as u32));
            let text =
                lines.map(|[inner, outer, count]| format!("{inner} {outer} {count}")).join("\n");
            let users = Rc::new(Users::made_by(&root).unwrap());
            let namespace = Namespace::new(&first, &first, Some(users)).unwrap();
            if namespace.set_map(IdKind::User, text.as_bytes(), &root).is_err() {
                continue;
            }
            taken += 1;
            let pairs = (0..80).filter_map(|id| Some((id, namespace.outer_id(IdKind::User, id)?)));
            let returns =
                |&(id, outer): &(u32, u32)| namespace.inner_id(IdKind::User, outer) == Some(id);
            assert_eq!(
                pairs.filter(returns).count() as u32,
                lines.iter().map(|it| it[2]).sum(),
                "{text}"
            );
        }
        assert!((30..270).contains(&taken));
    }
}
