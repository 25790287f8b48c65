//! Sandboxes for remote clients: the E2B API, one-shot runs over HTTP, and MCP.
