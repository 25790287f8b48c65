//! An image's name in a registry: `[REGISTRY/]REPOSITORY[:TAG][@DIGEST]`, by Docker's rules.

use std::fmt;
use std::str::FromStr;

use crate::digest::Digest;

const DOCKER_HUB: &str = "docker.io";

/// It has a tag, a digest, or both.
#[derive(Clone, PartialEq)]
pub struct Reference {
    pub registry: String,
    pub repository: String,
    pub tag: Option<String>,
    pub digest: Option<Digest>,
}

impl Reference {
    /// The registry's host, without its port.
    pub fn host(&self) -> &str {
        self.registry.split(':').next().unwrap_or_default()
    }

    /// The host and port that serve the registry's API.
    pub fn authority(&self) -> &str {
        if self.registry == DOCKER_HUB { "index.docker.io" } else { &self.registry }
    }
}

impl FromStr for Reference {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, digest) = match text.split_once('@') {
            Some((name, digest)) => (name, Some(digest.parse()?)),
            None => (text, None),
        };
        let (name, tag) = match name.rsplit_once(':') {
            Some((name, tag)) if !tag.contains('/') => (name, Some(tag)),
            _ => (name, digest.is_none().then_some("latest")),
        };
        let (registry, path) = match name.split_once('/') {
            Some(("index.docker.io", path)) => (DOCKER_HUB, path),
            Some((host, path)) if host.contains(['.', ':']) || host == "localhost" => (host, path),
            _ => (DOCKER_HUB, name),
        };
        let (host, port) = registry.split_once(':').unwrap_or((registry, "0"));
        if !is_word(host) || port.parse::<u16>().is_err() {
            return Err("its registry is not HOST[:PORT]");
        } else if path.len() > 255 || !path.split('/').all(is_component) {
            return Err("a name is up to 255 lowercase letters, digits and separators");
        } else if tag.is_some_and(|tag| tag.len() > 128 || !is_word(tag)) {
            return Err("a tag is up to 128 letters, digits and separators");
        }
        let owner = if registry == DOCKER_HUB && !path.contains('/') { "library/" } else { "" };
        let (repository, tag) = (format!("{owner}{path}"), tag.map(String::from));
        Ok(Self { registry: registry.into(), repository, tag, digest })
    }
}

fn is_word(text: &str) -> bool {
    let is_letter = |it: char| it.is_ascii_alphanumeric() || it == '_';
    text.starts_with(is_letter) && text.chars().all(|it| is_letter(it) || it == '.' || it == '-')
}

fn is_component(text: &str) -> bool {
    let is_letter = |it: char| it.is_ascii_lowercase() || it.is_ascii_digit();
    let is_separator = |it: &str| matches!(it, "." | "_" | "__") || it.bytes().all(|it| it == b'-');
    text.starts_with(is_letter)
        && text.ends_with(is_letter)
        && text.split(is_letter).all(is_separator)
}

impl fmt::Display for Reference {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}/{}", self.registry, self.repository)?;
        self.tag.iter().try_for_each(|tag| write!(out, ":{tag}"))?;
        self.digest.iter().try_for_each(|digest| write!(out, "@{digest}"))
    }
}

/// The names of stored templates hold a hash of this text, so it must not change.
impl fmt::Debug for Reference {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (Self { registry, repository, tag, .. }, digest) =
            (self, self.digest.as_ref().map(Digest::to_string));
        write!(
            out,
            "Reference {{ registry: {registry:?}, mirror_registry: None, \
             repository: {repository:?}, tag: {tag:?}, digest: {digest:?} }}"
        )
    }
}
