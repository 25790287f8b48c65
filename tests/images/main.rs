//! Templates from images that Debian's own tools have made.
//!
//! It has its own harness, to report as ignored what needs root.

mod debian;
mod registry;
mod small;
#[path = "../support/mod.rs"]
mod support;

use libtest_mimic::{Arguments, Trial};

fn main() {
    let trial = |name: &str, test: fn()| {
        Trial::test(name, move || {
            test();
            Ok(())
        })
    };
    let is_root = rustix::process::geteuid().is_root();
    let as_root = |name, test| trial(name, test).with_ignored_flag(!is_root);
    let trials = vec![
        as_root("debian_matches_what_umoci_unpacks", debian::matches_what_umoci_unpacks),
        as_root("debian_builds_from_every_form", debian::builds_from_every_form),
        trial("musl_runs_as_the_images_user", small::musl_runs_as_the_images_user),
        trial("an_image_is_built_once_for_each_version", small::is_built_once_for_each_version),
        trial("a_failed_build_leaves_nothing", small::a_failed_build_leaves_nothing),
        trial("a_registry_wants_credentials", registry::wants_credentials),
        trial("a_flaky_registry_with_tokens", registry::flaky_with_tokens),
        trial("a_refresh_token_is_exchanged", registry::exchanges_a_refresh_token),
        trial(
            "a_password_is_kept_to_its_registry",
            registry::shows_a_password_only_to_a_registry_that_asks,
        ),
    ];
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
