//! One host's part in a run.

use std::net::{Ipv4Addr, SocketAddr};

use serde::{Deserialize, Serialize};

use super::Hog;
use crate::{load::Traffic, qdisc::Shaper, server::Script};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Assignment {
    pub host: String,
    pub labels: Vec<(String, String)>,
    pub settings: Settings,
    /// What the agent records.
    pub watched: Part,
    /// A neighbour's traffic, which it does not.
    pub unwatched: Part,
    /// How long the watched part is frozen for, and how often.
    pub stall_ms: Option<(f64, f64)>,
    pub hog: Option<Hog>,
    pub capture: bool,
    pub keep_events: bool,
    pub host_metrics: bool,
}

/// Changes to the experiment interface, and to routes through it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settings {
    pub peers: Vec<Ipv4Addr>,
    /// Words for `ip route`, such as `congctl cubic`.
    pub route_options: Vec<String>,
    pub shaper: Option<Shaper>,
    pub without_offload: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Part {
    pub services: Vec<Service>,
    pub traffic: Vec<Traffic>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Service {
    pub address: SocketAddr,
    /// nginx serves unless this asks for something.
    pub script: Script,
    pub send_buffer: Option<usize>,
    /// nginx's `limit_rate`, in bytes a second.
    pub throttle: Option<u64>,
}

impl Service {
    pub fn is_nginx(&self) -> bool {
        self.script == Script::default()
    }
}

impl Part {
    pub fn is_empty(&self) -> bool {
        self.services.is_empty() && self.traffic.is_empty()
    }

    /// The ports that it serves or asks.
    pub fn ports(&self) -> impl Iterator<Item = u16> {
        let served = self.services.iter().map(|service| service.address.port());
        served.chain(self.traffic.iter().map(|traffic| traffic.server.port()))
    }
}
