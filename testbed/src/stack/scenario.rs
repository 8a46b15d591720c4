//! What is done to the stack in one run: its customers, and any fault.

use std::{
    path::Path,
    process::{Child, Stdio},
    thread,
    time::Duration,
};

use anyhow::{Result, ensure};
use serde::Serialize;

use super::services::{PYTHON, Stack, WEB_PORT};
use crate::programs;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scenario {
    Healthy,
    /// The switch drops one SYN in twelve on its way to nginx.
    SynLoss,
    /// nginx has a listen queue of 5, and stalls now and then.
    Backlog,
    /// The switch silently drops nginx's full-size packets to the client.
    BlackHole,
    /// Some replies stop for 1.5 s halfway.
    PausedReply,
}

/// The settings of `client.py`.
#[derive(Serialize)]
struct Customers {
    seconds: u32,
    seed: u64,
    per_sec: u32,
    customers: u32,
    /// How many of them open a connection for each request.
    reconnecting: u32,
    /// Each with its share of the requests.
    routes: &'static [(&'static str, u32)],
}

const USUAL_ROUTES: &[(&str, u32)] = &[("item", 70), ("listing", 15), ("order", 12), ("report", 3)];

impl Scenario {
    pub const ALL: [Self; 5] = [
        Self::Healthy,
        Self::SynLoss,
        Self::Backlog,
        Self::BlackHole,
        Self::PausedReply,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Healthy => "healthy",
            Self::SynLoss => "syn-loss",
            Self::Backlog => "backlog",
            Self::BlackHole => "black-hole",
            Self::PausedReply => "paused-reply",
        }
    }

    /// Starts the stack, warms it up, and plants the fault.
    pub fn prepare(self) -> Result<Stack> {
        let stack = Stack::start(if self == Self::Backlog { 5 } else { 511 })?;
        let warming = Customers {
            per_sec: 200,
            ..Self::Healthy.customers(2, 0)
        };
        let answers = stack.lab.scratch().join("warming.csv");
        ensure!(
            warming.start(&stack, &answers)?.wait()?.success(),
            "the stack does not answer"
        );
        std::fs::write(&stack.access_log, "")?;
        let dropped = match self {
            Self::SynLoss => {
                format!("tcp dport {WEB_PORT} tcp flags == syn numgen inc mod 12 == 0")
            }
            Self::BlackHole => {
                stack.web.near.set_offload(false)?;
                format!("tcp sport {WEB_PORT} meta length > 1400")
            }
            _ => return Ok(stack),
        };
        let rules = format!(
            "add table ip fault; add chain ip fault transit {{ type filter hook forward priority 0; }}; \
             add rule ip fault transit {dropped} drop"
        );
        programs::output(stack.web.far.node.command("nft").arg(rules))?;
        Ok(stack)
    }

    /// Runs the customers to their end. Their own times go to `answers`.
    pub fn run(self, stack: &Stack, seconds: u32, seed: u64, answers: &Path) -> Result<()> {
        let mut client = self.customers(seconds, seed).start(stack, answers)?;
        while self == Self::Backlog && client.try_wait()?.is_none() {
            for (is_frozen, millis) in [(true, 300), (false, 1_700)] {
                stack.web.near.node.cgroup().freeze(is_frozen)?;
                thread::sleep(Duration::from_millis(millis));
            }
        }
        ensure!(client.wait()?.success(), "the client failed");
        Ok(())
    }

    fn customers(self, seconds: u32, seed: u64) -> Customers {
        let usual = Customers {
            seconds,
            seed,
            per_sec: 105,
            customers: 12,
            reconnecting: 3,
            routes: USUAL_ROUTES,
        };
        match self {
            Self::Healthy | Self::BlackHole => usual,
            Self::SynLoss | Self::Backlog => Customers {
                per_sec: 60,
                customers: 18,
                reconnecting: 18,
                ..usual
            },
            Self::PausedReply => Customers {
                routes: &[("item", 97), ("feed", 3)],
                ..usual
            },
        }
    }
}

impl Customers {
    fn start(&self, stack: &Stack, answers: &Path) -> Result<Child> {
        let mut python = stack.client.near.node.command(PYTHON);
        python.args(["-c", include_str!("../../experiments/stack/client.py")]);
        python.args([stack.web.near.v4.to_string(), serde_json::to_string(self)?]);
        Ok(python.arg(answers).stdin(Stdio::null()).spawn()?)
    }
}
