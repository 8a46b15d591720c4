//! As much of HTTP/2, TLS and HTTP/1 as the probe needs to find the bytes that `--inspect` asks for.
//!
//! The agent's parsers judge those bytes again, and more strictly.

/// Values of [`Settings::inspects`](crate::control::Settings::inspects).
pub mod level {
    pub const NONE: u16 = 0;
    pub const FRAMES: u16 = 1;
    pub const NAMES: u16 = 2;
}

pub const FRAME_HEADER_LEN: u32 = 9;
pub const RECORD_HEADER_LEN: u32 = 5;
pub const PREFACE_LEN: u32 = 24;

/// Of each end's TLS records, this many headers are read.
pub const MOST_RECORDS: u8 = 24;

/// Ends the first line of an HTTP/1 request, but for `1\r\n`.
pub const VERSION: u64 = u64::from_ne_bytes(*b" HTTP/1.");

/// `HTTP/1.1 200 `.
pub const STATUS_LEN: u32 = 13;

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const PUSH_PROMISE: u8 = 5;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
const CONTINUATION: u8 = 9;
const LAST_KNOWN_KIND: u8 = 16;

const END_STREAM: u8 = 0x01;
const PADDED: u8 = 0x08;
const USUAL_LARGEST: u32 = 16_384;

/// The first bytes of a segment, a frame or a record. Those that it lacks are zero.
#[repr(C, align(8))]
#[derive(Clone, Copy, Debug, Default)]
pub struct Start(pub [u8; 16]);

impl Start {
    #[inline(always)]
    fn word(&self) -> u64 {
        let [first, _] = *bytemuck::cast_ref::<_, [u64; 2]>(&self.0);
        u64::from_be(first)
    }

    #[inline(always)]
    fn begins<const N: usize>(&self, text: &[u8; N]) -> bool {
        let mut padded = [0; 8];
        padded[..N].copy_from_slice(text);
        (self.word() ^ u64::from_be_bytes(padded)) >> (64 - 8 * N) == 0
    }

    #[inline(always)]
    pub fn is_preface(&self) -> bool {
        self.begins(b"PRI * HT")
    }

    #[inline(always)]
    pub fn is_request(&self) -> bool {
        self.begins(b"GET ")
            || self.begins(b"POST ")
            || self.begins(b"PUT ")
            || self.begins(b"HEAD ")
            || self.begins(b"DELETE ")
            || self.begins(b"PATCH ")
            || self.begins(b"OPTIONS ")
            || self.begins(b"CONNECT ")
    }

    /// Of a request: whether a path follows its method, as none does in Redis or NATS.
    #[inline(always)]
    pub fn has_path(&self) -> bool {
        (3..8).any(|index| self.0[index] == b' ' && self.0[index + 1] == b'/')
    }

    /// Of a request: whether only another could follow its headers.
    #[inline(always)]
    pub fn has_no_body(&self) -> bool {
        self.begins(b"GET ") || self.begins(b"HEAD ")
    }

    #[inline(always)]
    pub fn is_response(&self) -> bool {
        self.begins(b"HTTP/1.")
    }

    #[inline(always)]
    pub fn is_record(&self) -> bool {
        matches!(self.0, [20..=23, 3, ..=4, ..])
    }

    #[inline(always)]
    pub fn is_handshake(&self) -> bool {
        self.0[0] == 22
    }

    #[inline(always)]
    pub fn record_len(&self) -> u32 {
        u32::from(self.0[3]) << 8 | u32::from(self.0[4])
    }

    #[inline(always)]
    pub fn frame_len(&self) -> u32 {
        (self.word() >> 40) as u32
    }

    #[inline(always)]
    pub fn is_known_frame(&self) -> bool {
        self.0[3] <= LAST_KNOWN_KIND
    }

    /// What a server begins with.
    #[inline(always)]
    pub fn is_first_settings(&self) -> bool {
        self.0[3] == SETTINGS && self.0[4] == 0 && self.is_likely_frame()
    }

    /// Whether bytes of unknown place are more likely a frame's header than anything else.
    #[inline(always)]
    pub fn is_likely_frame(&self) -> bool {
        let (len, flags) = (self.frame_len(), self.0[4]);
        let stream = (self.word() as u32) << 8 | u32::from(self.0[8]);
        let is_of_call = stream & 0x8000_0001 == 1 && len <= USUAL_LARGEST;
        match self.0[3] {
            // Zeros, as of padding, read as an empty frame.
            DATA if len == 0 => is_of_call && flags == END_STREAM,
            DATA => is_of_call && flags & !(PADDED | END_STREAM) == 0,
            HEADERS => is_of_call && len > 0 && flags & !0x2d == 0,
            SETTINGS => stream == 0 && flags <= 1 && len <= 240 && len % 6 == 0,
            PING => stream == 0 && flags <= 1 && len == 8,
            WINDOW_UPDATE => flags == 0 && len == 4,
            _ => false,
        }
    }

    /// How much of a frame's payload is read. The tenth byte is its first, and `has_first` says whether that was seen.
    #[inline(always)]
    pub fn wanted(&self, level: u16, has_first: bool) -> u32 {
        let most = match self.0[3] {
            // gRPC's flag for compression, and a message's length.
            DATA if has_first && self.0[9] <= 1 && self.0[4] & PADDED == 0 => 5,
            HEADERS | PUSH_PROMISE | CONTINUATION if level == level::NAMES => 64 << 10,
            SETTINGS => 240,
            GOAWAY | WINDOW_UPDATE => 4,
            _ => 0,
        };
        self.frame_len().min(most)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn start(bytes: &[u8]) -> Start {
        Start(core::array::from_fn(|index| {
            bytes.get(index).copied().unwrap_or_default()
        }))
    }

    #[test]
    fn no_body_or_header_block_is_wanted_for_framing() {
        let (text, block) = (
            start(b"\0\0\x40\0\x01\0\0\0\x01secret"),
            start(b"\0\0\x40\x01\x04\0\0\0\x01\x82"),
        );
        assert!(text.is_likely_frame() && block.is_likely_frame());
        assert_eq!(
            [text, block].map(|frame| frame.wanted(level::FRAMES, true)),
            [0, 0]
        );
        assert_eq!(
            [text, block].map(|frame| frame.wanted(level::NAMES, true)),
            [0, 64]
        );
    }

    #[test]
    fn padding_before_a_header_is_no_frame_and_an_empty_last_one_is() {
        let header = b"\0\0\x33\x01\x0c\0\0\x03\x59";
        for zeros in 1..=9 {
            let bytes = [&[0; 9][..zeros], header].concat();
            assert!(!start(&bytes).is_likely_frame(), "{zeros}");
        }
        assert!(start(b"\0\0\0\0\x01\0\0\0\x01").is_likely_frame());
    }

    #[test]
    fn other_protocols_are_no_frames() {
        let postgres = [
            &b"\0\0\0\x08\x04\xd2\x16\x2f"[..],
            b"\0\0\0\x54\0\x03\0\0user",
        ];
        let others = [
            &b"\x21\0\0\0\x03select"[..],
            b"*1\r\n$4\r\nPING",
            b"GET / HTTP/1.1",
            b"\x17\x03\x03\0\x20",
            &[0; 16],
        ];
        assert!(
            !postgres
                .into_iter()
                .chain(others)
                .any(|bytes| start(bytes).is_likely_frame())
        );
    }
}
