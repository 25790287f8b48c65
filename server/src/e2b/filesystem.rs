//! `filesystem.Filesystem`: names in a guest. As at E2B, the user decides where a relative path
//! starts and who owns what is made, and not what is allowed.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::Deserialize;
use serde_json::{Value, json};
use thawbox::{Entry, EntryKind, Session};

use super::entries::Describer;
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
        check_folder(view, folder)?;
        let mut entries = view.list_with_attributes(folder, names.depth.max(1))?;
        entries.sort_by(|(a, _), (b, _)| Path::cmp(below(a), below(b)));
        let mut describer = Describer::new(view, accounts);
        let described = entries.iter().map(|(entry, attributes)| {
            describer.describe(&folder.join(below(entry)), entry, attributes)
        });
        Ok(json!({"entries": Vec::from_iter(described)}))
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

pub fn check_folder(view: &mut Session, folder: &Path) -> Result<()> {
    match view.stat(folder, true)?.kind {
        EntryKind::Folder => Ok(()),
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
    Ok(json!({"entry": Describer::new(view, accounts).at(path)?}))
}
