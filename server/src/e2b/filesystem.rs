//! `filesystem.Filesystem`: names in a guest. As at E2B, the user decides where a relative path
//! starts and who owns what is made, and not what is allowed.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use serde::Deserialize;
use serde_json::{Value, json};
use thawbox::{Entry, EntryKind, Session};

use super::connect::timestamp;
use super::extract::AsUser;
use crate::failure::{Failure, Result};
use crate::guest::{Account, Accounts};
use crate::request::{Json, Reply};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Names {
    #[serde(alias = "source")]
    path: String,
    destination: String,
    depth: u32,
}

pub async fn stat(user: AsUser, Json(names): Json<Names>) -> Reply {
    with_path(user, &names.path, |view, path, _, accounts| about(view, path, accounts)).await
}

pub async fn make_folder(user: AsUser, Json(names): Json<Names>) -> Reply {
    with_path(user, &names.path, |view, path, user, accounts| {
        if !view.create_dir_all(path, user.ids())? {
            return Err(Failure::conflict(format!("{} exists already", path.display())));
        }
        about(view, path, accounts)
    })
    .await
}

pub async fn rename(user: AsUser, Json(names): Json<Names>) -> Reply {
    with_path(user, &names.path, move |view, from, user, accounts| {
        let to = user.resolve(&names.destination);
        view.stat(from, false)?;
        view.create_dir_all(to.parent().unwrap_or(&to), user.ids())?;
        view.rename(from, &to)?;
        about(view, &to, accounts)
    })
    .await
}

pub async fn list(user: AsUser, Json(names): Json<Names>) -> Reply {
    with_path(user, &names.path, move |view, folder, _, accounts| {
        let mut entries = list_folder(view, folder, names.depth.max(1))?;
        entries.sort_by(|a, b| Path::cmp(below(a), below(b)));
        let describe = |entry: &Entry| describe(view, &folder.join(below(entry)), entry, accounts);
        Ok(json!({"entries": Vec::from_iter(entries.iter().map(describe))}))
    })
    .await
}

/// What is missing counts as removed.
pub async fn remove(user: AsUser, Json(names): Json<Names>) -> Reply {
    if names.path.is_empty() {
        return Err(Failure::invalid("the path to remove is empty"));
    }
    with_path(user, &names.path, |view, path, _, _| {
        if view.try_stat(path, false)?.is_some() {
            view.remove(path)?;
        }
        Ok(json!({}))
    })
    .await
}

pub fn list_folder(view: &mut Session, folder: &Path, depth: u32) -> Result<Vec<Entry>> {
    match view.stat(folder, true)?.kind {
        EntryKind::Folder => Ok(view.list(folder, depth)?),
        _ => Err(Failure::invalid(format!("{} is not a folder", folder.display()))),
    }
}

async fn with_path(
    AsUser(guest, user): AsUser,
    path: &str,
    work: impl FnOnce(&mut Session, &Path, &Account, &Accounts) -> Result<Value> + Send + 'static,
) -> Reply {
    let (path, accounts) = (user.resolve(path), guest.accounts().await?);
    guest.call(move |_, view| work(view, &path, &user, &accounts)).await.map(axum::Json)
}

fn below(entry: &Entry) -> &Path {
    OsStr::from_bytes(&entry.path).as_ref()
}

fn about(view: &mut Session, path: &Path, accounts: &Accounts) -> Result<Value> {
    let entry = view.try_stat(path, false)?.ok_or_else(|| Failure::missing(path))?;
    Ok(json!({"entry": describe(view, path, &entry, accounts)}))
}

/// A link has the type of what it leads to.
fn describe(view: &mut Session, path: &Path, entry: &Entry, accounts: &Accounts) -> Value {
    let (letter, size, target) = match &entry.kind {
        EntryKind::Folder => ('d', 0, None),
        EntryKind::File { size } => ('-', *size, None),
        EntryKind::Symlink { target } => {
            ('L', target.len() as u64, Some(String::from_utf8_lossy(target)))
        }
        _ => ('p', 0, None),
    };
    let behind = target.as_ref().map(|_| view.stat(path, true).ok());
    let kind = match behind.as_ref().map_or(Some(entry), Option::as_ref).map(|it| &it.kind) {
        Some(EntryKind::Folder) => "FILE_TYPE_DIRECTORY",
        _ => "FILE_TYPE_FILE",
    };
    let bit = |(index, letter): (usize, char)| {
        if entry.mode & (0o400 >> index) != 0 { letter } else { '-' }
    };
    let permissions =
        String::from_iter([letter].into_iter().chain("rwxrwxrwx".char_indices().map(bit)));
    let modified = SystemTime::UNIX_EPOCH + Duration::from_nanos(entry.modified.max(0) as u64);
    json!({
        "name": path.file_name().unwrap_or(path.as_os_str()).to_string_lossy(),
        "path": path.to_string_lossy(),
        "type": kind,
        "size": size.to_string(),
        "mode": entry.mode & 0o777,
        "permissions": permissions,
        "owner": accounts.user_name(entry.uid),
        "group": accounts.group_name(entry.gid),
        "modifiedTime": timestamp(modified),
        "symlinkTarget": target,
    })
}
