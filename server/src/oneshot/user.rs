//! The user that a run in a lasting sandbox asks for.

use std::sync::Arc;

use axum::http::StatusCode;
use thawbox_jobs::Request;

use crate::failure::{Failure, Result};
use crate::guest::{Account, Guest};

/// Gives `request` the variables of its user, unless it sets them itself, and returns the ids.
pub async fn take_on(guest: &Arc<Guest>, request: &mut Request) -> Result<Option<(u32, u32)>> {
    let Some(user) = &request.user else { return Ok(None) };
    let Account { name, uid, gid, home } = find(guest, user).await?;
    let home = home.to_string_lossy().into_owned();
    for (variable, value) in [("HOME", &home), ("USER", &name), ("LOGNAME", &name)] {
        request.job.env.entry(variable.into()).or_insert_with(|| value.into());
    }
    Ok(Some((uid, gid)))
}

async fn find(guest: &Arc<Guest>, user: &str) -> Result<Account> {
    let (name, group) = user.split_once(':').map_or((user, None), |(name, it)| (name, Some(it)));
    let gid = group.map(str::parse::<u32>).transpose().ok().filter(|_| !name.is_empty());
    let gid = gid.ok_or_else(|| {
        Failure::invalid(format!("{user:?} cannot name a user; write NAME, UID or UID:GID"))
    })?;
    let account = match name.parse() {
        // A number needs no account. Its group is then not root's, which owns so much.
        Ok(uid) => guest.accounts().await?.by_id(uid).cloned().unwrap_or_else(|| Account {
            name: name.into(),
            uid,
            gid: uid,
            home: "/".into(),
        }),
        // E2B's status for an unknown user would send this client to look for its key.
        Err(_) => guest.account(Some(name)).await.map_err(|failure| match failure.status {
            StatusCode::UNAUTHORIZED => Failure::invalid(failure.message),
            _ => failure,
        })?,
    };
    Ok(Account { gid: gid.unwrap_or(account.gid), ..account })
}
