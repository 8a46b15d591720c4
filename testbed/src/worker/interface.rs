//! The experiment interface: the only part of a host's network that a run changes.
//!
//! The janitor hears how to undo each change before it is made.

use std::{net::Ipv4Addr, process::Command};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::assignment::Settings;
use crate::{lab::Janitor, programs};

/// Marks the run's routes, so that removing one can never take a route of the host's.
const ROUTE_PROTOCOL: &str = "proto 251";

pub struct Interface {
    pub name: String,
    pub address: Ipv4Addr,
    offload_segments: u64,
}

impl Interface {
    pub fn find(name: &str) -> Result<Self> {
        ensure!(
            !name.contains(char::is_whitespace),
            "{name:?} is not an interface's name"
        );
        let details = &json(&format!("ip -j -d addr show dev {name}"))?[0];
        let addresses = details["addr_info"].as_array().into_iter().flatten();
        let address = addresses
            .filter_map(|address| address["local"].as_str()?.parse().ok())
            .next();
        Ok(Self {
            name: name.to_owned(),
            address: address.with_context(|| format!("{name} has no IPv4 address"))?,
            offload_segments: details["gso_max_segs"]
                .as_u64()
                .context("ip gave no gso_max_segs")?,
        })
    }

    pub fn apply(&self, settings: &Settings, janitor: &Janitor) -> Result<()> {
        let name = &self.name;
        for peer in &settings.peers {
            self.route(*peer, &settings.route_options, janitor)?;
        }
        if settings.without_offload {
            janitor.afterwards(&format!(
                "ip link set {name} gso_max_segs {}",
                self.offload_segments
            ))?;
            run(&format!("ip link set {name} gso_max_segs 1"))?;
        }
        if let Some(shaper) = settings.shaper {
            // The kernel's default qdisc has no handle, and comes back by itself.
            let root = &json(&format!("tc -j qdisc show dev {name} root"))?[0];
            ensure!(
                root["handle"].as_str().is_none_or(|handle| handle == "0:"),
                "cannot plant a shaper on {name}: it has a {} qdisc of its own, which could not be put back",
                root["kind"]
            );
            janitor.afterwards(&format!("tc qdisc del dev {name} root"))?;
            for command in shaper.commands(name) {
                run(&command)?;
            }
        }
        Ok(())
    }

    fn route(&self, peer: Ipv4Addr, options: &[String], janitor: &Janitor) -> Result<()> {
        let name = &self.name;
        let route = &json(&format!("ip -j route get {peer}"))?[0];
        ensure!(
            route["dev"] == **name,
            "{peer} is reached through {}, and not through {name}",
            route["dev"]
        );
        if options.is_empty() {
            return Ok(());
        }
        let via = route["gateway"]
            .as_str()
            .map(|gateway| format!("via {gateway}"));
        let path = format!(
            "{peer}/32 {} dev {name} {ROUTE_PROTOCOL}",
            via.unwrap_or_default()
        );
        janitor.afterwards(&format!("ip route del {path}"))?;
        run(&format!("ip route add {path} {}", options.join(" "))).map(drop)
    }
}

fn run(line: &str) -> Result<String> {
    let mut words = line.split_whitespace();
    programs::output(Command::new(words.next().context("an empty command")?).args(words))
}

fn json(line: &str) -> Result<Value> {
    serde_json::from_str(&run(line)?).with_context(|| format!("cannot read what `{line}` printed"))
}
