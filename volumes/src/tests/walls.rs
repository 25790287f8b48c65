//! What a guest can neither reach nor make.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::os::unix::net::UnixListener;

use abi::volume::{Action, Mode};
use rustix::fs::{CWD, FileType};
use rustix::io::Errno;

use super::{Fixture, changes};
use crate::Root;

#[test]
fn no_path_or_link_leads_out() {
    let mut it = Fixture::writable();
    it.put("a/file", "inside");
    symlink("../outside", it.inside("folder")).unwrap();
    symlink("../outside/secret", it.inside("link")).unwrap();
    let absolute = it.inside("../outside/secret").display().to_string();
    // A guest may guess the id.
    let secret =
        crate::attributes::of(CWD, absolute.as_bytes(), fs::metadata(&absolute).unwrap().dev());
    let file = secret.unwrap().id;
    for path in ["../outside/secret", "a/../../outside/secret", &absolute, "folder/secret", "link/"]
    {
        assert!(it.id(path).is_err(), "{path}");
        for action in changes(file, "new").into_iter().chain([Action::Read { file, at: 0, len: 9 }])
        {
            assert!(it.ask(path, action.clone()).is_err(), "{path} {action:?}");
        }
        assert!(it.rename("a/file", path).is_err(), "{path}");
    }
    assert_eq!(it.read("link"), Err(Errno::NXIO));
    assert_eq!(it.ask("link", Action::Read { file, at: 0, len: 9 }), Err(Errno::STALE));
    assert!(it.ask("folder", Action::List { from: 0, most: 9 }).is_err());
    for name in ["folder", "..", "../outside", "a/../../outside"] {
        let list = Action::ListEach { names: vec![name.into()], most: 9 };
        assert_eq!(it.ask("", list).unwrap().len, 0);
    }
    assert_eq!(it.read("a/file").unwrap(), "inside");
    it.assert_outside_is_untouched();
}

#[test]
fn only_a_volume_for_writing_changes() {
    for mode in [Mode::ReadOnly, Mode::Overlay] {
        let mut it = Fixture::new(mode, 1 << 30);
        it.put("file", "kept");
        let file = it.id("file").unwrap();
        for action in changes(file, "other") {
            assert_eq!(it.ask("file", action), Err(Errno::ROFS));
        }
        assert_eq!(it.read("file").unwrap(), "kept");
    }
}

#[test]
fn a_repository_is_read_and_never_changed() {
    let mut it = Fixture::writable();
    it.put("sub/.git/config", "kept");
    it.put("mine", "hook");
    assert_eq!(it.read("sub/.git/config").unwrap(), "kept");
    let (config, mine) = (it.id("sub/.git/config").unwrap(), it.id("mine").unwrap());
    for action in changes(config, "taken") {
        assert_eq!(it.ask("sub/.git/config", action), Err(Errno::ROFS));
    }
    // It is open, and is now named with a path that may be changed.
    for action in changes(config, "taken").into_iter().take(6) {
        assert_eq!(it.ask("mine", action), Err(Errno::STALE));
    }
    for name in [".git", ".GiT", "git~1", ".g\u{200c}it", ".git. ", "sub/.git/hook"] {
        assert_eq!(it.make(name), Err(Errno::ROFS));
        assert_eq!(it.rename("mine", name), Err(Errno::ROFS));
        assert_eq!(it.ask("mine", Action::Link { file: mine, to: name.into() }), Err(Errno::ROFS));
        assert_eq!(it.link("link", name), Err(Errno::XDEV));
    }
    assert_eq!(it.rename("sub/.git", "open"), Err(Errno::ROFS));
    assert_eq!(fs::read_to_string(it.inside("sub/.git/config")).unwrap(), "kept");
}

#[test]
fn a_bare_repository_is_neither_made_nor_changed() {
    let mut it = Fixture::writable();
    for name in ["HEAD", "objects", "mine"] {
        it.make(name).unwrap();
    }
    let mine = it.id("mine").unwrap();
    for name in ["refs", "REFS.", "commondir"] {
        assert_eq!(it.make(name), Err(Errno::ROFS));
        assert_eq!(it.ask(name, Action::MakeFolder { permissions: 0o755 }), Err(Errno::ROFS));
        assert_eq!(it.link(name, "mine"), Err(Errno::ROFS));
        assert_eq!(it.rename("mine", name), Err(Errno::ROFS));
        assert_eq!(it.ask("mine", Action::Link { file: mine, to: name.into() }), Err(Errno::ROFS));
    }

    for name in ["HEAD", "objects/a", "refs/a", "hooks/run"] {
        it.put(&format!(".bare/{name}"), "kept");
    }
    let hook = it.id(".bare/hooks/run").unwrap();
    for action in changes(hook, "taken") {
        assert_eq!(it.ask(".bare/hooks/run", action), Err(Errno::ROFS));
    }
    assert_eq!(it.rename("mine", ".bare/config"), Err(Errno::ROFS));
    assert_eq!(it.read(".bare/hooks/run").unwrap(), "kept");

    // One that is granted by itself is the guest's.
    it.server = it.another_server(".bare");
    assert_eq!(it.write("hooks/run", 0, 1), Ok(1));
    it.make("HEAD.lock").unwrap();
    it.rename("HEAD.lock", "HEAD").unwrap();
}

#[test]
fn permissions_give_the_hosts_other_users_nothing_new() {
    let mut it = Fixture::writable();
    it.put("shared/file", "");
    let change = |it: &mut Fixture, path, permissions| {
        let (file, permissions) = (it.id(path)?, Some(permissions));
        let changed = it.ask(path, Action::Change { file, permissions, times: [None; 2] });
        changed.map(|it| it.attributes.mode & 0o7777)
    };
    for (path, mode) in [("", 0o755), ("shared", 0o2775), ("shared/file", 0o644)] {
        fs::set_permissions(it.inside(path), fs::Permissions::from_mode(mode)).unwrap();
    }
    assert_eq!(change(&mut it, "shared/file", 0o777), Ok(0o755));
    assert_eq!(change(&mut it, "shared", 0o2775), Ok(0o2775));
    assert_eq!(change(&mut it, "shared", 0o2770), Err(Errno::PERM));
    assert_eq!(change(&mut it, "shared", 0o777), Ok(0o775));
}

#[test]
fn no_link_is_made_or_moved_to_lead_out() {
    let mut it = Fixture::writable();
    it.put("a/b/file", "");
    for target in ["/etc", "../../../outside", "x/../../../..", ""] {
        assert_eq!(it.link("a/b/link", target), Err(Errno::XDEV), "{target}");
    }
    it.link("a/b/link", "../../outside").unwrap();
    assert_eq!(it.rename("a/b/link", "a/link"), Err(Errno::PERM));
    assert_eq!(it.rename("a/b", "b"), Err(Errno::PERM));
    it.make("top").unwrap();
    let exchange = Action::Rename { to: "a/b".into(), replaces: true, exchanges: true };
    assert_eq!(it.ask("top", exchange), Err(Errno::PERM));
    let file = it.id("a/b/link").unwrap();
    assert_eq!(it.ask("a/b/link", Action::Link { file, to: "l".into() }), Err(Errno::PERM));
    it.rename("a/b", "a/c").unwrap();
    it.ask("a/c/link", Action::Remove { is_folder: false }).unwrap();
    it.link("a/c/link", "file").unwrap();
    it.rename("a/c", "c").unwrap();
}

#[test]
fn nothing_is_made_or_kept_setuid() {
    let mut it = Fixture::writable();
    let file = it.ask("new", Action::MakeFile { permissions: 0o6755 }).unwrap().attributes.id;
    let change = Action::Change { file, permissions: Some(0o7755), times: [None; 2] };
    assert_eq!(it.ask("new", change).unwrap().attributes.mode & 0o7777, 0o755);

    it.put("privileged", "kept");
    fs::set_permissions(it.inside("privileged"), fs::Permissions::from_mode(0o4755)).unwrap();
    let file = it.id("privileged").unwrap();
    assert_eq!(it.write("privileged", 0, 4), Err(Errno::PERM));
    assert_eq!(it.ask("privileged", Action::Link { file, to: "l".into() }), Err(Errno::PERM));
    assert_eq!(it.read("privileged").unwrap(), "kept");
}

#[test]
fn pipes_and_sockets_are_not_opened() {
    let mut it = Fixture::writable();
    rustix::fs::mknodat(CWD, it.inside("pipe"), FileType::Fifo, 0o666.into(), 0).unwrap();
    let _listener = UnixListener::bind(it.inside("socket")).unwrap();
    for name in ["pipe", "socket"] {
        assert_eq!(it.read(name), Err(Errno::NXIO));
        assert_eq!(it.write(name, 0, 1), Err(Errno::NXIO));
        assert_eq!(it.ask(name, Action::List { from: 0, most: 9 }), Err(Errno::NOTDIR));
        assert!(Root::open(&it.inside(name), Mode::ReadOnly).is_err());
    }
}

#[test]
fn the_kernels_own_files_are_no_volume() {
    let refusal = Root::open("/proc/self".as_ref(), Mode::ReadOnly).unwrap_err();
    assert!(refusal.to_string().contains("kernel"), "{refusal}");
}

#[test]
fn a_request_that_makes_no_sense_is_refused() {
    let (mut it, mut window) = (Fixture::writable(), vec![0xff; abi::window::SIZE]);
    for len in [0, 9, 1 << 20, u64::MAX] {
        let len = it.server.answer(&mut window, len) as usize;
        let reply = abi::message::decode::<abi::volume::Reply>(&window[..len]);
        assert_eq!(reply, Some(Err(Errno::INVAL.raw_os_error() as u16)));
    }
    assert_eq!(it.server.answer(&mut [], 1), 0);
}
