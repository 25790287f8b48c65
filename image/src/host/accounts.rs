//! What `sudo`, `su` and `adduser` need in `/etc`.
//!
//! On the host, install scripts made these files and its owner may have changed them, so they are
//! written anew. A file that the tree has already stays as it is.

use std::path::Path;

use super::Collector;
use super::search::is_readable;
use crate::{Kind, Node, Result, Tree};

const PAM_MODULES: [&str; 4] = ["pam_deny.so", "pam_permit.so", "pam_rootok.so", "pam_unix.so"];

/// What a service without a file of its own follows.
const PAM_OTHER: &str = "\
auth include common-auth
account include common-account
password include common-password
session include common-session
";

/// The services that ask root for no password.
const PAM_TRUSTS_ROOT: [&str; 6] = ["chfn", "chsh", "runuser", "runuser-l", "su", "su-l"];

/// Debian's packages include these by name.
const PAM_COMMON: [(&str, &str); 5] = [
    ("common-account", "account required pam_unix.so\n"),
    ("common-auth", "auth required pam_unix.so nullok\n"),
    ("common-password", "password required pam_unix.so sha512\n"),
    ("common-session", "session required pam_permit.so\n"),
    ("common-session-noninteractive", "session required pam_permit.so\n"),
];

/// The variables that stay are those by which a policy names the roots for TLS.
const SUDOERS: &str = "\
Defaults env_keep += \"CARGO_HTTP_CAINFO CURL_CA_BUNDLE GIT_SSL_CAINFO NODE_EXTRA_CA_CERTS\"
Defaults env_keep += \"PIP_CERT REQUESTS_CA_BUNDLE SSL_CERT_FILE\"
root ALL=(ALL:ALL) ALL
%sudo ALL=(ALL:ALL) ALL
#includedir /etc/sudoers.d
";

/// Programs complain if these are missing.
const EMPTY_SETTINGS: [&str; 3] = ["/etc/adduser.conf", "/etc/deluser.conf", "/etc/environment"];

const LOGIN_DEFS: &str = "\
ENCRYPT_METHOD SHA512
ENV_PATH PATH=/usr/local/bin:/usr/bin:/bin
ENV_SUPATH PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
MAIL_FILE .mail
UMASK 022
USERGROUPS_ENAB yes
";

/// Each list of accounts, with the list of Debian's standard ones, if `base-passwd` is in the tree.
const STANDARD_ACCOUNTS: [(&str, &str); 2] = [
    ("/etc/passwd", "/usr/share/base-passwd/passwd.master"),
    ("/etc/group", "/usr/share/base-passwd/group.master"),
];

const MAX_LIST: usize = 16 << 20;

impl Collector {
    /// Supplies what the programs that were added need in order to check and change accounts.
    pub(super) fn set_up_accounts(&mut self) -> Result<()> {
        let Some(library) = self.libraries.found("libpam.so.0") else { return Ok(()) };
        let folder = self.mirror(&library)?.with_file_name("security");
        for module in PAM_MODULES.map(|name| folder.join(name)) {
            if is_readable(&module) {
                self.add_file(&module)?;
            }
        }
        self.add_system_programs("unix_chkpwd")?;

        let has_sudo = self.has_command("sudo");
        let tree = &mut self.tree;
        let service = |name| Path::new("/etc/pam.d").join(name);
        supply(tree, service("other"), Node::file(PAM_OTHER))?;
        for name in PAM_TRUSTS_ROOT {
            let text = format!("auth sufficient pam_rootok.so\n{PAM_OTHER}");
            supply(tree, service(name), Node::file(text.into_bytes()))?;
        }
        for (name, text) in PAM_COMMON {
            supply(tree, service(name), Node::file(text))?;
        }
        for path in EMPTY_SETTINGS {
            supply(tree, path, Node::file(""))?;
        }
        supply(tree, "/etc/login.defs", Node::file(LOGIN_DEFS))?;
        supply(tree, "/etc/shells", Node::file("/bin/sh\n/bin/bash\n"))?;
        supply(tree, "/etc/skel", Node::folder())?;
        if has_sudo {
            supply(tree, "/etc/sudoers", rules(SUDOERS))?;
            supply(tree, "/etc/sudoers.d", Node::folder())?;
        }
        supply_locked_passwords(tree)
    }

    /// Lets the default set's `user` be root, as the only wall that counts is the VM.
    pub(super) fn allow_sudo(&mut self) -> Result<()> {
        supply(&mut self.tree, "/etc/sudoers.d/user", rules("user ALL=(ALL:ALL) NOPASSWD: ALL\n"))
    }

    /// Adds the users and groups that Debian's install scripts take for granted.
    pub(super) fn add_standard_accounts(&mut self) -> Result<()> {
        for (path, standard) in STANDARD_ACCOUNTS {
            let standard = text_of(&self.tree, standard)?.replace(":*:", ":x:");
            append_new_names(&mut self.tree, path, &standard, Node::file(""))?;
        }
        Ok(())
    }
}

/// Gives each user that has none a password that nothing matches. PAM refuses one without.
fn supply_locked_passwords(tree: &mut Tree) -> Result<()> {
    let users = text_of(tree, "/etc/passwd")?;
    let lines = users.lines().map(|line| format!("{}:*:20000:0:99999:7:::\n", name_in(line)));
    let empty = Node::new(Kind::File("".into()), 0o600);
    append_new_names(tree, "/etc/shadow", &String::from_iter(lines), empty)
}

/// Appends the `lines` whose names the list at `path` lacks. A missing list starts as `empty`.
fn append_new_names(tree: &mut Tree, path: &str, lines: &str, empty: Node) -> Result<()> {
    let present = text_of(tree, path)?;
    let is_new = |line: &&str| !present.lines().any(|old| name_in(old) == name_in(line));
    let new = Vec::from_iter(lines.lines().filter(is_new));
    if new.is_empty() {
        return Ok(());
    }
    let text = String::from_iter(present.lines().chain(new).flat_map(|line| [line, "\n"]));
    let old = tree.follow(path).cloned().unwrap_or(empty);
    tree.insert(path, Node { kind: Kind::File(text.into_bytes().into()), ..old })
}

fn name_in(line: &str) -> &str {
    line.split(':').next().unwrap_or_default()
}

fn rules(text: &'static str) -> Node {
    Node::new(Kind::File(text.into()), 0o440)
}

/// Puts `node` at `path` unless something is there.
pub(super) fn supply(tree: &mut Tree, path: impl AsRef<Path>, node: Node) -> Result<()> {
    match tree.get(&path) {
        Some(_) => Ok(()),
        None => tree.insert(path, node),
    }
}

/// The text of a file in the tree, which is empty if there is none.
pub(super) fn text_of(tree: &Tree, path: impl AsRef<Path>) -> Result<String> {
    let bytes = tree.follow(path).and_then(Node::content).map(|content| content.read(MAX_LIST));
    Ok(String::from_utf8_lossy(&bytes.transpose()?.unwrap_or_default()).into_owned())
}
