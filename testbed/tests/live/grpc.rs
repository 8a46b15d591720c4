//! Real gRPC servers and clients, and what the clients' own clocks said.

use std::{process::Command, sync::LazyLock};

use narrows_testbed::{lab::Node, programs};

use crate::rig::{Background, Rig};

pub const PORT: u16 = 50_051;

#[derive(Clone, Copy, Debug)]
pub enum Language {
    Go,
    Python,
}

/// One call, as its client saw it.
#[derive(Debug)]
pub struct Answer {
    pub endpoint: String,
    pub micros: i64,
}

static GO_PROGRAM: LazyLock<String> = LazyLock::new(|| {
    let program = format!("{}/shop-go", env!("CARGO_TARGET_TMPDIR"));
    let mut go = Command::new("go");
    go.envs([
        ("GO111MODULE", "off"),
        ("GOPATH", "/usr/share/gocode"),
        ("CGO_ENABLED", "0"),
    ]);
    go.args([
        "build",
        "-o",
        &program,
        concat!(env!("CARGO_MANIFEST_DIR"), "/tests/live/grpc.go"),
    ]);
    programs::output(&mut go).unwrap();
    program
});

impl Language {
    pub const ALL: [Self; 2] = [Self::Go, Self::Python];

    fn command(self, rig: &Rig, node: &Node, side: &str) -> Command {
        let mut command = node.command(match self {
            Self::Go => &GO_PROGRAM,
            Self::Python => "/usr/bin/python3",
        });
        if matches!(self, Self::Python) {
            command.args(["-c", include_str!("grpc.py")]);
        }
        command.args([side, &format!("{}:{PORT}", rig.address())]);
        command
    }

    pub fn serve(self, rig: &Rig) -> Background {
        Background(rig.serve_as(self.command(rig, rig.server(), "serve")))
    }

    /// `words` are the number of calls, how many are made at once, the window, and the methods to take in turn.
    pub fn client(self, rig: &Rig, words: &str) -> Command {
        let mut client = self.command(rig, rig.client(), "call");
        client.args(words.split(' '));
        client
    }

    pub fn call(self, rig: &Rig, words: &str) -> Vec<Answer> {
        let answer = |line: &str| {
            let words = Vec::from_iter(line.split(' '));
            Answer {
                endpoint: format!("/lab.Shop/{}", words[0]),
                micros: words[2].parse().unwrap(),
            }
        };
        programs::output(&mut self.client(rig, words))
            .unwrap()
            .lines()
            .map(answer)
            .collect()
    }
}
