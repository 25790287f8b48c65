//! The folders and `/etc` that every image from the host starts with. Nothing here is read from
//! the host, so nothing about its users or its network gets in.

use crate::{Kind, Metadata, Node, Result, Tree};

const USER: u32 = 1000;

const FOLDERS: [(&str, u16); 11] = [
    ("/dev", 0o755),
    ("/etc", 0o755),
    ("/home", 0o755),
    ("/proc", 0o555),
    ("/root", 0o700),
    ("/run", 0o755),
    ("/sandbox", 0o1777),
    ("/sys", 0o555),
    ("/tmp", 0o1777),
    ("/usr/local/bin", 0o755),
    ("/var/tmp", 0o1777),
];

const PASSWD: &str = "\
root:x:0:0:root:/root:/bin/bash
user:x:1000:1000:user:/home/user:/bin/bash
nobody:x:65534:65534:nobody:/nonexistent:/bin/false
";

const GROUP: &str =
    "root:x:0:\ntty:x:5:\nsudo:x:27:\nusers:x:100:\nuser:x:1000:\nnogroup:x:65534:\n";

const HOSTS: &str = "\
127.0.0.1\tlocalhost
127.0.1.1\tthawbox
::1\tlocalhost ip6-localhost ip6-loopback
";

/// The file that tells the C library where to look names up.
pub const NSSWITCH_PATH: &str = "/etc/nsswitch.conf";

/// Without a policy no DNS server answers. With the files last, that is an unknown name, and not a
/// temporary failure for which programs would try again and again.
const NSSWITCH: &str = "\
passwd: files
group: files
shadow: files
hosts: files dns files
networks: files
protocols: files
services: files
";

pub const OS_RELEASE: &str = "NAME=Thawbox\nID=thawbox\nPRETTY_NAME=\"Thawbox sandbox\"\n";

const PROFILE: &str = r#"umask 022
for script in /etc/profile.d/*.sh; do
    if [ -r "$script" ]; then . "$script"; fi
done
unset script
"#;

const BASHRC: &str = "PS1='\\u@\\h:\\w\\$ '\n";

const PROTOCOLS: &str = "\
ip 0 IP
icmp 1 ICMP
tcp 6 TCP
udp 17 UDP
ipv6 41 IPv6
ipv6-icmp 58 IPv6-ICMP
";

const SERVICES: &str = "\
echo 7/tcp
echo 7/udp
daytime 13/tcp
daytime 13/udp
ftp 21/tcp
ssh 22/tcp
telnet 23/tcp
smtp 25/tcp mail
domain 53/tcp
domain 53/udp
http 80/tcp www
ntp 123/udp
https 443/tcp
https 443/udp
";

/// A tree with the standard folders and settings, and no programs.
pub fn skeleton() -> Result<Tree> {
    let mut tree = Tree::new();
    for (path, mode) in FOLDERS {
        tree.insert(path, Node::new(Kind::Folder, mode))?;
    }
    let metadata = Metadata { uid: USER, gid: USER, ..Node::folder().metadata };
    tree.insert("/home/user", Node { metadata, ..Node::folder() })?;

    for (path, text) in [
        ("/etc/bash.bashrc", BASHRC),
        ("/etc/group", GROUP),
        ("/etc/hostname", "thawbox\n"),
        ("/etc/hosts", HOSTS),
        (NSSWITCH_PATH, NSSWITCH),
        ("/etc/os-release", OS_RELEASE),
        ("/etc/passwd", PASSWD),
        ("/etc/profile", PROFILE),
        ("/etc/protocols", PROTOCOLS),
        ("/etc/services", SERVICES),
    ] {
        tree.insert(path, Node::file(text))?;
    }
    tree.insert("/etc/localtime", Node::file(utc_zone()))?;
    tree.insert("/etc/mtab", Node::symlink("../proc/self/mounts"))?;
    tree.insert("/var/run", Node::symlink("../run"))?;
    Ok(tree)
}

/// What is to replace [`NSSWITCH_PATH`], if that is just as release 0.1.0 wrote it: without DNS.
pub fn updated_nsswitch(present: &[u8]) -> Option<&'static str> {
    (present == NSSWITCH.replace("files dns files", "files").as_bytes()).then_some(NSSWITCH)
}

/// UTC as a version 2 TZif file (RFC 8536): one type of local time and no transitions.
fn utc_zone() -> Vec<u8> {
    let (types, name_bytes) = (1, 4);
    let counts = [0, 0, 0, 0, types, name_bytes].map(u32::to_be_bytes).concat();
    let section = [&b"TZif2"[..], &[0; 15], &counts, &[0; 6], b"UTC\0"].concat();
    [&section, &section, &b"\nUTC0\n"[..]].concat()
}
