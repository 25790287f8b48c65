//! `thawbox mcp`.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;

use thawbox::copy::Exclude;
use thawbox::{Error, Pool, PoolOptions, Result, Tools};
use thawbox_jobs::Job;
use thawbox_server::McpConfig;

use crate::sandbox::SandboxOptions;
use crate::{policy, workers};

/// About 8,000 of a model's tokens.
const DEFAULT_MAX_OUTPUT: u64 = 32 << 10;

#[derive(clap::Args)]
#[command(mut_arg("max_output", |it| it.help("Cut the text of an answer to this size [default: 32K]")))]
pub struct Arguments {
    #[command(flatten)]
    sandbox: SandboxOptions,
    /// Let the model copy files out of sandboxes, to below this folder
    #[arg(long, value_name = "FOLDER")]
    export: Option<PathBuf>,
    /// Let the model publish its sandboxes' ports, on free ports of 127.0.0.1
    #[arg(long)]
    allow_ports: bool,
}

pub fn serve(Arguments { sandbox: options, export, allow_ports }: Arguments) -> Result<u8> {
    let tools = options.policy.load()?;
    let export = export.map(|folder| {
        let made = fs::create_dir_all(&folder).and_then(|()| folder.canonicalize());
        made.map_err(|cause| Error::File { action: "export to", path: folder, cause })
    });
    let text = |text: &OsString| {
        let complaint =
            || Error::InvalidInput(format!("for MCP, the variable {text:?} must be UTF-8"));
        text.to_str().map(String::from).ok_or_else(complaint)
    };
    let env = options.env.iter().map(|(name, value)| Ok((text(name)?, text(value)?)));
    let template = options.open_template()?;
    let settings = template.settings();
    let pool =
        workers::pool(PoolOptions::default().size(2 * McpConfig::MAX_NAMED), tools.as_ref())?;
    let start = options.request(Job::default()).options(settings).restore(options.restore);
    let served = McpConfig {
        pool: Pool::new(&template, pool)?,
        options: start.warm(true),
        copy_in: options.plan_copy_in(settings)?,
        env: env.collect::<Result<_>>()?,
        workdir: options.workdir().into(),
        timeout: options.timeout.0,
        cpu_time: options.cpu_time.0,
        max_output: options.max_output.unwrap_or(DEFAULT_MAX_OUTPUT).clamp(4, 64 << 20) as usize,
        export: export.transpose()?,
        exclude: Exclude::new(&options.exclude)?,
        allows_ports: allow_ports,
        tools: tools.as_ref().map(Tools::list),
    }
    .serve();
    policy::settle(tools.as_ref());
    served.and(Ok(0))
}
