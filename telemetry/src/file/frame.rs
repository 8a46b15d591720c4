//! Frames: a marker, a kind, a length, a checksum, and a compressed value.

use std::io;

use serde::{Serialize, de::DeserializeOwned};

/// Starts every frame, so that a reader can find the next one after damage.
const MARKER: [u8; 4] = *b"\xf0\x9f\x8c\x89";

const HEAD_LEN: usize = 13;

/// No frame unpacks to more than this. A reader refuses one that claims to.
const MAX_VALUE_LEN: usize = 64 << 20;

/// Rows compress well at any level, and the agent's CPU matters more than disk.
const ZSTD_LEVEL: i32 = 1;

pub(crate) const HEADER: u8 = 1;
pub(crate) const ROWS: u8 = 2;
pub(crate) const HOST: u8 = 3;
pub(crate) const TRACE_HEADER: u8 = 4;
pub(crate) const EVENTS: u8 = 5;
pub(crate) const DIGESTS_HEADER: u8 = 6;
pub(crate) const DIGESTS: u8 = 7;

pub(crate) fn encoding() -> impl bincode::config::Config {
    bincode::config::standard().with_limit::<MAX_VALUE_LEN>()
}

fn checksum(kind_and_len: &[u8], payload: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(kind_and_len);
    hasher.update(payload);
    hasher.finalize()
}

/// Keeps its buffers from frame to frame.
pub(crate) struct FrameEncoder {
    compressor: zstd::bulk::Compressor<'static>,
    plain: Vec<u8>,
}

impl FrameEncoder {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            compressor: zstd::bulk::Compressor::new(ZSTD_LEVEL)?,
            plain: Vec::new(),
        })
    }

    pub fn encode(&mut self, kind: u8, value: &impl Serialize) -> io::Result<Vec<u8>> {
        self.plain.clear();
        bincode::serde::encode_into_std_write(value, &mut self.plain, encoding())
            .map_err(io::Error::other)?;
        let payload = self.compressor.compress(&self.plain)?;
        let mut frame = Vec::with_capacity(HEAD_LEN + payload.len());
        frame.extend(MARKER);
        frame.push(kind);
        frame.extend((payload.len() as u32).to_le_bytes());
        frame.extend(checksum(&frame[MARKER.len()..], &payload).to_le_bytes());
        frame.extend(payload);
        Ok(frame)
    }
}

pub(crate) struct Frame<'a> {
    pub kind: u8,
    payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The frame at the start of `bytes`, if it is whole and its checksum holds.
    pub fn at(bytes: &'a [u8]) -> Option<Self> {
        let (kind_and_len, rest) = bytes.strip_prefix(&MARKER)?.split_first_chunk::<5>()?;
        let (stored_sum, rest) = rest.split_first_chunk::<4>()?;
        let [kind, len @ ..] = *kind_and_len;
        let payload = rest.get(..u32::from_le_bytes(len) as usize)?;
        let is_intact = payload.len() <= MAX_VALUE_LEN
            && checksum(kind_and_len, payload) == u32::from_le_bytes(*stored_sum);
        is_intact.then_some(Self { kind, payload })
    }

    /// The offset of the first intact frame in `bytes`.
    pub fn find(bytes: &[u8]) -> Option<usize> {
        memchr::memmem::find_iter(bytes, &MARKER)
            .find(|&offset| Frame::at(&bytes[offset..]).is_some())
    }

    pub fn len(&self) -> usize {
        HEAD_LEN + self.payload.len()
    }

    pub fn decode<T: DeserializeOwned>(&self) -> Option<T> {
        let size = zstd::zstd_safe::get_frame_content_size(self.payload).ok()??;
        let size = usize::try_from(size)
            .ok()
            .filter(|&size| size <= MAX_VALUE_LEN)?;
        let plain = zstd::bulk::decompress(self.payload, size).ok()?;
        let (value, _) = bincode::serde::decode_from_slice(&plain, encoding()).ok()?;
        Some(value)
    }
}
