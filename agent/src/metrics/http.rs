//! Enough HTTP for a scraper: one GET a connection, within fixed time and memory.

use std::{
    io::{self, Read, Write},
    net::{TcpListener, TcpStream},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

/// This many clients are served at once, and the rest wait in the kernel's backlog.
const WORKERS: usize = 4;

/// How long a client has to ask, and then to take the answer.
const TO_ASK: Duration = Duration::from_secs(2);
const TO_TAKE: Duration = Duration::from_secs(10);

const MAX_REQUEST_BYTES: usize = 8 << 10;
const MAX_HEADERS: usize = 64;

/// A failure to accept, such as running out of descriptors, would recur at once.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

pub struct Response {
    status: &'static str,
    body: String,
}

impl Response {
    pub fn new(status: &'static str, body: impl Into<String>) -> Self {
        let body = body.into();
        Self { status, body }
    }
}

/// Has `answer` say what is at each path, until the process ends.
pub fn serve(
    listener: TcpListener,
    answer: impl Fn(&str) -> Response + Send + Sync + 'static,
) -> io::Result<()> {
    let shared = Arc::new((listener, answer));
    for _ in 0..WORKERS {
        let shared = Arc::clone(&shared);
        thread::Builder::new()
            .name("http".to_owned())
            .spawn(move || {
                let (listener, answer) = &*shared;
                for client in listener.incoming() {
                    match client {
                        Ok(client) => drop(converse(client, answer)),
                        Err(_) => thread::sleep(PAUSE_AFTER_FAILURE),
                    }
                }
            })?;
    }
    Ok(())
}

fn converse(mut client: TcpStream, answer: &impl Fn(&str) -> Response) -> io::Result<()> {
    let request = read_request(&mut client)?;
    let Response { status, body } = match &request {
        Some((method, target)) if method == "GET" || method == "HEAD" => {
            answer(target.split('?').next().unwrap_or_default())
        }
        Some(_) => Response::new("405 Method Not Allowed", ""),
        None => Response::new("400 Bad Request", ""),
    };
    let mut reply = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
         Content-Length: {}\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n",
        body.len()
    );
    if request.is_none_or(|(method, _)| method != "HEAD") {
        reply += &body;
    }
    let (deadline, mut rest) = (Instant::now() + TO_TAKE, reply.as_bytes());
    while !rest.is_empty() {
        client.set_write_timeout(Some(time_until(deadline)?))?;
        rest = &rest[client.write(rest)?..];
    }
    Ok(())
}

/// The method and the target, or `None` for what is not HTTP or is too long.
fn read_request(client: &mut TcpStream) -> io::Result<Option<(String, String)>> {
    let deadline = Instant::now() + TO_ASK;
    let (mut bytes, mut len) = ([0; MAX_REQUEST_BYTES], 0);
    loop {
        client.set_read_timeout(Some(time_until(deadline)?))?;
        match client.read(&mut bytes[len..])? {
            0 => return Ok(None),
            more => len += more,
        }
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&bytes[..len]) {
            Ok(httparse::Status::Partial) if len < bytes.len() => {}
            Ok(httparse::Status::Complete(_)) => {
                let line = request.method.zip(request.path);
                return Ok(line.map(|(method, target)| (method.to_owned(), target.to_owned())));
            }
            _ => return Ok(None),
        }
    }
}

fn time_until(deadline: Instant) -> io::Result<Duration> {
    let left = deadline.checked_duration_since(Instant::now());
    left.ok_or_else(|| io::ErrorKind::TimedOut.into())
}
