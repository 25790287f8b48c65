//! `/proc/sysvipc`, and the settings of what it lists.

use crate::ipc::{Kind, MAX_OBJECTS, Namespace, Object, Table, namespace, posix};
use crate::prelude::*;
use crate::process::pid_shown;
use crate::vfs::synthetic::Leaf::{self, Text, Variable};
use crate::vfs::synthetic::parse_number;

pub const LISTS: &[(&str, Leaf)] =
    &[("msg", Text(queues)), ("sem", Text(semaphores)), ("shm", Text(segments))];

const INT_MAX: u64 = i32::MAX as u64;

/// A file with the numbers of these fields of the namespace, each of which has a most.
macro_rules! setting {
    ($($($field:ident).+ <= $most:expr),+) => {{
        fn fields(it: &Namespace) -> Vec<(&Cell<u64>, u64)> {
            vec![$((&it.$($field).+, $most)),+]
        }
        Variable(|| show(fields), |text| set(fields, text))
    }};
}

/// A file with the id that the next object of a table is to have.
macro_rules! next_id {
    ($table:ident) => {
        Variable(
            || format!("{}\n", namespace().$table.next_id.get().unwrap_or(-1)).into(),
            |text| {
                parse_number(text)
                    .map(|id| namespace().$table.next_id.set(Some(id).filter(|&id| id >= 0)))
            },
        )
    };
}

pub const MSGMAX: Leaf = setting!(messages.limits.message <= INT_MAX);
pub const MSGMNB: Leaf = setting!(messages.limits.queue <= INT_MAX);
pub const MSGMNI: Leaf = setting!(messages.most <= MAX_OBJECTS);
pub const SEM: Leaf = setting!(
    semaphores.limits.per_set <= INT_MAX,
    semaphores.limits.total <= INT_MAX,
    semaphores.limits.per_call <= INT_MAX,
    semaphores.most <= MAX_OBJECTS
);
pub const SHMALL: Leaf = setting!(segments.limits.total_pages <= u64::MAX);
pub const SHMMAX: Leaf = setting!(segments.limits.segment <= u64::MAX);
pub const SHMMNI: Leaf = setting!(segments.most <= MAX_OBJECTS);
pub const MSG_NEXT_ID: Leaf = next_id!(messages);
pub const SEM_NEXT_ID: Leaf = next_id!(semaphores);
pub const SHM_NEXT_ID: Leaf = next_id!(segments);
pub const MQUEUE: &[(&str, Leaf)] = &[
    ("msg_max", setting!(posix.most_messages <= posix::LARGEST.messages)),
    ("msgsize_max", setting!(posix.largest_size <= posix::LARGEST.size)),
    ("queues_max", setting!(posix.most <= INT_MAX)),
];

type Fields = fn(&Namespace) -> Vec<(&Cell<u64>, u64)>;

fn show(fields: Fields) -> Vec<u8> {
    let numbers = Vec::from_iter(fields(&namespace()).iter().map(|it| format!("{}", it.0.get())));
    (numbers.join("\t") + "\n").into()
}

fn set(fields: Fields, text: &[u8]) -> Result {
    let words = text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    fields(&namespace()).into_iter().zip(words).try_for_each(|((field, most), word)| {
        let number = parse_number(word)?;
        ensure(number <= most, EINVAL).map(|()| field.set(number))
    })
}

/// A line for each object. `columns` gives the numbers before those of its owners, and those after.
fn list<T: Kind>(
    table: &Table<T>,
    head: &str,
    columns: fn(&Object<T>) -> [Vec<u64>; 2],
) -> Vec<u8> {
    let mut text = String::from_iter(head.split(' ').map(|name| format!("{name:>10} "))) + "\n";
    for object in table.all() {
        let (it, [before, after]) =
            (object.permissions.get().shown_to(&super::namespaces::viewer()), columns(&object));
        let owners = [it.uid, it.gid, it.creator_uid, it.creator_gid].map(u64::from);
        text += &format!("{:10} {:10} {:10o}", it.key, object.id, it.mode);
        text.extend([&before, &owners[..], &after].concat().iter().map(|it| format!(" {it:10}")));
        text.push('\n');
    }
    text.into()
}

fn queues() -> Vec<u8> {
    let head = "key msqid perms cbytes qnum lspid lrpid uid gid cuid cgid stime rtime ctime";
    list(&namespace().messages, head, |it| {
        let (sent, received) = (it.sent.get(), it.received.get());
        [
            vec![
                it.bytes.get(),
                it.count(),
                pid_shown(sent.pid).into(),
                pid_shown(received.pid).into(),
            ],
            vec![sent.time, received.time, it.changed.get()],
        ]
    })
}

fn semaphores() -> Vec<u8> {
    let head = "key semid perms nsems uid gid cuid cgid otime ctime";
    list(&namespace().semaphores, head, |it| {
        [vec![it.len() as u64], vec![it.used.get(), it.changed.get()]]
    })
}

fn segments() -> Vec<u8> {
    let head = "key shmid perms size cpid lpid nattch uid gid cuid cgid atime dtime ctime rss swap";
    list(&namespace().segments, head, |it| {
        [
            vec![
                it.size,
                pid_shown(it.creator).into(),
                pid_shown(it.last_user.get()).into(),
                it.attachments(),
            ],
            vec![it.attached.get(), it.detached.get(), it.changed.get(), it.resident_bytes(), 0],
        ]
    })
}
