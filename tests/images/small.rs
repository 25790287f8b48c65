//! An image of BusyBox and one program for musl.

use std::fs;

use tempfile::TempDir;

use crate::support::{Home, finish_with_input, prepare};

/// A folder with `root`, and with `layout`, which has that as its tag `v1`.
pub fn image() -> TempDir {
    let folder = TempDir::new().unwrap();
    let script = r#"
        mkdir -p root/bin root/lib root/etc
        cp /bin/busybox root/bin/
        ln -s busybox root/bin/sh
        cp -L /lib/ld-musl-x86_64.so.1 root/lib/
        echo 'app:x:70:80::/home/app:/bin/sh' >root/etc/passwd
        echo '#include <stdio.h>
              #include <stdlib.h>
              #include <unistd.h>
              int main(int count, char **words) {
                  printf("%s %d:%d %s %s\\n", words[1], getuid(), getgid(), getenv("HOME"), getcwd(0, 0));
              }' | musl-gcc -xc - -o root/bin/who
        umoci init --layout layout
        umoci new --image layout:v1
        umoci insert --rootless --image layout:v1 root /
        umoci config --image layout:v1 --config.user app --config.workingdir /work \
            --config.entrypoint who --config.cmd I"#;
    prepare(&folder, script);
    folder
}

pub const WHO: &str = "I 70:80 /home/app /work\n";

pub fn musl_runs_as_the_images_user() {
    let (home, folder) = (Home::empty(), image());
    let run =
        |words: &[&str]| home.thawbox_in(&folder, &[&["run", "--image", "layout"], words].concat());
    assert_eq!(run(&[]).stdout(), WHO);
    assert_eq!(run(&["sh", "-c", "echo a >b && cat b /dev/null"]).stdout(), "a\n");
    run(&["sh", "-c", "echo >/etc/passwd"]).ends_with_complaint(1, "Permission denied");

    prepare(&folder, "tar -czf root.tgz -C root .");
    let piped = fs::read(folder.path().join("root.tgz")).unwrap();
    finish_with_input(&mut home.command(&["build", "piped", "--from", "-"]), &piped).stdout();
    assert_eq!(home.run(&["-T", "piped", "who", "a"]).stdout(), "a 0:0 /root /sandbox\n");
}

pub fn is_built_once_for_each_version() {
    let (home, folder) = (Home::empty(), image());
    for (source, change, before, after) in [
        ("layout:v1", "umoci config --image layout:v1 --config.env A=new", "\n", "new\n"),
        ("root", "echo A=new >root/etc/profile", "\n", "new\n"),
    ] {
        for expected in [before, after] {
            for is_first in [true, false] {
                let arguments = ["run", "--image", source, "sh", "-lc", "echo $A"];
                let run = home.thawbox_in(&folder, &arguments);
                assert_eq!(
                    (&*run.stdout(), run.stderr().contains("building")),
                    (expected, is_first)
                );
            }
            prepare(&folder, change);
        }
    }
    assert_eq!(home.thawbox(&["ls", "-q"]).stdout().lines().count(), 2);
}

pub fn a_failed_build_leaves_nothing() {
    let (home, folder) = (Home::empty(), image());
    let damage = "
        for copy in cut flipped arm; do cp -r layout $copy; done
        layer=blobs/sha256/$(ls -S layout/blobs/sha256 | head -n 1)
        truncate -s -100 cut/$layer
        printf 'junk' | dd of=flipped/$layer bs=1 seek=5000 conv=notrunc status=none
        umoci config --image arm:v1 --architecture arm64";
    prepare(&folder, damage);
    for (options, words) in [
        (&["cut"][..], &["the layer sha256:", "truncated"][..]),
        (&["flipped"], &["the layer sha256:", "wrong digest"]),
        (&["arm"], &["linux/arm64", "architecture"]),
        (&["layout:v2"], &["no tag \"v2\"", "v1"]),
        (&["layout", "--max-image-size", "1M"], &["--max-image-size"]),
        (&["root", "--max-image-files", "3"], &["more than 3 files"]),
        (&["docker://Not A Name"], &["does not name an image"]),
        (&["alpine:3"], &["docker://alpine:3"]),
    ] {
        let build = home.thawbox_in(&folder, &[&["build", "it", "--from"], options].concat());
        build.complains(125, words);
    }
    assert_eq!(prepare(&home.path, "find . -type f"), "");
}
