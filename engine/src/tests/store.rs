//! The store of templates.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use super::{check, create, new_store};
use crate::snapshotter::Draft;
use crate::{Error, Options, Progress, RestoreMode, Sandbox, Settings, Store, image};

fn file(store: &Store, name: &str, suffix: &str) -> PathBuf {
    let files = fs::read_dir(store.path().join("templates").join(name)).unwrap();
    let mut paths = files.map(|file| file.unwrap().path());
    paths.find(|path| path.to_str().unwrap().ends_with(suffix)).unwrap()
}

#[test]
fn templates_are_private_and_can_be_listed_replaced_and_removed() {
    let (_folder, store) = new_store();
    assert!(store.list().unwrap().is_empty());
    let old = create(&store, "b");
    create(&store, "a");
    let created = store.info("b").unwrap().created;
    fs::create_dir(store.path().join("staging/a")).unwrap();
    assert!(old.is_current() && store.open("b", &mut |_| {}).unwrap().is_current());
    let new = create(&store, "b");
    assert!(new.is_current() && !old.is_current());
    assert!(store.info("b").unwrap().created > created);
    assert_eq!(store.list().unwrap(), ["a", "b"]);
    assert_eq!(fs::read_dir(store.path().join("staging")).unwrap().count(), 0);
    assert_eq!(store.path().metadata().unwrap().permissions().mode() & 0o777, 0o700);

    store.remove("b").unwrap();
    assert!(!new.is_current());
    assert!(matches!(store.open("b", &mut |_| {}), Err(Error::UnknownTemplate(_))));
    assert!(matches!(store.remove("b"), Err(Error::UnknownTemplate(_))));
    check(&mut Sandbox::start(&old).unwrap(), "syscalls");
    assert!(old.tree().unwrap().get("/name").is_some());
}

#[test]
fn bad_names_and_sizes_are_refused() {
    let (_folder, store) = new_store();
    for name in ["", ".", "..", "../x", "a/b", "-x", ".x", "a b", "é", &"x".repeat(65)] {
        assert!(matches!(store.open(name, &mut |_| {}), Err(Error::InvalidName(_))), "{name}");
        assert!(matches!(store.remove(name), Err(Error::InvalidName(_))), "{name}");
    }
    let template = create(&store, "a");
    for memory in [0, 1 << 20, u64::MAX] {
        let started = Sandbox::start_with(&template, Options::default().memory(memory));
        assert!(matches!(started, Err(Error::InvalidInput(_))));
        let settings = Settings { memory, ..Settings::default() };
        assert!(store.create("a", &image::Tree::new(), settings, &mut |_| {}).is_err());
    }
    assert_eq!(store.info("a").unwrap().settings, *template.settings());
}

#[test]
fn a_snapshot_for_another_kernel_is_remade_once() {
    let (_folder, store) = new_store();
    create(&store, "a");
    let snapshot = file(&store, "a", ".snap");
    let foreign = snapshot.with_file_name("idle-0.snap");
    fs::rename(snapshot, &foreign).unwrap();
    let open = || {
        let mut made = 0;
        let template = store.open("a", &mut |step| made += u32::from(step == Progress::Snapshot));
        let options = Options::default().restore(RestoreMode::Mmap);
        check(&mut Sandbox::start_with(&template.unwrap(), options).unwrap(), "sh");
        made
    };
    let made: u32 = std::thread::scope(|scope| {
        [scope.spawn(open), scope.spawn(open)].map(|thread| thread.join().unwrap()).iter().sum()
    });
    assert_eq!((made, foreign.exists()), (1, false));
}

#[test]
fn damage_is_named_with_its_remedy() {
    let (_folder, store) = new_store();
    for (suffix, reason) in
        [(".snap", "snapshot is truncated"), (".erofs", "image has"), (".json", "manifest")]
    {
        create(&store, "a");
        let damaged = fs::File::options().write(true).open(file(&store, "a", suffix)).unwrap();
        damaged.set_len(damaged.metadata().unwrap().len() / 2).unwrap();
        let message = store.open("a", &mut |_| {}).unwrap_err().to_string();
        assert!(message.contains(reason) && message.ends_with("`thawbox build a`"), "{message}");
    }
    fs::write(file(&store, "a", ".json"), r#"{"version": 3}"#).unwrap();
    assert!(matches!(store.info("a"), Err(Error::NewerTemplate(_))));
}

#[test]
fn a_small_archive_cannot_fill_the_disk() {
    let (_folder, store) = new_store();
    let live = Sandbox::start(&create(&store, "a")).unwrap().snapshot(&store, "live").unwrap();
    let import = |len: usize| {
        let (state, path) = (live.snapshot(false).state(), file(&store, "live", ".snap"));
        let same = |_, page: &mut [u8]| {
            page.fill(1);
            Ok(())
        };
        Draft::new(len).state(state).pages(0..4096, same).finish(path).unwrap();
        let mut archive = Vec::new();
        store.export("live", &mut archive).unwrap();
        store.import(&archive[..], Some("copy"), true, &mut |_| {})
    };
    let error = import(128 << 20).unwrap_err();
    assert!(matches!(&error, Error::BadArchive(why) if why.contains("larger than")), "{error}");
    import(64 << 20).unwrap();
    assert_eq!(store.inspect("copy").unwrap().snapshots[0].1.flat_bytes, 0);
}
