//! What a model is told.

use rmcp::model::{Tool, ToolAnnotations};
use serde_json::{Map, Value, json};
use thawbox::VolumeMode;

use super::McpConfig;
use crate::guest::Language;

pub fn instructions(config: &McpConfig) -> String {
    let mut text = String::from(
        "These tools work in Linux sandboxes that cannot see the user's files. A call without \
         `sandbox` gets a fresh one, which is destroyed afterwards. Calls with the same `sandbox` \
         name share files, variables and background processes.",
    );
    for volume in config.pool.template().volumes() {
        let (host, guest) = (volume.host().display(), volume.guest().display());
        let writes = match volume.mode() {
            VolumeMode::ReadOnly => "It is read-only",
            VolumeMode::Overlay => "Changes there stay in the sandbox",
            VolumeMode::ReadWrite => "Changes there are made to the user's real files",
        };
        text += &format!(" As an exception, each sees the user's {host} at {guest}. {writes}.");
    }
    for source in config.copy_in.items() {
        text += &format!(
            " Each starts with a copy of {} at {}.",
            source.host().display(),
            source.guest().display()
        );
    }
    match &config.tools {
        None => text + " They have no network.",
        Some(tools) => format!(
            "{text} Their only ways out are a proxy for the hosts that the user allows, and these \
             tools, which code calls as `call-tool NAME JSON` or, in Python, with \
             `from thawbox_tools import call_tool; call_tool(NAME, **arguments)`: {tools}"
        ),
    }
}

pub fn tools(config: &McpConfig) -> Vec<Tool> {
    let text = |description: &str| json!({"type": "string", "description": description});
    let sandbox =
        || ("sandbox", text("The name of a lasting sandbox, which starts at its first use"));
    let path =
        || ("path", text("A path in the sandbox; a relative one starts at the working directory"));
    let timeout = || {
        (
            "timeout",
            json!({"type": "number", "exclusiveMinimum": 0, "description": "Seconds until it is stopped"}),
        )
    };
    let usual = Language::usual(config.pool.template().settings().runtime);
    let language = json!({"type": "string", "enum": Language::ALL, "default": usual});
    let mut tools = vec![
        tool(
            "run_code",
            "Run code as a notebook cell. Returns what it prints, its last expression's value, any \
             traceback, and matplotlib's figures as images. Python takes `!command` and IPython's \
             magics, such as `%pip`.",
            [("code", text("The code"))],
            [("language", language), sandbox(), timeout()],
        ),
        tool(
            "run_command",
            "Run a shell command. Returns its output, and its exit status unless that is 0.",
            [("command", text("The command line"))],
            [("stdin", text("Its standard input")), sandbox(), timeout()],
        ),
        tool(
            "read_file",
            "Read a file in a sandbox: text, or an image in PNG, JPEG, GIF or WebP.",
            [path()],
            [
                (
                    "offset",
                    json!({"type": "integer", "minimum": 0, "description": "The byte to start at"}),
                ),
                sandbox(),
            ],
        ),
        tool(
            "write_file",
            "Write a file in a lasting sandbox, and make any missing folders.",
            [sandbox(), path(), ("content", text("What the file is to hold"))],
            [("base64", json!({"type": "boolean", "description": "Whether `content` is Base64"}))],
        ),
        tool(
            "close_sandbox",
            "Destroy a lasting sandbox, with all that it holds.",
            [sandbox()],
            [],
        ),
    ];
    let reaches_out = config.tools.is_some();
    for tool in &mut tools {
        let hints =
            ToolAnnotations::new().read_only(tool.name == "read_file").destructive(reaches_out);
        tool.annotations = Some(hints.open_world(reaches_out));
    }
    tools.extend(config.export.iter().map(|folder| {
        tool(
            "export_files",
            &format!("Copy a file or folder from a lasting sandbox to the user, below {}.", folder.display()),
            [sandbox(), path()],
            [
                ("name", text("What to call it there, if not as in the sandbox; one name, with no `/`")),
                ("overwrite", json!({"type": "boolean", "description": "Whether to replace files that are there"})),
            ],
        )
    }));
    tools.extend(config.allows_ports.then(|| {
        let port = json!({"type": "integer", "minimum": 1, "maximum": 65535, "description": "The TCP port in the sandbox"});
        tool(
            "publish_port",
            "Let the user reach a server that runs in a lasting sandbox, as with a browser. Returns \
             its address on the user's machine, which works until the sandbox is closed.",
            [sandbox(), ("port", port)],
            [],
        )
    }));
    tools
}

fn tool(
    name: &'static str,
    description: &str,
    required: impl IntoIterator<Item = (&'static str, Value)>,
    optional: impl IntoIterator<Item = (&'static str, Value)>,
) -> Tool {
    let required = Vec::from_iter(required);
    let names = Value::from_iter(required.iter().map(|(name, _)| *name));
    let properties = Value::from_iter(required.into_iter().chain(optional));
    let schema = [
        ("type", "object".into()),
        ("properties", properties),
        ("required", names),
        ("additionalProperties", false.into()),
    ];
    Tool::new(
        name,
        description.to_owned(),
        Map::from_iter(schema.map(|(key, value)| (key.into(), value))),
    )
}
