//! The guest's users and groups, as its own files list them.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::http::StatusCode;
use thawbox::{Error, Session, Transfer};

use super::Guest;
use crate::failure::{Failure, Result};
use crate::lock;

/// The most that is read of each list.
const MAX_LIST: u64 = 1 << 20;

/// Whom E2B's clients expect to be.
const USUAL: &str = "user";

#[derive(Clone, Debug, PartialEq)]
pub struct Account {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub home: PathBuf,
}

pub struct Accounts {
    users: Vec<Account>,
    groups: Vec<(u32, String)>,
}

impl Account {
    pub fn ids(&self) -> (u32, u32) {
        (self.uid, self.gid)
    }

    /// A relative path starts at the home folder, as `~` does.
    pub fn resolve(&self, path: &str) -> PathBuf {
        let path = Path::new(path);
        PathBuf::from_iter(self.home.join(path.strip_prefix("~").unwrap_or(path)).components())
    }
}

impl Accounts {
    fn parse(users: &str, groups: &str) -> Self {
        let user = |line: &str| match Vec::from_iter(line.split(':'))[..] {
            [name, _, uid, gid, _, home, ..] => {
                let (uid, gid) = (uid.parse().ok()?, gid.parse().ok()?);
                Some(Account { name: name.into(), uid, gid, home: Path::new("/").join(home) })
            }
            _ => None,
        };
        let group = |line: &str| {
            let mut fields = line.split(':');
            let name = fields.next()?.to_owned();
            Some((fields.nth(1)?.parse().ok()?, name))
        };
        let users = users.lines().filter_map(user).collect();
        Self { users, groups: groups.lines().filter_map(group).collect() }
    }

    pub fn user_name(&self, uid: u32) -> String {
        self.by_id(uid).map_or_else(|| uid.to_string(), |user| user.name.clone())
    }

    pub fn group_name(&self, gid: u32) -> String {
        let group = self.groups.iter().find(|(id, _)| *id == gid);
        group.map_or_else(|| gid.to_string(), |(_, name)| name.clone())
    }

    pub fn by_id(&self, uid: u32) -> Option<&Account> {
        self.users.iter().find(|user| user.uid == uid)
    }

    fn by_name(&self, name: &str) -> Option<&Account> {
        self.users.iter().find(|user| user.name == name)
    }
}

impl Guest {
    /// The lists as they were last read.
    pub async fn accounts(self: &Arc<Self>) -> Result<Arc<Accounts>> {
        let known = lock(&self.accounts).clone();
        match known {
            Some(accounts) => Ok(accounts),
            None => self.call(Self::read_accounts).await,
        }
    }

    /// The user of this name. With none: the template's unless that is root, else `user`, else root.
    pub async fn account(self: &Arc<Self>, name: Option<&str>) -> Result<Account> {
        let accounts = self.accounts().await?;
        let Some(name) = name.filter(|name| !name.is_empty()) else {
            let usual = accounts
                .by_name(USUAL)
                .filter(|_| self.settings.uid == 0 && !self.settings.commands_keep_user);
            return Ok(usual.cloned().unwrap_or_else(|| self.own_account(&accounts)));
        };
        if let Some(account) = accounts.by_name(name) {
            return Ok(account.clone());
        }
        // It may have been added since.
        let accounts = self.call(Self::read_accounts).await?;
        accounts.by_name(name).cloned().ok_or_else(|| {
            Failure::new(StatusCode::UNAUTHORIZED, format!("the sandbox has no user {name:?}"))
        })
    }

    /// The template's user, whom an image need not list.
    fn own_account(&self, accounts: &Accounts) -> Account {
        let (uid, gid) = (self.settings.uid, self.settings.gid);
        let home = accounts.by_id(uid).map_or(Path::new(&self.settings.workdir), |it| &it.home);
        Account { name: accounts.user_name(uid), uid, gid, home: home.into() }
    }

    fn read_accounts(&self, view: &mut Session) -> Result<Arc<Accounts>> {
        let mut list = |path| {
            let mut bytes = Vec::new();
            let take = |_, list: &mut dyn Read| list.take(MAX_LIST).read_to_end(&mut bytes);
            match view.read_with(path, Transfer::default(), take) {
                Ok(_) | Err(Error::GuestFile { .. }) => {
                    Ok(String::from_utf8_lossy(&bytes).into_owned())
                }
                Err(error) => Err(error),
            }
        };
        let accounts = Arc::new(Accounts::parse(&list("/etc/passwd")?, &list("/etc/group")?));
        *lock(&self.accounts) = Some(accounts.clone());
        Ok(accounts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_that_make_no_sense_are_skipped() {
        let accounts =
            Accounts::parse("junk\nb:x:no:1::/:\na:x:7:8::/home/a:/bin/sh\n", ":\ng:x:8:");
        assert_eq!([accounts.user_name(7), accounts.user_name(1)], ["a", "1"]);
        assert_eq!(accounts.group_name(8), "g");
        let user = accounts.by_name("a").unwrap();
        for (path, whole) in
            [("", "/home/a"), ("~/x/", "/home/a/x"), ("~x", "/home/a/~x"), ("/x", "/x")]
        {
            assert_eq!(user.resolve(path).to_str(), Some(whole));
        }
    }
}
