//! How each language is compiled and run. The options are SandboxFusion's, so that verdicts agree.

use serde::Deserialize;
use thawbox::{Command, Runtime};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Language {
    Bash,
    Cpp,
    Go,
    Java,
    Nodejs,
    Pytest,
    Python,
    Rust,
}

/// What compilers make. No file of a request is likely to have this name, nor that of the source.
const PROGRAM: &str = "./submission";

impl Language {
    /// The name that the code is saved under.
    pub fn file(self) -> &'static str {
        match self {
            Self::Bash => "submission.sh",
            Self::Cpp => "submission.cpp",
            Self::Go => "submission.go",
            Self::Java => "Main.java",
            Self::Nodejs => "submission.js",
            Self::Pytest | Self::Python => "submission.py",
            Self::Rust => "submission.rs",
        }
    }

    /// Whether a template's warm runtime can run it.
    pub fn suits(self, runtime: Runtime) -> bool {
        matches!((self, runtime), (Self::Python, Runtime::Python) | (Self::Nodejs, Runtime::Node))
    }

    /// The command that compiles `code`, if it needs one, and the one that runs it. `files` are the
    /// names of the request's.
    pub fn commands<'a>(
        self,
        code: &str,
        files: impl Iterator<Item = &'a str>,
    ) -> (Option<Command>, Command) {
        let file = self.file();
        let compiled = |compile: Command| (Some(compile), Command::new(PROGRAM));
        match self {
            Self::Bash => (None, command("bash", [file])),
            Self::Nodejs => (None, command("node", [file])),
            Self::Pytest => (None, command("pytest", [file])),
            Self::Python => (None, command("python3", [file])),
            Self::Go => compiled(command("go", ["build", "-o", PROGRAM, file])),
            Self::Rust => compiled(command("rustc", [file, "-o", PROGRAM])),
            Self::Cpp => {
                let mut compile = command("g++", ["-std=c++17", file, "-o", PROGRAM, "-lpthread"]);
                // A template need not have the library, so it is linked only with code that uses it.
                if code.contains("<openssl/") {
                    compile.args(["-lssl", "-lcrypto"]);
                }
                compiled(compile)
            }
            Self::Java => {
                let jars = files.filter(|name| name.ends_with(".jar"));
                let path = &Vec::from_iter(["."].into_iter().chain(jars)).join(":");
                let compile = command("javac", ["-cp", path, file]);
                (Some(compile), command("java", ["-cp", path, "-ea", "Main"]))
            }
        }
    }
}

fn command<const N: usize>(program: &str, arguments: [&str; N]) -> Command {
    let mut command = Command::new(program);
    command.args(arguments);
    command
}
