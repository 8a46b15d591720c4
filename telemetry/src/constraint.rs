//! Every constraint, declared once: its name, its columns, its look and its words.

use std::fmt;

use crate::{cause::Cause, units::largest};

pub struct ConstraintSpec {
    name: &'static str,
    /// Stands for it in a bar that has no colour.
    pub letter: char,
    pub colour: Colour,
    /// What the wait is, and what would help. `{local}` and `{remote}` stand for the two ends.
    words: [&'static str; 2],
    /// The same for a client's row, if they differ.
    client_words: Option<[&'static str; 2]>,
    /// The cause of whatever part of it no evidence claims.
    pub plain_cause: Cause,
    /// The metrics that an engineer would check, and what to call them.
    pub evidence: &'static [(&'static str, &'static str)],
}

/// From Okabe and Ito's palette for colour-blind readers.
#[derive(Clone, Copy, Debug)]
pub struct Colour {
    /// As `0xrrggbb`, for a light page and a dark one.
    pub light: u32,
    pub dark: u32,
    /// One of 256 colours, which shows on either background.
    pub terminal: u8,
}

macro_rules! constraints {
    ($($variant:ident $spec:tt)*) => {
        /// What an RPC was waiting for. "Local" is the host that recorded it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Constraint {
            $($variant,)*
        }

        impl Constraint {
            pub const COUNT: usize = [$(Self::$variant,)*].len();
            pub const ALL: [Self; Self::COUNT] = [$(Self::$variant,)*];

            pub const fn spec(self) -> &'static ConstraintSpec {
                match self {
                    $(Self::$variant => &ConstraintSpec $spec,)*
                }
            }
        }
    };
}

const CWND: (&str, &str) = ("cwnd_packets", "cwnd");
const MIN_RTT: (&str, &str) = ("min_rtt_us", "minimum RTT");
const SERVICE: (&str, &str) = ("service_time_us", "service time");
const THROUGHPUT: (&str, &str) = ("throughput_bps", "throughput");
const TRANSFER: (&str, &str) = ("transfer_latency_us", "transfer");

constraints! {
    Application {
        name: "application",
        plain_cause: Cause::Unknown,
        letter: 'a',
        colour: Colour { light: 0x009e73, dark: 0x1db88e, terminal: 36 },
        words: ["waiting for the {local}'s program to produce data", "Profile the {local}'s program and what it calls. A faster network will not help."],
        client_words: None,
        evidence: &[SERVICE, TRANSFER, MIN_RTT],
    }
    LocalHost {
        name: "local-host",
        plain_cause: Cause::Unknown,
        letter: 'h',
        colour: Colour { light: 0x56b4e9, dark: 0x8fd3fa, terminal: 74 },
        words: ["waiting for the {local} to read what had arrived, or to send", "Give the {local} more workers or CPU, or larger socket buffers."],
        client_words: None,
        evidence: &[("receive_queue_latency_us", "unread for"), ("sndbuf_limited_share", "send buffer full"), SERVICE],
    }
    RateLimiter {
        name: "rate-limiter",
        plain_cause: Cause::Shaper,
        letter: 'r',
        colour: Colour { light: 0xe69f00, dark: 0xf0ae1f, terminal: 214 },
        words: ["held back by a configured cap", "Raise the sender's shaper (`tc qdisc show`) or its pacing limit."],
        client_words: None,
        evidence: &[("rate_limit_latency_us", "in the qdisc"), ("pacing_latency_us", "paced"), THROUGHPUT],
    }
    CongestionControl {
        name: "congestion-control",
        plain_cause: Cause::Unknown,
        letter: 'c',
        colour: Colour { light: 0xcdbf1f, dark: 0xf0e442, terminal: 185 },
        words: ["held back by TCP while the path had room", "Reuse connections, raise initcwnd, or turn off tcp_slow_start_after_idle."],
        client_words: None,
        evidence: &[CWND, ("rtt_p50_us", "RTT"), MIN_RTT],
    }
    Bandwidth {
        name: "bandwidth",
        plain_cause: Cause::Queue,
        letter: 'b',
        colour: Colour { light: 0x0072b2, dark: 0x2f8fd6, terminal: 32 },
        words: ["waiting on a full network path", "Add capacity on this path, move other traffic off it, or send fewer bytes."],
        client_words: None,
        evidence: &[("path_rtt_us", "RTT"), MIN_RTT, THROUGHPUT],
    }
    Loss {
        name: "loss",
        plain_cause: Cause::PacketLoss,
        letter: 'l',
        colour: Colour { light: 0xd55e00, dark: 0xec7420, terminal: 166 },
        words: ["recovering from lost packets", "Find the hop that drops packets: a shallow buffer, a policer or a bad link."],
        client_words: None,
        evidence: &[("retransmitted_packets", "packets resent"), CWND, THROUGHPUT],
    }
    RemoteHost {
        name: "remote-host",
        plain_cause: Cause::Unknown,
        letter: 'p',
        colour: Colour { light: 0xcc79a7, dark: 0xdb8cb8, terminal: 175 },
        words: ["waiting for the {remote} to take the data", "Make the {remote} read faster, or give it a larger receive buffer."],
        client_words: Some(["waiting for the server to answer", "Look at the server. Recording there too will say why."]),
        evidence: &[("rwnd_limited_share", "peer's window full"), SERVICE, THROUGHPUT],
    }
    Delay {
        name: "delay",
        plain_cause: Cause::Distance,
        letter: 'd',
        colour: Colour { light: 0x2b3038, dark: 0xe6e9ed, terminal: 98 },
        words: ["waiting for bytes to cross the distance", "Move the two ends closer, or make fewer round trips."],
        client_words: None,
        evidence: &[MIN_RTT, SERVICE],
    }
    Unknown {
        name: "unknown",
        plain_cause: Cause::Unknown,
        letter: '?',
        colour: Colour { light: 0x8c959f, dark: 0x7d8792, terminal: 243 },
        words: ["waiting for something that the {local} cannot see", "Run the agent on both hosts, and check that neither is short of CPU."],
        client_words: None,
        evidence: &[SERVICE, TRANSFER, THROUGHPUT],
    }
}

impl Constraint {
    pub const fn name(self) -> &'static str {
        self.spec().name
    }

    /// What the wait is, in a row that a client or a server recorded.
    pub fn meaning(self, is_client: bool) -> String {
        self.say(0, is_client)
    }

    /// What would shorten it.
    pub fn remedy(self, is_client: bool) -> String {
        self.say(1, is_client)
    }

    fn say(self, part: usize, is_client: bool) -> String {
        let spec = self.spec();
        let (words, local, remote) = match is_client {
            true => (spec.client_words.unwrap_or(spec.words), "client", "server"),
            false => (spec.words, "server", "client"),
        };
        words[part]
            .replace("{local}", local)
            .replace("{remote}", remote)
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|known| known.name() == name)
    }

    /// The column of this constraint's time over the whole RPC.
    pub fn column(self) -> String {
        format!("budget_{}_us", self.name().replace('-', "_"))
    }

    /// The column of this constraint's time in the connect and the set-up before an RPC.
    pub fn setup_column(self) -> String {
        format!("setup_{}_us", self.name().replace('-', "_"))
    }

    /// The column of this constraint's time in one phase.
    pub fn phase_column(self, phase: Phase) -> String {
        format!(
            "phase_{}_{}_us",
            phase.name(),
            self.name().replace('-', "_")
        )
    }

    /// The constraint with the largest part, or `Unknown` if all are zero.
    pub fn leading<T: PartialOrd + Default + Copy>(parts: &[T; Self::COUNT]) -> Self {
        largest(Self::ALL, parts).unwrap_or(Self::Unknown)
    }
}

impl fmt::Display for Constraint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Until the request is delivered.
    Request,
    /// From then until the response begins.
    Service,
    Response,
}

impl Phase {
    pub const ALL: [Self; 3] = [Self::Request, Self::Service, Self::Response];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Request => "request",
            Self::Service => "service",
            Self::Response => "response",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema;

    #[test]
    fn evidence_is_of_declared_columns_and_no_two_constraints_look_alike() {
        for constraint in Constraint::ALL {
            let spec = constraint.spec();
            for (column, _) in spec.evidence {
                assert!(schema::column(column).is_some(), "{column}");
            }
            let is_alike = |other: &&ConstraintSpec| {
                other.letter == spec.letter || other.colour.terminal == spec.colour.terminal
            };
            assert_eq!(
                Constraint::ALL
                    .map(Constraint::spec)
                    .into_iter()
                    .filter(is_alike)
                    .count(),
                1
            );
        }
    }
}
