//! What is done to the stack in one run: its customers, and any fault.

use std::{path::Path, thread, time::Duration};

use anyhow::{Result, ensure};

use super::{
    customers::Customers,
    services::{Stack, WEB_PORT},
    shop::Shop,
};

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
        let stack = Stack::start(Shop::USUAL, if self == Self::Backlog { 5 } else { 511 })?;
        Customers::usual(0, 0).warm_up(&stack)?;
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
        stack.web.far.node.drop_in_transit(&dropped)?;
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
        let usual = Customers::usual(seconds, seed);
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
