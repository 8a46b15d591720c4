//! The `tc` commands that shape an interface.

use serde::{Deserialize, Serialize};

/// Two full frames. A bucket this small makes tbf split offloaded segments and
/// send them one by one, as a wire would.
const MIN_BURST_BYTES: f64 = 3_100.0;

/// A fast link's bucket must outlast a late timer.
const BURST_US: f64 = 500.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Discipline {
    #[default]
    Tbf,
    Htb,
}

/// A rate, behind a queue that is `queue_ms` deep. On a switch that is a slow
/// link, and on a host it is a rate limiter.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shaper {
    pub mbit: f64,
    pub queue_ms: f64,
    pub discipline: Discipline,
    /// Packets of this class go first. It takes htb.
    pub favoured_dscp: Option<u8>,
}

impl Shaper {
    pub fn tbf(mbit: f64, queue_ms: f64) -> Self {
        Self {
            mbit,
            queue_ms,
            discipline: Discipline::Tbf,
            favoured_dscp: None,
        }
    }

    /// Command lines whose words are separated by spaces.
    pub fn commands(&self, interface: &str) -> Vec<String> {
        let (rate, device) = ((self.mbit * 1e6) as u64, format!("dev {interface}"));
        let burst = (self.mbit * BURST_US / 8.0).max(MIN_BURST_BYTES) as u64;
        let limit = (self.mbit * self.queue_ms * 125.0) as u64 + burst;
        let tbf = format!("tbf rate {rate}bit burst {burst} limit {limit}");
        if self.discipline == Discipline::Tbf && self.favoured_dscp.is_none() {
            return vec![format!("tc qdisc replace {device} root {tbf}")];
        }
        let class = |parent: &str, id: u8, assured: u64| {
            format!(
                "tc class add {device} parent {parent} classid 1:{id} htb rate {assured}bit ceil {rate}bit \
                 burst {burst} cburst {burst} quantum 1514 prio {id}"
            )
        };
        let mut commands = vec![
            format!("tc qdisc replace {device} root handle 1: htb default 3"),
            class("1:", 1, rate),
        ];
        let Some(dscp) = self.favoured_dscp else {
            commands.push(class("1:1", 3, rate));
            return commands;
        };
        // Under each class, tbf splits offloaded segments and bounds the queue.
        for (id, assured) in [(2, rate - rate / 20), (3, rate / 20)] {
            commands.push(class("1:1", id, assured));
            commands.push(format!("tc qdisc add {device} parent 1:{id} {tbf}"));
        }
        commands.push(format!(
            "tc filter add {device} parent 1: protocol ip u32 match ip dsfield {:#x} 0xfc flowid 1:2",
            dscp << 2
        ));
        commands
    }
}
