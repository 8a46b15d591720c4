//! The stack's application, in each of the ways that servers handle many requests at once.

use std::{fs, process::Command};

use anyhow::Result;

use crate::{
    lab::{Lab, Node},
    programs,
};

/// Debian's own, which has Debian's modules.
pub const PYTHON: &str = "/usr/bin/python3";

const SOURCES: [(&str, &str); 4] = [
    ("app.py", include_str!("../../experiments/stack/app.py")),
    ("loop.py", include_str!("../../experiments/stack/loop.py")),
    ("app.js", include_str!("../../experiments/stack/app.js")),
    ("app.go", include_str!("../../experiments/stack/app.go")),
];

/// All listen on port 8000. Only gunicorn's have routes other than `search`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shop {
    /// Two processes of gunicorn, each with this many.
    Threads(u32),
    Processes(u32),
    Node,
    Asyncio,
    Go,
}

impl Shop {
    pub const USUAL: Self = Self::Threads(8);

    pub fn service(self) -> &'static str {
        match self {
            Self::Threads(_) | Self::Processes(_) => "gunicorn",
            Self::Node => "node",
            Self::Asyncio => "asyncio",
            Self::Go => "go",
        }
    }

    pub fn command(self, lab: &Lab, node: &Node) -> Result<Command> {
        for (name, text) in SOURCES {
            fs::write(lab.scratch().join(name), text)?;
        }
        let gunicorn = "-m gunicorn --bind :8000 --keep-alive 75 app";
        let line = match self {
            Self::Threads(count) => format!("{PYTHON} {gunicorn} --workers 2 --threads {count}"),
            Self::Processes(count) => format!("{PYTHON} {gunicorn} --workers {count}"),
            Self::Node => "node app.js".to_owned(),
            Self::Asyncio => format!("{PYTHON} loop.py"),
            Self::Go => {
                let mut go = lab.tool("go");
                go.args(["build", "app.go"]).env("CGO_ENABLED", "0");
                programs::output(go.current_dir(lab.scratch()))?;
                "./app".to_owned()
            }
        };
        let mut command = node.command("env");
        command.args(line.split(' '));
        Ok(command)
    }
}
