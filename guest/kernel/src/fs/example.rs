//! The smallest file system that works: one read-only directory of fixed files. Copy it to start a
//! new one. Its tests use it through ordinary system calls.

use crate::io::Sink;
use crate::prelude::*;
use crate::time::Timespec;
use crate::vfs::{
    Content, Directory, DirectoryEntry, FileSystem, Inode, InodeOps, Metadata, Superblock,
};

const MAGIC: u32 = 0x4558_414d;
const FILES: [(&str, &str); 2] = [("hello", "Hello, world!\n"), ("empty", "")];

struct ExampleFs;

impl FileSystem for ExampleFs {
    fn name(&self) -> &'static str {
        "examplefs"
    }

    fn magic(&self) -> u32 {
        MAGIC
    }

    fn root(&self, superblock: &Rc<Superblock>) -> Result<Rc<Inode>> {
        let metadata = |mode| Metadata::new(mode, Timespec::now());
        let file = |((name, text), number)| {
            (name, Inode::new(superblock, number, metadata(S_IFREG | 0o444), Box::new(Text(text))))
        };
        let root = Root(FILES.into_iter().zip(2..).map(file).collect());
        Ok(Inode::new(superblock, 1, metadata(S_IFDIR | 0o555), Box::new(root)))
    }
}

struct Root(Vec<(&'static str, Rc<Inode>)>);

impl InodeOps for Root {
    fn as_directory(&self) -> Option<&dyn Directory> {
        Some(self)
    }
}

impl Directory for Root {
    fn lookup(&self, _: &Rc<Inode>, name: &[u8]) -> Result<Rc<Inode>> {
        let found = self.0.iter().find(|(it, _)| it.as_bytes() == name);
        found.map(|(_, inode)| inode.clone()).ok_or(ENOENT)
    }

    fn list(&self, _: &Inode, from: u64, visit: &mut dyn FnMut(&DirectoryEntry) -> bool) -> Result {
        for ((name, inode), position) in self.0.iter().zip(0..).skip(from as usize) {
            if !visit(&DirectoryEntry::of(inode, name.as_bytes(), position)) {
                break;
            }
        }
        Ok(())
    }
}

struct Text(&'static str);

impl InodeOps for Text {
    fn as_content(&self) -> Option<&dyn Content> {
        Some(self)
    }
}

impl Content for Text {
    fn size(&self) -> u64 {
        self.0.len() as u64
    }

    fn read(&self, position: u64, sink: &mut dyn Sink) -> Result<usize> {
        sink.put_some(self.0.as_bytes().get(position as usize..).unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use core::mem::offset_of;

    use super::*;
    use crate::fs::proc::Procfs;
    use crate::testing::TestProcess;
    use crate::vfs::{Caller, Follow, VFS};

    fn mount(path: &str, file_system: impl FileSystem) -> Result {
        let mount_point = Caller::kernel().reach(path.as_bytes(), Follow::Yes)?;
        VFS.mount(mount_point, &Superblock::new(file_system))
    }

    /// A process that has the file system at `/mnt`.
    fn mounted() -> TestProcess {
        let process = TestProcess::new();
        process.call(__NR_mkdir, &[process.string("/mnt"), 0o755]).unwrap();
        mount("/mnt", ExampleFs).unwrap();
        process
    }

    fn open(process: &TestProcess, path: &str, flags: u32) -> Result<u64> {
        process.call(__NR_open, &[process.string(path), flags.into()])
    }

    fn read(process: &TestProcess, path: &str) -> Result<String> {
        let buffer = process.buffer(1000);
        let count = process.call(__NR_read, &[open(process, path, O_RDONLY)?, buffer, 1000])?;
        Ok(String::from_utf8(process.read(buffer, count)).unwrap())
    }

    /// The word at `offset` of what `stat` or `statfs` says of `path`.
    fn field(process: &TestProcess, call: u32, path: &str, offset: usize) -> u64 {
        let buffer = process.buffer(256);
        process.call(call, &[process.string(path), buffer]).unwrap();
        u64::read_from_bytes(&process.read(buffer + offset as u64, 8)).unwrap()
    }

    #[test]
    fn its_files_are_read_and_mapped() {
        let process = mounted();
        assert_eq!(read(&process, "/mnt/../mnt/hello").unwrap(), "Hello, world!\n");
        assert_eq!(read(&process, "/mnt/empty").unwrap(), "");
        assert_eq!(read(&process, "/mnt/other"), Err(ENOENT));
        let fd = open(&process, "/mnt/hello", O_RDONLY).unwrap();
        let address = process.call(__NR_mmap, &[0, 100, PROT_READ.into(), MAP_SHARED.into(), fd]);
        assert_eq!(process.read(address.unwrap(), 16), b"Hello, world!\n\0\0");
    }

    #[test]
    fn its_directory_is_listed() {
        let process = mounted();
        let (fd, buffer) = (open(&process, "/mnt", O_DIRECTORY).unwrap(), process.buffer(32));
        // The buffer has room for one entry at a time.
        let next = || {
            let count = process.call(__NR_getdents64, &[fd, buffer, 32]).unwrap();
            let record = process.read(buffer, count);
            let name = record.get(offset_of!(linux_dirent64, d_name)..)?;
            String::from_utf8(name.split(|&byte| byte == 0).next()?.into()).ok()
        };
        assert_eq!(Vec::from_iter(core::iter::from_fn(next)), [".", "..", "hello", "empty"]);
    }

    #[test]
    fn stat_and_statfs_describe_it() {
        let process = mounted();
        let status = |path, offset| field(&process, __NR_stat, path, offset);
        assert_eq!(status("/mnt/hello", offset_of!(stat, st_size)), 14);
        assert_eq!(status("/mnt/hello", offset_of!(stat, st_ino)), 2);
        assert_eq!(status("/mnt/hello", offset_of!(stat, st_mode)) as u32, S_IFREG | 0o444);
        let device = |path| status(path, offset_of!(stat, st_dev));
        assert_eq!(device("/mnt/hello"), device("/mnt"));
        assert_ne!(device("/mnt"), device("/"));
        assert_eq!(field(&process, __NR_statfs, "/mnt", offset_of!(statfs, f_type)), MAGIC.into());
    }

    #[test]
    fn it_cannot_be_changed_or_moved() {
        let process = mounted();
        let [file, directory, other] =
            ["/mnt/hello", "/mnt", "/other"].map(|it| process.string(it));
        assert_eq!(open(&process, "/mnt/hello", O_WRONLY), Err(EROFS));
        assert_eq!(process.call(__NR_truncate, &[file, 0]), Err(EROFS));
        assert_eq!(process.call(__NR_unlink, &[file]), Err(EPERM));
        assert_eq!(process.call(__NR_link, &[file, other]), Err(EXDEV));
        assert_eq!(process.call(__NR_rmdir, &[directory]), Err(EBUSY));
        assert_eq!(process.call(__NR_rename, &[directory, other]), Err(EBUSY));
    }

    #[test]
    fn a_later_mount_hides_it_and_both_are_listed() {
        let process = mounted();
        assert_eq!(mount("/mnt/hello", Procfs::default()), Err(ENOTDIR));
        mount("/mnt", Procfs::default()).unwrap();
        assert_eq!(read(&process, "/mnt/hello"), Err(ENOENT));
        assert_eq!(
            read(&process, "/mnt/1/mounts").unwrap(),
            "tmpfs / tmpfs rw,relatime 0 0\nexamplefs /mnt examplefs rw,relatime 0 0\n\
             proc /mnt proc rw,relatime 0 0\n"
        );
    }
}
