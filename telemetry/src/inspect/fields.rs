//! One direction's HPACK context (RFC 7541), and the few fields that are wanted from it.

use compcol::hpack::HpackDecoder;

use super::{
    names::{Status, grpc_endpoint, http_endpoint, is_like_grpc},
    sign::Head,
};

const LARGEST_TABLE: usize = 64 << 10;
const LARGEST_LIST: usize = 256 << 10;

/// Sets the table to the 4,096 bytes with which a connection starts.
const FIRST_SIZE: [u8; 3] = [0x3f, 0xe1, 0x1f];

/// Adds an entry with no name and no value. A table of the usual size holds at most 128.
const BLANK_ENTRY: [u8; 3] = [0x40, 0, 0];
const BLANK_ENTRIES: usize = 256;

pub(super) struct Fields(HpackDecoder);

impl Fields {
    pub fn at_start() -> Self {
        Self::after(&FIRST_SIZE)
    }

    /// Entries are numbered from the newest, so blanks can stand for those that were added unseen.
    pub fn midstream() -> Self {
        Self::after(&BLANK_ENTRY.repeat(BLANK_ENTRIES))
    }

    fn after(block: &[u8]) -> Self {
        let mut decoder = HpackDecoder::with_limits(LARGEST_TABLE, LARGEST_LIST);
        decoder.decode(block).ok();
        Self(decoder)
    }

    /// After `None`, the table is no longer to be trusted.
    pub fn read(&mut self, block: &[u8]) -> Option<Head> {
        let fields = self.0.decode(block).ok()?;
        let value = |name: &[u8]| {
            let field = fields.iter().find(|field| field.name == name)?;
            Some(field.value.as_slice())
        };
        let (method, path) = (value(b":method"), value(b":path"));
        let is_grpc = match value(b"content-type") {
            Some(media) => Some(
                media.starts_with(b"application/grpc")
                    && !media.starts_with(b"application/grpc-web"),
            ),
            None => (value(b"").is_none() || method.is_some_and(|method| method != b"POST"))
                .then_some(false),
        };
        let could_be_grpc =
            |path: &&[u8]| is_grpc.unwrap_or(method == Some(b"POST") && is_like_grpc(path));
        let endpoint = path.filter(could_be_grpc).and_then(grpc_endpoint);
        Some(Head {
            is_grpc: is_grpc.or(endpoint.is_some().then_some(true)),
            endpoint: endpoint.or_else(|| {
                http_endpoint(method?, path.or((method? == b"CONNECT").then_some(b""))?)
            }),
            status: value(b"grpc-status")
                .and_then(Status::grpc)
                .or_else(|| Status::http(value(b":status")?)),
        })
    }
}
