//! The forms that a source takes, and what is refused.

use super::*;

fn with(mut entry: Value, key: &str, value: Value) -> Value {
    entry[key] = value;
    entry
}

fn for_platform(entry: Value, architecture: &str) -> Value {
    with(entry, "platform", json!({"os": "linux", "architecture": architecture}))
}

#[test]
fn a_tar_is_told_by_its_content() {
    let (place, plain) = (Layout::new(), tar(&["a=1", ".wh.b=2", "manifest.json={}"]));
    let (first, second) = plain.split_at(700);
    let in_parts = [gzip(first), gzip(second)].concat();
    for bytes in [gzip(&plain), in_parts, zstd::encode_all(&plain[..], 1).unwrap(), plain] {
        place.write("root:v1.bin", bytes);
        let (tree, _) = place.read("root:v1.bin").unwrap();
        assert_eq!(listing(&tree), [".wh.b=2", "a=1", "manifest.json={}"]);
    }
    for (bytes, words) in [
        (&b""[..], "is empty"),
        (b"FROM debian\n", "not a tar"),
        (&gzip(&[b'x'; 2000]), "not a tar"),
        (b"\xfd7zXZ\0\0\0", "xz archives"),
    ] {
        place.write("other", bytes);
        place.refuses("other", words);
    }
    place.refuses("debian:12", "docker://");
}

#[test]
fn no_cut_or_flipped_archive_passes_for_whole() {
    let (place, plain) = (Layout::new(), tar(&["a=1", "d/", "d/b=2"]));
    let packed = gzip(&plain);
    let cuts = (0..plain.len() - 512).step_by(128).map(|len| &plain[..len]);
    for cut in cuts.chain((0..packed.len()).step_by(7).map(|len| &packed[..len])) {
        place.write("cut", cut);
        assert!(place.read("cut").is_err(), "{} bytes", cut.len());
    }
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..100 {
        let mut flipped = packed.clone();
        flipped[random.usize(..packed.len())] ^= 1 << random.u8(..8);
        place.write("flipped", flipped);
        if let Ok((tree, _)) = place.read("flipped") {
            assert_eq!(listing(&tree), ["a=1", "d/", "d/b=2"]);
        }
    }
}

#[test]
fn an_index_gives_this_platform() {
    let layout = Layout::new();
    let image = |name: &str| {
        for_platform(layout.image(&[tar(&[format!("is={name}")])], name, json!({})), name)
    };
    let nested = json!({"schemaVersion": 2, "manifests": [image("arm64"), image("amd64")]});
    layout.index(&[layout.blob(nested.to_string())]);
    assert_eq!(listing(&layout.read("oci").unwrap().0), ["is=amd64"]);
    layout.index(&[image("arm64"), image("s390x")]);
    layout.refuses("oci", "is for linux/arm64, linux/s390x");
    layout.index(&[layout.image(&[], "arm64", json!({}))]);
    layout.refuses("oci", "is for linux/arm64");
    layout.write("arm.tar", tar(&[b"bin/sh=\x7fELF..............\xb7\0"]));
    layout.refuses("arm.tar", "is for linux/arm64");
}

#[test]
fn a_tag_chooses_among_images() {
    let layout = Layout::new();
    layout.index(&["1", "2"].map(|tag| {
        let names = json!({"io.containerd.image.name": format!("docker.io/library/app:{tag}")});
        with(layout.image(&[tar(&[format!("is={tag}")])], "amd64", json!({})), "annotations", names)
    }));
    for name in ["oci:2", "oci:app:2", "oci:docker.io/library/app:2"] {
        assert_eq!(listing(&layout.read(name).unwrap().0), ["is=2"]);
    }
    layout.refuses("oci", "several images");
    layout.refuses("oci:3", "no tag \"3\"; its tags are: docker.io/library/app:1, docker.io");
}

#[test]
fn both_forms_of_docker_save_are_read() {
    let (place, layer) = (Layout::new(), tar(&["a=1"]));
    let config = configuration(&[layer.clone(), layer.clone()], "amd64", json!({"Cmd": ["x"]}));
    let file = |name: &str, content: &[u8]| [name.as_bytes(), b"=", content].concat();
    let list = |config: &str, layers: [&str; 2]| {
        let list = json!([{"Config": config, "RepoTags": null, "Layers": layers}]);
        file("manifest.json", list.to_string().as_bytes())
    };
    let old = vec![
        file("1/layer.tar", &layer),
        b"2/layer.tar->../1/layer.tar".into(),
        file("config.json", config.as_bytes()),
        list("config.json", ["1/layer.tar", "2/layer.tar"]),
    ];
    let [own, its] = [sha256(&layer), sha256(&config)].map(|it| format!("blobs/sha256/{it}"));
    let new = vec![
        file(&own, &layer),
        file(&its, config.as_bytes()),
        list(&its, [&own, &own]),
        file("index.json", br#"{"schemaVersion": 2, "manifests": null}"#),
        file("oci-layout", b"{}"),
    ];
    for mut members in [old, new] {
        for bytes in [tar(&members), gzip(&tar(&members))] {
            place.write("saved", bytes);
            let (tree, settings) = place.read("saved").unwrap();
            assert_eq!((listing(&tree), settings.command), (vec!["a=1".into()], vec!["x".into()]));
        }
        *members[0].last_mut().unwrap() = 1;
        place.write("saved", tar(&members));
        place.refuses("saved", "wrong digest");
    }
}

#[test]
fn every_blob_is_checked() {
    let layout = Layout::of(&[tar(&["a=1"])], json!({}));
    let blobs = Vec::from_iter(fs::read_dir(layout.path("oci/blobs/sha256")).unwrap().flatten());
    assert_eq!(blobs.len(), 3);
    for path in blobs.iter().map(fs::DirEntry::path) {
        let sound = fs::read(&path).unwrap();
        for at in (0..sound.len()).step_by(5) {
            let mut flipped = sound.clone();
            flipped[at] ^= 4;
            fs::write(&path, flipped).unwrap();
            layout.refuses("oci", "wrong digest");
        }
        fs::write(&path, &sound[..sound.len() - 9]).unwrap();
        layout.refuses("oci", if sound[0] == b'{' { "wrong digest" } else { "truncated" });
        fs::remove_file(&path).unwrap();
        layout.refuses("oci", "it lacks blobs/sha256/");
        fs::write(&path, sound).unwrap();
    }
}

#[test]
fn limits_are_met_before_the_content_is_read() {
    let place = Layout::new();
    let refusal = |bytes: &[u8], limits| {
        place.write("big", bytes);
        place.read_within("big", limits).map(drop).unwrap_err().to_string()
    };
    let huge = header(EntryType::Regular, 17 << 30);
    for bytes in [huge.as_bytes().to_vec(), gzip(huge.as_bytes())] {
        assert!(refusal(&bytes, Limits::default()).contains("--max-image-size"));
    }
    let padded = gzip(&[tar(&["a=1"]), vec![0; 2 << 20]].concat());
    assert!(refusal(&padded, Limits { bytes: 1 << 20, files: 9 }).contains("1048576 bytes"));
    for members in [&["a=", "b=", "c=", "d="][..], &["a/b/c/d="]] {
        assert!(refusal(&tar(members), Limits { bytes: 1 << 20, files: 3 }).contains("3 files"));
    }
    let endless_name = header(EntryType::XHeader, 8 << 30);
    assert!(refusal(endless_name.as_bytes(), Limits::default()).contains("damaged"));
}

#[test]
fn the_configuration_becomes_the_settings() {
    let accounts = tar(&["etc/passwd=app:x:5:6::/app:/bin/sh\n", "etc/group=staff:x:50:\n"]);
    let read = |config| Layout::of(std::slice::from_ref(&accounts), config).read("oci");
    for (user, expected) in [
        ("", (0, 0, "/root")),
        ("app", (5, 6, "/app")),
        ("5", (5, 6, "/app")),
        ("app:staff", (5, 50, "/app")),
        ("77:88", (77, 88, "/")),
    ] {
        let (_, found) = read(json!({"User": user})).unwrap();
        assert_eq!((found.uid, found.gid, &*found.env["HOME"]), expected);
    }
    assert!(matches!(read(json!({"User": "ghost"})), Err(crate::Error::UnknownUser(_))));

    let config = json!({
        "Env": ["PATH=/x", "A=b=c"], "WorkingDir": "w", "Entrypoint": ["e"], "Cmd": ["c", ""],
        "Labels": null, "Volumes": null,
    });
    let (_, found) = read(config).unwrap();
    assert_eq!([&found.env["PATH"], &found.env["A"], &found.workdir], ["/x", "b=c", "/w"]);
    assert_eq!(found.command, ["e", "c", ""]);
    assert_eq!(read(json!({"Entrypoint": [""], "Cmd": ["c"]})).unwrap().1.command, ["c"]);
}
