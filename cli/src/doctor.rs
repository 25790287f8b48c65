//! `thawbox doctor`.

use std::path::Path;

use rustix::fs::Access;
use thawbox::doctor::{self, Unavailable};
use thawbox::{Error, Jail, Result, Store};

use crate::FAILURE;
use crate::console::print;

/// What was found, or what is wrong and how to mend it.
type Finding = Result<String, (String, String)>;

/// Fails only if no sandbox could run.
pub fn report() -> Result<u8> {
    let kvm = doctor::kvm().map(|kind| kind.to_string()).map_err(|error| match error {
        Error::NoKvm { reason, remedy } => (reason, remedy.into()),
        other => (other.to_string(), "check the host's limits and its kernel log".into()),
    });
    let optional = |found: Result<(), Unavailable>, serves: &str| match found {
        Ok(()) => Ok(format!("serves --restore {serves}")),
        Err(why) => {
            Err((format!("{} (only --restore {serves} needs it)", why.reason), why.remedy.into()))
        }
    };
    let (seccomp, store) = (seccomp(), store());
    let is_usable = kvm.is_ok() && store.is_ok() && (seccomp.is_ok() || Jail::is_turned_off());

    let mut text = String::new();
    for (name, finding) in [
        ("KVM", kvm),
        ("userfaultfd", optional(doctor::userfaultfd(), "uffd or prefetch")),
        ("io_uring", optional(doctor::io_uring(), "prefetch")),
        ("seccomp", seccomp),
        ("Landlock", landlock()),
        ("templates", store),
    ] {
        text += &match finding {
            Ok(detail) => format!("{name:12} ok       {detail}\n"),
            Err((reason, remedy)) => {
                format!("{name:12} missing  {reason}\n{:21} to mend: {remedy}\n", "")
            }
        };
    }
    text +=
        if is_usable { "Sandboxes can run here.\n" } else { "Sandboxes cannot run here yet.\n" };
    print(&text)?;
    Ok(if is_usable { 0 } else { FAILURE })
}

fn seccomp() -> Finding {
    if Jail::is_turned_off() {
        return Err(("the jail is turned off".into(), "unset THAWBOX_JAIL".into()));
    }
    let remedy = "use a kernel built with CONFIG_SECCOMP_FILTER, or set THAWBOX_JAIL=off";
    match doctor::seccomp() {
        Ok(()) => Ok("limits the system calls of the processes that run guests".into()),
        Err(Error::Jail(reason)) => Err((reason, remedy.into())),
        Err(other) => Err((other.to_string(), remedy.into())),
    }
}

fn landlock() -> Finding {
    match doctor::landlock() {
        Ok(1) => Ok("version 1 keeps copies to their paths; --snapshot needs Linux 5.19".into()),
        Ok(version) => Ok(format!("version {version} keeps copies and snapshots to their paths")),
        Err(cause) => Err((
            format!("{cause} (the jail cannot keep copies and snapshots to their paths)"),
            "use Linux 5.19 or later, with `landlock` in its boot option `lsm=`".into(),
        )),
    }
}

fn store() -> Finding {
    let problem = |reason| (reason, "set THAWBOX_HOME to a folder that you can write".into());
    let store = Store::from_env().map_err(|_| problem("there is no home folder".into()))?;
    let nearest = store.path().ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
    rustix::fs::access(nearest.join("."), Access::WRITE_OK)
        .map_err(|cause| problem(format!("cannot write in {}: {cause}", nearest.display())))?;
    Ok(format!("in {}", store.path().display()))
}
