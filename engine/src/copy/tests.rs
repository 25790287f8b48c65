//! Copy-out against archives that no sound guest would send.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use thawbox_image::Attributes;

use super::receiver::Receiver;
use super::{Copied, CopyOut, Exclude, Reason, is_repository};
use crate::{Entry, EntryKind};

const FILE: EntryKind = EntryKind::File { size: 5 };

fn entry(path: &str, kind: EntryKind) -> Entry {
    Entry { path: path.into(), kind, mode: 0o6777, uid: 7, gid: 7, modified: -1 }
}

fn receive(copy: &CopyOut, entries: &[Entry]) -> io::Result<Copied> {
    let mut receiver = Receiver::new(copy);
    receiver.take(&entry("", EntryKind::Folder), &Attributes::new(), &mut io::empty())?;
    entries
        .iter()
        .try_for_each(|entry| receiver.take(entry, &Attributes::new(), &mut &b"guest"[..]))?;
    Ok(receiver.copied)
}

fn all_below(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let below =
        |path: &Path| if path.is_symlink() || path.is_file() { vec![] } else { all_below(path) };
    paths.flat_map(|path| [below(&path), vec![path]].concat()).collect()
}

#[test]
fn every_spelling_of_a_repository_is_known() {
    for name in [".git", ".GiT", ".git. .", "GIT~1", ".g\u{200d}it", ".git::$INDEX_ALLOCATION"] {
        assert!(is_repository(name.as_bytes()), "{name}");
    }
    for name in ["git", ".gitignore", "a.git", ".github", ""] {
        assert!(!is_repository(name.as_bytes()), "{name}");
    }
}

#[test]
fn a_bare_repository_is_made_or_changed_only_by_name() {
    let entries = ["HEAD", "config", "objects", "refs"].map(|name| entry(name, FILE));
    let skipped = |guest, host: &Path, entries: &[_]| {
        let copied = receive(&CopyOut::new(guest, host), entries).unwrap();
        Vec::from_iter(copied.skipped.iter().map(|skipped| skipped.reason))
    };
    let target = TempDir::new().unwrap();
    assert_eq!(skipped("/out", &target.path().join("a"), &entries), [Reason::Repository]);
    assert_eq!(skipped("/site.git", &target.path().join("b"), &entries), []);
    assert_eq!(skipped("/out", target.path(), &[entry("b/hook", FILE)]), [Reason::Repository]);
}

#[test]
fn a_name_that_the_host_refuses_costs_only_itself() {
    let (target, long) = (TempDir::new().unwrap(), "n".repeat(300));
    let entries = [entry(&long, FILE), entry("absent/a", FILE), entry("b", FILE)];
    let copied = receive(&CopyOut::new("/out", target.path()), &entries).unwrap();
    let reasons = Vec::from_iter(copied.skipped.iter().map(|skipped| skipped.reason));
    assert_eq!((reasons, copied.is_complete()), (vec![Reason::Refused, Reason::NoFolder], false));
    assert_eq!(all_below(target.path()), [target.path().join("b")]);
}

#[test]
fn a_file_is_replaced_only_on_request_and_only_whole() {
    let target = TempDir::new().unwrap();
    let file = target.path().join("file");
    fs::write(&file, "host").unwrap();
    let copy = CopyOut::new("/out", target.path());
    let copied = receive(&copy, &[entry("file", FILE), entry("new", FILE)]).unwrap();
    assert_eq!((copied.conflicts, copied.skipped[0].reason), (1, Reason::Exists));

    let copy = copy.overwrite(true);
    let mut receiver = Receiver::new(&copy);
    receiver.take(&entry("", EntryKind::Folder), &Attributes::new(), &mut io::empty()).unwrap();
    let mut unreadable = fs::File::open(target.path()).unwrap();
    assert!(receiver.take(&entry("file", FILE), &Attributes::new(), &mut unreadable).is_err());
    assert_eq!((fs::read(&file).unwrap(), all_below(target.path()).len()), (b"host".into(), 2));

    assert!(receive(&copy, &[entry("file", FILE)]).unwrap().is_complete());
    assert_eq!(fs::read(&file).unwrap(), b"guest");
}

#[test]
fn limits_stop_a_copy_before_the_entry_that_passes_them() {
    for (bytes, entries, flag) in [(9, 100, "--max-copy-size"), (100, 2, "--max-copy-files")] {
        let target = TempDir::new().unwrap();
        let copy = CopyOut::new("/out", target.path()).limits(bytes, entries);
        let error = receive(&copy, &[entry("a", FILE), entry("b", FILE)]).unwrap_err();
        assert!(error.to_string().contains(flag), "{error}");
        assert_eq!(all_below(target.path()), [target.path().join("a")]);
    }
}

#[test]
fn a_root_that_is_a_link_or_comes_twice_is_refused() {
    let target = TempDir::new().unwrap();
    let copy = CopyOut::new("/out", target.path().join("out"));
    let link = entry("", EntryKind::Symlink { target: "x".into() });
    assert!(Receiver::new(&copy).take(&link, &Attributes::new(), &mut io::empty()).is_err());
    assert!(
        Receiver::new(&copy).take(&entry("a", FILE), &Attributes::new(), &mut io::empty()).is_err()
    );
    assert!(all_below(target.path()).is_empty());
    assert!(receive(&copy, &[entry("", FILE)]).is_err());
}

#[test]
fn patterns_read_as_in_gitignore() {
    let exclude = Exclude::new(["*.log", "node_modules/", "./build", "docs/*.md"]).unwrap();
    for path in ["a.log", "x/y/.a.log", "x/node_modules/y", "build/x", "docs/a.md"] {
        assert!(exclude.covers(path.as_bytes()), "{path}");
    }
    for path in ["", "a.logs", "x/build", "docs/x/a.md"] {
        assert!(!exclude.covers(path.as_bytes()), "{path}");
    }
    assert!(Exclude::new(["[a"]).is_err());
}

#[test]
fn without_unnamed_files_a_name_still_appears_only_with_all_its_content() {
    struct Watching<'a>(&'a Path, &'a [u8]);
    impl io::Read for Watching<'_> {
        fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
            assert!(!self.0.exists());
            self.1.read(into)
        }
    }
    let folder = TempDir::new().unwrap();
    let (path, handle) = (folder.path().join("a"), fs::File::open(&folder).unwrap().into());
    let create = |content: &mut dyn io::Read| {
        super::target::create_from_draft(&handle, b"a", rustix::fs::Mode::RUSR, content)
    };
    create(&mut Watching(&path, b"whole")).unwrap();
    assert_eq!(create(&mut &b"other"[..]).unwrap_err().kind(), io::ErrorKind::AlreadyExists);
    assert_eq!(fs::read(&path).unwrap(), b"whole");
    assert_eq!(all_below(folder.path()), [path]);
}
