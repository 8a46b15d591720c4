//! One connection's bytes: finds their protocol, and hands them to its parser in order.

use std::{cell::Cell, rc::Rc};

use super::{
    excerpt::{Excerpt, Level},
    http1::{self, Http1},
    http2::{self, Http2},
    order::Order,
    sign::{Sealing, Sign},
    tls::{self, Tls},
};
use crate::{record::Role, units::Instant};

/// With fewer of a segment's bytes, TLS cannot be ruled out.
const FEWEST_BYTES: usize = 5;

const ENDS: [Role; 2] = [Role::Server, Role::Client];

enum Protocol {
    Unknown,
    Http1(Box<Http1>),
    Http2(Box<Http2>),
    Tls(Box<Tls>),
}

struct Parser {
    level: Level,
    is_midstream: bool,
    /// A segment has started with something else, on a connection whose start was seen.
    is_other: bool,
    protocol: Protocol,
}

pub(crate) struct Reader {
    orders: [Order; 2],
    parser: Parser,
}

impl Reader {
    /// `held_bytes` counts what all connections hold behind holes.
    pub fn new(level: Level, is_midstream: bool, held_bytes: &Rc<Cell<usize>>) -> Self {
        Self {
            orders: ENDS.map(|_| Order::new(Rc::clone(held_bytes))),
            parser: Parser {
                level,
                is_midstream,
                is_other: false,
                protocol: Protocol::Unknown,
            },
        }
    }

    pub fn read(&mut self, from: Role, excerpt: Excerpt<'_>, signs: &mut Vec<Sign>) {
        let (parser, other) = (&mut self.parser, from.other());
        self.orders[other as usize]
            .note_ack(excerpt.ack, &mut |held| parser.read(other, held, signs));
        let waits = parser.is_in_step(from);
        self.orders[from as usize].add(excerpt, waits, &mut |next| parser.read(from, next, signs));
    }

    /// Stops waiting for the holes that are old by `now`.
    pub fn tick(&mut self, now: Instant, signs: &mut Vec<Sign>) {
        for from in ENDS.into_iter().rev() {
            let order = &mut self.orders[from as usize];
            if order.is_overdue(now) {
                order.give_up(&mut |held| self.parser.read(from, held, signs));
            }
        }
    }

    /// Whether it knows anything that it could not learn again.
    pub fn has_context(&self) -> bool {
        match &self.parser.protocol {
            Protocol::Http2(http2) => http2.is_sure,
            Protocol::Tls(tls) => tls.is_sure,
            Protocol::Http1(_) | Protocol::Unknown => false,
        }
    }

    pub fn is_http2(&self) -> bool {
        matches!(self.parser.protocol, Protocol::Http2(_))
    }
}

impl Parser {
    fn is_in_step(&self, from: Role) -> bool {
        match &self.protocol {
            Protocol::Unknown => false,
            Protocol::Http1(http1) => http1.is_in_step(from),
            Protocol::Http2(http2) => http2.is_in_step(from),
            Protocol::Tls(tls) => tls.is_in_step(from),
        }
    }

    fn read(&mut self, from: Role, excerpt: Excerpt<'_>, signs: &mut Vec<Sign>) {
        if let Some(protocol) = self.recognise(from, &excerpt) {
            self.protocol = protocol;
            signs.push(Sign::Switch);
        }
        match &mut self.protocol {
            Protocol::Unknown
                if excerpt.starts_segment
                    && excerpt.bytes.len() < FEWEST_BYTES
                    && excerpt.skipped > 0 =>
            {
                signs.push(Sign::Sealing(Sealing::Unread));
            }
            Protocol::Unknown => self.is_other |= excerpt.starts_segment && !self.is_midstream,
            Protocol::Http1(http1) => http1.read(from, excerpt, signs),
            Protocol::Http2(http2) => http2.read(from, excerpt, signs),
            Protocol::Tls(tls) => {
                tls.read(from, excerpt);
                signs.extend(tls.sealing().map(Sign::Sealing));
            }
        }
    }

    /// Another protocol than the present one, if this segment starts it.
    fn recognise(&self, from: Role, excerpt: &Excerpt<'_>) -> Option<Protocol> {
        let is_open = match &self.protocol {
            Protocol::Unknown => true,
            Protocol::Http1(http1) => http1.may_switch,
            Protocol::Http2(http2) => !http2.is_sure && !http2.is_in_step(from),
            Protocol::Tls(tls) => !tls.is_sure && !tls.is_in_step(from),
        };
        let found = match excerpt.bytes {
            _ if !is_open || !excerpt.starts_segment => return None,
            bytes
                if http2::is_preface(bytes)
                    || (http2::starts_frame(excerpt)
                        && (!self.is_other || http2::is_first_settings(bytes))) =>
            {
                Protocol::Http2(Http2::new(self.level, self.is_midstream).into())
            }
            bytes if tls::starts_record(bytes) => Protocol::Tls(Box::default()),
            bytes if self.level == Level::Names && http1::starts_message(from, bytes) => {
                Protocol::Http1(Box::default())
            }
            _ => return None,
        };
        (std::mem::discriminant(&found) != std::mem::discriminant(&self.protocol)).then_some(found)
    }
}
