//! What an image's configuration means for a template, and what a container runtime would add.

use thawbox::Settings;
use thawbox::image::{Kind, Node, Tree};

use crate::oci::Config;
use crate::{Error, Result};

const MAX_ACCOUNTS: usize = 8 << 20;
const MAX_PROFILE: usize = 64 << 10;
const PATH_SCRIPT: &str = "/etc/profile.d/00-thawbox-path.sh";
const HOSTS: &str = "127.0.0.1\tlocalhost thawbox\n::1\tlocalhost ip6-localhost ip6-loopback\n";

/// The settings for an image with these files. A bare root file system has no configuration.
pub fn settings_of(tree: &Tree, config: Option<&Config>) -> Result<Settings> {
    check_programs(tree)?;
    let mut settings = Settings::default();
    if let Some(config) = config {
        // Not every image has the locale.
        settings.env.remove("LANG");
        if let Some(user) = config.user.as_deref().filter(|user| !user.is_empty()) {
            let Account { uid, gid, home } = Account::find(tree, user)?;
            (settings.uid, settings.gid) = (uid, gid);
            settings.env.insert("HOME".into(), home);
        }
        settings.env.extend(config.variables());
        if let Some(folder) = config.working_dir.as_deref().filter(|it| !it.is_empty()) {
            settings.workdir = format!("/{}", folder.trim_start_matches('/'));
        }
        let words = config.entrypoint.iter().chain(&config.cmd).flatten();
        // An entry point of one empty word is how an image clears its base's.
        settings.command = words.skip_while(|word| word.is_empty()).cloned().collect();
    }
    let has_bash = ["/bin/bash", "/usr/bin/bash"].iter().any(|it| tree.follow(it).is_some());
    if settings.command.is_empty() && !has_bash {
        settings.command = vec!["/bin/sh".into()];
    }
    Ok(settings)
}

/// Adds the little that programs take for granted, where the image has left it to the runtime.
pub fn add_runtime_files(tree: &mut Tree, settings: &Settings) {
    // An image with a file in place of a folder goes without.
    let is_blank = |node: &Node| node.content().is_some_and(|content| content.is_empty());
    if tree.get("/etc/hosts").is_none_or(is_blank) {
        let _ = tree.insert("/etc/hosts", Node::file(HOSTS));
    }
    for folder in ["/tmp", &settings.workdir] {
        if tree.get(folder).is_none() {
            let _ = tree.insert(folder, Node::new(Kind::Folder, 0o1777));
        }
    }
    keep_path(tree, settings.env.get("PATH").map(String::as_str));
}

/// Has login shells, in which E2B's clients run their commands, keep an image's own `path` where its
/// profile would set another, as Debian's and Alpine's do.
pub fn keep_path(tree: &mut Tree, path: Option<&str>) {
    let profile = tree.follow("/etc/profile").and_then(Node::content);
    let profile = profile.and_then(|it| it.read(MAX_PROFILE).ok()).unwrap_or_default();
    let is_lost = String::from_utf8_lossy(&profile).contains("PATH=");
    match path.filter(|&path| is_lost && path != Settings::default().env["PATH"]) {
        Some(path) => _ = tree.insert(PATH_SCRIPT, Node::file(export_path(path).as_str())),
        // Its base may have had one.
        None => _ = tree.remove(PATH_SCRIPT),
    }
}

/// A line for a shell.
pub fn export_path(path: &str) -> String {
    format!("export PATH='{}'\n", path.replace('\'', r"'\''"))
}

/// A root without a configuration tells its architecture only by its programs.
fn check_programs(tree: &Tree) -> Result<()> {
    let Some(shell) = tree.follow("/bin/sh").and_then(Node::content) else { return Ok(()) };
    let name = match shell.read(20)?[..] {
        [0x7f, b'E', b'L', b'F', .., low, high] => match u16::from_le_bytes([low, high]) {
            62 => return Ok(()),
            3 => "linux/386",
            40 => "linux/arm",
            183 => "linux/arm64",
            243 => "linux/riscv64",
            _ => "another CPU",
        },
        _ => return Ok(()),
    };
    Err(Error::Platform(name.into()))
}

/// A user of an image's, as its own files list them.
#[derive(Clone, Debug)]
pub struct Account {
    /// The user.
    pub uid: u32,
    /// The group.
    pub gid: u32,
    /// The home folder.
    pub home: String,
}

impl Account {
    /// That of `USER[:GROUP]`, each given by name or by number. No user at all is root.
    pub fn find(tree: &Tree, text: &str) -> Result<Self> {
        let (user, group) = text.split_once(':').unwrap_or((text, ""));
        let user = if user.is_empty() { "0" } else { user };
        let unknown = || Error::UnknownUser(text.into());
        let id = |name: &str, entry: Option<&[String]>| match entry {
            Some(fields) => fields[2].parse().ok(),
            None if name == "root" => Some(0),
            None => name.parse().ok(),
        };
        let entry = find(tree, "/etc/passwd", user)?;
        let field = |index: usize| entry.as_ref()?.get(index).filter(|it| !it.is_empty());
        let uid = id(user, entry.as_deref()).ok_or_else(unknown)?;
        let gid = match group {
            "" => field(3).and_then(|gid| gid.parse().ok()).unwrap_or(0),
            _ => id(group, find(tree, "/etc/group", group)?.as_deref()).ok_or_else(unknown)?,
        };
        Ok(Self { uid, gid, home: field(5).map_or("/", String::as_str).into() })
    }
}

/// The fields of the line with this number, or else this name.
fn find(tree: &Tree, path: &str, wanted: &str) -> Result<Option<Vec<String>>> {
    let Some(content) = tree.follow(path).and_then(Node::content) else { return Ok(None) };
    let column = if wanted.parse::<u32>().is_ok() { 2 } else { 0 };
    let text = String::from_utf8_lossy(&content.read(MAX_ACCOUNTS)?).into_owned();
    let mut lines = text.lines().map(|line| Vec::from_iter(line.split(':').map(String::from)));
    Ok(lines.find(|fields| fields.len() > 2 && fields[column] == wanted))
}
