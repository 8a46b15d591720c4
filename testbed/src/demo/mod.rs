//! The demo: two nginx servers, four clients, and three planted causes.
//!
//! ```text
//! web1 ─────────────┐          ┌──────────── healthy
//!                   ├─ switch ─┼──────────── slow-reader
//! web2 ─ tbf 20M ───┘          ├─ 20 Mbit/s ─ far
//!                              └──────────── capped (asks web2)
//! ```
//!
//! Only the servers are recorded. What was planted goes in a file beside the
//! records, which the modeler never reads.

mod verdict;

use std::{fs, net::SocketAddr, path::Path, process::Stdio};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

pub use self::verdict::{Verdict, judge};
use crate::{
    agent::Agent,
    lab::Lab,
    nginx::{self, Nginx},
    programs,
};

const PLANTED_FILE: &str = "planted.json";

const SLOW_MEGABITS: u64 = 20;
const QUEUE_MS: u64 = 100;

/// Large enough to outlast a receive window and a congestion window.
const BULK: &str = "--sizes web-search --smallest 200000 --largest 600000 --think-ms 20";

/// One client's traffic, and what it should be found waiting for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plant {
    pub what: String,
    pub client_addr: String,
    /// `None` for healthy traffic, which anything but its client may be limiting.
    pub constraint: Option<String>,
}

/// Records `seconds` of traffic into the folder `out`.
pub fn record(out: &Path, seconds: u64, congestion_control: Option<&str>) -> Result<()> {
    let mut lab = Lab::new()?;
    let switch = lab.switch("switch")?;
    let mut attach = |name: &str| {
        let host = lab.host(name)?;
        lab.link(&host, &switch)
    };
    let (web1, web2) = (attach("web1")?, attach("web2")?);
    let (healthy, slow_reader) = (attach("healthy")?, attach("slow-reader")?);
    let (far, capped) = (attach("far")?, attach("capped")?);
    lab.route(congestion_control)?;
    far.far.shape(SLOW_MEGABITS, QUEUE_MS)?;
    web2.near.shape(SLOW_MEGABITS, QUEUE_MS)?;

    let slow_reading = format!("{BULK} --connections 2 --read-pause-ms 8 --receive-buffer 16384");
    let clients = [
        (
            &slow_reader,
            &web1,
            slow_reading.as_str(),
            "a client that reads slowly",
            Some("remote-host"),
        ),
        (
            &far,
            &web1,
            BULK,
            "a full 20 Mbit/s link",
            Some("bandwidth"),
        ),
        (
            &capped,
            &web2,
            BULK,
            "a 20 Mbit/s shaper on web2",
            Some("rate-limiter"),
        ),
        (
            &healthy,
            &web1,
            "--largest 8000 --connections 2 --think-ms 30",
            "nothing: small keep-alive RPCs",
            None,
        ),
    ];

    let mut agents = Vec::new();
    for server in [&web1.near.node, &web2.near.node] {
        Nginx::start(&lab, server, "", "")?;
        agents.push(Agent::start(
            &lab,
            server.cgroup(),
            out,
            &["--sample", "1", "--host", server.name()],
        )?);
    }
    let mut loads = Vec::new();
    let mut plants = Vec::new();
    for (client, server, options, what, constraint) in clients {
        let mut load = client
            .near
            .node
            .command(programs::sibling("narrows-testbed")?);
        load.arg("load")
            .arg(SocketAddr::from((server.near.v4, nginx::PORT)).to_string());
        load.args(["--seconds", &seconds.to_string()])
            .args(options.split(' '));
        loads.push(load.stdout(Stdio::null()).spawn()?);
        plants.push(Plant {
            what: what.to_owned(),
            client_addr: client.near.v4.to_string(),
            constraint: constraint.map(str::to_owned),
        });
    }
    for mut load in loads {
        ensure!(load.wait()?.success(), "a load generator failed");
    }
    for agent in agents {
        agent.stop()?;
    }
    Ok(fs::write(
        out.join(PLANTED_FILE),
        serde_json::to_string_pretty(&plants)? + "\n",
    )?)
}
