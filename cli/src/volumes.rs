//! `--volume`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clap::builder::{OsStringValueParser, TypedValueParser};
use thawbox::{Jail, Result, Template, Volume, VolumeMode};

use crate::console::say;

const USAGE: &str = "write HOST:GUEST[:MODE], such as data:/data or .:/sandbox:rw; \
                     the modes are ro, overlay and rw";

const OFFER_USAGE: &str = "write HOST:NAME[:MODE], such as /srv/data:data or ./out:results:rw; \
                           the modes are ro, overlay and rw";

#[derive(clap::Args)]
pub struct VolumeOption {
    /// Mount a folder or file of the host; MODE is ro (the default), overlay or rw
    #[arg(
        short = 'v',
        long = "volume",
        value_name = "HOST:GUEST[:MODE]",
        value_parser = OsStringValueParser::new().try_map(|text| parse(&text).ok_or(USAGE))
    )]
    volumes: Vec<Named>,
}

// The volumes that a server offers. Clap would show a doc comment as the summary of `serve`.
#[derive(clap::Args)]
pub struct OfferOption {
    /// Offer clients a folder of the host as the volume NAME; MODE is ro (the default), overlay or rw
    #[arg(
        short = 'v',
        long = "volume",
        value_name = "HOST:NAME[:MODE]",
        value_parser = OsStringValueParser::new().try_map(|text| parse(&text).ok_or(OFFER_USAGE))
    )]
    offers: Vec<Named>,
}

#[derive(Clone, Debug, PartialEq)]
struct Named {
    host: PathBuf,
    guest: PathBuf,
    mode: VolumeMode,
}

impl VolumeOption {
    pub fn is_empty(&self) -> bool {
        self.volumes.is_empty()
    }

    /// `template` with the volumes. A relative path in the guest starts at `workdir`.
    pub fn add_to(&self, template: Template, workdir: &Path) -> Result<Template> {
        if self.is_empty() {
            return Ok(template);
        }
        let open = |it: &Named| Volume::open(&it.host, workdir.join(&it.guest), it.mode);
        let template =
            template.with_volumes(self.volumes.iter().map(open).collect::<Result<Vec<_>>>()?)?;
        if !Jail::is_turned_off() && !Jail::can_limit_volumes(&template) {
            say(
                "this kernel's Landlock is missing or too old, so the jail cannot be kept to the volumes",
            );
        }
        Ok(template)
    }
}

impl OfferOption {
    /// Each volume with its name.
    pub fn open(&self) -> Result<Vec<(String, Volume)>> {
        let open = |Named { host, guest: name, mode }: &Named| {
            Ok((name.to_string_lossy().into(), Volume::open(host, name, *mode)?))
        };
        self.offers.iter().map(open).collect()
    }
}

/// Only the host's path may hold a colon, and then the mode must be given, so that a mistyped mode is
/// never taken for a path.
fn parse(text: &OsStr) -> Option<Named> {
    let parts = Vec::from_iter(text.as_bytes().rsplitn(3, |&byte| byte == b':'));
    let mode = |name: &[u8]| VolumeMode::named(str::from_utf8(name).ok()?);
    let (host, guest, mode) = match parts[..] {
        // With the guest's path left out, the mode would be taken for it.
        [guest, host] if mode(guest).is_none() => (host, guest, VolumeMode::default()),
        [name, guest, host] => (host, guest, mode(name)?),
        _ => return None,
    };
    let path = |bytes: &[u8]| (!bytes.is_empty()).then(|| OsStr::from_bytes(bytes).into());
    Some(Named { host: path(host)?, guest: path(guest)?, mode })
}
