//! The programs of the `default` template.

use std::fmt;
use std::path::{Path, PathBuf};

use super::companions::ACCOUNT_TOOLS;
use super::search::{find_system_program, is_readable, matching};
use super::{Collector, Python, etc};
use crate::{Error, Node, Result, Tree};

/// Taken where the host has them, as distributions differ in a few.
const PROGRAMS: &str = "\
    sh bash grep egrep fgrep sed awk find xargs diff cmp diff3 tar gzip gunzip zcat which hostname \
    [ arch b2sum base32 base64 basename basenc cat chgrp chmod chown chroot cksum comm cp csplit \
    cut date dd df dir dircolors dirname du echo env expand expr factor false fmt fold groups head \
    hostid id install join kill link ln logname ls md5sum mkdir mkfifo mknod mktemp mv nice nl \
    nohup nproc numfmt od paste pathchk pr printenv printf ptx pwd readlink realpath rm rmdir seq \
    sha1sum sha224sum sha256sum sha384sum sha512sum shred shuf sleep sort split stat stdbuf stty \
    sum sync tac tail tee test timeout touch tr true truncate tsort tty uname unexpand uniq unlink \
    users vdir wc who whoami yes";

/// What an agent reaches for beyond those. Each comes with its helpers, where the host has it.
const TOOLS: &str = "clear curl free git less make patch pgrep pkill ps su sudo tput unzip";

/// On Debian these are in Perl, of which they need only the part that every Debian has.
const ADDUSER: &str = "adduser addgroup deluser delgroup";
const ADDUSER_FILES: &str = "lib/x86_64-linux-gnu/perl-base share/perl5/Debian/Adduser*";

/// Programs that scripts name by their full path, wherever the host keeps them.
const FIXED_PATHS: [&str; 3] = ["/bin/sh", "/bin/bash", "/usr/bin/env"];

/// The C.UTF-8 locale, and the library that `stdbuf` preloads, be it GNU's or uutils'.
const DATA: [&str; 7] = [
    "/usr/lib/locale/C.utf8",
    "/usr/lib/locale/C.UTF-8",
    "/usr/libexec/coreutils",
    "/usr/lib/coreutils/libstdbuf.so",
    "/usr/lib/x86_64-linux-gnu/coreutils",
    "/usr/libexec/rust-coreutils/libstdbuf.so",
    "/usr/lib/uutils-coreutils/libstdbuf.so",
];

const TERMINFO_FOLDERS: [&str; 2] = ["/lib/terminfo", "/usr/share/terminfo"];
const TERMINALS: &str =
    "ansi dumb linux screen screen-256color tmux tmux-256color vt100 vt220 xterm xterm-256color";

/// What [`default_tree`] took from the host.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Summary {
    /// The system's Python, if it has one.
    pub python: Option<Python>,
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.python {
            Some(python) => write!(f, "shell tools and {python}"),
            None => f.write_str("shell tools only, as the host has no system python3"),
        }
    }
}

/// The host's shell, its usual tools, and the system's Python with its standard library and pip.
///
/// Nothing comes from a home folder, and `/etc` is written anew.
pub fn default_tree() -> Result<(Tree, Summary)> {
    let mut collector = Collector::with_shell_tools()?;
    collector.add_tools()?;
    let python = collector.add_system_python()?;
    Ok((collector.finish()?, Summary { python }))
}

impl Collector {
    /// Starts from the default set without its Python.
    fn with_shell_tools() -> Result<Self> {
        let mut collector = Self::new(etc::skeleton()?);
        find_system_program("sh").ok_or_else(|| Error::NoProgram("sh".into()))?;
        collector.add_system_programs(PROGRAMS)?;
        // With a merged /usr, programs are known by both of their paths.
        for link in ["/bin", "/sbin", "/lib", "/lib64"].map(Path::new) {
            if link.is_dir() {
                collector.mirror(link)?;
            }
        }
        for path in FIXED_PATHS.map(Path::new) {
            let program = find_system_program(path.file_name().unwrap_or_default());
            if let (None, Some(program)) = (collector.tree.get(path), program) {
                collector.tree.insert(path, Node::symlink(program))?;
            }
        }
        let terminals = TERMINFO_FOLDERS.iter().flat_map(|folder| {
            TERMINALS.split(' ').map(move |name| PathBuf::from_iter([folder, &name[..1], name]))
        });
        for path in DATA.iter().map(PathBuf::from).chain(terminals) {
            collector.add_folder(&path, &|_| false)?;
        }
        Ok(collector)
    }

    fn add_tools(&mut self) -> Result<()> {
        let tools = TOOLS.split(' ').filter_map(find_system_program);
        for tool in tools.filter(|tool| is_readable(tool)) {
            let added = self.add_command(&tool)?;
            self.add_companions(&tool, &added.real)?;
        }
        self.add_system_programs(ADDUSER)?;
        self.add_system_programs(ACCOUNT_TOOLS)?;
        if self.has_command("perl") {
            for path in ADDUSER_FILES.split(' ').flat_map(|it| matching("/usr".as_ref(), it)) {
                self.add_folder(&path, &|_| false)?;
            }
        }
        if self.has_command("sudo") {
            self.allow_sudo()?;
        }
        Ok(())
    }
}
