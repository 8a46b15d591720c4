//! nginx, the loads that saturate it, and slow requests among them.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::TcpStream,
    process::{Child, Stdio},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};

use super::field;
use crate::{
    lab::{Lab, Link},
    nginx::{self, Nginx},
    programs,
};

/// No other request has this size.
pub const SLOW_REQUEST_BYTES: usize = 333;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Load {
    Small,
    Connections,
    Bulk,
    Switches,
    Calls,
}

impl Load {
    pub fn title(self) -> &'static str {
        match self {
            Self::Small => "1 kB replies",
            Self::Connections => "1 kB replies on 10,000 connections",
            Self::Bulk => "10 MB replies",
            Self::Switches => "1 kB replies, beside threads that only wake each other",
            Self::Calls => "1 kB replies over HTTP/2, eight at once on each of four connections",
        }
    }

    /// What wrk asks for, and on how many connections.
    fn requests(self) -> (&'static str, u32) {
        match self {
            Self::Small => ("small", 32),
            Self::Connections => ("small", 10_000),
            Self::Bulk => ("large", 4),
            Self::Switches => ("small", 1),
            Self::Calls => ("small", 4),
        }
    }

    /// Where slow requests go, and how many connections send ten a second between them.
    fn slow_requests(self) -> (&'static str, usize) {
        match self {
            // An ordinary request waits a third of a second here.
            Self::Connections => ("slower", 20),
            _ => ("slow", 1),
        }
    }
}

pub struct Site {
    pub lab: Lab,
    pub link: Link,
}

pub struct Wrk(Child, Option<Child>);

pub struct Slow(Vec<JoinHandle<io::Result<usize>>>);

impl Site {
    pub fn start() -> Result<Self> {
        let mut lab = Lab::new()?;
        let (server, client) = (lab.host("server")?, lab.host("client")?);
        let link = lab.link(&server, &client)?;
        // One run's closed connections would leave the next too few ports to open 10,000 quickly.
        client.sysctl("net/ipv4/tcp_max_tw_buckets", "0")?;
        client.sysctl("net/ipv4/ip_local_port_range", "1024 65535")?;
        // nginx holds a request back until 100 ms, or 2 s, after its connection's last.
        let zones = "limit_req_zone $connection zone=slow:1m rate=10r/s; \
                     limit_req_zone $connection zone=slower:1m rate=30r/m; limit_req_log_level info;";
        let places = "location = /slow { limit_req zone=slow burst=9; } \
                      location = /slower { limit_req zone=slower burst=9; } \
                      location = /status { stub_status; } listen 81 http2;";
        let nginx = Nginx::start(&lab, &server, zones, places)?;
        for name in ["small", "slow", "slower"] {
            nginx.add_file(name, 1_000)?;
        }
        nginx.add_file("large", 10_000_000)?;
        Ok(Self { lab, link })
    }

    fn connect(&self) -> Result<TcpStream> {
        let address = (self.link.near.v4, nginx::PORT);
        self.link
            .far
            .node
            .enter(|| Ok(TcpStream::connect(address)?))
    }

    /// How many requests nginx has had.
    pub fn served(&self) -> Result<f64> {
        let mut server = self.connect()?;
        server.write_all(b"GET /status HTTP/1.0\r\n\r\n")?;
        let page = io::read_to_string(server)?;
        let counts = page
            .lines()
            .skip_while(|line| !line.starts_with("server accepts"))
            .nth(1);
        let requests = counts.and_then(|line| line.split_whitespace().nth(2)?.parse().ok());
        requests.context("nginx gave no count of requests")
    }

    pub fn saturate(&self, load: Load, seconds: u64) -> Result<Wrk> {
        let (file, connections) = load.requests();
        if load == Load::Calls {
            let mut h2load = self.link.far.node.command("h2load");
            h2load.args([
                format!("-c{connections}"),
                "-m8".to_owned(),
                format!("-D{seconds}"),
            ]);
            h2load.arg(format!("http://{}:81/{file}", self.link.near.v4));
            return Ok(Wrk(h2load.stdout(Stdio::piped()).spawn()?, None));
        }
        let mut threads = self
            .link
            .near
            .node
            .command(programs::sibling("narrows-testbed")?);
        threads.args(["switch-threads", &seconds.to_string()]);
        let mut wrk = self.link.far.node.command("prlimit");
        wrk.args([
            "--nofile=16384",
            "wrk",
            "-t1",
            &format!("-c{connections}"),
            &format!("-d{seconds}s"),
        ]);
        wrk.arg(format!("http://{}/{file}", self.link.near.v4));
        let threads = (load == Load::Switches)
            .then(|| threads.spawn())
            .transpose()?;
        Ok(Wrk(wrk.stdout(Stdio::piped()).spawn()?, threads))
    }

    pub fn plant_slow(&self, load: Load, seconds: u64) -> Result<Slow> {
        let (file, connections) = load.slow_requests();
        let until = Instant::now() + Duration::from_secs(seconds - 2);
        let client = |_| {
            let server = self.connect()?;
            Ok(thread::spawn(move || ask_slowly(&server, file, until)))
        };
        (0..connections)
            .map(client)
            .collect::<Result<_>>()
            .map(Slow)
    }
}

/// Gives the number of slow requests. The first is not one: it only starts nginx's clock.
fn ask_slowly(mut server: &TcpStream, file: &str, until: Instant) -> io::Result<usize> {
    let head = format!("HEAD /{file} HTTP/1.1\r\nHost: ");
    let mut replies = BufReader::new(server).lines();
    let mut ask = |bytes: usize| {
        server.write_all(format!("{head:x<width$}\r\n\r\n", width = bytes - 4).as_bytes())?;
        let end = replies.find(|line| !line.as_ref().is_ok_and(|line| !line.is_empty()));
        end.unwrap_or(Err(io::ErrorKind::UnexpectedEof.into()))
    };
    ask(SLOW_REQUEST_BYTES - 1)?;
    let mut count = 0;
    while Instant::now() < until {
        ask(SLOW_REQUEST_BYTES)?;
        count += 1;
    }
    Ok(count)
}

impl Wrk {
    /// Gives its requests a second.
    pub fn finish(self) -> Result<f64> {
        let output = self.0.wait_with_output()?;
        self.1.map(|mut threads| threads.wait()).transpose()?;
        ensure!(output.status.success(), "wrk failed");
        let report = String::from_utf8_lossy(&output.stdout);
        // h2load says "finished in 5.00s, 900.00 req/s".
        field(&report, "Requests/sec:")
            .or_else(|| field(report.split_once("s, ")?.1.lines().next()?, ""))
            .context("wrk reported no requests")
    }
}

impl Slow {
    /// Gives the number that were answered.
    pub fn finish(self) -> Result<usize> {
        let count = |client: JoinHandle<_>| {
            Ok(client
                .join()
                .map_err(|_| anyhow!("a slow client panicked"))??)
        };
        self.0.into_iter().map(count).sum::<Result<usize>>()
    }
}

/// For each core, two threads pass a byte back and forth.
pub fn switch_threads(seconds: u64) -> Result<()> {
    for _ in 0..thread::available_parallelism()?.get() {
        let ((ping_out, mut ping_in), (pong_out, pong_in)) = (io::pipe()?, io::pipe()?);
        ping_in.write_all(&[0])?;
        for (mut from, mut to) in [(ping_out, pong_in), (pong_out, ping_in)] {
            thread::spawn(
                move || while from.read_exact(&mut [0]).and(to.write_all(&[0])).is_ok() {},
            );
        }
    }
    thread::sleep(Duration::from_secs(seconds));
    Ok(())
}
