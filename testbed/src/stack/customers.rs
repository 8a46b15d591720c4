//! The stack's client, which times each request by its own clock.

use std::{
    path::Path,
    process::{Child, Stdio},
};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::{services::Stack, shop::PYTHON};
use crate::counters;

/// The settings of `client.py`.
#[derive(Clone, Copy, Serialize)]
pub struct Customers {
    pub seconds: u32,
    pub seed: u64,
    pub per_sec: u32,
    pub customers: u32,
    /// How many of them open a connection for each request.
    pub reconnecting: u32,
    /// Each with its share of the requests.
    pub routes: &'static [(&'static str, u32)],
}

#[derive(Deserialize)]
pub struct Answer {
    pub latency_us: f64,
    pub failed: bool,
}

impl Customers {
    pub fn usual(seconds: u32, seed: u64) -> Self {
        Self {
            seconds,
            seed,
            per_sec: 105,
            customers: 12,
            reconnecting: 3,
            routes: &[("item", 70), ("listing", 15), ("order", 12), ("report", 3)],
        }
    }

    /// Their own times go to `answers`.
    pub fn start(&self, stack: &Stack, answers: &Path) -> Result<Child> {
        let mut python = stack.client.near.node.command(PYTHON);
        python.args(["-c", include_str!("../../experiments/stack/client.py")]);
        python.args([stack.web.near.v4.to_string(), serde_json::to_string(self)?]);
        python.arg(answers).current_dir(stack.lab.scratch());
        Ok(python.stdin(Stdio::null()).spawn()?)
    }

    pub fn run(&self, stack: &Stack, answers: &Path) -> Result<Vec<Answer>> {
        ensure!(
            self.start(stack, answers)?.wait()?.success(),
            "the client failed"
        );
        counters::read(answers)
    }

    /// Has the services open their connections.
    pub fn warm_up(&self, stack: &Stack) -> Result<()> {
        let warming = Self {
            seconds: 2,
            seed: 0,
            per_sec: self.per_sec.max(200),
            ..*self
        };
        let answers = warming.run(stack, &stack.lab.scratch().join("warming.csv"))?;
        ensure!(
            answers.iter().any(|answer| !answer.failed),
            "the stack does not answer"
        );
        Ok(())
    }
}
