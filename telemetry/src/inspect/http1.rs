//! HTTP/1's messages (RFC 9112). Given only a message's first line, it names the call, and waits for a segment that starts another.

use std::collections::VecDeque;

use super::{
    excerpt::Excerpt,
    names::{Status, http_endpoint},
    sign::{Content, Frame, Head, Sign},
};
use crate::{
    record::Role,
    units::{Instant, Seq},
};

/// The rest of a line is passed over.
const LONGEST_LINE: usize = 1_024;

const MOST_UNANSWERED: usize = 4_096;

#[rustfmt::skip]
const METHODS: [&[u8]; 8] = [b"GET ", b"POST ", b"PUT ", b"HEAD ", b"DELETE ", b"PATCH ", b"OPTIONS ", b"CONNECT "];

pub(super) fn starts_message(from: Role, bytes: &[u8]) -> bool {
    match from {
        Role::Client => METHODS.iter().any(|method| bytes.starts_with(method)),
        Role::Server => bytes.starts_with(b"HTTP/1."),
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    /// Where the next message starts is not known.
    #[default]
    Seeking,
    FirstLine,
    Headers,
    Body(u64),
    ChunkSize,
    Chunk(u64),
    Trailers,
}

#[derive(Default)]
struct Direction {
    state: State,
    line: Vec<u8>,
    /// The request that the message in progress is, or answers.
    number: Option<u32>,
    length: Option<u64>,
    is_chunked: bool,
    has_no_body: bool,
    is_interim: bool,
    /// Where the bytes that have yet to be told of began.
    untold: Option<(Seq, Seq, Instant)>,
    last_at: Instant,
}

#[derive(Default)]
pub(super) struct Http1 {
    directions: [Direction; 2],
    requests: u32,
    last_ack: Option<Seq>,
    /// Each with whether its answer has no body.
    unanswered: VecDeque<(u32, bool)>,
    is_pipelined: bool,
    is_lost: bool,
    /// After an upgrade or a CONNECT.
    pub may_switch: bool,
}

impl Http1 {
    pub fn is_in_step(&self, from: Role) -> bool {
        self.directions[from as usize].state != State::Seeking && !self.is_lost
    }

    pub fn read(&mut self, from: Role, mut excerpt: Excerpt<'_>, signs: &mut Vec<Sign>) {
        if self.is_lost {
            return;
        }
        let direction = &mut self.directions[from as usize];
        if direction.state == State::Seeking
            && excerpt.starts_segment
            && starts_message(from, excerpt.bytes)
        {
            let last = Excerpt {
                at: direction.last_at,
                ..excerpt
            };
            direction.end_message(from, &last, signs);
        }
        while excerpt.len() > 0 {
            let direction = &mut self.directions[from as usize];
            direction
                .untold
                .get_or_insert((excerpt.seq, excerpt.ack, excerpt.at));
            match &mut direction.state {
                State::Seeking => _ = excerpt.pass(u64::MAX),
                State::Body(left) | State::Chunk(left) => *left -= u64::from(excerpt.pass(*left)),
                _ => self.read_line(from, &mut excerpt, signs),
            }
            if self.is_lost {
                return signs.push(Sign::Lost);
            }
            let direction = &mut self.directions[from as usize];
            match direction.state {
                State::Body(0) => direction.end_message(from, &excerpt, signs),
                State::Chunk(0) => direction.state = State::ChunkSize,
                _ => {}
            }
        }
        let direction = &mut self.directions[from as usize];
        direction.last_at = excerpt.at;
        if direction.state != State::FirstLine {
            direction.tell(from, BODY, &excerpt, false, signs);
        }
    }

    fn read_line(&mut self, from: Role, excerpt: &mut Excerpt<'_>, signs: &mut Vec<Sign>) {
        let direction = &mut self.directions[from as usize];
        let end = memchr::memchr(b'\n', excerpt.bytes);
        let more = excerpt.read(end.map_or(usize::MAX, |end| end + 1));
        direction
            .line
            .extend_from_slice(&more[..more.len().min(LONGEST_LINE - direction.line.len())]);
        let is_cut = end.is_none();
        if is_cut && excerpt.skipped == 0 {
            return;
        }
        let mut line = std::mem::take(&mut direction.line);
        match (direction.state, line.trim_ascii()) {
            (State::FirstLine, []) => {}
            (State::FirstLine, line) => self.read_first_line(from, line, excerpt, signs),
            _ if is_cut => {}
            (State::Headers, []) => direction.state = direction.body(from),
            (State::Headers, line) => direction.read_header(line),
            (State::Trailers, []) => direction.state = State::Body(0),
            (State::ChunkSize, line) => direction.state = chunk(line).unwrap_or_default(),
            _ => {}
        }
        let direction = &mut self.directions[from as usize];
        if is_cut {
            direction.state = State::Seeking;
            self.is_lost = self.is_pipelined;
        }
        line.clear();
        direction.line = line;
    }

    fn read_first_line(
        &mut self,
        from: Role,
        line: &[u8],
        excerpt: &Excerpt<'_>,
        signs: &mut Vec<Sign>,
    ) {
        let mut words = line.split(|&byte| byte == b' ');
        let [first, second, third] = [(); 3].map(|()| words.next());
        let found = match from {
            Role::Client => first
                .zip(second)
                .and_then(|words| self.read_request(words, third, signs)),
            Role::Server => second
                .filter(|_| starts_message(from, line))
                .and_then(|code| self.read_status(code)),
        };
        let direction = &mut self.directions[from as usize];
        direction.state = State::Seeking;
        if let Some(head) = found {
            direction.state = State::Headers;
            direction.tell(from, Content::Head(head), excerpt, false, signs);
        }
    }

    fn read_request(
        &mut self,
        (method, target): (&[u8], &[u8]),
        version: Option<&[u8]>,
        signs: &mut Vec<Sign>,
    ) -> Option<Head> {
        let endpoint = http_endpoint(method, target)?;
        let is_http =
            |version: &[u8]| version.starts_with(b"HTTP/1.") || b"HTTP/1.".starts_with(version);
        version
            .map_or(target.starts_with(b"/"), is_http)
            .then_some(())?;
        let direction = &mut self.directions[Role::Client as usize];
        // It was sent before any answer to the last had come.
        let ack = direction.untold.map(|(_, ack, _)| ack);
        if std::mem::replace(&mut self.last_ack, ack) == ack
            && !std::mem::replace(&mut self.is_pipelined, true)
        {
            signs.push(Sign::Calls);
        }
        if !self.is_pipelined || self.unanswered.len() >= MOST_UNANSWERED {
            self.unanswered.clear();
        }
        self.requests = self.requests.wrapping_add(1);
        self.may_switch |= method == b"CONNECT";
        self.unanswered
            .push_back((self.requests, method == b"HEAD"));
        direction.number = Some(self.requests);
        let has_whole_path = version.is_some() || target.contains(&b'?');
        Some(Head {
            endpoint: has_whole_path.then_some(endpoint),
            is_grpc: Some(false),
            status: None,
        })
    }

    fn read_status(&mut self, digits: &[u8]) -> Option<Head> {
        let Status::Http(code) = Status::http(digits)? else {
            return None;
        };
        let direction = &mut self.directions[Role::Server as usize];
        direction.is_interim = code < 200 && code != 101;
        let asked = match direction.is_interim {
            true => self.unanswered.front().copied(),
            false => self.unanswered.pop_front(),
        };
        direction.number = asked.map(|(number, _)| number);
        direction.has_no_body =
            asked.is_some_and(|(_, is_head)| is_head) || matches!(code, ..200 | 204 | 304);
        self.may_switch |= code == 101;
        Some(Head {
            status: Some(Status::Http(code)),
            ..Head::default()
        })
    }
}

const BODY: Content = Content::Data {
    counted: 0,
    message_len: None,
};

impl Direction {
    fn read_header(&mut self, line: &[u8]) {
        let value = |name: &[u8]| {
            let (own, value) = line.split_at_checked(name.len())?;
            own.eq_ignore_ascii_case(name).then(|| value.trim_ascii())
        };
        if let Some(digits) = value(b"content-length:") {
            self.length = str::from_utf8(digits)
                .ok()
                .and_then(|digits| digits.parse().ok());
        } else if let Some(codings) = value(b"transfer-encoding:") {
            self.is_chunked = codings.to_ascii_lowercase().ends_with(b"chunked");
        }
    }

    fn body(&self, from: Role) -> State {
        match (self.length, from) {
            _ if self.has_no_body => State::Body(0),
            _ if self.is_chunked => State::ChunkSize,
            (Some(length), _) => State::Body(length),
            (None, Role::Client) => State::Body(0),
            // It runs until the close.
            (None, Role::Server) => State::Seeking,
        }
    }

    fn end_message(&mut self, from: Role, excerpt: &Excerpt<'_>, signs: &mut Vec<Sign>) {
        self.untold
            .get_or_insert((excerpt.seq, excerpt.ack, excerpt.at));
        self.tell(from, BODY, excerpt, !self.is_interim, signs);
        *self = Self {
            state: State::FirstLine,
            line: std::mem::take(&mut self.line),
            ..Self::default()
        };
    }

    /// Tells of the bytes up to where `excerpt` now starts.
    fn tell(
        &mut self,
        from: Role,
        content: Content,
        excerpt: &Excerpt<'_>,
        ends_message: bool,
        signs: &mut Vec<Sign>,
    ) {
        if let Some(((seq, _, first_at), stream)) = self.untold.take().zip(self.number) {
            let (len, at) = (excerpt.seq.0.wrapping_sub(seq.0), excerpt.at);
            signs.push(Sign::Frame(Frame {
                from,
                stream,
                seq,
                first_at,
                len,
                at,
                content,
                ends_message,
            }));
        }
    }
}

/// What follows the line that gives a chunk's size.
fn chunk(line: &[u8]) -> Option<State> {
    let digits = line.split(|&byte| byte == b';').next()?.trim_ascii();
    Some(
        match u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()? {
            0 => State::Trailers,
            size => State::Chunk(size.checked_add(b"\r\n".len() as u64)?),
        },
    )
}
