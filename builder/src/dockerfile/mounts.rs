//! Reads the value of `RUN --mount`.

use std::path::Path;

use thawbox::Result;

use super::actions::{Place, Scope};
use super::flags::Flags;
use crate::files::Wanted;
use crate::refusal;
use crate::steps::{Mount, Mounted, Secret};

const TARGET: [&str; 3] = ["target", "dst", "destination"];
const SOURCE: [&str; 2] = ["source", "src"];

impl Scope<'_> {
    /// Adds to one of the lists, unless it is a secret that is neither given nor required.
    pub fn mount(
        &self,
        text: &str,
        mounts: &mut Vec<Mount<(Place, Wanted)>>,
        secrets: &mut Vec<Secret>,
    ) -> Result<()> {
        let unquoted = ['"', '\''].iter().find_map(|&it| text.strip_prefix(it)?.strip_suffix(it));
        let fields = unquoted.unwrap_or(text).split(',').map(|field| match field.split_once('=') {
            Some((name, value)) => (name.to_lowercase(), Some(value.to_owned())),
            None => (field.to_lowercase(), None),
        });
        let fields = Vec::from_iter(fields);
        let kind =
            fields.iter().find_map(|(name, value)| value.as_ref().filter(|_| name == "type"));
        let kind = kind.map_or(Ok("bind".into()), |it| self.lexer.word(it))?;
        let own: &[&str] = match kind.as_str() {
            "bind" => &["from", "source", "src", "rw", "readwrite", "ro", "readonly"],
            "cache" => &["id", "sharing", "mode", "uid", "gid", "rw", "readwrite"],
            "tmpfs" => &["size"],
            "secret" => &["id", "source", "src", "env", "required", "mode", "uid", "gid"],
            _ => return Err(refusal(format!("--mount=type={kind} is not supported"))),
        };
        let (prefix, known) =
            (format!("--mount=type={kind} with "), [own, &TARGET, &["type"]].concat());
        let flags = Flags::new(&fields, self.lexer, (&prefix, &known))?;
        let target = flags.text(&TARGET)?.map(|it| self.absolute(&it));
        let owner = (flags.number("uid", 10)?.unwrap_or(0), flags.number("gid", 10)?.unwrap_or(0));
        let mode = flags.number("mode", 8)?.map(|mode| (mode & 0o7777) as u16);
        if kind == "secret" {
            secrets.extend(self.secret(&flags, target, owner, mode.unwrap_or(0o400))?);
            return Ok(());
        }

        let target = target.ok_or_else(|| refusal("a mount needs target=PATH"))?;
        let is_kernels =
            ["/dev", "/proc", "/sys"].iter().any(|it| Path::new(&target).starts_with(it));
        if target == "/" || is_kernels && (kind != "tmpfs" || target != "/dev/shm") {
            return Err(refusal(format!("nothing can be mounted at {target}")));
        }
        let content = match kind.as_str() {
            "bind" => {
                let patterns = vec![flags.text(&SOURCE)?.unwrap_or_default()];
                let wanted = Wanted { patterns, ..Wanted::default() };
                Mounted::Bind((self.place(flags.text(&["from"])?, &wanted)?, wanted))
            }
            "cache" => {
                // Each command has a copy of its own, which is safe however it was to be shared.
                flags.choice("sharing", &["shared", "private", "locked"])?;
                let id = flags.text(&["id"])?.unwrap_or_else(|| target.clone());
                Mounted::Cache { id, owner, mode: mode.unwrap_or(0o755) }
            }
            _ => Mounted::Tmpfs,
        };
        mounts.push(Mount { target, content });
        Ok(())
    }

    fn secret(
        &self,
        flags: &Flags,
        target: Option<String>,
        owner: (u32, u32),
        mode: u16,
    ) -> Result<Option<Secret>> {
        let last_name = target.as_ref().and_then(|it| it.rsplit('/').next()).map(String::from);
        let id = flags.text(&["id", "source", "src"])?.or(last_name);
        let id = id.ok_or_else(|| refusal("a secret needs id=NAME"))?;
        let variable = flags.text(&["env"])?;
        let target = target.or_else(|| variable.is_none().then(|| format!("/run/secrets/{id}")));
        match self.inputs.secrets.get(&id).cloned() {
            Some(value) => Ok(Some(Secret { id, value, target, variable, owner, mode })),
            None if flags.switch("required")? == Some(true) => {
                Err(refusal(format!("it needs a secret; give it with --secret id={id},src=FILE")))
            }
            None => Ok(None),
        }
    }
}
