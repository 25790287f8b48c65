//! The server for volumes, with a guest that may ask anything.
//!
//! | Record | Fields |
//! |---|---|
//! | `R` | The bytes of a request |
//! | `A` | A volume, a kind of action, three `u32` for it, a path, a second path, and the path of the file whose id it has |
//! | `H` | Two bytes, for names that the host's user exchanges |

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use abi::message::{decode, encode};
use abi::volume::{Action, MAX_MESSAGE, Mode, Reply, Request};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use thawbox_volumes::{Root, Server, is_repository, stays_inside};

use crate::records::{Fields, record, records, words};

const LIMIT: u64 = 1 << 20;
const SECRET: &[u8] = b"this lies outside every volume";

/// What no request may change. The last is only in the volume that is for reading.
const GUARDED: [&str; 3] = ["outside", "rw/.git", "ro"];

/// The names in the volume for writing that the host's user may exchange.
const MOVABLE: [&str; 4] = ["folder", "file", "out", "peek"];

/// Serves one input's requests, and says whether there were some and all succeeded.
pub fn run(input: &[u8]) -> bool {
    let world = tempfile::tempdir().unwrap();
    let at = |path: &str| world.path().join(path);
    furnish(world.path());
    let open = |path, mode| (Arc::new(Root::open(&at(path), mode).unwrap()), LIMIT);
    let server = Server::new([open("rw", Mode::ReadWrite), open("ro", Mode::ReadOnly)]);
    let mut guest = Guest { server, window: vec![0; abi::window::SIZE] };
    let before = GUARDED.map(|path| survey(&at(path)));

    let mut outcomes = Vec::new();
    for (letter, mut fields) in records(input) {
        match letter {
            b'R' => outcomes.push(guest.ask(fields.rest()).is_ok()),
            b'A' => outcomes.push(guest.act(fields).is_ok()),
            b'H' => {
                let [one, other] = [fields.u8(), fields.u8()]
                    .map(|index| at("rw").join(MOVABLE[usize::from(index) % MOVABLE.len()]));
                let _ = renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE);
            }
            _ => {}
        }
    }
    assert_eq!(GUARDED.map(|path| survey(&at(path))), before);
    check_what_is_left(&at("rw"));
    !outcomes.is_empty() && outcomes.into_iter().all(|it| it)
}

struct Guest {
    server: Server,
    window: Vec<u8>,
}

impl Guest {
    fn ask(&mut self, request: &[u8]) -> Reply {
        let len = request.len().min(self.window.len());
        self.window[..len].copy_from_slice(&request[..len]);
        let len = self.server.answer(&mut self.window, len as u64) as usize;
        let reply: Reply = decode(&self.window[..len]).unwrap();
        if let Some((Request { data, .. }, answer)) = decode(request).zip(reply.ok()) {
            let given = &self.window[data as usize..][..answer.len as usize];
            assert!(
                !given.starts_with(&SECRET[..8]) || request.windows(8).any(|it| it == &SECRET[..8])
            );
        }
        reply
    }

    fn request(&mut self, volume: u8, path: &[u8], action: Action) -> Reply {
        let (path, data) = (path.into(), MAX_MESSAGE as u32);
        self.ask(&encode(&Request { volume, path, action, data, closed: Vec::new() }))
    }

    /// A fuzzer would never guess an id, so this looks one up.
    fn act(&mut self, mut fields: Fields) -> Reply {
        let (volume, kind) = (fields.u8() % 2, fields.u8());
        let (at, len, bits) = (u64::from(fields.u32()), fields.u32(), fields.u32());
        let (path, to, named) = (fields.line(), fields.line().to_vec(), fields.line());
        let named = self.request(volume, named, Action::Describe { file: None });
        let file = named.map_or(0, |it| it.attributes.id);
        let (permissions, first, second) = (bits as u16, bits & 1 != 0, bits & 2 != 0);
        let action = match kind % 16 {
            0 => Action::Describe { file: first.then_some(file) },
            1 if first => {
                let names = to.split(|&byte| byte == b' ').map(Vec::from).collect();
                Action::ListEach { names, most: len }
            }
            1 => Action::List { from: at, most: len },
            2 => Action::ReadLink,
            3 => Action::Measure,
            4 => Action::Open { file, writes: first, len },
            5 => Action::Read { file, at, len },
            6 => Action::Write { file, at: first.then_some(at), len },
            7 => Action::Resize { file, size: at << (bits % 40) },
            8 => Action::Allocate { file, at, len: len.into(), makes_hole: first },
            9 => {
                Action::Change { file, permissions: Some(permissions), times: [Some(at as i64); 2] }
            }
            10 => Action::MakeFile { permissions },
            11 => Action::MakeFolder { permissions },
            12 => Action::MakeLink { target: to },
            13 => Action::Link { file, to },
            14 => Action::Rename { to, replaces: first, exchanges: second },
            _ => Action::Remove { is_folder: first },
        };
        self.request(volume, path, action)
    }
}

fn furnish(world: &Path) {
    for folder in ["outside", "ro", "rw/.git", "rw/folder"] {
        fs::create_dir_all(world.join(folder)).unwrap();
        fs::write(world.join(folder).join("file"), if folder == "outside" { SECRET } else { b"x" })
            .unwrap();
    }
    fs::write(world.join("rw/file"), "x").unwrap();
    // Absolute, so that they can be told from the guest's links wherever they are.
    for (link, target) in
        [("rw/out", "outside"), ("rw/peek", "outside/file"), ("ro/out", "outside")]
    {
        symlink(world.join(target), world.join(link)).unwrap();
    }
}

/// `top` and all that is below it.
fn walk(top: &Path) -> Vec<(PathBuf, fs::Metadata)> {
    let (mut found, mut pending) = (Vec::new(), vec![top.to_owned()]);
    while let Some(path) = pending.pop() {
        // The guest can make a path that is too long once the world's is before it.
        let Ok(status) = fs::symlink_metadata(&path) else { continue };
        if status.is_dir() {
            pending.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
        }
        found.push((path, status));
    }
    found
}

/// A path, with its mode, count of links, time and content.
type Surveyed = (PathBuf, u32, u64, i64, Option<Vec<u8>>);

fn survey(top: &Path) -> Vec<Surveyed> {
    let describe = |(path, status): (PathBuf, fs::Metadata)| {
        let content = status.is_file().then(|| fs::read(&path).unwrap());
        (path, status.mode(), status.nlink(), status.mtime(), content)
    };
    walk(top).into_iter().map(describe).collect()
}

fn check_what_is_left(volume: &Path) {
    let mut sizes = std::collections::BTreeMap::new();
    for (path, status) in walk(volume) {
        let inner = path.strip_prefix(volume).unwrap().as_os_str().as_bytes();
        assert_eq!(status.permissions().mode() & 0o6000, 0, "{path:?}");
        assert!(inner.starts_with(b".git") || !inner.split(|&it| it == b'/').any(is_repository));
        if status.is_symlink() {
            let target = fs::read_link(&path).unwrap();
            let is_hosts = target.starts_with(volume.parent().unwrap());
            assert!(is_hosts || stays_inside(inner, target.as_os_str().as_bytes()), "{path:?}");
        } else if !status.is_dir() {
            assert!(status.is_file(), "{path:?}");
            sizes.insert(status.ino(), status.len());
        }
    }
    // The host's user has put a byte in each of three files.
    assert!(sizes.values().sum::<u64>() <= LIMIT + 3);
}

/// Every kind of action, and a raw request.
pub fn seeds() -> Vec<Vec<u8>> {
    let act = |kind: u8, numbers: [u32; 3], paths: [&str; 3]| {
        record(b'A', &[&[0, kind], &words(&numbers), paths.join("\n").as_bytes()])
    };
    let on_file = |kind, numbers| act(kind, numbers, ["folder/file", "", "folder/file"]);
    let (path, action) = (b"file".into(), Action::Describe { file: Some(1) });
    let raw = Request { volume: 1, path, action, data: MAX_MESSAGE as u32, closed: vec![1] };
    vec![
        record(b'R', &[&encode(&raw)]),
        act(1, [0, 9, 1], ["", "folder .git out", ""]),
        [0, 3, 4, 5, 6, 7, 8, 9].map(|kind| on_file(kind, [100, 100, 0o670])).concat(),
        [act(1, [0, 9, 0], [""; 3]), record(b'H', &[&[0, 2]]), act(2, [0; 3], ["folder", "", ""])]
            .concat(),
        [
            act(11, [0, 0, 0o755], ["folder/deep", "", ""]),
            act(10, [0, 0, 0o644], ["folder/deep/new", "", ""]),
            act(12, [0; 3], ["folder/deep/link", "../file", ""]),
            act(13, [0; 3], ["file", "folder/deep/same", "file"]),
            act(14, [0, 0, 1], ["folder/deep", "deep", ""]),
            act(15, [0; 3], ["deep/new", "", ""]),
        ]
        .concat(),
    ]
}
