//! Files that the host writes into a guest arrive whole, or not at all.

use std::io::{self, ErrorKind, Read};

use thawbox::{Entry, EntryKind, Error, Options, Sandbox, Transfer};

use super::{printed, start};

const STATE: &str = "find . -printf '%p %y %i %n %m %U %s\\n' | sort; cat d/data d/link d/other";

fn entry(path: &str, kind: EntryKind) -> Entry {
    Entry { path: path.into(), kind, mode: 0o644, uid: 0, gid: 0, modified: 0 }
}

fn file(path: &str, size: u64) -> Entry {
    entry(path, EntryKind::File { size })
}

/// Every file is full of `n`. With `fails`, the sender gives up after the entries.
fn import(sandbox: &mut Sandbox, to: &str, entries: &[Entry], fails: bool) -> thawbox::Result<()> {
    sandbox.import(to, Transfer::default(), |archive| {
        entries.iter().try_for_each(|entry| archive.append(entry, io::repeat(b'n')))?;
        if fails { Err(ErrorKind::ConnectionReset.into()) } else { Ok(()) }
    })
}

fn small_sandbox() -> Sandbox {
    let mut sandbox = start(Options::default().memory(64 << 20).disk(44 << 20));
    let script = "mkdir d; echo old >d/data; echo was >d/other; ln -s data d/link
        chown 7 d/data; chmod 600 d/data";
    printed(&mut sandbox, script);
    sandbox
}

#[test]
fn a_copy_that_fails_changes_nothing_and_takes_no_room() {
    let mut sandbox = small_sandbox();
    let before = printed(&mut sandbox, STATE);
    let mut folder = vec![
        entry("", EntryKind::Folder),
        file("data", 10 << 20),
        file("link", 1),
        entry("other", EntryKind::Folder),
        file("other/new", 20 << 20),
        entry("again", EntryKind::HardLink { target: "data".into() }),
    ];
    assert!(matches!(import(&mut sandbox, "d", &folder, true), Err(Error::Archive(_))));
    assert_eq!(printed(&mut sandbox, STATE), before);

    folder.push(file("last", 30 << 20));
    for (to, entries) in [("d/data", &[file("", 150 << 20)][..]), ("d", &folder)] {
        let Err(Error::GuestFile { cause, .. }) = import(&mut sandbox, to, entries, false) else {
            panic!("{to} fits")
        };
        assert_eq!(cause.kind(), ErrorKind::StorageFull);
        assert_eq!(printed(&mut sandbox, STATE), before);
    }

    let cut_off = sandbox.import("d/data", Transfer::default(), |archive| {
        archive.append(&file("", 30 << 20), io::repeat(b'n').take(20 << 20))
    });
    assert!(matches!(cut_off, Err(Error::Archive(_))));
    assert_eq!(printed(&mut sandbox, STATE), before);
    import(&mut sandbox, "large", &[file("", 36 << 20)], false).unwrap();
}

#[test]
fn a_folder_that_fills_the_sandbox_can_be_copied_again() {
    let mut sandbox = small_sandbox();
    let files = (0..18).map(|index| file(&index.to_string(), 2 << 20));
    let folder = Vec::from_iter([entry("", EntryKind::Folder)].into_iter().chain(files));
    for _ in 0..2 {
        import(&mut sandbox, "d", &folder, false).unwrap();
        printed(&mut sandbox, "echo changed >d/3");
    }
}

#[test]
fn other_names_descriptors_and_shared_mappings_see_the_new_content() {
    let mut sandbox = start(Options::default());
    let script = "echo older >data; ln data twin; mkfifo ask answer; python3 -c '
import mmap, os
file = open(\"data\", \"r+b\")
view = mmap.mmap(file.fileno(), 0)
assert view[:3] == b\"old\"
if os.fork(): os._exit(0)
open(\"ask\").read()
with open(\"answer\", \"wb\") as answer: answer.write(file.read() + view[:3])
'";
    printed(&mut sandbox, script);
    import(&mut sandbox, "data", &[file("", 4)], false).unwrap();
    assert_eq!(printed(&mut sandbox, "cat twin; echo | tee ask; cat answer"), "nnnn\nnnnnnnn");

    // A folder says by itself which of its names are one file.
    let folder = [entry("", EntryKind::Folder), file("data", 1), file("twin", 2)];
    import(&mut sandbox, ".", &folder, false).unwrap();
    assert_eq!(printed(&mut sandbox, "cat data; echo; cat twin"), "n\nnn");
}

#[test]
fn a_program_that_runs_keeps_its_code() {
    let mut sandbox = start(Options::default());
    let script = "cp /bin/bash program; mkfifo ask answer
        ./program -c 'echo >answer; read <ask; echo alive >answer' & read <answer";
    printed(&mut sandbox, script);
    import(&mut sandbox, "program", &[file("", 2)], false).unwrap();
    assert_eq!(printed(&mut sandbox, "cat program; echo >ask; cat answer"), "nnalive\n");
}
