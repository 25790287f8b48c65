//! `thawbox build`, `ls` and `rm`.

use crate::support::{Home, finish, prepare};
use tempfile::TempDir;

#[test]
fn a_template_keeps_its_defaults_its_copies_and_what_its_commands_did() {
    let (home, folder) = (Home::empty(), TempDir::new().unwrap());
    prepare(&folder, "mkdir src; echo copied > src/file; touch src/skip.log");
    let changes = "echo $WORD > made; ln made twin; ln -s made link; chown user made; chmod 4751 made
        echo more >> /etc/hostname; rm /usr/bin/tac; rm -r /usr/share/zoneinfo; mkdir /usr/share/zoneinfo
        mv /etc/profile /etc/moved; mv /etc/alternatives /etc/elsewhere";
    let options = "build first -m 128M -e WORD=hello -w /app --copy-in src:. --exclude *.log --run";
    let arguments = Vec::from_iter(options.split(' ').chain([changes, "--run", "cat made file"]));
    assert!(home.thawbox_in(&folder, &arguments).status(0).stderr().contains("hello\ncopied\n"));

    let look = "echo $PWD $WORD *; cat link /etc/hostname; stat -c '%a %U %h' twin
        ls /usr/share/zoneinfo /usr/bin/tac /etc/profile /etc/moved /etc/elsewhere/awk -d 2>/dev/null; ls /usr/share/zoneinfo";
    let expected = "/app hello file link made twin\nhello\nthawbox\nmore\n4751 user 2\n\
                    /etc/elsewhere/awk\n/etc/moved\n/usr/share/zoneinfo\n";
    assert_eq!(home.run(&["-T", "first", "sh", "-c", look]).stdout(), expected);

    home.thawbox(&["build", "second", "--from", "template:first", "--with", "file"]).stdout();
    assert!(home.thawbox(&["ls"]).stdout().lines().skip(1).all(|row| row.contains(" 128M ")));
    home.thawbox(&["rm", "first"]).stdout();
    assert_eq!(home.thawbox(&["ls", "-q"]).stdout(), "second\n");
    let look = format!("file --version >/dev/null; {look}");
    assert_eq!(home.run(&["-T", "second", "sh", "-c", &look]).stdout(), expected);
}

#[test]
fn a_failed_build_leaves_the_old_template() {
    let home = Home::empty();
    home.thawbox(&["build", "kept", "-e", "VERSION=old"]).stdout();
    for (options, status, word) in [
        (&["--run", "exit 3"][..], 125, "status 3"),
        (&["--run", "sleep 600", "--timeout", "200ms"], 124, "--timeout"),
        (&["--with", "no-such-program"], 125, "not installed"),
        (&["--with-package", "no-such-package"], 125, "apt"),
        (&["--python", "/bin/true"], 125, "Python"),
        (&["--requirements", "/no/such/file"], 125, "/no/such/file"),
        (&["--from", "template:absent"], 125, "absent"),
        (&["-m", "1K"], 125, "memory"),
        (&["--runtime", "none", "--typical-code", "1"], 125, "no runtime"),
        (&["--exclude", ""], 125, "not a pattern"),
    ] {
        home.thawbox(&[&["build", "kept"], options].concat()).ends_with_complaint(status, word);
    }
    assert_eq!(home.run(&["-T", "kept", "printenv", "VERSION"]).stdout(), "old\n");
    assert_eq!(prepare(&home.path, "ls -A staging templates"), "staging:\n\ntemplates:\nkept\n");
}

#[test]
fn a_virtual_environment_and_a_wheel_become_the_templates_python() {
    let (home, folder) = (Home::empty(), TempDir::new().unwrap());
    prepare(
        &folder,
        r"/usr/bin/python3 -m venv --without-pip env; info=hello-1.dist-info; mkdir $info; touch $info/RECORD
        echo 'import sys; main = lambda: print(sys.prefix)' > hello.py
        printf 'Metadata-Version: 2.1\nName: hello\nVersion: 1\n' > $info/METADATA
        printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\n' > $info/WHEEL
        printf '[console_scripts]\nhello = hello:main\n' > $info/entry_points.txt
        /usr/bin/python3 -m zipfile -c hello-1-py3-none-any.whl hello.py $info",
    );
    home.thawbox_in(&folder, &["build", "base", "--python", "./env"]).stdout();
    let add_wheel =
        ["build", "base", "--from", "template:base", "--pip", "hello-1-py3-none-any.whl"];
    home.thawbox_in(&folder, &add_wheel).stdout();

    let script = "hello; python -c 'import hello; hello.main()'; echo $VIRTUAL_ENV";
    let expected = format!("{}/env\n", folder.path().display()).repeat(3);
    assert_eq!(home.run(&["-T", "base", "sh", "-c", script]).stdout(), expected);

    // An archive's word for a program on the host is not taken, so its pip runs in a sandbox.
    home.thawbox_in(&folder, &["export", "base", "base.tar"]).stdout();
    home.thawbox_in(&folder, &["import", "base.tar", "base", "--force"]).stdout();
    let mut again = home.command(&add_wheel);
    again.current_dir(&folder).env("PIP_INDEX_URL", "http://127.0.0.1:1").env("PIP_NO_INDEX", "1");
    assert!(finish(&mut again).status(0).stderr().contains("running \"pip install\""));
}
