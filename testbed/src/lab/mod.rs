//! Hosts and switches as network namespaces, joined by veth pairs or relays.
//!
//! The namespaces have no names: they live while a descriptor or a process
//! holds them, and take their links and qdiscs with them. So two labs never
//! collide, and ending a lab's processes removes all of it.

mod cgroup;
mod janitor;
mod limits;
mod link;
mod node;
mod premises;
mod relay;
mod serving;

use std::{collections::VecDeque, path::Path, process::Command};

use anyhow::Result;

use self::relay::Relay;
pub use self::{
    cgroup::Cgroup,
    janitor::Janitor,
    limits::{Limited, Limits},
    link::{Link, Port},
    node::Node,
    premises::Premises,
    relay::{Impairment, RelayCounts},
    serving::patiently,
};

pub struct Lab {
    hosts: Cgroup,
    tools: Cgroup,
    links: Vec<Link>,
    relays: Vec<Relay>,
    premises: Premises,
}

impl Lab {
    pub fn new() -> Result<Self> {
        let premises = Premises::new(&Cgroup::mount()?)?;
        Ok(Self {
            hosts: premises.cgroup.child("hosts")?,
            tools: premises.cgroup.child("tools")?,
            links: Vec::new(),
            relays: Vec::new(),
            premises,
        })
    }

    /// Holds every node's own cgroup.
    pub fn cgroup(&self) -> &Cgroup {
        &self.hosts
    }

    /// Holds what [`Self::tool`] starts.
    pub fn tools(&self) -> &Cgroup {
        &self.tools
    }

    /// A folder that goes with the lab.
    pub fn scratch(&self) -> &Path {
        &self.premises.scratch
    }

    /// A command that runs beside the nodes, and ends with the lab.
    pub fn tool(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        self.tools.adopt(&mut command);
        command
    }

    pub fn host(&self, name: &str) -> Result<Node> {
        Node::new(name, self.hosts.child(name)?)
    }

    /// Switches route rather than bridge: a bridged packet keeps its socket,
    /// so the switch's queue would push back on the sender.
    pub fn switch(&self, name: &str) -> Result<Node> {
        let switch = self.host(name)?;
        switch.sysctl("net/ipv4/ip_forward", "1")?;
        switch.sysctl("net/ipv6/conf/all/forwarding", "1")?;
        Ok(switch)
    }

    pub fn link(&mut self, near: &Node, far: &Node) -> Result<Link> {
        let link = Link::new(self.links.len(), near, far)?;
        link.make_veth()?;
        self.add(link)
    }

    /// A link through this process. `impairments` are from near to far, and back.
    pub fn relayed_link(
        &mut self,
        near: &Node,
        far: &Node,
        impairments: [Impairment; 2],
        seed: u64,
    ) -> Result<Link> {
        let link = Link::new(self.links.len(), near, far)?;
        self.relays.push(Relay::start(&link, impairments, seed)?);
        self.add(link)
    }

    fn add(&mut self, link: Link) -> Result<Link> {
        link.bring_up()?;
        self.links.push(link.clone());
        Ok(link)
    }

    /// What a relay has done to the packets that left by `port`.
    pub fn relay_counts(&self, port: &Port) -> Option<&RelayCounts> {
        let mut counts = self.relays.iter().flat_map(|relay| &relay.counts);
        counts
            .find(|(own, _)| own.v4 == port.v4)
            .map(|(_, relay_counts)| &**relay_counts)
    }

    /// Gives every node a shortest route to every link. Connections use
    /// `congestion_control` if one is named, and the kernel's default if not.
    pub fn route(&self, congestion_control: Option<&str>) -> Result<()> {
        let mut nodes: Vec<&Node> = self
            .links
            .iter()
            .flat_map(|link| [&link.near.node, &link.far.node])
            .collect();
        nodes.sort_by_key(|node| node.name());
        nodes.dedup();
        let algorithm = congestion_control
            .map(|name| format!(" congctl {name}"))
            .unwrap_or_default();
        for node in nodes {
            let routes = self.first_hops(node).into_iter().flat_map(|(link, hop)| {
                let [v4, v6] = link.subnets();
                [(v4, hop.v4.to_string()), (v6, hop.v6.to_string())]
            });
            let lines = routes
                .map(|(subnet, hop)| format!("route replace {subnet} via {hop}{algorithm}\n"));
            node.batch("ip", &lines.collect::<String>())?;
        }
        Ok(())
    }

    /// For each link that `from` is not on, the neighbour through which to reach it.
    fn first_hops<'a>(&'a self, from: &'a Node) -> Vec<(&'a Link, &'a Port)> {
        let mut reached = vec![false; self.links.len()];
        let mut frontier: VecDeque<(&Node, Option<&Port>)> = VecDeque::from([(from, None)]);
        let mut hops = Vec::new();
        while let Some((node, first_hop)) = frontier.pop_front() {
            for (link, reached) in self.links.iter().zip(&mut reached) {
                let Some(across) = link.across_from(node).filter(|_| !*reached) else {
                    continue;
                };
                *reached = true;
                hops.extend(first_hop.map(|hop| (link, hop)));
                frontier.push_back((&across.node, first_hop.or(Some(across))));
            }
        }
        hops
    }
}
