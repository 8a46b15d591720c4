//! Endpoints and statuses: all that is kept of any header.

use std::{fmt, sync::Arc};

use foldhash::HashMap;

use crate::units::{Instant, Span};

/// Stands for the endpoints that found no room.
const OTHER: &str = "(other)";

/// How many endpoints one server's port can have, and all ports together.
const MOST_FOR_PORT: usize = 200;
const MOST_IN_ALL: usize = 5_000;

/// An endpoint that has not been called for this long gives up its place.
const UNUSED: Span = Span::secs(15 * 60);

const ID: &str = "{id}";
const MOST_SEGMENTS: usize = 8;
const LONGEST_WORD: usize = 32;
const LONGEST_METHOD: usize = 200;

/// From gRPC's `doc/statuscodes.md`.
#[rustfmt::skip]
const GRPC_STATUSES: [&str; 17] = [
    "OK", "CANCELLED", "UNKNOWN", "INVALID_ARGUMENT", "DEADLINE_EXCEEDED", "NOT_FOUND", "ALREADY_EXISTS", "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION", "ABORTED", "OUT_OF_RANGE", "UNIMPLEMENTED", "INTERNAL", "UNAVAILABLE",
    "DATA_LOSS", "UNAUTHENTICATED",
];

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Names {
    pub endpoint: Option<Arc<str>>,
    pub status: Option<Status>,
}

/// It prints as `503` or as `UNAVAILABLE`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Status {
    Http(u16),
    Grpc(u8),
}

impl Status {
    /// Reads the `status` column.
    pub fn from_name(name: &str) -> Option<Self> {
        let code = GRPC_STATUSES.iter().position(|&known| known == name);
        code.map(|code| Self::Grpc(code as u8))
            .or_else(|| Self::http(name.as_bytes()))
    }

    pub(super) fn http(digits: &[u8]) -> Option<Self> {
        let code = str::from_utf8(digits).ok()?.parse().ok()?;
        (100..600).contains(&code).then_some(Self::Http(code))
    }

    pub(super) fn grpc(digits: &[u8]) -> Option<Self> {
        str::from_utf8(digits).ok()?.parse().ok().map(Self::Grpc)
    }

    /// HTTP's 5xx, and any of gRPC's but `OK`.
    pub fn is_error(self) -> bool {
        matches!(self, Self::Http(500..) | Self::Grpc(1..))
    }
}

impl fmt::Display for Status {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Http(code) => code.fmt(formatter),
            // gRPC's clients too read a code that they do not know as this.
            Self::Grpc(code) => GRPC_STATUSES
                .get(usize::from(code))
                .unwrap_or(&"UNKNOWN")
                .fmt(formatter),
        }
    }
}

/// A path of the form `/package.Service/Method`, as it stands.
pub(super) fn grpc_endpoint(path: &[u8]) -> Option<String> {
    let path = str::from_utf8(path)
        .ok()
        .filter(|path| path.len() <= LONGEST_METHOD)?;
    let (service, method) = path.strip_prefix('/')?.split_once('/')?;
    let is_identifier = |name: &str| {
        name.starts_with(|first: char| first.is_ascii_alphabetic())
            && name
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"._".contains(&byte))
    };
    (is_identifier(service) && is_identifier(method)).then(|| path.to_owned())
}

/// For when the content's type is unknown: a service in a package, and a method that would not be folded.
pub(super) fn is_like_grpc(path: &[u8]) -> bool {
    let mut segments = path.split(|&byte| byte == b'/').skip(1);
    segments
        .next()
        .zip(segments.next())
        .is_some_and(|(service, method)| {
            let are_words = service
                .split(|&byte| byte == b'.')
                .chain([method])
                .all(|part| word(part).is_some());
            service.contains(&b'.') && !method.contains(&b'.') && are_words
        })
}

/// The method, and the path with its query dropped and its ids folded.
pub(super) fn http_endpoint(method: &[u8], target: &[u8]) -> Option<String> {
    let is_method =
        (1..=LONGEST_WORD).contains(&method.len()) && method.iter().all(u8::is_ascii_uppercase);
    let mut endpoint = str::from_utf8(method)
        .ok()
        .filter(|_| is_method)?
        .to_owned();
    let path = target.split(|byte| b"?#".contains(byte)).next()?;
    // A proxy is given a scheme and a host too, and CONNECT only a host.
    let before_path = match path {
        [b'/', ..] => 1,
        [b'h', b't', b't', b'p', ..] if method != b"CONNECT" => 3,
        _ => return Some(endpoint),
    };
    let segments = path.split(|&byte| byte == b'/').skip(before_path);
    let segments = Vec::from_iter(segments.take(MOST_SEGMENTS + 1).enumerate().map(
        |(index, segment)| match index {
            MOST_SEGMENTS => "...",
            _ => word(segment).unwrap_or(ID),
        },
    ));
    endpoint.push_str(" /");
    endpoint.push_str(&segments.join("/"));
    Some(endpoint)
}

/// A segment that a programmer wrote, such as `users`, `getUser`, `v1` or `oauth2`, and not an id, a token or an address.
fn word(segment: &[u8]) -> Option<&str> {
    const MOST_CAPITALS: usize = 4;
    const LONGEST_VERSION: usize = 3;
    let segment = segment.split(|&byte| byte == b';').next()?;
    let count =
        |is_counted: fn(&u8) -> bool| segment.iter().filter(|byte| is_counted(byte)).count();
    let is_plain = segment
        .iter()
        .all(|byte| byte.is_ascii_alphanumeric() || b"._-~".contains(byte));
    let has_few_digits = match (segment, count(u8::is_ascii_digit)) {
        (_, 0) | ([b'a'..=b'z', ..], 1) => true,
        ([b'v', b'0'..=b'9', ..], digits) => digits <= LONGEST_VERSION,
        _ => false,
    };
    let is_word = is_plain
        && has_few_digits
        && segment.len() <= LONGEST_WORD
        && count(u8::is_ascii_uppercase) <= MOST_CAPITALS;
    str::from_utf8(segment).ok().filter(|_| is_word)
}

/// Each name, and when it was last called.
type Known = HashMap<Arc<str>, (Arc<str>, Instant)>;

/// Bounds the number of endpoints.
#[derive(Default)]
pub(crate) struct Catalog {
    /// By the server's port.
    ports: HashMap<u16, Known>,
    count: usize,
    swept_at: Instant,
}

impl Catalog {
    pub fn admit(&mut self, port: u16, endpoint: &str, now: Instant) -> Arc<str> {
        let known = self.ports.entry(port).or_default();
        if let Some((name, called_at)) = known.get_mut(endpoint) {
            *called_at = now;
            return Arc::clone(name);
        }
        if known.len() >= MOST_FOR_PORT || self.count >= MOST_IN_ALL {
            return OTHER.into();
        }
        let name: Arc<str> = endpoint.into();
        known.insert(Arc::clone(&name), (Arc::clone(&name), now));
        self.count += 1;
        name
    }

    pub fn tick(&mut self, now: Instant) {
        if now - self.swept_at > Span::secs(60) {
            self.swept_at = now;
            self.ports.retain(|_, known| {
                known.retain(|_, (_, called_at)| now - *called_at < UNUSED);
                !known.is_empty()
            });
            self.count = self.ports.values().map(HashMap::len).sum();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn queries_are_dropped_and_ids_are_folded() {
        for (target, expected) in [
            ("/", "GET /"),
            (
                "/api/v2beta1/users/42/orders?token=abc#top",
                "GET /api/v2beta1/users/{id}/orders",
            ),
            ("/o/550e8400-e29b-41d4-a716-446655440000/", "GET /o/{id}/"),
            ("/oauth2/getToken;jsessionid=abc", "GET /oauth2/getToken"),
            (
                "/u/ann@example.com/a%20b/kJHgTfRdEsWq",
                "GET /u/{id}/{id}/{id}",
            ),
            ("/static/app.3f9a2c.js", "GET /static/{id}"),
            ("http://ann:pw@example.com/index.html?q", "GET /index.html"),
            ("/a/b/c/d/e/f/g/h/i/j", "GET /a/b/c/d/e/f/g/h/..."),
            ("/\x1b[2J/<b>", "GET /{id}/{id}"),
            ("*", "GET"),
        ] {
            assert_eq!(http_endpoint(b"GET", target.as_bytes()).unwrap(), expected);
        }
    }

    #[test]
    fn a_path_with_an_id_is_not_taken_for_a_grpc_method() {
        assert!(is_like_grpc(b"/shop.v1.Cart/AddItem"));
        for path in [
            "/files/a8f3c9d2e1b74455.pdf",
            "/reset/eyJhbGci.x9.y7",
            "/a.b/c3f9d2e1",
            "/eyJhbGc1O2.x/Go",
        ] {
            assert!(!is_like_grpc(path.as_bytes()), "{path}");
        }
    }

    #[test]
    fn a_scan_of_one_port_takes_no_other_ports_room_and_is_forgotten() {
        let mut catalog = Catalog::default();
        let names = Vec::from_iter(
            (0..1_000).map(|index| catalog.admit(80, &format!("GET /{index}"), Instant(0))),
        );
        assert_eq!(names.iter().filter(|name| &***name == OTHER).count(), 800);
        assert_eq!(&*catalog.admit(81, "GET /", Instant(0)), "GET /");
        catalog.tick(Instant(0) + UNUSED);
        assert_eq!(&*catalog.admit(80, "GET /", Instant(0) + UNUSED), "GET /");
    }
}
