//! What a template takes from the host works there, or the build says that it does not.

use std::process::Command;

use tempfile::TempDir;

use crate::support::{Home, bash, prepare, report_skipped};

/// Builds a template with these options, and returns what `script` prints in it.
fn built_with(options: &[&str], script: &str) -> String {
    let home = Home::empty();
    let built = home.thawbox(&[&["build", "tried", "--runtime", "none"], options].concat());
    let notes = built.status(0).stderr();
    assert!(!notes.contains("not start") && !notes.contains("not work"), "{notes}");
    home.run(&["-T", "tried", "bash", "-euo", "pipefail", "-c", script]).stdout()
}

#[test]
fn the_default_template_has_an_agents_tools() {
    let script = r#"set -euo pipefail; ps -o comm= -p $$; echo paged | less; tput -T xterm cols
        echo a >f; echo b >g; diff -u f g | patch -s f || true; cat f
        python3 -m zipfile -c z.zip g; rm g; unzip -q z.zip; curl -s file://$PWD/g
        printf 'all:\n\t@echo made\n' | make -f -
        git init -q; git add f; git -c user.name=n -c user.email=e@x commit -qm first; git log --format=%s
        mkdir one-1.dist-info; touch one-1.dist-info/RECORD; echo 'print("installed")' >one.py
        printf 'Metadata-Version: 2.1\nName: one\nVersion: 1\n' >one-1.dist-info/METADATA
        printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\n' >one-1.dist-info/WHEEL
        python3 -m zipfile -c one-1-py3-none-any.whl one.py one-1.dist-info
        pip install -q --no-index one-*.whl 2>&1; cd /; python3 -c 'import one'"#;
    assert_eq!(bash(script).stdout(), "bash\npaged\n80\nb\nb\nmade\nfirst\ninstalled\n");
}

const ACCOUNTS: &str = r#"su user -c 'sudo id -un'
    adduser --quiet --disabled-password --gecos '' ann 2>&1; echo ann:right | chpasswd
    su ann -c 'echo right | sudo -S true' 2>/dev/null || echo 'not listed'
    adduser --quiet ann sudo
    su ann -c 'echo wrong | sudo -S true' 2>/dev/null || echo refused
    su - ann -c 'pwd; echo right | sudo -S id -un' 2>/dev/null"#;
const ACCOUNTS_SAY: &str = "root\nnot listed\nrefused\n/home/ann\nroot\n";

#[test]
fn the_default_template_has_users_who_can_become_root() {
    assert_eq!(bash(ACCOUNTS).stdout(), ACCOUNTS_SAY);
}

#[test]
fn packages_for_accounts_and_for_packages_work() {
    let options = ["sudo", "adduser", "util-linux", "apt"].map(|name| ["--with-package", name]);
    let script = format!(
        r#"{ACCOUNTS}; runuser -u ann -- id -un
        mkdir -p p/DEBIAN p/usr/bin /repository; cp /bin/echo p/usr/bin/greet
        printf 'Package: greet\nVersion: 1\nArchitecture: amd64\nDepends: libc6, sudo\n' >p/DEBIAN/control
        printf 'Maintainer: Thawbox\nDescription: greets\n' >>p/DEBIAN/control
        printf '#!/bin/sh -e\nldconfig; adduser --system --ingroup adm greeter\n' >p/DEBIAN/postinst
        chmod +x p/DEBIAN/postinst; dpkg-deb --build p /repository/greet.deb >&2
        apt-get check >&2; apt-get install --yes /repository/greet.deb >&2; greet hello
        dpkg -S /usr/bin/sudo; apt-get purge --yes greet >&2; test ! -e /usr/bin/greet"#
    );
    let expected = format!("{ACCOUNTS_SAY}ann\nhello\nsudo: /usr/bin/sudo\n");
    assert_eq!(built_with(options.as_flattened(), &script), expected);
}

#[test]
fn java_and_npm_come_whole() {
    if Command::new("javac").arg("-version").output().is_err() {
        return report_skipped("all", "this host has no javac");
    }
    let script =
        "echo 'class A { public static void main(String[] a) { System.out.println(7); } }' >A.java
        javac A.java; jar cfe a.jar A A.class; java -jar a.jar
        npm init --yes >/dev/null; npx --offline -c 'node -p 8'";
    assert_eq!(built_with(&["--with", "java", "--with", "npm"], script), "7\n8\n");
}

#[test]
fn cargo_is_a_toolchain_that_every_user_can_run() {
    let script = "su user -c 'cargo new -q ~/app && cd ~/app && cargo run -q'";
    assert_eq!(built_with(&["--with", "cargo"], script), "Hello, world!\n");
}

#[test]
fn a_program_that_does_not_start_fails_the_build() {
    let (home, folder) = (Home::with_default(), TempDir::new().unwrap());
    prepare(
        &folder,
        r#"printf '#!/bin/sh\nexec no-such-helper\n' >launcher
        printf '#!/bin/sh\nexec python3 -c "import absent"\n' >importer
        printf '#!/bin/sh\necho no licence >&2; exit 3\n' >moody
        printf '#!/bin/sh\necho "usage: picky FILE"; touch /tried; exit 2\n' >picky
        chmod +x *"#,
    );
    let build = |options: &[&str]| {
        let start = ["build", "tried", "--from", "template:default", "--runtime", "none", "--with"];
        home.thawbox_in(&folder, &[&start, options].concat())
    };
    build(&["./launcher"]).ends_with_complaint(125, "no-such-helper");
    build(&["./importer"]).ends_with_complaint(125, "No module named 'absent'");
    assert_eq!(home.thawbox(&["ls", "-q"]).stdout(), "default\n");

    let mend = "ln -s /bin/true /usr/bin/no-such-helper";
    let notes = build(&["./moody", "--with", "./picky", "--with", "./launcher", "--run", mend]);
    let notes = notes.status(0).stderr();
    let doubts = Vec::from_iter(notes.lines().filter(|line| line.contains("may not work")));
    assert!(matches!(doubts[..], [one] if one.contains("moody") && one.contains("no licence")));
    home.run(&["-T", "tried", "test", "!", "-e", "/tried"]).stdout();
}
