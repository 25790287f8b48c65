//! `/volumecontent`: a volume's files, for a client that has no sandbox.
//!
//! Each request gets a sandbox of its own with the volume mounted, and works there. So this process
//! opens none of the folder's files, and a client can do no more to them than a guest could.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::extract::{FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::Response;
use serde::Deserialize;
use serde_json::{Value, json};
use thawbox::{Command, Entry, EntryKind, Options, Outcome, Session, Template, VolumeMode};
use thawbox_jobs::FrontEnd;

use super::connect::timestamp;
use super::filesystem::check_folder;
use super::transfer;
use crate::admission::Permit;
use crate::failure::{Failure, Result};
use crate::guest::{Guest, Variables};
use crate::request::{self, App, Id, Json, Query, Reply};
use crate::service::Service;
use crate::volumes::Mount;
use crate::{auth, blocking};

/// What the routes begin with.
pub const PREFIX: &str = "/volumecontent/";

/// Where the request's sandbox has the volume.
const ROOT: &str = "/mnt/volume";

/// As many as Linux follows.
const MAX_LINKS: u32 = 40;

/// Owners are left out: every user of a sandbox has the owner's rights, and none can be changed.
#[derive(Deserialize)]
pub struct Wanted {
    #[serde(default)]
    path: String,
    depth: Option<u32>,
    mode: Option<u16>,
    force: Option<bool>,
}

/// A request that has shown a volume's token.
pub struct Opened {
    service: Arc<Service>,
    name: String,
    mode: VolumeMode,
    /// In the sandbox.
    path: PathBuf,
    wanted: Wanted,
}

impl FromRequestParts<Arc<Service>> for Opened {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, service: &Arc<Service>) -> Result<Self> {
        let Id(name) = Id::from_request_parts(parts, service).await?;
        let given = auth::text(&parts.headers, header::AUTHORIZATION.as_str());
        let given = given.and_then(|it| it.strip_prefix("Bearer ")).unwrap_or_default();
        let offered =
            service.volumes.get(&name).ok().filter(|it| auth::is_secret(given, &it.token));
        let message =
            "the volume's token is missing or wrong; a server that restarts makes new ones";
        let mode = offered.ok_or(Failure::new(StatusCode::UNAUTHORIZED, message))?.volume.mode();
        let Query::<Wanted>(wanted) = Query::from_request_parts(parts, service).await?;
        Ok(Self { service: service.clone(), name, mode, path: in_guest(&wanted.path), wanted })
    }
}

impl Opened {
    async fn start(&self) -> Result<(Arc<Guest>, Permit)> {
        let (service, permit) = (self.service.clone(), self.service.admission.enter()?);
        let mounts = [Mount { name: self.name.clone(), path: ROOT.into() }];
        blocking(move || {
            let template = service.pools.get(Template::DEFAULT)?.template().clone();
            let sandbox = service.start_unpooled(&template, Options::default(), &mounts)?;
            let (settings, env) = (template.settings(), Variables::default());
            Ok((Guest::new(sandbox, settings, env, FrontEnd::Lasting)?, permit))
        })
        .await
    }

    async fn look<T: Send + 'static>(
        self,
        follows: bool,
        work: impl FnOnce(&mut Session, &Path, &Wanted) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (guest, _permit) = self.start().await?;
        let resolved = move |_: &_, view: &mut Session| {
            let path = resolve(view, &self.path, follows)?;
            work(view, &path, &self.wanted)
        };
        guest.call(resolved).await
    }

    fn writable(self) -> Result<Self> {
        let message = format!("the volume {:?} is not offered as rw", self.name);
        let refusal = Failure::new(StatusCode::FORBIDDEN, message);
        (self.mode == VolumeMode::ReadWrite).then_some(self).ok_or(refusal)
    }
}

pub async fn stat(opened: Opened) -> Reply {
    opened.look(false, |view, path, _| about(view, path)).await.map(axum::Json)
}

pub async fn list(opened: Opened) -> Reply {
    let work = |view: &mut Session, folder: &Path, wanted: &Wanted| {
        check_folder(view, folder)?;
        let entries = view.list(folder, wanted.depth.unwrap_or(1).max(1))?;
        let describe = |it: &Entry| describe(&folder.join(OsStr::from_bytes(&it.path)), it);
        Ok(entries.iter().map(describe).collect())
    };
    opened.look(true, work).await.map(axum::Json)
}

pub async fn read(opened: Opened) -> Result<Response> {
    let (guest, permit) = opened.start().await?;
    let path = guest.call(move |_, view| resolve(view, &opened.path, true)).await?;
    transfer::respond_with_file(guest, path, permit).await
}

pub async fn write(
    service: App,
    opened: Opened,
    request: Request,
) -> Result<(StatusCode, axum::Json<Value>)> {
    let opened = opened.writable()?;
    let body = request::receive(&service, request, service.config.max_upload).await?;
    let work = |view: &mut Session, path: &Path, wanted: &Wanted| {
        if wanted.force == Some(false) && view.try_stat(path, false)?.is_some() {
            return Err(exists(path));
        }
        view.write_from(path, (0, 0), body.len(), body)?;
        set_mode(view, path, wanted.mode)
    };
    Ok((StatusCode::CREATED, opened.look(true, work).await?.into()))
}

pub async fn make_folder(opened: Opened) -> Result<(StatusCode, axum::Json<Value>)> {
    let work = |view: &mut Session, path: &Path, wanted: &Wanted| {
        let makes_parents = wanted.force == Some(true);
        path.parent().filter(|_| !makes_parents).map(|it| about(view, it)).transpose()?;
        if !view.create_dir_all(path, (0, 0))? && !makes_parents {
            return Err(exists(path));
        }
        set_mode(view, path, wanted.mode)
    };
    Ok((StatusCode::CREATED, opened.writable()?.look(true, work).await?.into()))
}

pub async fn change(opened: Opened, Json(Wanted { mode, .. }): Json<Wanted>) -> Reply {
    let work = move |view: &mut Session, path: &Path, _: &Wanted| {
        about(view, path)?;
        set_mode(view, path, mode)
    };
    opened.writable()?.look(true, work).await.map(axum::Json)
}

pub async fn remove(opened: Opened) -> Result<StatusCode> {
    let work = |view: &mut Session, path: &Path, _: &Wanted| {
        if path == Path::new(ROOT) {
            return Err(Failure::invalid("name a path in the volume"));
        }
        about(view, path)?;
        Ok(view.remove(path)?)
    };
    opened.writable()?.look(false, work).await.and(Ok(StatusCode::NO_CONTENT))
}

/// `..` stops at the top of the volume.
fn in_guest(path: &str) -> PathBuf {
    let mut below = PathBuf::new();
    for part in Path::new(path).components() {
        match part {
            Component::Normal(name) => below.push(name),
            Component::ParentDir => _ = below.pop(),
            _ => {}
        }
    }
    Path::new(ROOT).join(below).components().collect()
}

fn in_volume(path: &Path) -> PathBuf {
    Path::new("/").join(path.strip_prefix(ROOT).unwrap_or(path))
}

/// Follows the links on the way to `path`, and with `wholly` one at its end too. A link that leaves the
/// volume is refused: it leads to the sandbox's own files, which are nothing to the client.
fn resolve(view: &mut Session, path: &Path, wholly: bool) -> Result<PathBuf> {
    let backwards = |path: &Path| Vec::from_iter(path.iter().rev().map(OsStr::to_owned));
    let (mut found, mut rest) =
        (PathBuf::from(ROOT), backwards(path.strip_prefix(ROOT).unwrap_or(path)));
    let refusal = |why| Failure::invalid(format!("{} {why}", in_volume(path).display()));
    let mut links = 0..MAX_LINKS;
    while let Some(name) = rest.pop() {
        if name == ".." {
            _ = found.pop()
        } else {
            found.push(name)
        }
        if !found.starts_with(ROOT) {
            return Err(refusal("has a link that leads out of the volume"));
        } else if (wholly || !rest.is_empty())
            && let Some(Entry { kind: EntryKind::Symlink { target }, .. }) =
                view.try_stat(&found, false)?
        {
            links.next().ok_or_else(|| refusal("has too many links"))?;
            rest.extend(backwards(OsStr::from_bytes(&target).as_ref()));
            found.pop();
        }
    }
    Ok(found)
}

fn set_mode(view: &mut Session, path: &Path, mode: Option<u16>) -> Result<Value> {
    if let Some(mode) = mode {
        let report =
            view.run(Command::new("chmod").arg(format!("{:o}", mode & 0o777)).arg(path))?;
        if report.outcome != Outcome::Exited(0) {
            return Err(Failure::invalid(thawbox::printable(report.stderr.trim_ascii())));
        }
    }
    about(view, path)
}

fn exists(path: &Path) -> Failure {
    Failure::conflict(format!("{} exists already", in_volume(path).display()))
}

fn about(view: &mut Session, path: &Path) -> Result<Value> {
    let entry = view.try_stat(path, false)?.ok_or_else(|| Failure::missing(&in_volume(path)))?;
    Ok(describe(path, &entry))
}

fn describe(path: &Path, entry: &Entry) -> Value {
    let (kind, size, target) = match &entry.kind {
        EntryKind::Folder => ("directory", 0, None),
        EntryKind::File { size } => ("file", *size, None),
        EntryKind::Symlink { target } => ("symlink", target.len() as u64, Some(target)),
        _ => ("unknown", 0, None),
    };
    let time =
        timestamp(SystemTime::UNIX_EPOCH + Duration::from_nanos(entry.modified.max(0) as u64));
    let path = in_volume(path);
    let mut described = json!({
        "name": path.file_name().unwrap_or(path.as_os_str()).to_string_lossy(),
        "path": path.to_string_lossy(),
        "type": kind,
        "size": size,
        "mode": entry.mode & 0o777,
        "uid": entry.uid,
        "gid": entry.gid,
        "atime": time,
        "mtime": time,
        "ctime": time,
    });
    if let Some(target) = target {
        described["target"] = String::from_utf8_lossy(target).into();
    }
    described
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_path_lies_in_the_volume() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let parts = (0..random.usize(..8)).map(|_| ["..", ".", "", "a"][random.usize(..4)]);
            let path = in_guest(&Vec::from_iter(parts).join("/"));
            assert!(path.strip_prefix(ROOT).unwrap().iter().all(|part| part == "a"), "{path:?}");
        }
    }
}
