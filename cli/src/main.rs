//! The `thawbox` command. It parses, prints and handles the terminal; the engine does the rest.

mod archive;
mod batch;
mod bench;
mod bucket;
mod build;
mod client;
mod console;
mod descriptors;
mod dockerfile;
mod doctor;
mod eval;
mod forward;
mod image;
mod inspect;
mod lasting;
mod math;
mod mcp;
mod page_server;
mod pausing;
mod policy;
mod progress;
mod remote;
mod run;
mod sandbox;
mod serve;
mod signals;
mod stdio;
mod templates;
mod text;
mod values;
mod volumes;
mod workers;

use std::process::ExitCode;

use clap::Parser;

/// The exit status when Thawbox itself fails.
const FAILURE: u8 = 125;

/// Runs untrusted programs in fresh KVM micro-VMs
#[derive(Parser)]
#[command(name = "thawbox", version, after_help = AFTER_HELP, defer = true)]
enum Action {
    /// Run a command in a fresh sandbox
    Run(run::Arguments),
    /// Run code in the template's warm runtime, in a fresh sandbox
    Eval(eval::Arguments),
    /// Run JSON Lines of code or commands, each in a fresh sandbox
    Batch(batch::Arguments),
    /// Make a template: the files and defaults that sandboxes start with
    Build(build::Arguments),
    /// List the templates
    Ls(templates::ListArguments),
    /// Show a template's settings, sizes, layers and working sets
    Inspect(inspect::Arguments),
    /// Check every byte of templates
    Verify(templates::VerifyArguments),
    /// Remove templates
    Rm(templates::RemoveArguments),
    /// Remove the files that no template needs, and the caches of downloads and of steps
    Gc,
    /// Write a template as one file
    Export(archive::ExportArguments),
    /// Check an exported template, and add it to the store
    Import(archive::ImportArguments),
    /// Send a template to object storage
    Push(bucket::PushArguments),
    /// Fetch a template from object storage, check it, and add it to the store
    Pull(bucket::PullArguments),
    /// Time cold starts and the cost of isolation, beside the peers that are found
    Bench(Box<bench::Arguments>),
    /// Serve sandboxes over HTTP, to E2B's clients and to --remote
    Serve(serve::Arguments),
    /// Start a lasting sandbox on a server, and print its id
    Create(lasting::CreateArguments),
    /// Run a command in a lasting sandbox
    Exec(lasting::ExecArguments),
    /// Copy a file or folder into or out of a lasting sandbox
    Cp(lasting::CopyArguments),
    /// Lead ports of this host to those of a lasting sandbox
    Forward(forward::Arguments),
    /// List a server's lasting sandboxes
    Ps(lasting::ListArguments),
    /// Store lasting sandboxes on their server's disk, and free their memory
    Pause(lasting::Sandboxes),
    /// Let paused sandboxes go on
    Resume(pausing::ResumeArguments),
    /// Start copies of a lasting sandbox, with its processes, and print their ids
    Fork(pausing::ForkArguments),
    /// Save a lasting sandbox under a name that `create -T` takes, and print that
    Snapshot(pausing::SnapshotArguments),
    /// Destroy lasting sandboxes
    Kill(lasting::Sandboxes),
    /// Serve sandboxes to a model's client, in the Model Context Protocol on standard input
    Mcp(mcp::Arguments),
    /// Serve a Firecracker snapshot's memory, with working-set prefetch
    PageServer(page_server::Arguments),
    /// Show what this host can do, and how to mend the rest
    Doctor,
    /// Hold sandboxes for the pool that started this process
    #[command(hide = true)]
    Worker,
}

const AFTER_HELP: &str = "\
Examples:
  thawbox eval -c 'print(1 + 1)'
  thawbox run -- bash -c 'seq 3 | tac'
  thawbox build data --pip pandas --preload pandas --with git
  thawbox run -T data --copy-in .:/sandbox --copy-out plot.png:. -- python3 plot.py

Templates live in $THAWBOX_HOME, else in ~/.local/share/thawbox.";

fn main() -> ExitCode {
    // Before parsing has read much. In a lasting process, Linux would go on to load all the rest.
    if std::env::args_os().nth(1).is_some_and(|it| it == "eval" || it == "run") {
        thawbox_sys::memory::read_program_in_blocks();
    }
    let status = match Action::parse() {
        Action::Run(arguments) => Ok(run::run(&arguments)),
        Action::Eval(arguments) => Ok(eval::eval(&arguments)),
        Action::Batch(arguments) => batch::batch(arguments),
        Action::Build(arguments) => build::build(arguments),
        Action::Ls(arguments) => templates::list(&arguments),
        Action::Inspect(arguments) => inspect::inspect(&arguments),
        Action::Verify(arguments) => templates::verify(&arguments),
        Action::Rm(arguments) => templates::remove(&arguments),
        Action::Gc => templates::collect_garbage(),
        Action::Export(arguments) => archive::export(&arguments),
        Action::Import(arguments) => archive::import(&arguments),
        Action::Push(arguments) => bucket::push(&arguments),
        Action::Pull(arguments) => bucket::pull(&arguments),
        Action::Bench(arguments) => Ok(bench::bench(&arguments)),
        Action::Serve(arguments) => serve::serve(arguments),
        Action::Create(arguments) => lasting::create(arguments),
        Action::Exec(arguments) => Ok(lasting::exec(&arguments)),
        Action::Cp(arguments) => Ok(lasting::copy(&arguments)),
        Action::Forward(arguments) => forward::forward(&arguments),
        Action::Ps(arguments) => lasting::list(&arguments),
        Action::Pause(sandboxes) => pausing::pause(&sandboxes),
        Action::Resume(arguments) => pausing::resume(&arguments),
        Action::Fork(arguments) => pausing::fork(&arguments),
        Action::Snapshot(arguments) => pausing::snapshot(&arguments),
        Action::Kill(arguments) => lasting::kill(&arguments),
        Action::Mcp(arguments) => mcp::serve(arguments),
        Action::PageServer(arguments) => page_server::serve(arguments),
        Action::Doctor => doctor::report(),
        Action::Worker => thawbox::serve_pool().map(|()| 0),
    };
    ExitCode::from(status.unwrap_or_else(|error| console::report_error(&error)))
}
