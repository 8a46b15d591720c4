//! What the rest of Narrows must know of a column, beside its name. The name gives the unit.

/// What a column is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Says which row this is.
    Identity,
    /// Says who was involved. Describes a blob, and never shapes one.
    Category,
    /// Delay, rate and volume: the metrics that a mixture may see.
    Delay,
    Rate,
    Volume,
    /// A measure that is not a candidate feature: sizes, counts and shares.
    Context,
    /// The time budget, and the constraint that follows from it.
    Budget,
}

/// Where an RPC that was written in pieces gets its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pieces {
    Longest,
    Sum,
    First,
    Last,
}

/// Where an RPC that both ends recorded gets its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Server,
    Client,
    /// The end that sent the larger message, since only a sender can measure it.
    Sender,
    /// The server, with the client's value beside it under the same name after `peer_`.
    Each,
}

#[derive(Clone, Copy, Debug)]
pub struct About {
    pub purpose: Purpose,
    pub pieces: Pieces,
    pub end: End,
    /// For a mixture over records: a statistic, or `""` for a metric that has none, and its rank.
    /// Lower ranks are preferred. Other statistics say the same again, and other metrics describe a
    /// connection's past rather than this RPC, so they would make a blob of each connection.
    pub features: &'static [(&'static str, u8)],
    /// The same over digests, by percentile: the tail of each queue, and the body and
    /// the tail of the latency and the rate (thesis, Table 6.4).
    pub digest_features: &'static [(u8, u8)],
    /// Digests hold its distribution.
    pub is_digested: bool,
    /// The blobs of different models are compared by it.
    pub is_compared: bool,
}

impl About {
    pub const fn new(purpose: Purpose) -> Self {
        Self {
            purpose,
            pieces: Pieces::Longest,
            end: match purpose {
                Purpose::Category => End::Each,
                _ => End::Server,
            },
            features: &[],
            digest_features: &[],
            is_digested: matches!(purpose, Purpose::Delay | Purpose::Rate | Purpose::Volume),
            is_compared: false,
        }
    }

    pub const fn pieces(self, pieces: Pieces) -> Self {
        Self { pieces, ..self }
    }

    pub const fn end(self, end: End) -> Self {
        Self { end, ..self }
    }

    pub const fn features(self, features: &'static [(&'static str, u8)]) -> Self {
        Self { features, ..self }
    }

    pub const fn digest_features(self, digest_features: &'static [(u8, u8)]) -> Self {
        Self {
            digest_features,
            ..self
        }
    }

    pub const fn digested(self) -> Self {
        Self {
            is_digested: true,
            ..self
        }
    }

    pub const fn compared(self) -> Self {
        Self {
            is_compared: true,
            ..self
        }
    }
}

pub(crate) const IDENTITY: About = About::new(Purpose::Identity);
pub(crate) const CATEGORY: About = About::new(Purpose::Category);
pub(crate) const DELAY: About = About::new(Purpose::Delay);
pub(crate) const RATE: About = About::new(Purpose::Rate);
pub(crate) const VOLUME: About = About::new(Purpose::Volume);
pub(crate) const CONTEXT: About = About::new(Purpose::Context);
pub(crate) const BUDGET: About = About::new(Purpose::Budget);
