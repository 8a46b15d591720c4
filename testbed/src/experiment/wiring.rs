//! A topology as a list of wires, and as a lab.
//!
//! ```text
//! clos:       s1-7 ─ a1 ┐      ┌ a3 ─ c1-7      pairs:  s1 ─ w1 ─ c1
//!                       ├ core ┤                        s2 ─ w2 ─ c2
//!            s8-14 ─ a2 ┘      └ a4 ─ c8-14
//!                          ┌ path1 ┐
//! two-paths:  servers ─ a1 ┤       ├ a2 ─ clients
//!                          └ path2 ┘
//! ```

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use super::{
    plant::Plant,
    spec::{Shape, Topology},
};
use crate::{
    lab::{Impairment, Lab, Port},
    programs,
    qdisc::Shaper,
};

/// One direction of a wire.
#[derive(Clone, Copy, Debug, Default)]
struct Way {
    shaper: Option<Shaper>,
    impairment: Impairment,
    drop_every: Option<u32>,
}

#[derive(Debug)]
pub struct Wiring {
    topology: Topology,
    pub servers: Vec<String>,
    pub clients: Vec<String>,
    /// Each wire is here twice, once from each end.
    ways: BTreeMap<(String, String), Way>,
}

/// A lab, with each port by its own node's name and its neighbour's.
pub struct Network {
    pub lab: Lab,
    pub ports: BTreeMap<(String, String), Port>,
}

impl Wiring {
    pub fn new(topology: &Topology) -> Self {
        let names = |side: &str| {
            (1..=topology.hosts.0)
                .map(|number| format!("{side}{number}"))
                .collect()
        };
        let mut wiring = Self {
            topology: topology.clone(),
            servers: names("s"),
            clients: names("c"),
            ways: BTreeMap::new(),
        };
        let pairs = wiring.servers.iter().zip(&wiring.clients);
        let mut paths: Vec<Vec<String>> = pairs
            .map(|(server, client)| wiring.path(server, client))
            .collect();
        if topology.shape == Shape::TwoPaths {
            paths.extend(
                ["path1", "path2"].map(|middle| ["a1", middle, "a2"].map(str::to_owned).to_vec()),
            );
        }
        for [one, other] in paths.iter().flat_map(|path| path.array_windows()) {
            for (from, to) in [(one, other), (other, one)] {
                // A qdisc on a host would be a rate limiter, so only switches hold links to their rate.
                let mbit = topology.mbit.filter(|_| !wiring.is_host(from));
                let shaper = mbit.map(|mbit| Shaper::tbf(mbit.0, topology.queue_ms.0));
                wiring.ways.insert(
                    (from.clone(), to.clone()),
                    Way {
                        shaper,
                        ..Way::default()
                    },
                );
            }
        }
        wiring
    }

    pub fn is_host(&self, name: &str) -> bool {
        self.servers
            .iter()
            .chain(&self.clients)
            .any(|host| host == name)
    }

    /// The switch that a host hangs from.
    pub fn rack(&self, host: &str) -> String {
        let is_client = u32::from(host.starts_with('c'));
        let number: u32 = host[1..].parse().unwrap_or_default();
        let is_upper_half = u32::from(number > self.topology.hosts.0.div_ceil(2));
        match self.topology.shape {
            Shape::Clos => format!("a{}", 1 + 2 * is_client + is_upper_half),
            Shape::Pairs => format!("w{number}"),
            Shape::TwoPaths => format!("a{}", 1 + is_client),
        }
    }

    /// The nodes that a reply passes, both hosts included.
    pub fn path(&self, server: &str, client: &str) -> Vec<String> {
        let middle = match self.topology.shape {
            Shape::Clos => Some("core"),
            Shape::Pairs => None,
            Shape::TwoPaths
                if self
                    .topology
                    .second_path
                    .0
                    .iter()
                    .any(|name| name == client) =>
            {
                Some("path2")
            }
            Shape::TwoPaths => Some("path1"),
        };
        let mut path = vec![server.to_owned(), self.rack(server)];
        path.extend(
            middle
                .into_iter()
                .flat_map(|middle| [middle.to_owned(), self.rack(client)]),
        );
        path.push(client.to_owned());
        path
    }

    /// `a>b` is what goes from `a` to `b`. A host stands for its own wire, in the direction of replies.
    pub fn way(&self, place: &str) -> Result<(String, String), String> {
        let way = match place.split_once('>') {
            Some((from, to)) => (from.to_owned(), to.to_owned()),
            None if !self.is_host(place) => Default::default(),
            None if place.starts_with('s') => (place.to_owned(), self.rack(place)),
            None => (self.rack(place), place.to_owned()),
        };
        let example = || self.path("s1", "c1").join(">");
        let known = self.ways.contains_key(&way).then_some(way);
        known.ok_or_else(|| {
            format!(
                "there is no link or host {place:?}; a link is two neighbours, as along {}",
                example()
            )
        })
    }

    pub fn plant(&mut self, place: &str, plant: Plant) -> Result<(), String> {
        let key = self.way(place)?;
        let (from_host, usual_queue) = (self.is_host(&key.0), self.topology.queue_ms);
        let way = self.ways.entry(key).or_default();
        match plant {
            Plant::Rate { mbit, queue_ms } => {
                let queue_ms = queue_ms.unwrap_or(usual_queue);
                match from_host {
                    true => way.impairment.rate = Some((1e6 * mbit.0, queue_ms.as_millis())),
                    false => {
                        let favoured_dscp = way.shaper.and_then(|shaper| shaper.favoured_dscp);
                        way.shaper = Some(Shaper {
                            favoured_dscp,
                            ..Shaper::tbf(mbit.0, queue_ms.0)
                        });
                    }
                }
            }
            Plant::Priority { dscp } => {
                let shaper = way
                    .shaper
                    .as_mut()
                    .ok_or("a priority needs a switch's port that has a rate")?;
                shaper.favoured_dscp = Some(dscp.0 as u8);
            }
            Plant::Delay { ms } => way.impairment.delay += ms.as_millis(),
            Plant::Loss { percent } => way.impairment.loss = percent.share(),
            Plant::DropEvery { .. } if from_host => {
                return Err("drop-every needs a switch's port".to_owned());
            }
            Plant::DropEvery { packets } => way.drop_every = Some(packets.0),
            _ => return Err(format!("{} is not planted on links", plant.describe())),
        }
        Ok(())
    }

    pub fn build(&self, seed: u64) -> Result<Network> {
        let mut lab = Lab::new()?;
        let mut nodes = BTreeMap::new();
        for (name, _) in self.ways.keys() {
            if !nodes.contains_key(name) {
                nodes.insert(
                    name,
                    if self.is_host(name) {
                        lab.host(name)?
                    } else {
                        lab.switch(name)?
                    },
                );
            }
        }
        let mut ports = BTreeMap::new();
        for ((near, far), way) in self.ways.iter().filter(|((near, far), _)| near < far) {
            let back = (far.clone(), near.clone());
            let impairments = [way.impairment, self.ways[&back].impairment];
            let link = match impairments == [Impairment::default(); 2] {
                true => lab.link(&nodes[near], &nodes[far])?,
                false => lab.relayed_link(
                    &nodes[near],
                    &nodes[far],
                    impairments,
                    seed + ports.len() as u64,
                )?,
            };
            ports.extend([((near.clone(), far.clone()), link.near), (back, link.far)]);
        }
        lab.route(None)?;
        for (key, way) in &self.ways {
            way.shaper
                .map(|shaper| ports[key].shape_with(shaper))
                .transpose()?;
            way.drop_every
                .map(|packets| drop_every(&ports[key], packets))
                .transpose()?;
        }
        let network = Network { lab, ports };
        for client in &self.topology.second_path.0 {
            let (address, via) = (
                network.port("a2", client)?.v4.octets(),
                network.port("path2", "a1")?.v4,
            );
            let route = format!("ip route replace 198.18.{}.0/24 via {via}", address[2]);
            network.port("a1", "path2")?.node.run(&route)?;
        }
        Ok(network)
    }
}

impl Network {
    pub fn port(&self, node: &str, toward: &str) -> Result<&Port> {
        let port = self.ports.get(&(node.to_owned(), toward.to_owned()));
        port.with_context(|| format!("{node} has no link to {toward}"))
    }
}

/// Shorter packets are handshakes and bare ACKs.
fn drop_every(port: &Port, packets: u32) -> Result<()> {
    let rules = format!(
        "add table ip planted; add chain ip planted transit {{ type filter hook forward priority 0; }}; \
         add rule ip planted transit oifname {} ip length > 100 numgen inc mod {packets} == {} drop",
        port.interface,
        packets - 1
    );
    programs::output(port.node.command("nft").arg(rules)).map(drop)
}
