//! The supplementary groups of a job's user, from the guest's own lists.

use crate::prelude::*;
use crate::vfs::{Caller, Follow};

/// The most that is read of each list.
const MAX_LIST: usize = 1 << 20;

/// The groups that a login would give. As in a container, a job that asks for another group than its
/// user's own gets only that. Root needs none, and so does not pay for the search.
pub fn of(uid: u32, gid: u32) -> Vec<u32> {
    let read = |path: &[u8]| {
        let inode = Caller::kernel().resolve(path, Follow::Yes).ok();
        inode.and_then(|it| Some(it.content()?.read_vec(0, MAX_LIST))).unwrap_or_default()
    };
    if uid == 0 {
        Vec::new()
    } else {
        search(&read(b"/etc/passwd"), &read(b"/etc/group"), uid, gid)
    }
}

fn search(users: &[u8], groups: &[u8], uid: u32, gid: u32) -> Vec<u32> {
    let user = records(users).find(|&(_, id, _)| id == uid);
    let Some((name, ..)) = user.filter(|&(.., group)| number(group) == Some(gid)) else {
        return Vec::new();
    };
    let is_listed =
        |members: &[u8]| members.split(|&it| it == b',').any(|it| it.trim_ascii() == name);
    let others = records(groups).filter(|&(.., members)| is_listed(members)).map(|(_, id, _)| id);
    Vec::from_iter(BTreeSet::from_iter(others.take(NGROUPS_MAX as usize - 1).chain([gid])))
}

/// Each line's name, its id, and the field after that: a user's group, or a group's members.
fn records(list: &[u8]) -> impl Iterator<Item = (&[u8], u32, &[u8])> {
    list.split(|&byte| byte == b'\n').filter_map(|line| {
        let mut fields = line.trim_ascii().split(|&byte| byte == b':');
        let name = fields.next().filter(|name| !matches!(name, [] | [b'#', ..]))?;
        Some((name, number(fields.nth(1)?)?, fields.next()?))
    })
}

fn number(field: &[u8]) -> Option<u32> {
    str::from_utf8(field).ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_gets_the_groups_that_list_their_whole_name() {
        let users = b"junk\n#old:x:7:8::/:\nann:x:7:8::/:\n";
        let groups =
            b"a:x:30:bo,ann\r\nb:x:9:anna,old\n#c:x:5:ann\nd:x:no:ann\ne:x:8:ann\nf:x:2:ann";
        assert_eq!(search(users, groups, 7, 8), [2, 8, 30]);
        assert_eq!(search(users, b"", 7, 8), [8]);
        assert!(search(users, groups, 7, 9).is_empty() && search(users, groups, 6, 8).is_empty());
    }
}
