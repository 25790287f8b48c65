//! The server, given what no sound guest would ask.

mod limits;
mod races;
mod walls;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use abi::volume::{Action, Answer, FileId, MAX_DATA, Mode, Request};
use rustix::io::Errno;
use tempfile::TempDir;

use crate::{Root, Server};

const SECRET: &str = "what lies outside";

/// A volume `inside`, next to a folder `outside` that has the file `secret`.
struct Fixture {
    server: Server,
    data: Vec<u8>,
    folder: TempDir,
}

impl Fixture {
    fn new(mode: Mode, limit: u64) -> Self {
        let folder = TempDir::new().unwrap();
        for name in ["inside", "outside"] {
            fs::create_dir(folder.path().join(name)).unwrap();
        }
        fs::write(folder.path().join("outside/secret"), SECRET).unwrap();
        let root = Arc::new(Root::open(&folder.path().join("inside"), mode).unwrap());
        Self { server: Server::new([(root, limit)]), data: vec![b'x'; MAX_DATA], folder }
    }

    fn writable() -> Self {
        Self::new(Mode::ReadWrite, 1 << 30)
    }

    /// That of a second guest, for a folder of the volume.
    fn another_server(&self, path: &str) -> Server {
        Server::new([(Arc::new(Root::open(&self.inside(path), Mode::ReadWrite).unwrap()), 1 << 30)])
    }

    fn inside(&self, path: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join("inside").join(path)
    }

    /// Makes a file as the host's user would.
    fn put(&self, path: &str, content: &str) {
        fs::create_dir_all(self.inside(path).parent().unwrap()).unwrap();
        fs::write(self.inside(path), content).unwrap();
    }

    fn ask(&mut self, path: &str, action: Action) -> Result<Answer, Errno> {
        let request = Request { volume: 0, path: path.into(), action, data: 0, closed: Vec::new() };
        self.server
            .serve(&request, &mut self.data)
            .map_err(|it| Errno::from_raw_os_error(it.into()))
    }

    fn id(&mut self, path: &str) -> Result<FileId, Errno> {
        self.ask(path, Action::Describe { file: None }).map(|it| it.attributes.id)
    }

    fn read(&mut self, path: &str) -> Result<String, Errno> {
        let file = self.id(path)?;
        let len = self.ask(path, Action::Read { file, at: 0, len: 4096 })?.len as usize;
        Ok(String::from_utf8_lossy(&self.data[..len]).into())
    }

    fn make(&mut self, path: &str) -> Result<FileId, Errno> {
        self.ask(path, Action::MakeFile { permissions: 0o644 }).map(|it| it.attributes.id)
    }

    fn write(&mut self, path: &str, at: u64, len: u32) -> Result<u32, Errno> {
        let file = self.id(path)?;
        self.ask(path, Action::Write { file, at: Some(at), len }).map(|it| it.len)
    }

    fn link(&mut self, path: &str, target: &str) -> Result<(), Errno> {
        self.ask(path, Action::MakeLink { target: target.into() }).map(drop)
    }

    fn rename(&mut self, from: &str, to: &str) -> Result<(), Errno> {
        self.ask(from, Action::Rename { to: to.into(), replaces: true, exchanges: false }).map(drop)
    }

    fn assert_outside_is_untouched(&self) {
        let outside = self.folder.path().join("outside");
        assert_eq!(fs::read_dir(&outside).unwrap().count(), 1);
        assert_eq!(fs::read_to_string(outside.join("secret")).unwrap(), SECRET);
    }
}

/// One of each action that changes `file` or its name. `other` is a further path.
fn changes(file: FileId, other: &str) -> Vec<Action> {
    vec![
        Action::Open { file, writes: true, len: 0 },
        Action::Write { file, at: Some(0), len: 4 },
        Action::Write { file, at: None, len: 4 },
        Action::Resize { file, size: 0 },
        Action::Allocate { file, at: 0, len: 4096, makes_hole: true },
        Action::Change { file, permissions: Some(0o777), times: [Some(1); 2] },
        Action::MakeFile { permissions: 0o644 },
        Action::MakeFolder { permissions: 0o755 },
        Action::MakeLink { target: "x".into() },
        Action::Link { file, to: other.into() },
        Action::Rename { to: other.into(), replaces: true, exchanges: false },
        Action::Remove { is_folder: false },
    ]
}
