//! One row: an RPC, which is one turn of a TCP connection or, with `--inspect`, one of its calls.
//!
//! [`schema`](crate::schema) gives each field's column and meaning. A metric
//! that could not be measured is `None`, never zero.

use std::{fmt, sync::Arc};

use bitflags::bitflags;

pub use crate::metrics::{Metrics, Summary};
use crate::{
    budget::{Budget, Waits},
    cause::{Causes, Evidence},
    event::{Endpoints, KernelName, Owner},
    inspect::Names,
    units::Seq,
};

#[derive(Clone, Debug)]
pub struct Record {
    /// Microseconds since 1970, UTC.
    pub start_us: i64,
    pub endpoints: Endpoints,
    pub owner: Option<Arc<Owner>>,
    pub connection: u64,
    pub turn: u32,
    pub piece: u32,
    /// For a call, its number on its connection.
    pub stream: Option<u32>,
    pub names: Names,
    pub request_seq: Seq,
    pub response_seq: Seq,
    pub request_bytes: u64,
    pub response_bytes: u64,
    pub kind: Kind,
    pub outcome: Outcome,
    pub flags: Flags,
    pub weight: u32,
    pub tier: Tier,
    pub dscp: Option<u8>,
    pub congestion_control: Option<KernelName>,
    pub budget: Budget,
    /// The connect and the set-up that went before, on a connection's first RPC.
    pub setup: Waits,
    /// They sum to the latency.
    pub causes: Causes,
    pub evidence: Option<Evidence>,
    /// For a call, the request that its thread was working for.
    pub parent: Option<Parent>,
    pub metrics: Metrics,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parent {
    pub connection: u64,
    pub link: Link,
}

impl Record {
    /// A complete RPC in which no data moved and no time passed.
    pub(crate) fn bare(connection: u64, endpoints: Endpoints, start_us: i64) -> Self {
        Self {
            start_us,
            endpoints,
            owner: None,
            connection,
            turn: 0,
            piece: 0,
            stream: None,
            names: Names::default(),
            request_seq: Seq::default(),
            response_seq: Seq::default(),
            request_bytes: 0,
            response_bytes: 0,
            kind: Kind::Rpc,
            outcome: Outcome::Complete,
            flags: Flags::empty(),
            weight: 1,
            tier: Tier::Detailed,
            dscp: None,
            congestion_control: None,
            budget: Budget::default(),
            setup: Waits::default(),
            causes: Causes::default(),
            evidence: None,
            parent: None,
            metrics: Metrics::default(),
        }
    }

    /// What the caller waited.
    pub fn latency_us(&self) -> u64 {
        self.budget.duration_us() + self.setup.total_us()
    }

    /// The latency by constraint. A row of set-up has none: its time is its first RPC's.
    pub fn waits(&self) -> Waits {
        let mut waits = self.setup;
        if !self.flags.contains(Flags::SETUP) {
            waits += self.budget.waits();
        }
        waits
    }

    /// The same by cause.
    pub fn waits_by_cause(&self) -> Causes {
        match self.flags.contains(Flags::SETUP) {
            true => Causes::default(),
            false => self.causes,
        }
    }

    /// The evidence, if it is of the leading cause.
    pub fn leading_evidence(&self) -> Option<Evidence> {
        self.evidence
            .filter(|evidence| evidence.cause == self.causes.leading())
    }

    /// Only these feed counts and latency percentiles.
    pub fn is_plain(&self) -> bool {
        self.kind == Kind::Rpc && !self.flags.contains(Flags::SETUP)
    }

    /// A plain RPC that sampling chose, and did not just keep for its parent.
    pub fn is_counted(&self) -> bool {
        self.is_plain() && self.weight > 0
    }

    /// Whether its latency belongs in percentiles.
    pub fn is_timed(&self) -> bool {
        self.is_plain()
            && (!self.outcome.is_failure() || is_slow_failure(self.flags, self.latency_us() as f64))
    }
}

/// A failure that took this long kept its caller waiting, whoever ended it.
pub const SLOW_FAILURE_US: f64 = 1e6;

/// Whether a failed RPC counts with its time. A quick refusal must not look like better latency.
pub fn is_slow_failure(flags: Flags, latency_us: f64) -> bool {
    flags.contains(Flags::GAVE_UP) || latency_us >= SLOW_FAILURE_US
}

/// Declares an enum whose variants are the values of a text column.
macro_rules! named {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name { $($(#[$variant_doc])* $variant,)* }

        impl $name {
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $text,)* }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.pad(self.name())
            }
        }
    };
}

named! {
    /// Which end recorded a row.
    Role {
        Server = "server",
        Client = "client",
    }
}

impl Role {
    pub const fn other(self) -> Self {
        match self {
            Self::Server => Self::Client,
            Self::Client => Self::Server,
        }
    }
}

named! {
    /// How much was seen of an RPC.
    Tier {
        /// Every segment, and whatever else its source can show.
        Detailed = "detailed",
        /// Only its times, sizes and outcome.
        Light = "light",
    }
}

named! {
    /// How a call's parent is known.
    Link {
        /// One thread read the request and made the call, and served no other meanwhile.
        Thread = "thread",
        /// The process serves several at once, and the order of its reads and writes tells which.
        Order = "order",
        /// The call lies within no other request of its process.
        Nesting = "nesting",
        /// The process passes messages on, and no other request has the call's sizes.
        Size = "size",
    }
}

named! {
    Kind {
        /// Bytes one way, then bytes back.
        Rpc = "rpc",
        /// Requests and responses overlapped, so the row may hold parts of several.
        Multiplexed = "multiplexed",
        /// One side is empty by design: a greeting, a farewell, a one-way transfer.
        Stream = "stream",
    }
}

named! {
    Outcome {
        Complete = "complete",
        Reset = "reset",
        /// The connection ended with no byte of response.
        Unanswered = "unanswered",
        /// Still going when the row was written.
        Open = "open",
        ConnectFailed = "connect-failed",
    }
}

impl Outcome {
    pub const FAILURES: [Self; 3] = [Self::Reset, Self::Unanswered, Self::ConnectFailed];

    pub fn is_failure(self) -> bool {
        Self::FAILURES.contains(&self)
    }
}

named! {
    /// By the larger of request and response (thesis, Table 7.1).
    SizeClass {
        Small = "small",
        Medium = "medium",
        Large = "large",
    }
}

impl SizeClass {
    pub const ALL: [Self; 3] = [Self::Small, Self::Medium, Self::Large];

    /// The most that a small and a medium RPC have in one direction.
    pub const MOST_BYTES: [u64; 2] = [8_192, 262_144];

    pub fn of(request_bytes: u64, response_bytes: u64) -> Self {
        let bytes = request_bytes.max(response_bytes);
        Self::ALL[Self::MOST_BYTES
            .iter()
            .filter(|&&most| bytes > most)
            .count()]
    }
}

bitflags! {
    /// Reasons to read a row with care.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Flags: u8 {
        /// The turn may have begun before recording did.
        const MIDSTREAM = 1;
        const ROLE_GUESSED = 1 << 1;
        /// Events or captured packets are missing, so times may be off.
        const EVENTS_LOST = 1 << 2;
        /// A greeting, or part of a TLS handshake or shutdown.
        const SETUP = 1 << 3;
        /// It failed because the client stopped waiting, or the connection timed out.
        const GAVE_UP = 1 << 4;
        /// A capture's snap length cut off TCP options, so windows or SACKs are unknown.
        const OPTIONS_CUT = 1 << 5;
        /// Its weight is a count: of itself, and of the RPCs like it in that second that have no row.
        const POOLED = 1 << 6;
        /// `--inspect` found TLS records on its connection.
        const TLS = 1 << 7;
    }
}

impl Flags {
    /// Separates the names in the `flags` column.
    pub const SEPARATOR: &str = "|";
    pub const NAMES: [(Self, &str); 8] = [
        (Self::MIDSTREAM, "midstream"),
        (Self::ROLE_GUESSED, "role-guessed"),
        (Self::EVENTS_LOST, "events-lost"),
        (Self::SETUP, "setup"),
        (Self::GAVE_UP, "gave-up"),
        (Self::OPTIONS_CUT, "options-cut"),
        (Self::POOLED, "pooled"),
        (Self::TLS, "tls"),
    ];

    /// Reads the `flags` column, passing over names from a later release.
    pub fn from_names(text: &str) -> Self {
        let listed = |name: &str| text.split(Self::SEPARATOR).any(|listed| listed == name);
        let known = Self::NAMES.into_iter().filter(|(_, name)| listed(name));
        known.map(|(flag, _)| flag).collect()
    }
}

impl fmt::Display for Flags {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let set = Self::NAMES.iter().filter(|(flag, _)| self.contains(*flag));
        let names: Vec<&str> = set.map(|(_, name)| *name).collect();
        formatter.write_str(&names.join(Self::SEPARATOR))
    }
}
