//! Ids that follow from the RPC itself, so that two agents and a later export agree on them without a word.

use narrows_telemetry::schema;
use sha2::{Digest, Sha256};

use crate::row::Row;

/// An RPC's span's id, and its trace's if it is a root.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ids {
    pub trace: [u8; 16],
    pub span: [u8; 8],
}

/// Where a span belongs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lineage {
    pub trace: [u8; 16],
    pub parent: [u8; 8],
}

impl Ids {
    pub fn of(row: &impl Row) -> Self {
        let of_server = Self::of_its_server(row).filter(|_| !row.is_client());
        of_server.unwrap_or_else(|| {
            let id = row.text(schema::ID).unwrap_or_default();
            Self::hash(&format!("{id} {}", row.get("start")))
        })
    }

    /// Both ends see the same sequence numbers, through NAT too.
    pub fn of_server(request_seq: u32, response_seq: u32) -> Self {
        Self::hash(&format!("{request_seq} {response_seq}"))
    }

    /// `None` if no request reached a server.
    pub(crate) fn of_its_server(row: &impl Row) -> Option<Self> {
        row.int("request_bytes").filter(|&bytes| bytes > 0)?;
        let seq = |column: &str| u32::try_from(row.int(column)?).ok();
        Some(Self::of_server(seq("request_seq")?, seq("response_seq")?))
    }

    /// That of the calls that this RPC made, if it is a root.
    pub fn as_parent(self) -> Lineage {
        Lineage {
            trace: self.trace,
            parent: self.span,
        }
    }

    fn hash(text: &str) -> Self {
        let digest = Sha256::digest(text);
        Self {
            trace: std::array::from_fn(|index| digest[index]),
            span: std::array::from_fn(|index| digest[16 + index]),
        }
    }
}
