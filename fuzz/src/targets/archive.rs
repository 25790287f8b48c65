//! `Store::import`. A refused archive must leave nothing, and one that is taken must export again.
//!
//! Only archives of a live sandbox are tried. Any other would be booted, and nothing here may run.
//! The input is the records of `forge::tree` and `forge::snapshot`, and these:
//!
//! | Record | Fields | Meaning |
//! |---|---|---|
//! | `J` | name, JSON | The manifest. `$HASH` and `$SIZE` are the image's |
//! | `E` | `u8` place, `u8` type, path, content | A further entry |
//! | `i`, `V` | A patch | To the image or the vCPU's state, before it is hashed |
//! | `5` | `u8` entry, a patch | To a tar header, before it is summed |
//! | `6` | A patch | To the finished archive |
//! | `T` | `u16` | So many bytes are cut off its end |

use std::fs;
use std::sync::LazyLock;

use serde_json::{Value, json};
use thawbox::{Settings, Store};
use thawbox_image::Tree;
use thawbox_snapshotter::Snapshot;

use crate::forge::{snapshot, tree};
use crate::records::{Fields, named, patch, record, records, words};

/// A vCPU that this host accepts.
static STATE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::at(folder.path());
    store.create("empty", &Tree::new(), Settings::default(), &mut |_| {}).unwrap();
    let files = fs::read_dir(folder.path().join("templates/empty")).unwrap();
    let mut snapshots = files.flat_map(|file| Snapshot::open(file.unwrap().path()));
    snapshots.next().expect("a template has a snapshot").state().into()
});

/// Imports one input, and says whether it was taken. It needs KVM, to ask what the CPU can do.
pub fn run(input: &[u8]) -> bool {
    let Some(archive) = forge(input) else { return false };
    let folder = tempfile::tempdir().unwrap();
    let store = Store::at(folder.path());
    let template = match store.import(&archive[..], None, false, &mut |_| {}) {
        Ok(template) => template,
        Err(error) => {
            crate::assert_printable(&error);
            for part in ["layers", "staging", "templates"] {
                let left = fs::read_dir(folder.path().join(part)).map_or(0, Iterator::count);
                assert_eq!(left, 0, "in {part}, after: {error}");
            }
            return false;
        }
    };
    assert_eq!(template.settings().host_python, None);
    store.inspect(template.name()).unwrap();
    let mut exported = Vec::new();
    store.export(template.name(), &mut exported).unwrap();
    let again = store.import(&exported[..], None, true, &mut |_| {}).unwrap();
    assert_eq!(again.settings(), template.settings());
    true
}

fn forge(input: &[u8]) -> Option<Vec<u8>> {
    let (records, mut tree, mut state) = (records(input), Tree::new(), STATE.clone());
    tree::change(&mut tree, &records);
    let mut image = tree::image(&tree);
    patch(&records, b'i', &mut image);
    patch(&records, b'V', &mut state);

    let mut fields = named(&records, b'J').next()?;
    let (name, hash) = (fields.line(), blake3::hash(&image).to_hex());
    let manifest = (String::from_utf8_lossy(fields.rest()).replace("$HASH", &hash))
        .replace("$SIZE", &image.len().to_string());
    let build = match serde_json::from_str::<Value>(&manifest) {
        Ok(value) if value["is_live"] == true => value["build"].as_u64().unwrap_or(0),
        // The engine skips an unknown field without the limits that `Value` puts on it.
        Err(_) if !manifest.contains("false") => 0,
        _ => return None,
    };
    let file = |file: String, content| entry(b'0', &[name, file.as_bytes()].join(&b'/'), content);
    let mut entries = vec![
        file(format!("{}.json", blake3::hash(manifest.as_bytes())), manifest.into()),
        file(format!("{hash}.erofs"), image),
        file(format!("live-{build:016x}.snap"), snapshot::files(input, &state).pop()?.bytes),
    ];
    for mut fields in named(&records, b'E') {
        let place = entries.len().min(fields.u8().into());
        entries.insert(place, entry(fields.u8(), fields.line(), fields.rest().into()));
    }
    Some(join(entries, &records))
}

fn entry(kind: u8, path: &[u8], content: Vec<u8>) -> (tar::Header, Vec<u8>) {
    let mut header = tar::Header::new_gnu();
    header.as_old_mut().name.iter_mut().zip(path).for_each(|(old, new)| *old = *new);
    header.set_entry_type(tar::EntryType::new(kind));
    header.set_size(content.len() as u64);
    (header, content)
}

fn join(mut entries: Vec<(tar::Header, Vec<u8>)>, records: &[(u8, Fields)]) -> Vec<u8> {
    for mut fields in named(records, b'5') {
        let index = usize::from(fields.u8()) % entries.len();
        fields.overwrite(entries[index].0.as_mut_bytes());
    }
    let mut archive = tar::Builder::new(Vec::new());
    for (mut header, content) in entries {
        header.set_cksum();
        archive.append(&header, &content[..]).unwrap();
    }
    let mut archive = archive.into_inner().unwrap();
    patch(records, b'6', &mut archive);
    let cut = named(records, b'T').next().map_or(0, |mut fields| fields.u16());
    archive.truncate(archive.len().saturating_sub(cut.into()));
    archive
}

/// Archives with a plain snapshot and a compressed one, and one with a pax header.
pub fn seeds() -> Vec<Vec<u8>> {
    let mut settings = Settings::default();
    settings.host_python = Some("/opt".into());
    settings.compress = true;
    let used = json!([{ "start": 0, "end": "$SIZE" }]);
    let image = json!([{ "hash": "$HASH", "is_whole": true, "size": "$SIZE", "used": used }]);
    let manifest =
        json!({ "version": 1, "build": 7, "is_live": true, "image": image, "settings": settings });
    let manifest = manifest.to_string().replace("\"$SIZE\"", "$SIZE");
    let archive = |compresses: u8, more: &[Vec<u8>]| {
        let records = [
            record(b'J', &[b"name\n", manifest.as_bytes()]),
            record(b'O', &[&words(&[512, compresses.into()])]),
            record(b'F', &[&[compresses], b"ab"]),
            snapshot::map(0, &[(3, 0, 2, 0)]),
        ];
        [&records[..], more].concat().concat()
    };
    let patches = b"iV6".map(|letter| record(letter, &[&[0xff, 0x7f, 0, 0]]));
    let header =
        [record(b'E', &[&[1], b"xpax\n13 mtime=123\n"]), record(b'5', &[&[0, 100, 0], b"644"])];
    let cut = record(b'T', &[&[0, 4]]);
    vec![archive(0, &[tree::sample(), cut]), archive(1, &patches), archive(0, &header)]
}
