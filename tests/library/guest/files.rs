//! Reading and writing single files.

use std::io::{ErrorKind, Read};

use thawbox::{Error, Options, Result, Transfer};

use super::{printed, start};

#[track_caller]
fn refusal<T: std::fmt::Debug>(result: Result<T>) -> ErrorKind {
    match result {
        Err(Error::GuestFile { cause, .. }) => cause.kind(),
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_write_goes_through_links_and_an_install_replaces_them() {
    let mut sandbox = start(Options::default());
    printed(&mut sandbox, "echo old >a; chmod 600 a; ln -s a link; ln -s d/e/new dangling");
    sandbox.write("link", "written").unwrap();
    assert_eq!(sandbox.read("link", 7).unwrap(), b"written");
    sandbox.write_from("dangling", (7, 8), 3, &b"new, and more"[..]).unwrap();
    sandbox.install("link", 0o755, b"own").unwrap();
    assert_eq!(
        printed(&mut sandbox, "stat -c '%n %a %u:%g' a link d d/e d/e/new; cat a link dangling"),
        "a 600 0:0\nlink 755 0:0\nd 755 7:8\nd/e 755 7:8\nd/e/new 644 7:8\nwrittenownnew"
    );
    assert!(!sandbox.create_dir_all("d/e", (0, 0)).unwrap());
    assert!(sandbox.try_stat("a/b", true).unwrap().is_none());
}

#[test]
fn a_read_takes_only_what_is_wanted() {
    let mut sandbox = start(Options::default());
    printed(&mut sandbox, "seq 1000000 >big; : >empty");
    assert_eq!(refusal(sandbox.read("big", 1 << 20)), ErrorKind::FileTooLarge);
    let start = sandbox.read_with("big", Transfer::default(), |size, content| {
        let mut start = String::new();
        content.take(4).read_to_string(&mut start).and(Ok((size, start)))
    });
    assert_eq!(start.unwrap(), (6_888_896, "1\n2\n".into()));
    assert_eq!(sandbox.read("empty", 0).unwrap(), b"");
}

#[test]
fn what_is_no_file_is_refused() {
    let mut sandbox = start(Options::default());
    printed(&mut sandbox, "echo old >a; mkdir d; mkfifo pipe; ln -s loop loop");
    assert_eq!(refusal(sandbox.read("none", 9)), ErrorKind::NotFound);
    for path in ["d", "pipe"] {
        assert_eq!(refusal(sandbox.read(path, 9)), ErrorKind::InvalidInput);
    }
    for path in ["d", "pipe", "loop"] {
        assert_eq!(refusal(sandbox.write(path, "")), ErrorKind::InvalidInput, "{path}");
    }
    assert_eq!(refusal(sandbox.write("d/".repeat(3000), "")), ErrorKind::InvalidFilename);
    assert_eq!(refusal(sandbox.write("a/b/c", "")), ErrorKind::NotADirectory);
    assert_eq!(refusal(sandbox.write("/dev/null", "")), ErrorKind::PermissionDenied);
    sandbox.write_from("a", (0, 0), 9, &b"short"[..]).unwrap_err();
    assert_eq!(sandbox.read("a", 9).unwrap(), b"old\n");
}
