//! A sandbox's disk across forks, snapshots, exports and rewinds.

use std::fs::File;

use thawbox::{Command, NoSpace, Options, Pool, PoolOptions, Sandbox, Store, Template, Workers};

use crate::branches::{open, sh};
use crate::support::{Home, THAWBOX, store};

const CHECK: &str = "cksum <big | cmp - sum";

/// One with a file that is mostly on its disk.
fn start(template: &Template) -> Sandbox {
    let options = Options::default().memory(32 << 20).disk(100 << 20);
    let mut sandbox = Sandbox::start_with(template, options).unwrap();
    sh(&mut sandbox, "head -c 40M /dev/urandom | tee big | cksum >sum");
    sandbox
}

/// Overwrites `count` MiB from `first` on.
fn change(sandbox: &mut Sandbox, first: u32, count: u32) -> String {
    let write = format!("dd if=/dev/urandom of=big bs=1M seek={first} count={count} conv=notrunc");
    sh(sandbox, &format!("{write}; cksum <big | tee sum"))
}

#[test]
fn forks_have_disks_of_their_own() {
    for template in [open("default"), open("default").in_workers(&Workers::new(THAWBOX))] {
        let mut parent = start(&template);
        let mut child = parent.fork().unwrap();
        let sums = [change(&mut parent, 0, 20), change(&mut child, 10, 20)];
        let mut copies = [parent.fork().unwrap(), child.fork().unwrap()];
        sh(&mut child, "rm big; head -c 90M /dev/zero >other");
        drop(parent);
        assert_eq!(copies.each_mut().map(|it| sh(it, "cksum <big")), sums);
        let report = copies[0].run(Command::new("cp").args(["big", "big", "/dev/zero", "/tmp"]));
        assert_eq!(report.unwrap().no_space, Some(NoSpace::Disk(100 << 20)));
    }
}

#[test]
fn a_snapshot_stores_what_changed_on_the_disk_and_travels_whole() {
    let stored = |name| {
        let snapshots = store().inspect(name).unwrap().snapshots;
        let (_, disk) = snapshots.into_iter().find(|(kind, _)| *kind == "disk").unwrap();
        assert_eq!(disk.flat_bytes, 0);
        (disk.own_bytes >> 20, (disk.stored_pages >> 8) as u64)
    };
    let mut sandbox = start(&open("default"));
    sandbox.snapshot(&store(), "disk-1").unwrap();
    change(&mut sandbox, 0, 8);
    let mut sandbox = Sandbox::start(&sandbox.snapshot(&store(), "disk-2").unwrap()).unwrap();
    sh(&mut sandbox, &format!("{CHECK}; rm big"));
    sandbox.snapshot(&store(), "disk-3").unwrap();
    assert!(matches!(
        ["disk-1", "disk-2", "disk-3"].map(stored),
        [(35.., _), (..13, 35..), (0, 0)]
    ));

    store().remove("disk-1").and_then(|()| store().collect_garbage()).unwrap();
    let (home, archive) = (Home::empty(), tempfile::NamedTempFile::new().unwrap());
    store().export("disk-2", &archive).unwrap();
    let (elsewhere, archive) = (Store::at(&home.path), File::open(archive.path()).unwrap());
    let imported = elsewhere.import(archive, None, false, &mut |_| {}).unwrap();
    assert_eq!(
        sh(&mut Sandbox::start(&imported).unwrap(), &format!("{CHECK}; df -h --output=size .")),
        " Size\n 100M"
    );
}

#[test]
fn a_damaged_disk_gives_an_error_and_no_wrong_byte() {
    let home = Home::with_default();
    let store = Store::at(&home.path);
    start(&open("default")).snapshot(&store, "t").unwrap();
    let is_disk = |it: &std::path::PathBuf| it.to_string_lossy().contains("/disk-");
    let path = home.files("t", "snap").into_iter().find(is_disk).unwrap();
    let file = File::options().write(true).open(path).unwrap();
    std::os::unix::fs::FileExt::write_all_at(&file, b"damage", 5 << 20).unwrap();
    home.run(&["-T", "t", "cksum", "big"]).complains(125, &["damaged"]);
    assert!(store.verify("t").is_err());
}

#[test]
fn every_run_in_a_pool_starts_from_the_same_disk() {
    let template = start(&open("default")).snapshot(&store(), "disk-pool").unwrap();
    let pool = Pool::new(&template, PoolOptions::default().size(1)).unwrap();
    for is_rewound in [false, true, true] {
        let mut sandbox = pool.start(Options::default()).unwrap();
        assert_eq!(sandbox.restore().rewound, is_rewound);
        sh(&mut sandbox, &format!("{CHECK} && test ! -e new && head -c 9M big >new"));
        change(&mut sandbox, 3, 9);
    }
}
