//! An HTTP load generator: closed-loop clients that ask nginx for ranges of one file.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpStream},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256Plus;
use socket2::{Domain, Socket, Type};

use crate::{nginx, sizes::Distribution};

/// No step may hang for longer, so that a load always ends by itself.
const TIMEOUT: Duration = Duration::from_secs(20);

/// How much a slow reader takes between pauses.
const SIP_BYTES: u64 = 16 << 10;

#[derive(Args, Clone, Debug)]
pub struct Load {
    /// nginx's address and port
    pub server: SocketAddr,
    /// Send no request after this many seconds
    #[arg(long, default_value_t = 10)]
    pub seconds: u64,
    #[arg(long, default_value_t = 1)]
    pub connections: u64,
    /// Where response sizes come from
    #[arg(long, value_enum, default_value_t = Distribution::GoogleRpc)]
    pub sizes: Distribution,
    /// Draw only sizes of at least this many bytes
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    pub smallest: u64,
    /// Draw only sizes of at most this many bytes
    #[arg(long, default_value_t = 30_000_000)]
    pub largest: u64,
    /// The mean pause between a response and the next request; pauses are exponential
    #[arg(long, default_value_t = 0.0)]
    pub think_ms: f64,
    /// Make a new connection for each request
    #[arg(long)]
    pub close: bool,
    /// Read slowly: pause this long after each 16 KiB
    #[arg(long)]
    pub read_pause_ms: Option<u64>,
    /// Fix the receive buffer at this many bytes
    #[arg(long)]
    pub receive_buffer: Option<usize>,
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
}

impl Load {
    /// Gives the number of requests that were answered.
    pub fn run(&self) -> Result<u64> {
        let deadline = Instant::now() + Duration::from_secs(self.seconds);
        thread::scope(|scope| {
            let start = |index: u64| scope.spawn(move || self.client(index, deadline));
            let clients: Vec<_> = (0..self.connections).map(start).collect();
            clients
                .into_iter()
                .map(|client| client.join().map_err(|_| anyhow!("a client panicked"))?)
                .sum()
        })
    }

    fn client(&self, index: u64, deadline: Instant) -> Result<u64> {
        let mut rng = Xoshiro256Plus::seed_from_u64(self.seed ^ (index << 32));
        let mut kept = None;
        let mut answered = 0;
        while Instant::now() < deadline {
            let mut connection = match kept.take() {
                Some(connection) => connection,
                None => self
                    .connect()
                    .with_context(|| format!("cannot connect to {}", self.server))?,
            };
            self.fetch(
                &mut connection,
                self.sizes.draw(self.smallest, self.largest, &mut rng),
            )?;
            kept = (!self.close).then_some(connection);
            answered += 1;
            let pause_ms = -self.think_ms * (1.0 - rng.r#gen::<f64>()).ln();
            thread::sleep(Duration::from_secs_f64(pause_ms.max(0.0) / 1e3));
        }
        Ok(answered)
    }

    fn connect(&self) -> io::Result<BufReader<TcpStream>> {
        let socket = Socket::new(Domain::for_address(self.server), Type::STREAM, None)?;
        if let Some(bytes) = self.receive_buffer {
            socket.set_recv_buffer_size(bytes)?;
        }
        socket.connect_timeout(&self.server.into(), TIMEOUT)?;
        socket.set_read_timeout(Some(TIMEOUT))?;
        let read_bytes = if self.read_pause_ms.is_some() {
            SIP_BYTES
        } else {
            16 * SIP_BYTES
        };
        Ok(BufReader::with_capacity(read_bytes as usize, socket.into()))
    }

    fn fetch(&self, connection: &mut BufReader<TcpStream>, bytes: u64) -> Result<()> {
        let closing = if self.close {
            "Connection: close\r\n"
        } else {
            ""
        };
        let request = format!(
            "GET /{} HTTP/1.1\r\nHost: testbed\r\nRange: bytes=0-{}\r\n{closing}\r\n",
            nginx::OBJECT,
            bytes - 1
        );
        connection.get_mut().write_all(request.as_bytes())?;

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
        let mut left = bytes;
        while left > 0 {
            let sip = left.min(SIP_BYTES);
            ensure!(
                io::copy(&mut connection.take(sip), &mut io::sink())? == sip,
                "the response was cut short"
            );
            left -= sip;
            if let Some(pause_ms) = self.read_pause_ms {
                thread::sleep(Duration::from_millis(pause_ms));
            }
        }
        Ok(())
    }
}
