//! Pulling: from Debian's registry, and from one that misbehaves.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::small::{WHO, image};
use crate::support::{Daemon, Home, finish, free_address, prepare};

pub struct Registry {
    pub address: String,
    _daemon: Daemon,
    _folder: TempDir,
}

impl Registry {
    /// With a `login`, it admits only that user and password.
    pub fn start(login: Option<(&str, &str)>) -> Self {
        let (folder, address) = (TempDir::new().unwrap(), free_address());
        let mut config = format!(
            "version: 0.1\nhttp: {{addr: '{address}'}}\n\
             storage: {{filesystem: {{rootdirectory: data}}}}\n"
        );
        if let Some((user, password)) = login {
            prepare(&folder, &format!("htpasswd -Bbc users {user} {password}"));
            config += "auth: {htpasswd: {realm: test, path: users}}\n";
        }
        fs::write(folder.path().join("config.yml"), config).unwrap();
        let mut command = Command::new("docker-registry");
        let _daemon =
            Daemon::start(command.args(["serve", "config.yml"]).current_dir(&folder), &address);
        Self { address, _daemon, _folder: folder }
    }
}

/// `thawbox`, with the `config.json` and the helpers in `folder`.
fn thawbox(home: &Home, folder: &Path, arguments: &[&str]) -> crate::support::Finished {
    let path = format!("{}:/usr/bin:/bin", folder.display());
    finish(home.command(arguments).env("DOCKER_CONFIG", folder).env("PATH", path))
}

fn log_in(folder: &Path, address: &str, pair: &str) {
    let entry = format!(r#"\"{address}\": {{\"auth\": \"$(printf {pair} | base64)\"}}"#);
    prepare(folder, &format!(r#"echo "{{\"auths\": {{{entry}}}}}" >config.json"#));
}

pub fn wants_credentials() {
    let (home, folder, registry) = (Home::empty(), image(), Registry::start(Some(("me", "word"))));
    let (folder, source) = (folder.path(), format!("docker://{}/app", registry.address));
    let push = format!(
        "skopeo --insecure-policy copy -q --dest-tls-verify=false --dest-creds me:word \
         --format v2s2 oci:layout:v1 {source}"
    );
    prepare(folder, &push);
    let run = |options: &[&str]| {
        thawbox(&home, folder, &[&["run", "--image", &source], options].concat())
    };

    run(&[]).ends_with_complaint(125, "refuses a pull without credentials");
    log_in(folder, &registry.address, "me:wrong");
    run(&[]).ends_with_complaint(125, "refuses the credentials of \"me\"");
    log_in(folder, &registry.address, "me:word");
    let missing = ["build", "it", "--from", &format!("{source}:v9")];
    thawbox(&home, folder, &missing).complains(125, &["has no image", "app:v9"]);
    assert_eq!(home.thawbox(&["ls", "-q"]).stdout(), "");
    assert_eq!(run(&[]).stdout(), WHO);

    let helper = r#"
        echo '{"credsStore": "test"}' >config.json
        printf '#!/bin/sh\necho %s\n' "'"'{"Username": "me", "Secret": "word"}'"'" >docker-credential-test
        chmod +x docker-credential-test
        umoci config --image layout:v1 --config.cmd You"#;
    prepare(folder, &format!("{helper}\n{push}"));
    assert_eq!(run(&[]).stdout(), WHO);
    assert_eq!(run(&["--pull", "always"]).stdout(), WHO.replace('I', "You"));
    drop(registry);
    assert_eq!(run(&[]).stdout(), WHO.replace('I', "You"));
}

fn start(script: &str, folder: &Path, address: &str) -> Daemon {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/images").join(script);
    Daemon::start(Command::new("python3").arg(script).arg(address).current_dir(folder), address)
}

pub fn exchanges_a_refresh_token() {
    let (home, folder, address) = (Home::empty(), image(), free_address());
    let (folder, source) = (folder.path(), format!("docker://{address}/app"));
    let _daemon = start("flaky_registry.py", folder, &address);
    let build = || thawbox(&home, folder, &["build", "it", "--from", &source]);
    let write = |name, text: &str| fs::write(folder.join(name), text).unwrap();
    let filed = |token| format!(r#"{{"auths": {{"{address}": {{"identitytoken": "{token}"}}}}}}"#);

    write("config.json", &filed("revoked"));
    build().complains(125, &["refuses the token", "docker login"]);
    write("config.json", &filed("a+b/c="));
    build().stdout();

    write("config.json", r#"{"credsStore": "test"}"#);
    let helper = r#"printf '#!/bin/sh\ncat "$DOCKER_CONFIG/answer"\n' >docker-credential-test"#;
    prepare(folder, &format!("{helper}; chmod +x docker-credential-test"));
    write("answer", r#"{"Username": "<token>", "Secret": "a+b/c="}"#);
    write("outages", "429 503 500");
    build().stdout();
    assert_eq!(home.run(&["-T", "it"]).stdout(), WHO);
    write("outages", "503 503 503 429");
    build().complains(125, &["its token server answers with status 429"]);
}

pub fn flaky_with_tokens() {
    let (home, folder, address) = (Home::empty(), image(), free_address());
    let _daemon = start("flaky_registry.py", folder.path(), &address);
    let source = format!("docker://{address}/app");
    let build = || thawbox(&home, folder.path(), &["build", "it", "--from", &source]);
    let downloads = || fs::read_to_string(folder.path().join("downloads")).unwrap();

    log_in(folder.path(), &address, "me:wrong");
    build().complains(125, &["refuses the credentials"]);
    log_in(folder.path(), &address, "me:word");
    fs::write(folder.path().join("outages"), "429 502").unwrap();
    build().stdout();
    assert_eq!(home.run(&["-T", "it"]).stdout(), WHO);
    assert_eq!(downloads(), "busy\nfrom 0\nfrom 100000\n");

    build().stdout();
    assert_eq!(downloads().lines().count(), 3, "the layer is cached");
    prepare(home.path.join("downloads"), "for layer in sha256-*; do echo junk >>$layer; done");
    build().stdout();
    assert_eq!(downloads().lines().count(), 4, "a damaged one is fetched again");

    home.thawbox(&["gc"]).stdout();
    let layer = "layout/blobs/sha256/$(ls -S layout/blobs/sha256 | head -n 1)";
    prepare(&folder, &format!("printf junk | dd of={layer} conv=notrunc status=none"));
    build().complains(125, &["the layer sha256:", "wrong digest"]);
    assert_eq!(prepare(&home.path, "ls -A downloads"), "");
    assert_eq!(home.run(&["-T", "it"]).stdout(), WHO);
}

pub fn shows_a_password_only_to_a_registry_that_asks() {
    for asks in [false, true] {
        let (home, folder, address) = (Home::empty(), image(), free_address());
        let (folder, source) = (folder.path(), format!("docker://{address}/app"));
        let _daemon = start("redirecting_registry.py", folder, &address);
        prepare(folder, if asks { "touch shown asks" } else { "touch shown" });
        log_in(folder, &address, "me:word");
        thawbox(&home, folder, &["build", "it", "--from", &source]).stdout();
        assert_eq!(prepare(folder, "sort -u shown"), if asks { "registry\n" } else { "" });
    }
}
