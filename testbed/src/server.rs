//! A server that answers the load generator as nginx does, with faults that nginx cannot be asked for.

use std::{
    io::{self, BufRead, BufReader, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    os::fd::AsRawFd,
    thread,
};

use anyhow::{Context, Result};
use nix::libc;
use serde::{Deserialize, Serialize};
use socket2::SockRef;

use crate::load::pause;

/// The header that marks a request for planted pauses.
pub const TOUCHED: &str = "Touched: yes\r\n";

/// A reply is written in pieces of this size when there are gaps between them.
const PIECE_BYTES: usize = 16 << 10;

static ZEROS: [u8; 1 << 20] = [0; 1 << 20];

/// How a server behaves. Its pauses apply to the requests that are touched.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Script {
    /// Between a request's arrival and its read.
    pub late_read_ms: f64,
    /// Between the read and the reply.
    pub think_ms: f64,
    /// After each 16 KiB of the reply.
    pub write_gap_ms: f64,
    /// `SO_MAX_PACING_RATE`, in bytes a second.
    pub pacing_limit: Option<u64>,
    pub dscp: u8,
}

/// Serves on threads of its own, until the process ends.
pub fn start(address: SocketAddr, script: Script, send_buffer: Option<usize>) -> Result<()> {
    let listener =
        TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
    // Accepted sockets inherit these.
    let socket = SockRef::from(&listener);
    socket.set_tcp_nodelay(true)?;
    socket.set_tos_v4(u32::from(script.dscp) << 2)?;
    if let Some(bytes) = send_buffer {
        socket.set_send_buffer_size(bytes)?;
    }
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            // The client reports a failed request.
            thread::spawn(move || serve(&stream, script).ok());
        }
    });
    Ok(())
}

fn serve(stream: &TcpStream, script: Script) -> io::Result<()> {
    if let Some(limit) = script.pacing_limit {
        limit_pacing(stream, limit)?;
    }
    let mut reader = BufReader::new(stream);
    let mut peeked = [0; 512];
    // A peek leaves the request unread.
    while let len @ 1.. = stream.peek(&mut peeked)? {
        if String::from_utf8_lossy(&peeked[..len]).contains(TOUCHED) {
            pause(script.late_read_ms);
        }
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") && reader.read_line(&mut head)? > 0 {}
        let last = head
            .lines()
            .find_map(|line| line.strip_prefix("Range: bytes=0-")?.parse().ok());
        let last: usize = last.ok_or(io::ErrorKind::InvalidData)?;
        let pauses = if head.contains(TOUCHED) {
            script
        } else {
            Script::default()
        };
        pause(pauses.think_ms);
        reply(stream, last + 1, pauses.write_gap_ms)?;
    }
    Ok(())
}

fn reply(mut stream: &TcpStream, bytes: usize, gap_ms: f64) -> io::Result<()> {
    let most = if gap_ms > 0.0 {
        PIECE_BYTES
    } else {
        ZEROS.len()
    };
    let head = format!("HTTP/1.1 206 Partial Content\r\nContent-Length: {bytes}\r\n\r\n");
    stream.write_all(&[head.as_bytes(), &ZEROS[..bytes.min(most)]].concat())?;
    for written in (most..bytes).step_by(most) {
        pause(gap_ms);
        stream.write_all(&ZEROS[..(bytes - written).min(most)])?;
    }
    Ok(())
}

fn limit_pacing(stream: &TcpStream, bytes_per_sec: u64) -> io::Result<()> {
    let (value, len) = (
        (&raw const bytes_per_sec).cast(),
        size_of::<u64>() as libc::socklen_t,
    );
    // SAFETY: the option takes a `u64`, and `value` points to one.
    let result = unsafe {
        libc::setsockopt(
            stream.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_MAX_PACING_RATE,
            value,
            len,
        )
    };
    Ok(nix::errno::Errno::result(result).map(drop)?)
}
