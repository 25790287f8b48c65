//! Has pip install a recipe's Python packages in a guest, where their code may run.

use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::Arc;

use thawbox_image::Tree;
use thawbox_image::host::SandboxedPip;

use super::Recipe;
use crate::copy::CopyIn;
use crate::template::Base;
use crate::{Command, Error, Options, Outcome, Output, Result, Stdio, Transfer};

/// Holds what pip is given, until it is done.
const FOLDER: &str = "/tmp/thawbox-pip";

/// Runs the interpreter's own pip, or the one that it keeps for `venv`, or the spare that is named.
const RUN_PIP: &str = "\
import glob, os, runpy, sys
sys.path += glob.glob(os.path.dirname(os.__file__) + '/ensurepip/_bundled/pip-*.whl')
sys.path.append(sys.argv.pop(1))
runpy.run_module('pip', run_name='__main__', alter_sys=True)";

const ENV: [(&str, &str); 6] = [
    ("PIP_BREAK_SYSTEM_PACKAGES", "1"),
    ("PIP_DISABLE_PIP_VERSION_CHECK", "1"),
    ("PIP_NO_CACHE_DIR", "1"),
    ("PIP_NO_INPUT", "1"),
    ("PIP_PROGRESS_BAR", "off"),
    ("PIP_ROOT_USER_ACTION", "ignore"),
];

/// The tree of `draft` with the packages. New content is kept in a nameless file in `scratch`.
pub fn install(
    recipe: &Recipe,
    draft: &Arc<Base>,
    scratch: &Path,
    output: Option<BorrowedFd>,
) -> Result<Tree> {
    let plan = SandboxedPip::new(&recipe.wheels, FOLDER.as_ref())?;
    let limits = draft.limits(Options::default());
    let mut copies = CopyIn::new(draft.settings(), limits.disk);
    for (host, guest) in &plan.copies {
        copies.add(host, guest, &recipe.exclude)?;
    }
    let (tools, hint) = match (&recipe.tools, recipe.reach_index) {
        (Some(tools), _) => (Some(tools.clone()), "; its network is the policy's"),
        (None, Some(reach)) => (Some(reach(&plan)), ""),
        (None, None) => (None, "; it has no network"),
    };

    let mut sandbox = draft.boot_session(limits)?;
    tools.iter().try_for_each(|tools| sandbox.grant(tools))?;
    sandbox.create_dir_all(FOLDER, (0, 0))?;
    copies.apply(&mut sandbox, Transfer::default())?;
    plan.lists.iter().try_for_each(|(path, text)| sandbox.write(path, text))?;

    let mut pip = Command::new("python3");
    pip.args(["-I", "-c", RUN_PIP]).arg(plan.spare.as_deref().unwrap_or(FOLDER.as_ref()));
    pip.arg("install").args(&plan.arguments).user(0, 0).workdir(FOLDER).timeout(recipe.timeout);
    let host_settings = plan.env.iter().map(|(name, value)| (&**name, &**value));
    ENV.into_iter().chain(host_settings).for_each(|(name, value)| _ = pip.env(name, value));
    let sink = || output.map_or(Output::Capture, Output::Fd);
    let report = sandbox.run_with(&pip, Stdio::default().stdout(sink()).stderr(sink()))?;
    if report.outcome != Outcome::Exited(0) {
        let reason = report.explain_with("allow it more (--timeout)") + hint;
        return Err(Error::Step { command: "pip install".into(), outcome: report.outcome, reason });
    }
    sandbox.remove(FOLDER)?;
    sandbox.remove_granted_files()?;
    sandbox.apply_changes(draft.tree()?, scratch)
}
