//! How layers combine.

use std::collections::BTreeMap;

use thawbox::image::Timestamp;

use super::*;

fn tree_of(layers: &[&[&str]]) -> Tree {
    let layers = Vec::from_iter(layers.iter().map(|members| tar(members)));
    Layout::of(&layers, json!({})).read("oci").unwrap().0
}

#[track_caller]
fn check(layers: &[&[&str]], expected: &[&str]) {
    assert_eq!(listing(&tree_of(layers)), expected);
}

#[test]
fn a_whiteout_hides_only_what_is_older() {
    check(&[&["a=1", "d/x=2", "e=3"], &[".wh.a=", ".wh.d=", ".wh.none=", "no/.wh.x="]], &["e=3"]);
    check(&[&["a=1"], &["a=2", ".wh.a="]], &["a=2"]);
    check(&[&["d/old=1"], &["d/new=2", ".wh.d="]], &["d/", "d/new=2"]);
    check(&[&["d/x=1", "l->d"], &[".wh.l="]], &["d/", "d/x=1"]);
    check(&[&["d/x=1"], &["d=2", "d/.wh.x=", ".wh..wh.plnk/7=3"]], &["d=2"]);
}

#[test]
fn a_newline_in_a_record_spoils_no_name() {
    let long = "x".repeat(700);
    check(
        &[&["a\nb=1", &format!("l->{long}\n9 path=c\n")]],
        &["a\\nb=1", &format!("l->{long}\n9 path=c\n")],
    );
}

#[test]
fn an_opaque_marker_may_stand_anywhere() {
    for place in 0..=3 {
        let mut upper = vec!["d/", "d/new=3", "d/sub/new=4"];
        upper.insert(place, "d/.wh..wh..opq=");
        let expected = ["d/", "d/new=3", "d/sub/", "d/sub/new=4", "kept=0"];
        check(&[&["kept=0", "d/old=1", "d/sub/old=2"], &upper], &expected);
    }
    check(&[&["a=1"], &["b=2", "./.wh..wh..opq="]], &["b=2"]);
    check(&[&["d/x=1", "l->d"], &["l/", "l/.wh..wh..opq="]], &["d/", "d/x=1", "l/"]);
}

#[test]
fn files_and_folders_replace_each_other() {
    check(&[&["a=1", "b/x=2"], &["a/", "a/y=3", "b=4"]], &["a/", "a/y=3", "b=4"]);
    check(&[&["d/x=1"], &["d/"]], &["d/", "d/x=1"]);
    check(&[&["t=1", "l->t"], &["l=2"]], &["l=2", "t=1"]);
}

#[test]
fn paths_lead_through_links_and_never_out() {
    check(
        &[&["usr/bin/old=1", "bin->usr/bin"], &["bin/new=2", "bin/.wh.old="]],
        &["bin->usr/bin", "usr/", "usr/bin/", "usr/bin/new=2"],
    );
    check(
        &[&["../../a=1", "/b=2", "up->../../..", "up/c=3", "d=>../../a"]],
        &["a=1", "b=2", "c=3", "d=1", "up->../../.."],
    );
}

#[test]
fn hard_links_hold_within_and_across_layers() {
    let layers: &[&[&str]] = &[&["a=1", "b=>a"], &["c=>b", "a=2"], &[".wh.b="]];
    check(layers, &["a=2", "c=1"]);
    let tree = tree_of(&layers[..2]);
    assert!(std::ptr::eq(tree.get("b").unwrap(), tree.get("c").unwrap()));
    Layout::of(&[tar(&["a=>/etc/passwd"])], json!({})).refuses("oci", "a file that is missing");
}

#[test]
fn names_owners_modes_and_times_are_kept() {
    let name = [&b"\xff\xfe/"[..], &[b'n'; 255]].concat();
    let mut builder = tar::Builder::new(Vec::new());
    let mut header = Header::new_gnu();
    header.set_mode(0o4751);
    header.set_uid(3_000_000_000);
    header.set_gid(7);
    header.set_size(0);
    builder.append_pax_extensions([("mtime", &b"1700000000.25"[..]), ("path", &name)]).unwrap();
    builder.append_data(&mut header, "short", &b""[..]).unwrap();
    let (tree, _) = Layout::of(&[builder.into_inner().unwrap()], json!({})).read("oci").unwrap();
    let found = tree.get(path(&name)).unwrap().metadata;
    assert_eq!((found.mode, found.uid, found.gid), (0o4751, 3_000_000_000, 7));
    assert_eq!(found.modified, Timestamp { seconds: 1_700_000_000, nanoseconds: 250_000_000 });
}

#[test]
fn a_layer_may_lack_its_padding_but_not_its_content() {
    let whole = tar(&["a=12345"]);
    let (tree, _) = Layout::of(&[whole[..1536 + 5].into()], json!({})).read("oci").unwrap();
    assert_eq!(listing(&tree), ["a=12345"]);
    Layout::of(&[whole[..1536 + 4].into()], json!({})).refuses("oci", "truncated");
}

/// The specification's reading: whiteouts come first, whatever their place in the layer.
#[test]
fn random_layers_match_a_model() {
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut model, mut layers) = (BTreeMap::<String, String>::new(), Vec::new());
        for _ in 0..4 {
            let (mut added, mut members) = (BTreeMap::new(), Vec::new());
            for serial in 0..8 {
                let folder = String::from_iter(
                    (0..random.usize(..3)).map(|_| ["a/", "b/"][random.usize(..2)]),
                );
                let name = ["a", "b", "x", "y"][random.usize(..4)];
                match (random.usize(..6), name) {
                    (0, _) => {
                        model.retain(|path, _| !path.starts_with(&folder) || *path == folder);
                        members.push(format!("{folder}.wh..wh..opq="));
                    }
                    (1, _) => {
                        model.retain(|path, _| !path.starts_with(&format!("{folder}{name}")));
                        members.push(format!("{folder}.wh.{name}="));
                    }
                    (_, "x" | "y") => {
                        added.extend(
                            (2..=folder.len())
                                .step_by(2)
                                .map(|end| (folder[..end].into(), "".into())),
                        );
                        added.insert(format!("{folder}{name}"), format!("={serial}"));
                        members.push(format!("{folder}{name}={serial}"));
                    }
                    _ => {}
                }
            }
            model.append(&mut added);
            layers.push(tar(&members));
        }
        let (tree, _) = Layout::of(&layers, json!({})).read("oci").unwrap();
        let expected = Vec::from_iter(model.into_iter().map(|(path, rest)| path + &rest));
        assert_eq!(listing(&tree), expected, "seed {seed}");
    }
}

#[test]
fn a_file_keeps_its_capabilities_and_notes_but_no_label_of_its_makers() {
    let names = ["security.capability", "security.selinux", "trusted.overlay.origin", "user.note"];
    let keys = names.map(|name| format!("SCHILY.xattr.{name}"));
    let mut builder = tar::Builder::new(Vec::new());
    builder.append_pax_extensions(keys.iter().map(|key| (&**key, &b"a\n\0"[..]))).unwrap();
    builder.append(&header(EntryType::Regular, 0), &b""[..]).unwrap();
    let tree = Layout::of(&[builder.into_inner().unwrap()], json!({})).read("oci").unwrap().0;
    let kept = [names[0], names[3]].map(|name| (name.into(), b"a\n\0".to_vec()));
    assert_eq!(tree.get("unnamed").unwrap().attributes, kept.into());
}
