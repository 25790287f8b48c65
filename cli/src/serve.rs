//! `thawbox serve`.

use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use thawbox::{Result, Store};
use thawbox_server::{AllowedRegistry, BuildConfig, Config, LogLevel, Server};

use crate::client::key_from_env;
use crate::console::print;
use crate::policy::{self, PolicyOption};
use crate::values::{self, Limit};
use crate::volumes::OfferOption;

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to listen; anything but loopback needs a key
    #[arg(long, value_name = "ADDR", default_value = Config::DEFAULT_ADDRESS, value_parser = address)]
    listen: SocketAddr,
    /// The key that clients must show; `ps` shows it too, so prefer $THAWBOX_API_KEY
    #[arg(long, value_name = "KEY")]
    api_key: Option<String>,
    /// The domain whose subdomains lead to this server, for the names of guests' ports
    #[arg(long, value_name = "NAME[:PORT]")]
    domain: Option<String>,
    /// The name that sandbox ids start with; one for each server
    #[arg(long, value_name = "NAME", default_value = "local")]
    node: String,
    #[command(flatten)]
    policy: PolicyOption,
    #[command(flatten)]
    volumes: OfferOption,
    /// The most sandboxes that run at once; further requests get 429
    #[arg(long, value_name = "N", default_value_t = 128)]
    max_sandboxes: usize,
    /// The most paused sandboxes, and the most snapshots and builds
    #[arg(long, value_name = "N", default_value_t = 1000)]
    max_stored: usize,
    /// The most memory that a client can ask for
    #[arg(long, value_name = "SIZE", default_value = "8G", value_parser = values::size)]
    max_memory: u64,
    /// The largest disk that a client can ask for
    #[arg(long, value_name = "SIZE", default_value = "64G", value_parser = values::size)]
    max_disk: u64,
    /// The most CPUs that a client can ask for [default: the host's cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=thawbox::Options::MAX_CPUS.into()))]
    max_cpus: Option<u32>,
    /// The most memory that all sandboxes may hold [default: 3/4 of the host's, or of its control group's]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    total_memory: Option<u64>,
    /// The most disk that they may take, running or stored [default: 3/4 of the store's file system]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    total_disk: Option<u64>,
    /// The most that one request can upload
    #[arg(long, value_name = "SIZE", default_value = "1G", value_parser = values::size)]
    max_upload: u64,
    /// The longest timeout that a client can ask for; 0 for no limit
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = values::limit)]
    max_timeout: Limit,
    /// The most templates that clients build at once; further builds wait, and 0 refuses all
    #[arg(long, value_name = "N", default_value_t = 2)]
    max_builds: usize,
    /// The longest that a client's build may take; 0 for no limit
    #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = values::limit)]
    build_timeout: Limit,
    /// The most that the files of a client's template may come to
    #[arg(long, value_name = "SIZE", default_value = "16G", value_parser = values::size)]
    max_build_size: u64,
    /// Let builds pull images from this registry, or have OTHER serve its images [default: none]
    #[arg(long, value_name = "HOST[=OTHER]")]
    allow_registry: Vec<AllowedRegistry>,
    /// How long requests get to finish after SIGTERM or Ctrl-C
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = values::limit)]
    drain: Limit,
    /// What to log on standard error, as JSON lines: off, error, warn or info
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log: LogLevel,
}

/// Prints the server's URL once it listens.
pub fn serve(arguments: Arguments) -> Result<u8> {
    crate::descriptors::raise_limit();
    thawbox_server::log_to_stderr(arguments.log);
    let tools = arguments.policy.load()?;
    let server = Server::bind(Config {
        listen: arguments.listen,
        api_key: arguments.api_key.map_or_else(key_from_env, |key| Ok(Some(key)))?,
        domain: arguments.domain,
        node: arguments.node,
        store: Store::from_env()?,
        worker: crate::workers::this_program()?,
        tools: tools.clone(),
        volumes: arguments.volumes.open()?,
        max_sandboxes: arguments.max_sandboxes,
        max_stored: arguments.max_stored,
        max_memory: arguments.max_memory,
        max_disk: arguments.max_disk,
        max_cpus: arguments.max_cpus,
        total_memory: arguments.total_memory,
        total_disk: arguments.total_disk,
        max_upload: arguments.max_upload,
        max_timeout: arguments.max_timeout.0.unwrap_or(Duration::MAX),
        builds: BuildConfig {
            max_running: arguments.max_builds,
            timeout: arguments.build_timeout.0.unwrap_or(Duration::MAX),
            max_size: arguments.max_build_size,
            registries: arguments.allow_registry,
            policy: arguments.policy.text()?,
        },
        drain: arguments.drain.0.unwrap_or_default(),
    })?;
    print(&format!("http://{}\n", server.address()))?;
    let served = server.run();
    policy::settle(tools.as_ref());
    served.and(Ok(0))
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let found = text.to_socket_addrs().ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
    found.ok_or("write ADDRESS:PORT, such as 127.0.0.1:7329 or [::1]:0")
}
