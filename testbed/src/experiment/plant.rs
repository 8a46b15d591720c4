//! The causes that can be planted, and the name that each should be given.

use narrows_telemetry::budget::Constraint;
use serde::{Deserialize, Serialize};

use super::values::{Amount, Count, Percent};
use crate::qdisc::Discipline;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub enum Plant {
    Think {
        ms: Amount,
    },
    WriteGaps {
        ms: Amount,
    },
    /// nginx's `limit_rate`, which pauses between writes.
    Throttle {
        mbit: Amount,
    },
    LateRead {
        ms: Amount,
    },
    /// The server's processes are frozen.
    Stall {
        ms: Amount,
        every_ms: Amount,
    },
    /// Threads that spin beside the server, on and off for spells of about this long.
    CpuHog {
        threads: Count<64>,
        spell_ms: Amount,
    },
    SendBuffer {
        bytes: Amount,
    },
    Shaper {
        mbit: Amount,
        #[serde(default)]
        qdisc: Discipline,
    },
    PacingLimit {
        mbit: Amount,
    },
    WindowClamp {
        packets: Count<65_535>,
    },
    /// A new connection for each request, which starts with this window.
    ColdStart {
        packets: Count<65_535>,
    },
    /// Unrecorded transfers from this server to its client.
    Neighbour {
        connections: Count<100>,
    },
    SlowReader {
        ms: Amount,
    },
    ReceiveBuffer {
        bytes: Amount,
    },
    SlowRequest {
        ms: Amount,
    },
    Rate {
        mbit: Amount,
        queue_ms: Option<Amount>,
    },
    /// At a port that has a rate, this class goes first.
    Priority {
        dscp: Count<63>,
    },
    Delay {
        ms: Amount,
    },
    Loss {
        percent: Percent,
    },
    /// The firewall drops one in so many packets that carry data.
    DropEvery {
        packets: Count<1_000_000>,
    },
}

/// Where a cause can be planted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ground {
    Server,
    Client,
    Link,
}

impl Plant {
    pub fn constraint(self) -> Constraint {
        match self {
            Self::Think { .. } | Self::WriteGaps { .. } | Self::Throttle { .. } => {
                Constraint::Application
            }
            Self::LateRead { .. }
            | Self::Stall { .. }
            | Self::CpuHog { .. }
            | Self::SendBuffer { .. } => Constraint::LocalHost,
            Self::Shaper { .. } | Self::PacingLimit { .. } => Constraint::RateLimiter,
            Self::WindowClamp { .. } | Self::ColdStart { .. } => Constraint::CongestionControl,
            Self::Neighbour { .. } | Self::Rate { .. } | Self::Priority { .. } => {
                Constraint::Bandwidth
            }
            Self::SlowReader { .. } | Self::ReceiveBuffer { .. } | Self::SlowRequest { .. } => {
                Constraint::RemoteHost
            }
            Self::Delay { .. } => Constraint::Delay,
            Self::Loss { .. } | Self::DropEvery { .. } => Constraint::Loss,
        }
    }

    pub fn ground(self) -> Ground {
        match self.constraint() {
            Constraint::RemoteHost => Ground::Client,
            _ if matches!(self, Self::Neighbour { .. }) => Ground::Server,
            Constraint::Bandwidth | Constraint::Delay | Constraint::Loss => Ground::Link,
            _ => Ground::Server,
        }
    }

    /// Whether it can apply to only some requests.
    pub fn is_pause(self) -> bool {
        matches!(
            self,
            Self::Think { .. }
                | Self::WriteGaps { .. }
                | Self::LateRead { .. }
                | Self::SlowReader { .. }
                | Self::SlowRequest { .. }
        )
    }

    /// Whether it holds for the whole host, whatever the workload.
    pub fn is_of_host(self) -> bool {
        matches!(
            self,
            Self::Stall { .. }
                | Self::CpuHog { .. }
                | Self::Shaper { .. }
                | Self::WindowClamp { .. }
                | Self::ColdStart { .. }
                | Self::Neighbour { .. }
        )
    }

    /// Such as `shaper mbit=20 qdisc=tbf`.
    pub fn describe(self) -> String {
        let mut words = Vec::new();
        let value = serde_json::to_value(self).unwrap_or_default();
        for (name, fields) in value.as_object().into_iter().flatten() {
            words.push(name.clone());
            for (key, value) in fields.as_object().into_iter().flatten() {
                let text = value.as_f64().map(|number| number.to_string());
                words.extend(
                    text.as_deref()
                        .or(value.as_str())
                        .map(|text| format!("{key}={text}")),
                );
            }
        }
        words.join(" ")
    }
}
