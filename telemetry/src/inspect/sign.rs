//! What the parsers find. None of it is payload, but for an endpoint's name.

use super::names::Status;
use crate::{
    record::Role,
    units::{Instant, Seq},
};

pub(crate) enum Sign {
    Frame(Frame),
    /// The connection carries several calls at once, which can be told apart.
    Calls,
    /// An end's frames are read from here on, and its earlier ones were not.
    Joined,
    /// Frames were missed.
    Gap,
    /// Another protocol has taken over.
    Switch,
    /// A pipeline's answers can no longer be matched with its requests, so its rows are turns again.
    Lost,
    Sealing(Sealing),
}

/// An HTTP/2 frame, or a part of an HTTP/1 message, once all of it has passed.
pub(crate) struct Frame {
    pub from: Role,
    /// In HTTP/1, the request's number from 1.
    pub stream: u32,
    /// Of its first byte: the number, and the time.
    pub seq: Seq,
    pub first_at: Instant,
    pub len: u32,
    pub at: Instant,
    pub content: Content,
    pub ends_message: bool,
}

pub(crate) enum Content {
    Head(Head),
    Data {
        /// What counts against the windows.
        counted: u32,
        /// The length of the gRPC message that could start here.
        message_len: Option<u32>,
    },
    Reset,
    /// More room in a stream's window or, for stream 0, the connection's.
    Grant(u32),
    InitialWindow(u32),
    /// Streams after this one will not be answered.
    GoAway(u32),
}

#[derive(Default)]
pub(crate) struct Head {
    pub endpoint: Option<String>,
    pub status: Option<Status>,
    pub is_grpc: Option<bool>,
}

/// What is known of TLS on a connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Sealing {
    /// There has been none so far.
    #[default]
    None,
    /// Too little of its payload was captured to say.
    Unread,
    Tls {
        /// Every record's header has been seen, from the hello up to the client's first data.
        is_exact: bool,
        /// Where that data starts.
        data_seq: Option<Seq>,
        is_http2: bool,
    },
}
