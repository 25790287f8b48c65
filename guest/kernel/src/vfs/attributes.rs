//! Who may do what to an inode, and changing its mode, owner and times.

use super::Inode;
use crate::prelude::*;
use crate::process::{self, Credentials, IdKind};
use crate::time::Timespec;

impl Inode {
    /// Checks for the `R_OK`, `W_OK` and `X_OK` bits in `wanted`.
    #[inline]
    pub fn ensure_permitted(&self, credentials: &Credentials, wanted: u32) -> Result {
        // Anybody may search most folders, and only an access control list could say otherwise.
        let is_public = (wanted * 0o111) & !self.metadata().mode == 0;
        if is_public && self.extras_if_any().is_none() {
            return Ok(());
        }
        self.ensure_permitted_to(credentials, wanted)
    }

    fn ensure_permitted_to(&self, credentials: &Credentials, wanted: u32) -> Result {
        let metadata = self.metadata();
        let search = if self.is_directory() { X_OK } else { 0 };
        let overridden = || {
            if credentials.can_over(&metadata, CAP_DAC_OVERRIDE) {
                R_OK | W_OK | if metadata.mode & 0o111 != 0 { X_OK } else { search }
            } else if credentials.can_over(&metadata, CAP_DAC_READ_SEARCH) {
                R_OK | search
            } else {
                0
            }
        };
        let granted = if metadata.owner_for(credentials) == credentials.user.for_files {
            metadata.mode >> 6
        } else if let Some(acl) =
            self.acl(super::acl::ACCESS).filter(|_| metadata.mode & S_IRWXG != 0)
        {
            if acl.allows(credentials, wanted, metadata.mode, metadata.gid) { wanted } else { 0 }
        } else if credentials.is_in_group(metadata.gid) {
            metadata.mode >> 3
        } else {
            metadata.mode
        };
        ensure(wanted & !granted == 0 || wanted & !overridden() == 0, EACCES)
    }

    /// Whether the caller is the owner, or may act as any owner.
    pub fn is_owned_by(&self, credentials: &Credentials) -> bool {
        let owner = self.metadata().owner_for(credentials);
        owner == credentials.user.for_files
            || credentials.has(CAP_FOWNER)
                && credentials.namespace.inner_id(IdKind::User, owner).is_some()
    }

    pub fn set_mode(&self, credentials: &Credentials, mode: u32) -> Result {
        ensure(self.kind() != S_IFLNK, EOPNOTSUPP)?;
        ensure(self.is_owned_by(credentials), EPERM)?;
        let keeps_setgid = credentials.can_over(&self.metadata(), CAP_FSETID)
            || credentials.is_in_group(self.metadata().gid);
        let mode = mode & 0o7777 & !if keeps_setgid { 0 } else { S_ISGID };
        self.try_change(|metadata| {
            metadata.mode = metadata.mode & S_IFMT | mode;
            // Or a co-owner could make a program that runs as root.
            if mode & S_ISUID != 0 {
                metadata.uid = metadata.owner_for(credentials);
            }
        })?;
        self.notify(IN_ATTRIB);
        Ok(())
    }

    pub fn set_owner(
        &self,
        credentials: &Credentials,
        uid: Option<u32>,
        gid: Option<u32>,
    ) -> Result {
        let old = self.metadata();
        let is_modest = uid.is_none_or(|uid| uid == old.owner_for(credentials))
            && gid.is_none_or(|gid| gid == old.gid || credentials.is_in_group(gid));
        let (is_idle, is_own) = (
            uid.is_none() && gid.is_none(),
            old.owner_for(credentials) == credentials.user.for_files,
        );
        ensure(credentials.can_over(&old, CAP_CHOWN) || is_idle || is_own && is_modest, EPERM)?;
        let dropped = self.privileges();
        ensure(dropped == 0 || self.is_owned_by(credentials), EPERM)?;
        self.try_change(|metadata| {
            (metadata.uid, metadata.gid) = (uid.unwrap_or(old.uid), gid.unwrap_or(old.gid));
            metadata.co_owner.take_if(|_| metadata.uid != old.uid);
            metadata.mode &= !dropped;
        })?;
        self.drop_grant();
        self.notify(IN_ATTRIB);
        Ok(())
    }

    /// The setuid and setgid bits that a program would gain by. Without group execution, the
    /// setgid bit is no privilege.
    fn privileges(&self) -> u32 {
        let mode = self.metadata().mode;
        let bits = S_ISUID | if mode & S_IXGRP != 0 { S_ISGID } else { 0 };
        if self.is_directory() { 0 } else { mode & bits }
    }

    /// Called after a change to the content, which an ordinary user's privileges do not survive.
    pub(super) fn drop_privileges(&self) {
        self.drop_grant();
        let dropped = self.privileges();
        let is_trusted =
            || process::current().is_none_or(|it| it.process.credentials().can(CAP_FSETID));
        if dropped != 0 && !is_trusted() {
            self.change(|metadata| metadata.mode &= !dropped);
        }
    }

    /// Sets the times of access and modification, either of which may be `UTIME_NOW` or `UTIME_OMIT`.
    pub fn set_times(&self, credentials: &Credentials, times: [Timespec; 2]) -> Result {
        let is = |time: &Timespec, special: u32| time.fraction == i64::from(special);
        ensure(
            times
                .iter()
                .all(|time| time.is_normal() || is(time, UTIME_NOW) || is(time, UTIME_OMIT)),
            EINVAL,
        )?;
        if times.iter().all(|time| is(time, UTIME_OMIT)) {
            return Ok(());
        }
        if !self.is_owned_by(credentials) {
            ensure(times.iter().all(|time| is(time, UTIME_NOW)), EPERM)?;
            self.ensure_permitted(credentials, W_OK)?;
        }
        self.try_change(|metadata| {
            for (field, time) in
                [&mut metadata.accessed, &mut metadata.modified].into_iter().zip(times)
            {
                if !is(&time, UTIME_OMIT) {
                    *field = if is(&time, UTIME_NOW) { metadata.changed } else { time };
                }
            }
        })?;
        self.notify(IN_ATTRIB);
        Ok(())
    }
}
