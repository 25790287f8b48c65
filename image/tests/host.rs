//! Programs taken from the host work with nothing but the image around them.

mod support;

use std::fs;

use support::namespaces::skips_without_namespaces;
use support::{Unpacked, prepare};
use tempfile::TempDir;
use thawbox_image::host::{Collector, default_tree};
use thawbox_image::{Error, Tree};

fn default_with(add: impl FnOnce(&mut Collector)) -> Unpacked {
    let mut collector = Collector::new(default_tree().unwrap().0);
    add(&mut collector);
    Unpacked::new(&collector.finish().unwrap())
}

#[test]
fn the_default_set_runs_shell_and_python() {
    if skips_without_namespaces("all") {
        return;
    }
    let (tree, summary) = default_tree().unwrap();
    assert!(summary.to_string().contains("/usr/bin/python3"), "{summary}");
    let image = Unpacked::new(&tree);
    let shell = "seq 3 | sed s/^/x/ | gzip | zcat | awk 'END { print }' | xargs sh -c 'echo $0'
        echo é | wc -m; date +%Z; id -un 1000
        LD_DEBUG=libs /bin/true 2>&1 | grep -c 'search path' || true";
    assert_eq!(image.bash(shell), "x3\n2\nUTC\nuser\n0\n");

    assert_eq!(image.bash("stdbuf -oL sed p <<<a 2>&1"), "a\na\n");

    // Python would write bytecode for any module whose own was stale.
    let python = "touch /tmp/before
        python -c 'import asyncio, bz2, ctypes, lzma, sqlite3, ssl, curses, socket
curses.setupterm(\"xterm\"); print(socket.gethostbyname(\"thawbox\"))'
        find /usr -name '*.pyc' -newer /tmp/before";
    assert_eq!(image.bash(python), "127.0.1.1\n");
}

#[test]
fn the_default_set_holds_nothing_private_and_repeats() {
    let (tree, _) = default_tree().unwrap();
    for folder in ["/root", "/home/user", "/sandbox", "/tmp", "/dev", "/proc", "/sys", "/run"] {
        assert!(tree.get(folder).is_some() && tree.names(folder).is_empty(), "{folder}");
    }
    assert_eq!(tree.names("/home"), ["user"]);
    for (path, node) in tree.walk("/") {
        let is_package = path.parent().is_some_and(|folder| folder.ends_with("dist-packages"));
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        assert!((!is_package || name.starts_with("pip")) && name != "test_os.py", "{path:?}");
        let from_host = node.metadata.modified != thawbox_image::Timestamp::FIXED;
        assert!(!(path.starts_with("/etc") && node.content().is_some() && from_host), "{path:?}");
        let may_be_root = ["chfn", "gpasswd", "passwd", "su", "sudo"].contains(&&*name);
        assert!(may_be_root || node.metadata.mode & 0o6000 == 0, "{path:?}");
    }
    let bytes = |tree: &Tree| {
        let file = tempfile::NamedTempFile::new().unwrap();
        tree.write_erofs(file.as_file(), &mut |_, _| {}).unwrap();
        fs::read(file).unwrap()
    };
    assert!(bytes(&tree) == bytes(&default_tree().unwrap().0));
}

#[test]
fn developer_tools_work() {
    if skips_without_namespaces("all") {
        return;
    }
    let image = default_with(|collector| {
        ["git", "make", "gcc", "node"].iter().for_each(|name| _ = collector.add(name).unwrap());
    });
    let script = r#"printf '#include <math.h>\n#include <stdio.h>\nint main(int n) { printf("%%g\\n", sqrt(n * 4)); }' > a.c
        make -s a LDLIBS=-lm; ./a; gcc -static a.c -lm -o b; ./b
        git init -q . 2>&1; git add a.c; git -c user.name=n -c user.email=e@x commit -qm first
        git clone -q . copy; git -C copy log --format=%s
        node -e 'import("node:fs").then(fs => console.log(fs.existsSync("a.c")))'"#;
    assert!(image.bash(script).ends_with("2\n2\nfirst\ntrue\n"));
}

#[test]
fn a_package_comes_with_dependencies_alternatives_and_bytecode() {
    if skips_without_namespaces("all") {
        return;
    }
    let image = default_with(|collector| _ = collector.add_package("python3-pandas").unwrap());
    let script = "touch /tmp/before; python3 -c 'import pandas; print(pandas.Series([1, 2]).sum())'
        find /usr -name '*.pyc' -newer /tmp/before; test ! -e /usr/share/doc";
    assert_eq!(image.bash(script), "3\n");
}

#[test]
fn libraries_are_found_through_origin_and_a_missing_one_is_named() {
    if skips_without_namespaces("all") {
        return;
    }
    let folder = TempDir::new().unwrap();
    prepare(
        folder.path(),
        "mkdir bin lib
        echo 'int inner(void) { return 7; }' | cc -xc - -shared -o lib/libinner.so
        echo 'int inner(void); int outer(void) { return inner(); }' | cc -xc - -shared -Llib -linner -o lib/libouter.so
        echo 'int outer(void); int main(void) { return outer(); }' |
            cc -xc - -Llib -louter -o bin/tool -Wl,--disable-new-dtags,-rpath,'$ORIGIN/../lib',-rpath-link,lib",
    );
    let tool = folder.path().join("bin/tool");
    assert_eq!(
        default_with(|collector| _ = collector.add(&tool).unwrap()).bash("tool || echo $?"),
        "7\n"
    );

    fs::remove_file(folder.path().join("lib/libinner.so")).unwrap();
    let error = Collector::new(Tree::new()).add(&tool).unwrap_err();
    assert!(error.to_string().contains("needs libinner.so"), "{error}");
}

#[test]
fn a_folder_is_copied_without_what_its_links_lead_to() {
    let folder = TempDir::new().unwrap();
    prepare(
        folder.path(),
        "mkdir data; touch secret data/file; ln -s ../secret data/link; mkfifo data/pipe",
    );
    let mut collector = Collector::new(Tree::new());
    collector.add(folder.path().join("data")).unwrap();
    let tree = collector.finish().unwrap();
    assert_eq!(tree.names(folder.path()), ["data"]);
    assert_eq!(tree.names(folder.path().join("data")), ["file", "link"]);
}

#[test]
fn bad_additions_are_refused() {
    let folder = TempDir::new().unwrap();
    prepare(
        folder.path(),
        r#"cp /bin/true arm; printf '\267' | dd of=arm bs=1 seek=18 conv=notrunc
        echo '#!/no/such/shell' > orphan; echo "$PWD/own" | sed 's/^/#!/' > own
        mkdir shims; cp /bin/true shims/tool; mkfifo pipe; chmod +x orphan own"#,
    );
    let mut collector = Collector::new(Tree::new());
    let mut add = |name| collector.add(folder.path().join(name)).unwrap_err();
    assert!(matches!(add("arm"), Error::ForeignProgram(_)));
    assert!(matches!(add("orphan"), Error::Dependency { .. }));
    assert!(matches!(add("own"), Error::Dependency { .. }));
    assert!(matches!(add("shims/tool"), Error::Shim(_)));
    assert!(matches!(add("missing"), Error::Host { .. }));
    assert!(
        ["pipe", "/", "/proc/self"].into_iter().all(|name| matches!(add(name), Error::Path { .. }))
    );
    assert!(matches!(collector.add("no-such-program"), Err(Error::NoProgram(_))));
    assert!(matches!(collector.add_package("../status"), Err(Error::Package { .. })));
    assert!(matches!(collector.add_python("/bin/true"), Err(Error::Python { .. })));
    assert!(matches!(collector.add_python(folder.path()), Err(Error::Python { .. })));
}
