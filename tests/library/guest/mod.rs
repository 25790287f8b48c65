//! What the guest's kernel does for the host: taking files, starting jobs, ending them, and copies.

mod files;
mod helpers;
mod imports;

use crate::support::{Home, default};
use thawbox::{Command, Options, Outcome, Sandbox};

fn start(options: Options) -> Sandbox {
    let template = default();
    Sandbox::start_with(&template, options).unwrap()
}

#[track_caller]
fn printed(sandbox: &mut Sandbox, script: &str) -> String {
    let report = sandbox.run(Command::new("bash").args(["-ec", script])).unwrap();
    assert_eq!(report.outcome, Outcome::Exited(0), "{}", String::from_utf8_lossy(&report.stderr));
    String::from_utf8(report.stdout).unwrap()
}

#[test]
fn a_user_has_the_groups_that_the_image_lists() {
    let folder = tempfile::TempDir::new().unwrap();
    let script = "
        mkdir -p root/bin root/etc
        cp /bin/busybox root/bin/
        ln -s busybox root/bin/sh
        echo 'app:x:70:80::/:/bin/sh' >root/etc/passwd
        printf 'other:x:4:apple\nteam:x:5:bo,app\n' >root/etc/group
        umoci init --layout layout
        umoci new --image layout:v1
        umoci insert --rootless --image layout:v1 root /
        umoci config --image layout:v1 --config.user app";
    crate::support::prepare(&folder, script);
    let build = ["build", "team", "--from", "layout", "--run", "id -G >built"];
    Home::shared().thawbox_in(&folder, &build).stdout();
    assert_eq!(
        crate::support::run(&["-T", "team", "sh", "-c", "id -G; cat built"]).stdout(),
        "80 5\n80 5\n"
    );

    let mut sandbox = start(Options::default().warm(true));
    let script = "echo 'app:x:70:80::/:' >>/etc/passwd; echo team:x:5:app >>/etc/group
        echo shared >/tmp/file; chown 0:5 /tmp/file; chmod 660 /tmp/file";
    printed(&mut sandbox, script);
    for (group, expected) in [(80, "shared\n"), (81, "")] {
        let mut code = Command::code("print(end=open('/tmp/file').read())");
        assert_eq!(sandbox.run(code.user(70, group)).unwrap().stdout, expected.as_bytes());
    }
}

#[test]
fn a_copy_loses_the_pages_that_a_forked_child_would() {
    let mut sandbox = start(Options::default());
    let script = "mkfifo ask answer; python3 -c '
import mmap, os
wiped, kept = (mmap.mmap(-1, 4096, mmap.MAP_PRIVATE) for _ in range(2))
wiped.madvise(18)
if os.fork(): os._exit(0)
wiped[0] = kept[0] = 7
while open(\"ask\").read():
    with open(\"answer\", \"w\") as answer:
        print(wiped[0], kept[0], file=answer)
        wiped[0] = 8
'";
    printed(&mut sandbox, script);
    let ask = |sandbox: &mut Sandbox| printed(sandbox, "echo >ask; cat answer");
    assert_eq!(ask(&mut sandbox), "7 7\n");
    let mut copy = sandbox.fork().unwrap();
    assert_eq!([ask(&mut copy), ask(&mut copy)], ["0 7\n", "8 7\n"]);
    assert_eq!(ask(&mut copy.fork().unwrap()), "0 7\n");
}
