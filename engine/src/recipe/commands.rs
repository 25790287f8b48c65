//! Runs a recipe's commands, which are not trusted, in a guest.

use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::Arc;

use thawbox_image::Tree;

use super::Recipe;
use crate::template::Base;
use crate::{Command, Error, Options, Outcome, Output, Progress, Result, Stdio};

/// The tree of `draft` after the commands. New content is kept in a nameless file in `scratch`.
pub fn run(
    recipe: &Recipe,
    draft: &Arc<Base>,
    scratch: &Path,
    output: Option<BorrowedFd>,
    progress: &mut dyn FnMut(Progress),
) -> Result<Tree> {
    let mut sandbox = draft.boot_session(draft.limits(Options::default()))?;
    recipe.tools.iter().try_for_each(|tools| sandbox.grant(tools))?;
    for text in &recipe.commands {
        progress(Progress::Running(text));
        let sink = || output.map_or(Output::Capture, Output::Fd);
        let mut command = Command::new("/bin/sh");
        command.args(["-c", "--", text]).timeout(recipe.timeout);
        let report = sandbox.run_with(&command, Stdio::default().stdout(sink()).stderr(sink()))?;
        if report.outcome != Outcome::Exited(0) {
            let reason = report.explain_with("allow it more (--timeout)");
            return Err(Error::Step { command: text.clone(), outcome: report.outcome, reason });
        }
    }
    sandbox.remove_granted_files()?;
    sandbox.apply_changes(draft.tree()?, scratch)
}
