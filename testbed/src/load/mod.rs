//! An HTTP load generator, which asks for ranges of one file and times each reply.

mod client;
mod traffic;

use std::net::SocketAddr;

use anyhow::Result;
use clap::Args;

pub use self::{
    client::{Answer, Manner, pause},
    traffic::{Pace, Traffic},
};
use crate::sizes::Distribution;

/// Closed-loop traffic, from the command line.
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
        let traffic = Traffic {
            server: self.server,
            seconds: self.seconds,
            late_ms: 0.0,
            seed: self.seed,
            sizes: self.sizes.cdf().between(self.smallest, self.largest),
            pace: Pace::Closed {
                connections: self.connections,
                think_ms: self.think_ms,
            },
            manner: Manner {
                close: self.close,
                read_pause_ms: self.read_pause_ms.unwrap_or_default() as f64,
                receive_buffer: self.receive_buffer,
                ..Manner::default()
            },
        };
        Ok(traffic.run()?.len() as u64)
    }
}
