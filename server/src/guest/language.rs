//! The languages of cells: how each one's interpreter is started, and how it is given a cell.

use serde::{Deserialize, Serialize};
use serde_json::json;
use thawbox::{Command, Runtime};

use super::{Variables, relay};
use crate::failure::{Failure, Result};

/// The name and the source of each of an interpreter's parts, one after the other.
macro_rules! parts {
    ($folder:literal, $ending:literal: $($name:literal)*) => {
        [
            "generators", include_str!(concat!("../../../guest/runtimes/generators", $ending)),
            $($name, include_str!(concat!("../../interpreters/", $folder, "/", $name, $ending))),*
        ]
    };
}

const PYTHON: &str = include_str!("../../interpreters/python/start.py");
const PYTHON_PARTS: &[&str] = &parts!("python/thawbox_cells", ".py":
    "boxplots" "channel" "charts" "commands" "data" "describe" "display" "figures" "interpreter"
    "ipython" "magics" "plain" "results" "sandbox" "syntax");

const NODE: &str = include_str!("../../interpreters/node/interpreter.js");
const NODE_PARTS: &[&str] = &parts!("node", ".js": "channel" "modules" "sandbox" "typescript");

const BASH: &str = include_str!("../../interpreters/interpreter.bash");

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Language {
    Python,
    Javascript,
    Typescript,
    Bash,
}

pub struct Cell {
    pub code: String,
    /// Variables for this cell alone.
    pub env: Variables,
    /// Whether its results are to be as E2B gives them: with data and charts, and strings unquoted.
    pub is_for_e2b: bool,
}

impl Language {
    pub const ALL: [Self; 4] = [Self::Python, Self::Javascript, Self::Typescript, Self::Bash];

    /// The one that is named, or else the usual one.
    pub(super) fn choose(name: Option<&str>, runtime: Runtime) -> Result<Self> {
        let Some(name) = name else { return Ok(Self::usual(runtime)) };
        match name.trim().to_ascii_lowercase().as_str() {
            "python" | "python3" => Ok(Self::Python),
            "javascript" | "js" => Ok(Self::Javascript),
            "typescript" | "ts" => Ok(Self::Typescript),
            "bash" => Ok(Self::Bash),
            _ => Err(Failure::unsupported(
                &format!("the language {name:?}"),
                "use python, javascript, typescript or bash, or run a command",
            )),
        }
    }

    pub fn usual(runtime: Runtime) -> Self {
        if runtime == Runtime::Node { Self::Javascript } else { Self::Python }
    }

    /// The id of the context for code that names none. Stored sandboxes have these.
    pub(super) fn default_context(self) -> &'static str {
        if self == Self::Python { "default" } else { self.name() }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Python => "python",
            Self::Javascript => "javascript",
            Self::Typescript => "typescript",
            Self::Bash => "bash",
        }
    }

    /// Starts the interpreter, as a job of the template's runtime if it can be one. `co_owner` is the
    /// user who shares what it makes.
    pub(super) fn command(self, runtime: Runtime, co_owner: u32) -> Command {
        let program = |name, words: &[&str]| Command::new(name).args(words).clone();
        let mut command = match (self, runtime) {
            (Self::Python, Runtime::Python) => Command::code(PYTHON),
            (Self::Python, _) => program("python3", &["-c", PYTHON]),
            (Self::Javascript | Self::Typescript, Runtime::Node) => Command::code(NODE),
            (Self::Javascript | Self::Typescript, _) => program("node", &["-e", NODE]),
            (Self::Bash, _) => program("bash", &["-c", BASH, "bash"]),
        };
        command.args([co_owner.to_string()]);
        match self {
            Self::Python => command.args(PYTHON_PARTS),
            Self::Javascript | Self::Typescript => command.args([self.name()]).args(NODE_PARTS),
            Self::Bash => &mut command,
        };
        command
    }

    /// What the interpreter reads for a cell. That of a stored sandbox passes over newer fields.
    pub(super) fn order(self, id: &str, cell: &Cell) -> Result<Vec<u8>> {
        let Cell { code, env, is_for_e2b } = cell;
        if self != Self::Bash {
            let order = json!({"id": id, "code": code, "env": env, "is_for_e2b": is_for_e2b});
            return Ok(relay::to_line(&order.to_string()));
        }
        let assignments: String = env.iter().map(assignment).collect::<Result<_>>()?;
        if code.contains('\0') || assignments.contains('\0') {
            return Err(Failure::invalid("bash cannot take a NUL byte, in code or in a variable"));
        }
        Ok(format!("{id}\0{assignments}\0{code}\0").into())
    }
}

/// Sets a variable in bash, whatever its value holds.
fn assignment((name, value): (&String, &String)) -> Result<String> {
    let is_name = name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_');
    if !is_name {
        return Err(Failure::invalid(format!("{name:?} cannot name a variable in bash")));
    }
    Ok(format!("{name}='{}' ", value.replace('\'', r"'\''")))
}
