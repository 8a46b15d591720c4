//! One client connection: a request, and its reply.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{Shutdown, SocketAddr, TcpStream},
    thread,
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use socket2::{Domain, Socket, Type};

use crate::{nginx, server::TOUCHED};

/// No step may hang for longer, so that a load always ends by itself.
const TIMEOUT: Duration = Duration::from_secs(30);

/// How much a slow reader takes between pauses.
const SIP_BYTES: u64 = 16 << 10;

/// How a client behaves. Its pauses apply to the requests that are touched.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manner {
    /// A new connection for each request.
    pub close: bool,
    /// Connect and close once before the traffic starts. Linux applies a route's
    /// window clamp only to a peer that it remembers.
    pub knocks: bool,
    pub dscp: u8,
    pub receive_buffer: Option<usize>,
    /// After each 16 KiB of a reply.
    pub read_pause_ms: f64,
    /// In the middle of a request.
    pub request_pause_ms: f64,
    /// The share of requests that planted pauses apply to, at either end.
    pub touched_share: f64,
}

impl Default for Manner {
    fn default() -> Self {
        Self {
            close: false,
            knocks: false,
            dscp: 0,
            receive_buffer: None,
            read_pause_ms: 0.0,
            request_pause_ms: 0.0,
            touched_share: 1.0,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Request {
    pub bytes: u64,
    pub is_touched: bool,
}

/// One request as the client saw it, by its own clock.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Answer {
    pub client: SocketAddr,
    pub server: SocketAddr,
    /// The request's position in its connection, from 0.
    pub turn: u32,
    /// Of the body.
    pub bytes: u64,
    /// Since 1970.
    pub start_us: u64,
    /// From the request's first write to the reply's last read.
    pub latency_us: u64,
    pub touched: bool,
}

pub struct Client<'a> {
    server: SocketAddr,
    manner: &'a Manner,
    /// With how many requests it has carried.
    kept: Option<(BufReader<TcpStream>, u32)>,
}

impl<'a> Client<'a> {
    pub fn new(server: SocketAddr, manner: &'a Manner) -> Self {
        Self {
            server,
            manner,
            kept: None,
        }
    }

    pub fn ask(&mut self, request: Request) -> Result<Answer> {
        let (mut connection, turn) = match self.kept.take() {
            Some(kept) => kept,
            None => (
                self.connect()
                    .with_context(|| format!("cannot connect to {}", self.server))?,
                0,
            ),
        };
        let client = connection.get_ref().local_addr()?;
        let (start, since_1970) = (
            Instant::now(),
            SystemTime::now().duration_since(UNIX_EPOCH)?,
        );
        self.send(connection.get_mut(), request)
            .and_then(|()| self.receive(&mut connection, request))
            .with_context(|| format!("a request to {} failed", self.server))?;
        let latency_us = start.elapsed().as_micros() as u64;
        self.kept = (!self.manner.close).then_some((connection, turn + 1));
        Ok(Answer {
            client,
            server: self.server,
            turn,
            bytes: request.bytes,
            start_us: since_1970.as_micros() as u64,
            latency_us,
            touched: request.is_touched,
        })
    }

    pub fn knock(&self) -> Result<()> {
        let stream = self.connect()?.into_inner();
        stream.shutdown(Shutdown::Write)?;
        let start = Instant::now();
        io::copy(&mut &stream, &mut io::sink())?;
        // The server remembers once its own FIN is acknowledged.
        thread::sleep(2 * start.elapsed());
        Ok(())
    }

    fn connect(&self) -> io::Result<BufReader<TcpStream>> {
        let socket = Socket::new(Domain::for_address(self.server), Type::STREAM, None)?;
        if let Some(bytes) = self.manner.receive_buffer {
            socket.set_recv_buffer_size(bytes)?;
        }
        if self.manner.dscp != 0 {
            socket.set_tos_v4(u32::from(self.manner.dscp) << 2)?;
        }
        socket.connect_timeout(&self.server.into(), TIMEOUT)?;
        socket.set_read_timeout(Some(TIMEOUT))?;
        socket.set_tcp_nodelay(true)?;
        let sips = if self.manner.read_pause_ms > 0.0 {
            1
        } else {
            16
        };
        Ok(BufReader::with_capacity(
            (sips * SIP_BYTES) as usize,
            socket.into(),
        ))
    }

    fn send(&self, stream: &mut TcpStream, request: Request) -> Result<()> {
        let mut head = format!(
            "GET /{} HTTP/1.1\r\nHost: testbed\r\nRange: bytes=0-{}\r\n",
            nginx::OBJECT,
            request.bytes - 1
        );
        if self.manner.close {
            head += "Connection: close\r\n";
        }
        if request.is_touched {
            head += TOUCHED;
        }
        if request.is_touched && self.manner.request_pause_ms > 0.0 {
            stream.write_all(std::mem::take(&mut head).as_bytes())?;
            pause(self.manner.request_pause_ms);
        }
        Ok(stream.write_all((head + "\r\n").as_bytes())?)
    }

    fn receive(&self, connection: &mut BufReader<TcpStream>, request: Request) -> Result<()> {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            ensure!(
                connection.read_line(&mut head)? > 0,
                "the server closed the connection"
            );
        }
        ensure!(
            head.starts_with("HTTP/1.1 206"),
            "the server answered: {}",
            head.trim()
        );
        let mut left = request.bytes;
        while left > 0 {
            let sip = left.min(SIP_BYTES);
            ensure!(
                io::copy(&mut connection.take(sip), &mut io::sink())? == sip,
                "the response was cut short"
            );
            left -= sip;
            if request.is_touched && left > 0 {
                pause(self.manner.read_pause_ms);
            }
        }
        Ok(())
    }
}

pub fn pause(milliseconds: f64) {
    if milliseconds > 0.0 {
        thread::sleep(Duration::from_secs_f64(milliseconds / 1e3));
    }
}
