//! What `import` and `pull` take from a stranger, and from the first release.

use crate::support::{Home, finish_with_input, prepare};
use serde_json::Value;
use tempfile::TempDir;

const GOLDEN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/templates/golden");

fn settings(home: &Home, name: &str) -> Value {
    let details = home.thawbox(&["inspect", "--json", name]).stdout();
    serde_json::from_str::<Value>(&details).unwrap()["settings"].take()
}

/// Exports a tiny template of this name and memory, as `NAME.tar`.
fn export(folder: &TempDir, name: &str, memory: &str) {
    let author = Home::empty();
    prepare(folder, "mkdir -p root; touch root/a");
    author.thawbox_in(folder, &["build", name, "--from", "./root", "-m", memory]).status(0);
    author.thawbox_in(folder, &["export", name, &format!("{name}.tar")]).status(0);
    let url = format!("file://{}/bucket/{name}", folder.path().display());
    author.thawbox(&["push", name, &url]).status(0);
}

#[test]
fn an_export_and_a_bucket_of_version_1_open_whole() {
    let (home, folder) = (Home::empty(), TempDir::new().unwrap());
    prepare(&folder, &format!("gzip -dc '{GOLDEN}/export-v1.tar.gz' > plain.tar"));
    home.thawbox_in(&folder, &["import", "plain.tar"]).status(0);
    home.thawbox(&["pull", &format!("file://{GOLDEN}/bucket-v1/plain"), "pulled"]).status(0);
    for name in ["plain", "pulled"] {
        let settings = settings(&home, name);
        assert_eq!([&settings["env"]["WHO"], &settings["workdir"]], ["release", "/work"]);
        assert_eq!(settings["memory"], 64 << 20);
        let job = br#"{"command": ["call-tool", "--help"], "collect": ["/etc/motd", "/extra"]}"#;
        let result = finish_with_input(&mut home.command(&["batch", "-T", name]), job).json();
        let files = [&result["files"]["/etc/motd"], &result["files"]["/extra"]];
        assert_eq!(files, ["from the image\n", "from a layer\n"]);
    }
}

#[test]
fn an_archive_does_not_choose_to_be_the_default() {
    let (home, folder) = (Home::empty(), TempDir::new().unwrap());
    for name in ["default", "base", "code-interpreter-v1"] {
        export(&folder, name, "64M");
        let file = format!("{name}.tar");
        home.thawbox_in(&folder, &["import", &file, "--force"]).complains(125, &[name, "NAME"]);
        assert_eq!(home.thawbox(&["ls", "-q"]).stdout(), "");
    }
    home.thawbox_in(&folder, &["import", "default.tar", "default"]).status(0);

    // Nor to be what `--image` finds.
    export(&folder, "image-alpine-0123456789ab", "64M");
    home.thawbox_in(&folder, &["import", "image-alpine-0123456789ab.tar"]).status(0);
    assert_eq!(settings(&home, "image-alpine-0123456789ab")["source_version"], Value::Null);
}

#[test]
fn an_archive_raises_the_memory_limit_only_if_it_may() {
    let (home, folder) = (Home::empty(), TempDir::new().unwrap());
    export(&folder, "large", "8G");
    let url = format!("file://{}/bucket/large", folder.path().display());
    for source in [["import", "large.tar"], ["pull", &url]] {
        for (options, given) in
            [(&[][..], 1_u64), (&["--max-memory=2G"], 2), (&["--max-memory=9G"], 8)]
        {
            let taken = home.thawbox_in(&folder, &[&source[..], &["--force"], options].concat());
            assert_eq!(taken.status(0).stderr().contains("--max-memory"), given < 8);
            assert_eq!(settings(&home, "large")["memory"], given << 30);
        }
    }

    // What its author wanted is not lost on the way.
    home.thawbox_in(&folder, &["import", "large.tar", "lowered"]).status(0);
    home.thawbox_in(&folder, &["export", "lowered", "again.tar"]).status(0);
    home.thawbox_in(&folder, &["import", "again.tar", "again", "--max-memory=8G"]).status(0);
    assert_eq!(settings(&home, "again")["memory"], 8_u64 << 30);
}

#[test]
fn a_live_template_that_uses_more_than_it_may_is_refused() {
    let (home, folder) = (Home::with_default(), TempDir::new().unwrap());
    home.run(&["--snapshot", "full", "sh", "-c", "yes | head -c 40M > a"]).status(0);
    home.thawbox_in(&folder, &["export", "full", "full.tar"]).status(0);
    let refused = home.thawbox_in(&folder, &["import", "full.tar", "copy", "--max-memory=32M"]);
    refused.complains(125, &["memory in use", "--max-memory"]);
}
