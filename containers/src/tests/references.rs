//! The names of images in registries.

use crate::Source;
use crate::reference::Reference;

#[test]
fn a_name_is_completed_and_keeps_its_stored_template() {
    let digest = format!("@sha256:{}", "a".repeat(64));
    for (name, whole, hash) in [
        ("python:3.13-slim", "docker.io/library/python:3.13-slim", "0237c20c1734"),
        ("index.docker.io/me/app", "docker.io/me/app:latest", "9817b67acb17"),
        ("localhost:5000", "docker.io/library/localhost:5000", "43defaffe4a1"),
        ("localhost:5000/a__b/c--d@", "localhost:5000/a__b/c--d@", "27804fcd6c0b"),
        ("ghcr.io/a/b:V_1@", "ghcr.io/a/b:V_1@", "56d6cd3c992d"),
    ] {
        let [name, whole] = [name, whole].map(|it| it.replace('@', &digest));
        assert_eq!(name.parse::<Reference>().unwrap().to_string(), whole);
        let template = Source::parse(format!("docker://{name}")).unwrap().template_name();
        assert!(template.ends_with(hash), "{template}");
    }
}

#[test]
fn nothing_else_can_reach_a_url() {
    let names = ", App, a b, a/, /a, a//b, a/../b, a_, a___b, a.-b, a:, a:.b, a:b?c, a#b, a@, \
                 a@sha256:12, a@x:../y, me@a.io/b, a.io:x/b, a.io:99999/b, a.io?/b, :1/b";
    for name in names.split(", ") {
        assert!(name.parse::<Reference>().is_err(), "{name:?}");
    }
}
