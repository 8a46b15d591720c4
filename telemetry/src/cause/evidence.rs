//! What a row knows of its leading cause: at which end it is, what is behind it, and its value.

use std::{
    fmt,
    net::{IpAddr, SocketAddr},
};

use super::Cause;
use crate::{event::KernelName, record::Role};

/// The subjects that tell one kind of a cause from another.
pub mod word {
    /// `accept-queue`: the queue was full, and the kernel dropped part of the handshake.
    pub const OVERFLOW: &str = "overflow";
    /// `receive-window`: the window was as wide as it ever gets, or unread data had narrowed it.
    pub const BUFFER: &str = "buffer";
    pub const READER: &str = "reader";
    /// `flow-control`: which of HTTP/2's windows was too small. A slow reader is the third kind.
    pub const STREAM: &str = "stream";
    pub const CONNECTION: &str = "connection";
    /// `head-of-line`: HTTP/1 answers in the order of the requests.
    pub const PIPELINE: &str = "pipeline";
    /// `syn-loss`: the server never got the SYN, or the client never got the answer.
    pub const SYN: &str = "syn";
    pub const SYN_ACK: &str = "syn-ack";
    /// `slow-start`: the window had never been larger, or was reset in a silence.
    pub const NEW: &str = "new";
    pub const IDLE: &str = "idle";
    /// `shaper`: the cap is the socket's own.
    pub const PACING: &str = "pacing";
    /// `unknown`, in a set of rows: where the evidence runs out. No row has these.
    pub const OTHER_END: &str = "other-end";
    pub const OFF_CPU: &str = "off-cpu";
    pub const UNANSWERED: &str = "unanswered";
    pub const TRANSPORT: &str = "transport";
    pub const ONLY_TIMED: &str = "only-timed";
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Evidence {
    pub cause: Cause,
    /// The end that would have to change.
    pub end: Role,
    pub subject: Option<Subject>,
    pub value: Option<u64>,
}

impl Evidence {
    pub const fn at(end: Role, cause: Cause) -> Self {
        Self {
            cause,
            end,
            subject: None,
            value: None,
        }
    }

    pub const fn word(self, word: &'static str) -> Self {
        Self {
            subject: Some(Subject::Word(word)),
            ..self
        }
    }

    pub fn value(self, value: Option<impl Into<u64>>) -> Self {
        Self {
            value: value.map(Into::into),
            ..self
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    /// One of [`word`], or a system call.
    Word(&'static str),
    /// A process or a device.
    Name(KernelName),
    /// A thread, and the client that it was serving.
    Serving(KernelName, IpAddr),
    Address(SocketAddr),
}

impl fmt::Display for Subject {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Word(word) => formatter.write_str(word),
            Self::Name(name) => name.fmt(formatter),
            Self::Serving(name, client) => write!(formatter, "{name} serving {client}"),
            Self::Address(address) => address.fmt(formatter),
        }
    }
}
