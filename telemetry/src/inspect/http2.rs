//! HTTP/2's frames (RFC 9113), from whichever segment first starts with one.

use super::{
    excerpt::{Excerpt, Level, Partial},
    fields::Fields,
    sign::{Content, Frame, Head, Sign},
};
use crate::{
    record::Role,
    units::{Instant, Seq},
};

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const HEADER_LEN: usize = 9;

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const PRIORITY: u8 = 2;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const PUSH_PROMISE: u8 = 5;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
const CONTINUATION: u8 = 9;

/// RFC 9218's PRIORITY_UPDATE is the last in IANA's registry.
const LAST_KNOWN_KIND: u8 = 16;

const END_STREAM: u8 = 0x01;
const END_HEADERS: u8 = 0x04;
const PADDED: u8 = 0x08;
const HAS_PRIORITY: u8 = 0x20;

const INITIAL_WINDOW_SIZE: [u8; 2] = [0, 4];

/// The largest frame, unless the settings allow more.
const USUAL_LARGEST: u32 = 16_384;

/// A longer header block is passed over, and so is the rest of a longer list of settings.
const LONGEST_BLOCK: usize = 64 << 10;
const LONGEST_SETTINGS: u32 = 240;

/// gRPC's flag for compression, and its message's length.
const PREFIX_LEN: u32 = 5;

/// This many frames in a row are HTTP/2, even if none ends its segment.
const CONVINCING: u32 = 4;

#[derive(Clone, Copy)]
struct Header {
    len: u32,
    kind: u8,
    flags: u8,
    stream: u32,
}

impl Header {
    fn new([high, middle, low, kind, flags, stream @ ..]: [u8; HEADER_LEN]) -> Self {
        Self {
            len: u32::from_be_bytes([0, high, middle, low]),
            kind,
            flags,
            stream: u32::from_be_bytes(stream),
        }
    }

    /// Whether a well-behaved peer could have sent it.
    fn is_plausible(self) -> bool {
        let is_of_call = self.stream % 2 == 1 && self.stream >> 31 == 0;
        let (allowed_flags, fits) = match self.kind {
            DATA => (END_STREAM | PADDED, is_of_call),
            HEADERS => (
                END_STREAM | END_HEADERS | PADDED | HAS_PRIORITY,
                is_of_call && self.len > 0,
            ),
            PRIORITY => (0, self.len == 5),
            RST_STREAM => (0, is_of_call && self.len == 4),
            SETTINGS => (1, self.stream == 0 && self.len.is_multiple_of(6)),
            PING => (1, self.stream == 0 && self.len == 8),
            GOAWAY => (0, self.stream == 0 && self.len >= 8),
            WINDOW_UPDATE => (0, self.len == 4),
            PUSH_PROMISE | CONTINUATION => (END_HEADERS | PADDED, is_of_call),
            _ => (0, false),
        };
        fits && self.flags & !allowed_flags == 0
    }

    /// How much of its payload is needed.
    fn wanted(self, level: Level) -> u32 {
        let most = match self.kind {
            DATA if self.flags & PADDED == 0 => PREFIX_LEN,
            HEADERS | PUSH_PROMISE | CONTINUATION if level == Level::Names => LONGEST_BLOCK as u32,
            SETTINGS => LONGEST_SETTINGS,
            GOAWAY | WINDOW_UPDATE => 4,
            _ => 0,
        };
        self.len.min(most)
    }

    /// The part of a header block that its payload holds.
    fn fragment(self, payload: &[u8]) -> Option<&[u8]> {
        let is_padded = self.kind != CONTINUATION && self.flags & PADDED != 0;
        let padding = if is_padded { *payload.first()? } else { 0 };
        let fields = match self.kind {
            PUSH_PROMISE => 4,
            HEADERS if self.flags & HAS_PRIORITY != 0 => 5,
            _ => 0,
        };
        payload
            .get(usize::from(is_padded) + fields..(self.len as usize).checked_sub(padding.into())?)
    }
}

pub(super) fn is_preface(bytes: &[u8]) -> bool {
    bytes.starts_with(&PREFACE[..HEADER_LEN])
}

/// Whether these bytes start as a server's do.
pub(super) fn is_first_settings(bytes: &[u8]) -> bool {
    bytes.get(3..5) == Some(&[SETTINGS, 0])
}

/// Whether a segment could start with a frame.
pub(super) fn starts_frame(excerpt: &Excerpt<'_>) -> bool {
    let header = excerpt.bytes.first_chunk().copied().map(Header::new);
    header.is_some_and(|header| {
        let fits = header.len + HEADER_LEN as u32 <= excerpt.len() || !excerpt.ends_segment;
        header.is_plausible()
            && header.kind != CONTINUATION
            && (fits || header.len == USUAL_LARGEST)
    })
}

/// The frames that one end sends.
#[derive(Default)]
struct Direction {
    is_in_step: bool,
    has_begun: bool,
    /// It has been followed from its first byte.
    is_from_start: bool,
    /// How many frames it has had since it got in step.
    frames: u32,
    preface_left: u32,
    partial: Partial<HEADER_LEN>,
    /// The frame in progress, with how much of its payload is to come, and where it began.
    current: Option<(Header, u32)>,
    start: (Seq, Instant),
    payload: Vec<u8>,
    /// A header block that CONTINUATION is to finish: its first frame, and its bytes unless some are missing.
    unfinished: Option<(Header, Frame, Option<Vec<u8>>)>,
    fields: Option<Fields>,
}

pub(super) struct Http2 {
    level: Level,
    is_midstream: bool,
    /// Until then, it may be another protocol's bytes that look like frames.
    pub is_sure: bool,
    directions: [Direction; 2],
}

impl Http2 {
    pub fn new(level: Level, is_midstream: bool) -> Self {
        Self {
            level,
            is_midstream,
            is_sure: false,
            directions: Default::default(),
        }
    }

    pub fn is_in_step(&self, from: Role) -> bool {
        self.directions[from as usize].is_in_step
    }

    pub fn read(&mut self, from: Role, mut excerpt: Excerpt<'_>, signs: &mut Vec<Sign>) {
        let direction = &mut self.directions[from as usize];
        if !direction.is_in_step && !direction.find_step(from, &excerpt, self.is_midstream, signs) {
            return;
        }
        let mut is_convincing = direction.preface_left > 0;
        direction.preface_left -= excerpt.pass(direction.preface_left.into());
        while excerpt.len() > 0 && direction.is_in_step {
            if direction.current.is_none() && !direction.read_header(&mut excerpt, signs) {
                break;
            }
            if let Some(header) = direction.read_payload(&mut excerpt, self.level) {
                direction.frames = direction.frames.saturating_add(1);
                let fills_segment = excerpt.ends_segment && excerpt.len() == 0;
                is_convincing |=
                    direction.frames >= CONVINCING || (fills_segment && header.kind != DATA);
                direction.finish(from, header, excerpt.at, self.level, signs);
            }
        }
        if is_convincing && direction.is_in_step && !std::mem::replace(&mut self.is_sure, true) {
            signs.push(Sign::Calls);
        }
    }
}

impl Direction {
    fn find_step(
        &mut self,
        from: Role,
        excerpt: &Excerpt<'_>,
        is_midstream: bool,
        signs: &mut Vec<Sign>,
    ) -> bool {
        let has_preface = from == Role::Client && is_preface(excerpt.bytes);
        if !excerpt.starts_segment || !(has_preface || starts_frame(excerpt)) {
            return false;
        }
        let is_servers_first = from == Role::Server
            && !self.has_begun
            && !is_midstream
            && is_first_settings(excerpt.bytes);
        *self = Self {
            is_in_step: true,
            has_begun: true,
            is_from_start: has_preface || is_servers_first,
            preface_left: if has_preface { PREFACE.len() as u32 } else { 0 },
            ..Self::default()
        };
        if !self.is_from_start {
            signs.push(Sign::Joined);
        }
        true
    }

    /// Says whether a frame has begun.
    fn read_header(&mut self, excerpt: &mut Excerpt<'_>, signs: &mut Vec<Sign>) -> bool {
        if self.partial.is_empty() {
            self.start = (excerpt.seq, excerpt.at);
        }
        let is_believed = |header: &Header| match self.frames {
            _ if self.is_from_start => true,
            ..CONVINCING => header.is_plausible(),
            _ => header.kind <= LAST_KNOWN_KIND,
        };
        match self.partial.fill(excerpt).map(Header::new) {
            Some(header) if is_believed(&header) => self.current = Some((header, header.len)),
            None if excerpt.skipped == 0 => {}
            _ => {
                *self = Self {
                    has_begun: true,
                    ..Self::default()
                };
                signs.push(Sign::Gap);
            }
        }
        self.current.is_some()
    }

    /// Gives the frame's header once all of it has passed. Its payload is kept up to the first byte that was not read.
    fn read_payload(&mut self, excerpt: &mut Excerpt<'_>, level: Level) -> Option<Header> {
        let (header, left) = self.current.as_mut()?;
        if self.payload.len() == (header.len - *left) as usize {
            let more =
                excerpt.read((header.wanted(level) as usize).saturating_sub(self.payload.len()));
            self.payload.extend_from_slice(more);
            *left -= more.len() as u32;
        }
        *left -= excerpt.pass((*left).into());
        self.current
            .take_if(|(_, left)| *left == 0)
            .map(|(header, _)| header)
    }

    fn finish(
        &mut self,
        from: Role,
        header: Header,
        at: Instant,
        level: Level,
        signs: &mut Vec<Sign>,
    ) {
        const RESERVED_BIT: u32 = 1 << 31;
        let (seq, first_at) = self.start;
        let frame = |content: Content| Frame {
            from,
            stream: header.stream & !RESERVED_BIT,
            seq,
            first_at,
            len: HEADER_LEN as u32 + header.len,
            at,
            content,
            ends_message: header.kind <= HEADERS && header.flags & END_STREAM != 0,
        };
        let number = self
            .payload
            .first_chunk()
            .map(|&bytes| u32::from_be_bytes(bytes) & !RESERVED_BIT);
        let found = match header.kind {
            DATA => Some(frame(Content::Data {
                counted: header.len,
                message_len: message_len(&self.payload),
            })),
            HEADERS | PUSH_PROMISE | CONTINUATION => {
                self.add_to_block(header, frame(Content::Head(Head::default())), level)
            }
            RST_STREAM => Some(frame(Content::Reset)),
            SETTINGS => initial_window(&self.payload)
                .map(Content::InitialWindow)
                .map(frame),
            GOAWAY => number.map(Content::GoAway).map(frame),
            WINDOW_UPDATE => number.map(Content::Grant).map(frame),
            _ => None,
        };
        signs.extend(found.map(Sign::Frame));
        self.payload.clear();
        self.payload.shrink_to(USUAL_LARGEST as usize / 16);
    }

    /// Gives a whole header block as one frame.
    fn add_to_block(&mut self, header: Header, part: Frame, level: Level) -> Option<Frame> {
        let (first, mut frame, block) = match self.unfinished.take() {
            Some((first, frame, block)) if header.kind == CONTINUATION => (
                first,
                Frame {
                    len: frame.len.saturating_add(part.len),
                    at: part.at,
                    ..frame
                },
                block,
            ),
            _ => (
                header,
                part,
                (header.kind != CONTINUATION && level == Level::Names).then(Vec::new),
            ),
        };
        let block = block
            .zip(header.fragment(&self.payload))
            .and_then(|(mut block, more)| {
                block.extend_from_slice(more);
                (block.len() <= LONGEST_BLOCK).then_some(block)
            });
        if header.flags & END_HEADERS == 0 {
            self.unfinished = Some((first, frame, block));
            return None;
        }
        let start = if self.is_from_start {
            Fields::at_start
        } else {
            Fields::midstream
        };
        match block.and_then(|block| self.fields.get_or_insert_with(start).read(&block)) {
            Some(head) => frame.content = Content::Head(head),
            None if level == Level::Names => (self.fields, self.is_from_start) = (None, false),
            None => {}
        }
        (first.kind == HEADERS).then_some(frame)
    }
}

fn message_len(payload: &[u8]) -> Option<u32> {
    match *payload {
        [0 | 1, highest, high, low, lowest] => {
            Some(u32::from_be_bytes([highest, high, low, lowest]))
        }
        _ => None,
    }
}

fn initial_window(settings: &[u8]) -> Option<u32> {
    let (settings, _) = settings.as_chunks::<6>();
    let [_, _, value @ ..] = *settings
        .iter()
        .rfind(|setting| setting.starts_with(&INITIAL_WINDOW_SIZE))?;
    Some(u32::from_be_bytes(value))
}
