//! A Model Context Protocol server on standard input and output.

mod actions;
mod answer;
mod catalog;
mod config;
mod files;
mod ports;
mod running;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    InitializeResult, ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use thawbox::{Error, Transfer};
use thawbox_jobs::FrontEnd;
use tokio::sync::OnceCell;

pub use self::config::McpConfig;
use crate::failure::{Failure, Result};
use crate::guest::Guest;
use crate::signals::Signals;
use crate::{blocking, lock};

struct McpServer {
    config: Arc<McpConfig>,
    named: Mutex<BTreeMap<String, Arc<OnceCell<Arc<Lease>>>>>,
}

/// A sandbox that ends when this is dropped, whatever still runs in it.
struct Lease(Arc<Guest>);

impl Drop for Lease {
    fn drop(&mut self) {
        let guest = self.0.clone();
        tokio::task::spawn_blocking(move || guest.sandbox.end());
    }
}

impl McpConfig {
    /// Serves until standard input ends, or `SIGTERM` or `SIGINT` comes.
    pub fn serve(self) -> thawbox::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(Error::system("start the server's threads"))?;
        let served = runtime.block_on(async {
            let mut signals = Signals::watch().map_err(Error::system("watch for signals"))?;
            let session = McpServer { config: self.into(), named: Mutex::default() };
            let serve = async {
                let running = session.serve(rmcp::transport::stdio()).await.map_err(|it| it.to_string())?;
                running.waiting().await.map(drop).map_err(|it| it.to_string())
            };
            tokio::select! {
                served = serve => served.map_err(|why| Error::InvalidInput(format!("no MCP client is on standard input: {why}"))),
                () = signals.next() => Ok(()),
            }
        });
        runtime.shutdown_background();
        served
    }
}

impl McpServer {
    /// The sandbox of this name, which starts if need be, or else a fresh one.
    async fn sandbox(&self, name: Option<&str>) -> Result<Arc<Lease>> {
        let Some(name) = name else { return self.start(false).await };
        let slot = {
            let mut named = lock(&self.named);
            if named.len() >= McpConfig::MAX_NAMED && !named.contains_key(name) {
                let names = Vec::from_iter(named.keys());
                return Err(Failure::invalid(format!(
                    "there are too many sandboxes; close one of {names:?}"
                )));
            }
            named.entry(name.into()).or_default().clone()
        };
        let lease = slot.get_or_try_init(|| self.start(true)).await?;
        if !lease.0.sandbox.is_alive() {
            lock(&self.named).remove(name);
            return Err(Failure::gone("it has crashed, and the next call starts a fresh one"));
        }
        Ok(lease.clone())
    }

    /// Refuses a name that no sandbox has.
    async fn existing(&self, name: &str) -> Result<Arc<Lease>> {
        let names = Vec::from_iter(lock(&self.named).keys().cloned());
        if !names.iter().any(|it| it == name) {
            return Err(Failure::not_found(format!(
                "there is no sandbox {name:?}; there are {names:?}"
            )));
        }
        self.sandbox(Some(name)).await
    }

    async fn start(&self, is_lasting: bool) -> Result<Arc<Lease>> {
        let config = self.config.clone();
        blocking(move || {
            let mut sandbox = config.pool.start(config.options)?;
            if is_lasting {
                sandbox.keep_warm()?;
            }
            config.copy_in.apply(&mut sandbox, Transfer::default())?;
            let settings = config.pool.template().settings();
            let guest = Guest::new(sandbox, settings, config.env.clone(), FrontEnd::Mcp)?;
            Ok(Arc::new(Lease(guest)))
        })
        .await
    }
}

impl ServerHandler for McpServer {
    fn get_info(&self) -> ServerConfig {
        InitializeResult::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("thawbox", env!("CARGO_PKG_VERSION")))
            .with_instructions(catalog::instructions(&self.config))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(catalog::tools(&self.config)))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        if !catalog::tools(&self.config).iter().any(|tool| tool.name == call.name) {
            return Err(ErrorData::invalid_params(
                format!("there is no tool {:?}", call.name),
                None,
            ));
        }
        let result = tokio::select! {
            result = self.act(&call.name, call.arguments.unwrap_or_default()) => result,
            () = context.ct.cancelled() => Err(Failure::invalid("the call was cancelled")),
        };
        // A model can act on a failure only if it is a result.
        let failed = |it: Failure| CallToolResult::error(vec![ContentBlock::text(it.message)]);
        Ok(result.unwrap_or_else(failed).into())
    }
}
