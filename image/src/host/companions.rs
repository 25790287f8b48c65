//! What well-known programs need that their ELF headers do not tell: helpers, headers and data.

use std::path::Path;

use super::Collector;
use super::search::{find_system_program, is_program, matching};
use crate::Result;

/// What goes with a family of programs. Each list is separated by spaces, and whatever the host
/// lacks is passed over, so one entry serves all distributions.
struct Companions {
    families: &'static str,
    /// The system's programs.
    programs: &'static str,
    /// Programs of the same installation, which lie beside it.
    siblings: &'static str,
    /// Patterns below the program's prefix: the folder above its `bin`.
    paths: &'static str,
    /// What the prefix must hold for this entry to apply.
    landmark: &'static str,
}

const NONE: Companions =
    Companions { families: "", programs: "", siblings: "", paths: "", landmark: "" };

/// The programs that link against the C library.
const COMPILERS: &str = "gcc cc g++ c++ clang clang++";
const JAVA: &str = "java javac jar jshell keytool";
const RUST: &str = "cargo rustc rustdoc rustfmt cargo-fmt cargo-clippy clippy-driver";

/// What `adduser` and its kin run.
pub const ACCOUNT_TOOLS: &str =
    "chage chfn chpasswd getent gpasswd groupadd groupdel nologin passwd useradd userdel usermod";

const KNOWN: [Companions; 15] = [
    Companions {
        families: "git",
        programs: "git-receive-pack git-upload-archive git-upload-pack",
        paths: "lib/git-core libexec/git-core share/git-core",
        ..NONE
    },
    Companions {
        families: COMPILERS,
        programs: "as ld ld.bfd ar ranlib nm objcopy objdump readelf size strings strip cc gcc cpp",
        paths: "lib/gcc lib64/gcc libexec/gcc lib/bfd-plugins",
        ..NONE
    },
    Companions {
        families: "g++ c++ clang++",
        programs: "c++ g++",
        paths: "include/c++ include/*-linux-gnu/c++",
        ..NONE
    },
    Companions { families: "clang clang++", paths: "lib/clang lib64/clang", ..NONE },
    // Debian keeps some of Node's built-in modules outside the program.
    Companions {
        families: "node nodejs",
        paths: "share/nodejs/acorn* share/nodejs/cjs-module-lexer share/nodejs/minimatch \
                share/nodejs/undici",
        ..NONE
    },
    Companions { families: "npm npx", siblings: "npm npx", ..NONE },
    Companions {
        families: "perl",
        paths: "lib/perl5 lib64/perl5 lib/*-linux-gnu/perl-base share/perl5",
        ..NONE
    },
    Companions { families: "ruby", paths: "lib/ruby lib/*-linux-gnu/ruby", ..NONE },
    Companions {
        families: "go",
        siblings: "gofmt",
        paths: "VERSION go.env lib/time pkg src",
        landmark: "VERSION",
        ..NONE
    },
    Companions {
        families: JAVA,
        siblings: JAVA,
        paths: "bin conf lib release",
        landmark: "release",
        ..NONE
    },
    Companions {
        families: RUST,
        siblings: RUST,
        paths: "lib/rustlib/x86_64-unknown-linux-gnu libexec/rust-analyzer-proc-macro-srv",
        ..NONE
    },
    Companions { families: "file", paths: "share/misc/magic.mgc", ..NONE },
    Companions { families: "openssl", paths: "lib/ssl/openssl.cnf", ..NONE },
    Companions { families: "adduser addgroup deluser delgroup", programs: ACCOUNT_TOOLS, ..NONE },
    Companions { families: "sudo", programs: "visudo", ..NONE },
];

/// What the linker takes from the C library, for a host without Debian's packages.
const C_LIBRARY: &str = "*crt*.o libc.* libc_nonshared.a libdl.* libgcc_s.so* libm.* libm-*.a \
                         libmvec.* libpthread.* librt.* libssp_nonshared.a libstdc++.so* libutil.*";

/// A program's name without its target or version: `gcc` for `x86_64-linux-gnu-gcc-12`.
pub fn family(program: &Path) -> &str {
    let name = program.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let name = name.strip_prefix("x86_64-linux-gnu-").unwrap_or(name);
    name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.' || c == '-')
}

impl Collector {
    /// Adds what the program called `path`, which is really at `real`, needs beyond its libraries.
    pub(super) fn add_companions(&mut self, path: &Path, real: &Path) -> Result<()> {
        let family = family(path);
        if family == "python" {
            return self.add_python_installation(path).map(drop);
        }
        let is_among = |families: &str| families.split(' ').any(|name| name == family);
        let prefix = real.ancestors().nth(2).unwrap_or(Path::new("/"));
        let mut paths = Vec::new();

        let applies = |it: &&Companions| is_among(it.families) && prefix.join(it.landmark).exists();
        for known in KNOWN.iter().filter(applies) {
            self.add_system_programs(known.programs)?;
            for name in known.siblings.split_whitespace() {
                let beside = [real, path].map(|program| program.with_file_name(name));
                // npm's own folder has a shell script of that name, which is for Windows.
                let mut beside = beside.into_iter().filter(|it| !is_in_node_package(it));
                if let Some(sibling) = beside.find(|it| is_program(it)) {
                    self.add_command(&sibling)?;
                }
            }
            paths.extend(known.paths.split_whitespace().flat_map(|path| matching(prefix, path)));
        }
        // Under any other prefix, such as ~/.local, a folder of this name may hold private data.
        if !family.is_empty() && ["/usr", "/usr/local"].map(Path::new).contains(&prefix) {
            let folders = ["lib", "lib64", "lib/x86_64-linux-gnu", "libexec", "share"];
            paths.extend(folders.map(|folder| prefix.join(folder).join(family)));
        }
        // A Node program is a script in a package. Debian spreads its dependencies around it.
        let parent_is =
            |name| real.ancestors().find(|at| at.parent().is_some_and(|p| p.ends_with(name)));
        paths.extend(parent_is("node_modules").map(Path::to_owned));
        paths.extend(real.starts_with("/usr/share/nodejs").then(|| "/usr/share/nodejs".into()));

        if let Some(linker) = find_system_program("cc").filter(|_| is_among(RUST)) {
            self.add(linker)?;
        }
        if is_among(COMPILERS) {
            if self.has_package("libc6-dev") {
                self.add_package("libc6-dev")?;
            } else {
                paths.push("/usr/include".into());
                for folder in ["/usr/lib64", "/usr/lib", "/lib64"].map(Path::new) {
                    paths.extend(
                        C_LIBRARY.split_whitespace().flat_map(|name| matching(folder, name)),
                    );
                }
            }
        }
        paths.iter().try_for_each(|path| self.add_folder(path, &|_| false))
    }
}

fn is_in_node_package(path: &Path) -> bool {
    path.ancestors().any(|folder| folder.ends_with("node_modules") || folder.ends_with("nodejs"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_family_has_no_target_or_version() {
        for (path, expected) in [
            ("/usr/bin/x86_64-linux-gnu-g++-12", "g++"),
            ("/opt/bin/python3.12", "python"),
            ("python3-config", "python3-config"),
            ("make", "make"),
        ] {
            assert_eq!(family(Path::new(path)), expected);
        }
    }
}
