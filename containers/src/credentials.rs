//! The credentials that `docker login` has left for a registry.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, fs};

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use serde::Deserialize;
use thawbox::printable;

use crate::{Error, Result};

/// The name under which Docker files its own registry.
const DOCKER_HUB: &str = "https://index.docker.io/v1/";
/// The user's name by which a helper says that the secret is no password.
const TOKEN_USER: &str = "<token>";

#[derive(Clone, Debug, PartialEq)]
pub enum Credentials {
    None,
    Password {
        user: String,
        password: String,
    },
    /// For the token server, which exchanges it.
    RefreshToken(String),
    /// For the registry itself.
    Token(String),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Config {
    auths: Option<BTreeMap<String, Entry>>,
    cred_helpers: Option<BTreeMap<String, String>>,
    creds_store: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    auth: String,
    #[serde(alias = "Username")]
    username: String,
    #[serde(alias = "Secret")]
    password: String,
    identitytoken: String,
    registrytoken: String,
}

/// From `config.json` in `$DOCKER_CONFIG` or `~/.docker`, or from the helper that it names.
pub fn find(registry: &str) -> Result<Credentials> {
    let folder = env::var_os("DOCKER_CONFIG").filter(|it| !it.is_empty()).map(PathBuf::from);
    let Some(folder) = folder.or_else(|| Some(env::home_dir()?.join(".docker"))) else {
        return Ok(Credentials::None);
    };
    let path = folder.join("config.json");
    let unusable = |reason| Error::Credentials { place: path.display().to_string(), reason };
    match fs::read(&path) {
        Ok(bytes) => in_config(&bytes, registry).map_err(unusable),
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(Credentials::None),
        Err(cause) => Err(unusable(cause.to_string())),
    }
}

pub fn in_config(bytes: &[u8], registry: &str) -> Result<Credentials, String> {
    let (text, _, false) = encoding_rs::UTF_8.decode(bytes) else {
        return Err("it is not UTF-8; save the file as UTF-8".into());
    };
    if text.trim().is_empty() {
        return Ok(Credentials::None);
    }
    // The parser's own message could quote a password.
    let config: Config = serde_json::from_str(&text).map_err(|cause| {
        format!("it is malformed at line {}, column {}", cause.line(), cause.column())
    })?;
    let is_ours = |key: &String| host(key) == host(registry);
    let helper = config.cred_helpers.into_iter().flatten().find(|(key, _)| is_ours(key));
    let helper = helper.map(|(_, name)| name).or(config.creds_store).filter(|it| !it.is_empty());
    let filed = config.auths.into_iter().flatten().find(|(key, _)| is_ours(key));
    let helped = helper.map(|name| ask(&name, registry)).transpose()?.flatten();
    helped.or(filed.map(|(_, entry)| entry)).unwrap_or_default().into_credentials()
}

/// A key may be a URL.
fn host(key: &str) -> String {
    let key = key.split_once("://").map_or(key, |(_, rest)| rest);
    match key.split('/').next().unwrap_or(key) {
        "index.docker.io" | "registry-1.docker.io" => "docker.io".into(),
        host => host.to_ascii_lowercase(),
    }
}

/// A helper that is not installed has nothing: the file may have come from another machine.
fn ask(helper: &str, registry: &str) -> Result<Option<Entry>, String> {
    let program = format!("docker-credential-{helper}");
    let mut command = Command::new(&program);
    command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let output = command.spawn().and_then(|mut child| {
        let server = if host(registry) == "docker.io" { DOCKER_HUB } else { registry };
        // One that does not read its question fails, or answers, all the same.
        let _ = child.stdin.take().map(|mut stdin| stdin.write_all(server.as_bytes()));
        child.wait_with_output()
    });
    match output {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(format!("cannot run {program}: {cause}")),
        Ok(output) if output.status.success() => serde_json::from_slice(&output.stdout)
            .map_err(|_| format!("the answer of {program} is malformed")),
        Ok(output) => match printable([output.stdout, output.stderr].concat()) {
            said if said.contains("credentials not found") => Ok(None),
            said => Err(format!("{program} failed: {}", said.trim())),
        },
    }
}

impl Entry {
    fn into_credentials(mut self) -> Result<Credentials, String> {
        if !self.auth.is_empty() {
            let pair = BASE64_STANDARD_NO_PAD.decode(self.auth.trim().trim_end_matches('='));
            let pair = pair.ok().and_then(|bytes| String::from_utf8(bytes).ok());
            let pair = pair.as_ref().and_then(|pair| pair.split_once(':'));
            let (user, password) = pair.ok_or("its `auth` is not USER:PASSWORD in base64")?;
            (self.username, self.password) = (user.into(), password.into());
        }
        Ok(match self {
            Self { registrytoken: token, .. } if !token.is_empty() => Credentials::Token(token),
            Self { identitytoken: token, .. } if !token.is_empty() => {
                Credentials::RefreshToken(token)
            }
            Self { username, password, .. } if username == TOKEN_USER => {
                Credentials::RefreshToken(password)
            }
            Self { username, .. } if username.is_empty() => Credentials::None,
            Self { username: user, password, .. } => Credentials::Password { user, password },
        })
    }
}
