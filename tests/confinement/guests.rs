//! Where guests run, and what becomes of a VM that KVM refuses to enter.

use std::fs;

use tempfile::TempDir;

use crate::support::{Finished, Home, finish, finish_with_input, prepare};

/// The status with which the shim ends a process whose guest is in no jail.
const UNJAILED: i32 = 99;

struct Shimmed {
    home: Home,
    folder: TempDir,
}

impl Shimmed {
    fn new(home: Home) -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("shim.c"), include_str!("kvm_shim.c")).unwrap();
        prepare(&folder, "cc -shared -fPIC -o shim.so shim.c; touch policy.toml");
        Self { home, folder }
    }

    fn command(&self, arguments: &str) -> std::process::Command {
        let mut command = self.home.command(&Vec::from_iter(arguments.split(' ')));
        command.env("LD_PRELOAD", self.folder.path().join("shim.so")).current_dir(&self.folder);
        command
    }

    fn thawbox(&self, arguments: &str) -> Finished {
        finish(&mut self.command(arguments))
    }
}

#[test]
fn the_guests_that_make_a_template_are_jailed() {
    let it = Shimmed::new(Home::empty());
    let bucket = format!("file://{}/bucket/a", it.folder.path().display());
    for arguments in [
        "run true",
        "build a --from template:default --run date --typical-command date",
        "run -T a --snapshot live true",
        "build b --from template:live --runtime none",
        "export b b.tar",
        "import b.tar c",
        &format!("push b {bucket}"),
        &format!("pull {bucket} d"),
    ] {
        it.thawbox(arguments).status(0);
    }
    // As after an upgrade.
    it.home.files("d", "snap").into_iter().for_each(|path| fs::remove_file(path).unwrap());
    it.thawbox("run -T d true").status(0);
    finish(it.command("run true").env("THAWBOX_JAIL", "off")).status(UNJAILED);
}

#[test]
fn a_guest_with_a_policy_is_jailed_in_every_mode() {
    let it = Shimmed::new(Home::with_default());
    let is_lazy = thawbox::doctor::userfaultfd().and(thawbox::doctor::io_uring()).is_ok();
    for mode in ["boot", "eager", "mmap", "uffd", "prefetch"] {
        let options = format!("--policy policy.toml --restore {mode}");
        let ran = it.thawbox(&format!("eval --json {options} -c print(6*7)"));
        if !is_lazy && matches!(mode, "uffd" | "prefetch") {
            ran.ends_with_complaint(125, "is unavailable");
            continue;
        }
        let result = ran.json();
        assert_eq!([&result["stdout"], &result["restore"]["mode"]], ["42\n", mode], "{result}");
        let line = br#"{"command": ["echo", "hi"]}"#;
        let batch = finish_with_input(&mut it.command(&format!("batch {options}")), line);
        assert!(batch.stdout().contains(&format!(r#""mode":"{mode}""#)), "{}", batch.text());
        assert_eq!(ran.stderr() + &batch.stderr(), "");
    }
    if is_lazy {
        let faults = |options: &str, file: &str| {
            it.thawbox(&format!("run --policy policy.toml {options} --fault-trace {file} true"))
                .status(0);
            fs::read_to_string(it.folder.path().join(file)).unwrap().lines().count() - 1
        };
        assert!(faults("--restore uffd", "all.csv") > 10);
        faults("--working-set all.csv", "rest.csv");
    }
}

#[test]
fn a_vm_that_kvm_refuses_is_made_again_or_the_limit_is_named() {
    let it = Shimmed::new(Home::with_default());
    let refused = |arguments: &str, errno: i32, vms: &str| {
        let mut command = it.command(arguments);
        command.env("RUN_ERRNO", errno.to_string()).env("BAD_VMS", vms);
        finish_with_input(&mut command, b"{\"code\": \"print(6*7)\"}\n".repeat(3).as_slice())
    };
    let (again, no_memory) = (11, 12);
    assert_eq!(refused("eval -c print(6*7)", no_memory, "2").stdout(), "42\n");
    let results = refused("batch -j 1", no_memory, "2").stdout();
    assert_eq!(results.matches(r#""stdout":"42\n""#).count(), 3, "{results}");
    assert!(results.contains(r#""rewound":true"#), "{results}");

    refused("run true", no_memory, "1000").complains(125, &["free some memory"]);
    refused("run true", again, "1000").complains(125, &["limit on tasks", "--pids-limit"]);
}
