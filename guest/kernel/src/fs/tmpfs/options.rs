//! The options of a tmpfs that a program mounts, and the limits that they set.

use crate::fs::options;
use crate::prelude::*;
use crate::process::{self, IdKind};
use crate::vfs::{Capacity, Inode, Metadata, PAGE, Quota, usage};

pub struct Limits {
    pub pages: Rc<Quota>,
    files: Quota,
    /// What its root starts with.
    mode: u32,
    owner: (u32, u32),
}

impl Limits {
    pub fn parse(text: &[u8]) -> Result<Self> {
        let (Metadata { uid, gid, .. }, pages) = (Metadata::fresh(0), Rc::new(Quota::unlimited()));
        let mut limits = Self { pages, files: Quota::unlimited(), mode: 0o1777, owner: (uid, gid) };
        limits.files.used.set(1);
        limits.change(text)?;
        let credentials = process::current().map(|it| it.process.credentials()).unwrap_or_default();
        let id = |value: &str| value.parse().map_err(|_| EINVAL);
        for (name, value) in options::split(text)? {
            match name {
                "mode" => limits.mode = options::mode(value)?,
                "uid" => limits.owner.0 = credentials.id_meant(IdKind::User, id(value)?)?,
                "gid" => limits.owner.1 = credentials.id_meant(IdKind::Group, id(value)?)?,
                _ => {}
            }
        }
        Ok(limits)
    }

    /// Takes the limits among these options. A remount ignores the mode and the owner, as on Linux.
    pub fn change(&self, text: &[u8]) -> Result {
        let (mut pages, mut files) = (self.pages.limit.get(), self.files.limit.get());
        let or_unlimited = |count| if count == 0 { u64::MAX } else { count };
        for (name, value) in options::split(text)? {
            match (name, value) {
                ("size", _) => pages = or_unlimited(size(value)?.div_ceil(PAGE)),
                ("nr_blocks", _) => pages = or_unlimited(options::quantity(value)?),
                ("nr_inodes", _) => files = or_unlimited(options::quantity(value)?),
                ("mode" | "uid" | "gid", _) => {}
                // These are so anyway.
                ("inode64" | "noswap", "") | ("huge", "never") | ("mpol", "default" | "local") => {}
                _ => return Err(EINVAL),
            }
        }
        ensure(pages >= self.pages.used.get() && files >= self.files.used.get(), EINVAL)?;
        self.pages.limit.set(pages);
        self.files.limit.set(files);
        Ok(())
    }

    pub fn to_options(&self) -> String {
        let (pages, files) = (self.pages.limit.get(), self.files.limit.get());
        let (uid, gid) = self.owner;
        let shown = [
            (pages != u64::MAX, format!(",size={}k", pages.saturating_mul(PAGE / 1024))),
            (files != u64::MAX, format!(",nr_inodes={files}")),
            (self.mode != 0o1777, format!(",mode={:03o}", self.mode)),
            (uid != 0, format!(",uid={uid}")),
            (gid != 0, format!(",gid={gid}")),
        ];
        shown.into_iter().filter(|it| it.0).map(|it| it.1).collect()
    }

    pub fn describe(&self, root: &Inode) {
        root.change(|it| (it.mode, (it.uid, it.gid)) = (S_IFDIR | self.mode, self.owner));
    }

    /// Counts a new file that comes with this many pages.
    pub fn admit(&self, pages: u64) -> Result {
        ensure(self.files.free() > 0 && pages <= self.pages.free(), ENOSPC)?;
        self.files.used.update(|used| used + 1);
        Ok(())
    }

    pub fn forget_file(&self) {
        self.files.used.update(|used| used.saturating_sub(1).max(1));
    }

    /// With no size, it can take what RAM has room for.
    pub fn capacity(&self) -> Capacity {
        let free = match self.pages.limit.get() {
            u64::MAX => usage::ram_capacity().free,
            _ => self.pages.free().saturating_mul(PAGE),
        };
        let files = Some((self.files.limit.get(), self.files.free())).filter(|it| it.0 != u64::MAX);
        Capacity { total: free.saturating_add(self.pages.used.get() * PAGE), free, files }
    }
}

/// A number of bytes, or a percentage of RAM.
fn size(value: &str) -> Result<u64> {
    match value.strip_suffix('%') {
        Some(share) => {
            Ok(options::quantity(share)?.saturating_mul(frame::memory::usage().limit) / 100)
        }
        None => options::quantity(value),
    }
}
