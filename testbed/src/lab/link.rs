//! Two interfaces that face each other, with an IPv4 and an IPv6 subnet of its own.

use std::net::{Ipv4Addr, Ipv6Addr};

use anyhow::{Context, Result};

use super::Node;
use crate::qdisc::Shaper;

#[derive(Clone, Debug)]
pub struct Link {
    pub near: Port,
    pub far: Port,
}

/// One end of a link.
#[derive(Clone, Debug)]
pub struct Port {
    pub node: Node,
    pub interface: String,
    pub v4: Ipv4Addr,
    pub v6: Ipv6Addr,
}

impl Link {
    pub(super) fn new(index: usize, near: &Node, far: &Node) -> Result<Self> {
        let subnet = u8::try_from(index)
            .ok()
            .context("a lab has at most 256 links")?;
        // RFC 2544 keeps 198.18.0.0/15 for tests like these, and RFC 5180 2001:2::/48.
        let port = |node: &Node, end: u8| Port {
            node: node.clone(),
            interface: format!("link{subnet}"),
            v4: Ipv4Addr::new(198, 18, subnet, end),
            v6: Ipv6Addr::new(0x2001, 2, 0, subnet.into(), 0, 0, 0, end.into()),
        };
        Ok(Self {
            near: port(near, 1),
            far: port(far, 2),
        })
    }

    pub(super) fn make_veth(&self) -> Result<()> {
        let name = &self.near.interface;
        self.near.node.run(&format!(
            "ip link add {name} type veth peer name {name} netns {}",
            self.far.node.namespace_path()
        ))?;
        Ok(())
    }

    pub(super) fn bring_up(&self) -> Result<()> {
        for Port {
            node,
            v4,
            v6,
            interface: name,
        } in [&self.near, &self.far]
        {
            let lines = format!(
                "addr add {v4}/24 dev {name}\naddr add {v6}/64 dev {name} nodad\nlink set {name} up\n"
            );
            node.batch("ip", &lines)?;
        }
        Ok(())
    }

    pub(super) fn subnets(&self) -> [String; 2] {
        let (v4, v6) = (self.near.v4.to_bits() - 1, self.near.v6.to_bits() - 1);
        [
            format!("{}/24", Ipv4Addr::from(v4)),
            format!("{}/64", Ipv6Addr::from(v6)),
        ]
    }

    pub(super) fn across_from(&self, node: &Node) -> Option<&Port> {
        match (self.near.node == *node, self.far.node == *node) {
            (true, _) => Some(&self.far),
            (_, true) => Some(&self.near),
            _ => None,
        }
    }
}

impl Port {
    /// Off, TCP hands this interface one segment at a time.
    pub fn set_offload(&self, is_on: bool) -> Result<()> {
        let segments = if is_on { 65_535 } else { 1 };
        let line = format!("ip link set {} gso_max_segs {segments}", self.interface);
        self.node.run(&line).map(drop)
    }

    /// Holds what leaves here to a rate, behind a queue that is `queue_ms` deep.
    /// On a switch that is a slow link, and on a host it is a rate limiter.
    pub fn shape(&self, megabits_per_sec: u64, queue_ms: u64) -> Result<()> {
        self.shape_with(Shaper::tbf(megabits_per_sec as f64, queue_ms as f64))
    }

    pub fn shape_with(&self, shaper: Shaper) -> Result<()> {
        let commands = shaper.commands(&self.interface);
        commands
            .iter()
            .try_for_each(|line| self.node.run(line).map(drop))
    }
}
