//! A Debian root with Python, from `scripts/debian-image`.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::registry::Registry;
use crate::support::{Home, finish, prepare};

/// Prints a root's files, less the guest's own folders and what every template gains. A folder's
/// number of links follows from the folders in it.
const LIST: &str = r#"
find . \( -path ./dev -o -path ./proc -o -path ./sys -o -path ./node_modules -o -path ./etc/hosts \
          -o -name call-tool -o -name thawbox_tools.py \) -prune \
    -o -type d -printf '%p d %m %U:%G\n' \
    -o -printf '%p %y %m %U:%G %n %s %Ts %l\n' -type f -exec md5sum {} + | LC_ALL=C sort
"#;

fn folder() -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("debian");
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../scripts/debian-image");
    finish(Command::new(script).arg(&folder)).stdout();
    folder
}

pub fn matches_what_umoci_unpacks() {
    let (home, folder, scratch) = (Home::empty(), folder(), TempDir::new().unwrap());
    home.thawbox_in(&folder, &["build", "debian", "--from", "layout", "--with", "bwrap"]).stdout();
    let run = |arguments: &[&str]| home.run(&[&["-T", "debian"], arguments].concat()).stdout();
    assert_eq!(run(&[]), "hello from /srv/app/main.py\n");
    assert_eq!(run(&["sh", "-c", "echo $GREETING; bwrap --version | cut -c-4"]), "hello\nbubb\n");
    let code = "import socket; print(socket.gethostbyname('localhost'))";
    assert_eq!(home.thawbox(&["eval", "-T", "debian", "-c", code]).stdout(), "127.0.0.1\n");

    let package = r"
        mkdir -p p/DEBIAN p/usr/bin
        printf 'Package: greet\nVersion: 1\nArchitecture: all\nDepends: python3\n' >p/DEBIAN/control
        printf 'Maintainer: Thawbox\nDescription: greets\n' >>p/DEBIAN/control
        printf '#!/bin/sh\necho configured >/etc/greet\n' >p/DEBIAN/postinst
        printf '#!/bin/sh\ncat /etc/greet\n' >p/usr/bin/greet
        chmod 755 p/DEBIAN p/DEBIAN/postinst p/usr/bin/greet
        dpkg-deb --build p greet.deb";
    prepare(&scratch, package);
    let copy = format!("{}/greet.deb:/tmp/", scratch.path().display());
    let script = "dpkg -i /tmp/greet.deb >&2 && greet && dpkg-query -Wf '${Status}' greet";
    assert_eq!(run(&["--copy-in", &copy, "sh", "-c", script]), "configured\ninstall ok installed");

    let ours = home.thawbox_in(&folder, &["run", "--image", "layout", "-w/", "sh", "-c", LIST]);
    let (ours, theirs) = (ours.stdout(), prepare(folder.join("bundle/rootfs"), LIST));
    assert!(theirs.lines().count() > 8000);
    assert_eq!(ours.lines().zip(theirs.lines()).find(|(ours, theirs)| ours != theirs), None);
    assert_eq!(ours.len(), theirs.len());
}

pub fn builds_from_every_form() {
    let (home, folder, scratch) = (Home::empty(), folder(), TempDir::new().unwrap());
    let registry = Registry::start(None);
    let pushed = format!("docker://{}/debian:12", registry.address);
    let (layout, root) = (folder.join("layout"), folder.join("bundle/rootfs"));
    let (layout, root) = (layout.to_str().unwrap(), root.to_str().unwrap());
    // Since version 25, `docker save` writes a layout with plain layers, and the old list beside it.
    let forms = format!(
        r#"
        copy='skopeo --insecure-policy copy --quiet'
        $copy --dest-tls-verify=false oci:{layout}:latest {pushed}
        tar -cf oci.tar -C {layout} .
        $copy oci:{layout}:latest docker-archive:old.tar:debian:12
        $copy --dest-oci-accept-uncompressed-layers docker-archive:old.tar oci:new:12
        tar -xOf old.tar manifest.json |
            sed -E 's|"([0-9a-f]{{64}})\.(tar\|json)"|"blobs/sha256/\1"|g' >new/manifest.json
        tar -cf new.tar -C new .
        tar -cf root.tar -C {root} .
        gzip -1k root.tar & zstd -1qk root.tar; wait"#
    );
    prepare(&scratch, &forms);

    let images = [&pushed, layout, "oci.tar", "old.tar", "new.tar:12"];
    for sources in [&images[..], &["root.tar", "root.tar.gz", "root.tar.zst"], &[root]] {
        let mut files = Vec::from_iter(sources.iter().map(|source| {
            let build = ["build", "it", "--runtime", "none", "--from", source];
            home.thawbox_in(&scratch, &build).stdout();
            assert_eq!(home.run(&["-T", "it", "python3", "-c", "print(6 * 7)"]).stdout(), "42\n");
            home.files("it", "erofs")
        }));
        // An image's file is named for its content.
        files.dedup();
        assert!(matches!(&files[..], [one] if one.len() == 1), "{files:?}");
    }
}
