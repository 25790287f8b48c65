//! The CPU that takes a new guest's faults is no way around its limits.

use super::{PATIENCE, check, start};
use crate::{Command, Options, Outcome, RestoreMode, Sandbox, Template};

/// A snapshot whose guest wants that CPU, and would keep it for ever.
fn planned() -> (tempfile::TempDir, Template) {
    thawbox_vm::always_prefault();
    let (mut sandbox, (folder, store)) = (start(Options::default()), super::new_store());
    check(&mut sandbox, "plan-prefault");
    (folder, sandbox.snapshot(&store, "planned").unwrap())
}

/// Whether it has run, and whether the host had ended it as the guest went on.
fn try_out(template: &Template, options: Options, how: &str) -> String {
    let mut sandbox = Sandbox::start_with(template, options).unwrap();
    let report = sandbox.run(Command::new("prefault").arg(how).timeout(PATIENCE)).unwrap();
    assert_eq!(report.outcome, Outcome::Exited(0), "{how}: {:?}", report.crash);
    String::from_utf8(report.stdout).unwrap()
}

#[test]
fn it_stops_at_its_limit_or_before_its_tables_change() {
    let (_folder, template) = planned();
    for (how, is_ended) in [("wait", false), ("unmap", true), ("calls", true), ("again", true)] {
        // On a busy host its time can be over before it has had a core.
        let mut outcomes = (0..20).map(|_| try_out(&template, Options::default(), how));
        let outcome = outcomes.find(|it| it.starts_with("true"));
        assert_eq!(outcome, Some(format!("true {is_ended}")), "{how}");
    }
}

#[test]
fn a_mode_that_is_asked_for_by_name_has_none() {
    let options = Options::default().restore(RestoreMode::Eager);
    assert_eq!(try_out(&planned().1, options, "wait"), "false true");
}
