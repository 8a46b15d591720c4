//! From an experiment to each host's assignment, the network's wiring, and the truth about what is planted.

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, SocketAddr},
};

use serde::{Deserialize, Serialize};

use super::{
    plant::{Ground, Plant},
    spec::{Cause, Experiment, Shape, Workload},
    tables::{self, Flows},
    values::{Mistake, Places},
    wiring::Wiring,
};
use crate::{
    load::{Manner, Pace, Traffic},
    nginx::OBJECT_BYTES,
    qdisc::Shaper,
    server::Script,
    sizes::Cdf,
    worker::{Assignment, Hog, Service},
};

/// Each workload has a port of its own, counting from here, which tells its rows apart.
pub const FIRST_PORT: u16 = 8_000;
const NEIGHBOUR_PORT: u16 = 7_999;
const NEIGHBOUR_BYTES: (u64, u64) = (500_000, 2_000_000);

/// A neighbour moves in once the path has been seen empty. One that was always full looks like a long one.
const NEIGHBOUR_LATE_MS: f64 = 300.0;

/// Deep enough for TCP's own limit on what it queues in a host, so that a shaper drops nothing.
const HOST_QUEUE_MS: f64 = 2_000.0;

/// A slow reader needs a fixed buffer, or the kernel would take the whole reply for it.
const SLOW_READER_BUFFER: usize = 16 << 10;

pub struct Plan {
    pub wiring: Wiring,
    pub assignments: BTreeMap<String, Assignment>,
    pub planted: Vec<Planted>,
}

/// A cause, and whose RPCs it touches.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Planted {
    pub what: String,
    pub on: Vec<String>,
    pub constraint: String,
    /// Server, client and the server's port.
    pub routes: Vec<(String, String, u16)>,
    /// Only the requests that the clients logged as touched.
    pub is_partial: bool,
}

/// One client's traffic to one server.
struct Route {
    server: String,
    client: String,
    traffic: Traffic,
    has_pause: bool,
}

/// `address` gives a host's. A plan with any addresses at all serves to check an experiment.
pub fn plan(experiment: &Experiment, address: &dyn Fn(&str) -> Ipv4Addr) -> Result<Plan, Mistake> {
    let topology = &experiment.topology;
    let wiring = Wiring::new(topology);
    among(Some(&topology.second_path), &wiring.clients)
        .map_err(|why| Mistake::at("topology.second_path", why))?;
    if topology.shape != Shape::TwoPaths && !topology.second_path.0.is_empty() {
        return Err(Mistake::at(
            "topology.second_path",
            "only the shape two-paths has a second path",
        ));
    }
    let mut planner = Planner {
        experiment,
        address,
        routes: Vec::new(),
        plan: Plan {
            wiring,
            assignments: BTreeMap::new(),
            planted: Vec::new(),
        },
    };
    for (index, workload) in experiment.workloads.iter().enumerate() {
        planner
            .add_workload(index, workload)
            .map_err(|(key, why)| Mistake::at(format!("workload.{index}.{key}"), why))?;
    }
    for (index, cause) in experiment.causes.iter().enumerate() {
        planner
            .add_cause(cause)
            .map_err(|(key, why)| Mistake::at(format!("cause.{index}.{key}"), why))?;
    }
    Ok(planner.finish())
}

/// The key at fault, and why.
type Fault = (&'static str, String);

struct Planner<'a> {
    experiment: &'a Experiment,
    address: &'a dyn Fn(&str) -> Ipv4Addr,
    routes: Vec<Route>,
    plan: Plan,
}

impl Planner<'_> {
    fn host(&mut self, name: &str) -> &mut Assignment {
        let (experiment, rack) = (self.experiment, self.plan.wiring.rack(name));
        self.plan
            .assignments
            .entry(name.to_owned())
            .or_insert_with(|| {
                let mut host = Assignment {
                    host: name.to_owned(),
                    labels: vec![("rack".to_owned(), rack)],
                    capture: experiment.capture,
                    keep_events: experiment.keep_events,
                    host_metrics: experiment.host_metrics,
                    ..Assignment::default()
                };
                host.settings.without_offload = !experiment.offload;
                let algorithm = experiment.congestion_control.iter();
                host.settings
                    .route_options
                    .extend(algorithm.map(|name| format!("congctl {}", name.0)));
                host
            })
    }

    fn introduce(&mut self, server: &str, client: &str) {
        for (host, peer) in [(server, client), (client, server)] {
            let peer = (self.address)(peer);
            let peers = &mut self.host(host).settings.peers;
            if !peers.contains(&peer) {
                peers.push(peer);
            }
        }
    }

    fn add_workload(&mut self, index: usize, workload: &Workload) -> Result<(), Fault> {
        if self.experiment.workloads[..index]
            .iter()
            .any(|earlier| earlier.name == workload.name)
        {
            return Err(("name", "each workload needs a name of its own".to_owned()));
        }
        let (port, sizes) = (FIRST_PORT + index as u16, sizes(workload)?);
        let dscp = workload.dscp.map_or(0, |dscp| dscp.0 as u8);
        for (number, (server, client, pace)) in self.paces(workload)?.into_iter().enumerate() {
            if self.experiment.topology.shape == Shape::Pairs && server[1..] != client[1..] {
                return Err((
                    "clients",
                    format!("the shape pairs has no path from {server} to {client}"),
                ));
            }
            let address = SocketAddr::from(((self.address)(&server), port));
            self.introduce(&server, &client);
            let services = &mut self.host(&server).watched.services;
            if services.iter().all(|service| service.address != address) {
                let script = Script {
                    dscp,
                    ..Script::default()
                };
                services.push(Service {
                    address,
                    script,
                    send_buffer: None,
                    throttle: None,
                });
            }
            let traffic = Traffic {
                server: address,
                seconds: self.experiment.seconds.0.into(),
                late_ms: 0.0,
                seed: self
                    .experiment
                    .seed
                    .wrapping_mul(1_000_003)
                    .wrapping_add((10_000 * index + number) as u64),
                sizes: sizes.clone(),
                pace,
                manner: Manner {
                    close: !workload.keep_alive,
                    dscp,
                    ..Manner::default()
                },
            };
            self.routes.push(Route {
                server,
                client,
                traffic,
                has_pause: false,
            });
        }
        Ok(())
    }

    /// Who asks whom, and when.
    fn paces(&self, workload: &Workload) -> Result<Vec<(String, String, Pace)>, Fault> {
        let wiring = &self.plan.wiring;
        let servers =
            among(workload.servers.as_ref(), &wiring.servers).map_err(|why| ("servers", why))?;
        let clients =
            among(workload.clients.as_ref(), &wiring.clients).map_err(|why| ("clients", why))?;
        let think_ms = workload.think_ms.map_or(0.0, |think| think.0);
        if let Some(path) = &workload.trace {
            let pairs = tables::trace(path, &servers, &clients)
                .map_err(|why| ("trace", format!("{why:#}")))?;
            let pace = |flows: Flows| {
                let scaled = flows.into_iter().map(|(at, bytes)| {
                    (
                        at,
                        ((bytes as f64 * workload.scale.0) as u64).clamp(1, OBJECT_BYTES),
                    )
                });
                match scaled
                    .clone()
                    .map(|(at, bytes)| Some((at?, bytes)))
                    .collect()
                {
                    Some(timed) => Pace::Timed(timed),
                    None => Pace::InOrder {
                        sizes: scaled.map(|(_, bytes)| bytes).collect(),
                        think_ms,
                    },
                }
            };
            return Ok(pairs
                .into_iter()
                .map(|((server, client), flows)| (server, client, pace(flows)))
                .collect());
        }
        let fan_out = workload.fan_out.0 as usize;
        if workload.learn_from.is_some() && fan_out > 1 {
            return Err((
                "learn_from",
                "learnt pairs are dealt one to one, so fan_out must be 1".to_owned(),
            ));
        }
        if fan_out > servers.len() {
            return Err((
                "fan_out",
                format!("there are only {} servers", servers.len()),
            ));
        }
        let pace = match workload.per_second {
            Some(_) if workload.think_ms.is_some() || workload.connections.0 > 1 => {
                return Err((
                    "per_second",
                    "an open loop takes neither think_ms nor connections".to_owned(),
                ));
            }
            Some(rate) => Pace::Open { per_second: rate.0 },
            None => Pace::Closed {
                connections: workload.connections.0.into(),
                think_ms,
            },
        };
        let pairs = (0..clients.len())
            .flat_map(|client| (client..client + fan_out).map(move |server| (server, client)));
        Ok(pairs
            .map(|(server, client)| {
                (
                    servers[server % servers.len()].clone(),
                    clients[client].clone(),
                    pace.clone(),
                )
            })
            .collect())
    }

    fn add_cause(&mut self, cause: &Cause) -> Result<(), Fault> {
        if cause.on.0.is_empty() {
            return Ok(());
        }
        let plant = cause.plant;
        if cause.percent.is_some() && !plant.is_pause() {
            return Err((
                "percent",
                "only a pause can apply to some requests and not others".to_owned(),
            ));
        }
        let only_port = cause.workload.as_ref().map(|name| {
            if plant.is_of_host() || plant.ground() == Ground::Link {
                return Err((
                    "workload",
                    "this cause touches every workload that passes it".to_owned(),
                ));
            }
            let index = self
                .experiment
                .workloads
                .iter()
                .position(|workload| workload.name == *name);
            Ok(FIRST_PORT
                + index.ok_or(("workload", format!("no workload is called {}", name.0)))? as u16)
        });
        let only_port = only_port.transpose()?;
        let mut routes = Vec::new();
        for place in &cause.on.0 {
            let touched = self
                .routes_through(place, plant.ground(), only_port)
                .map_err(|why| ("on", why))?;
            self.plant(place, plant, &touched)
                .map_err(|why| ("plant", why))?;
            for route in touched {
                let Route {
                    server,
                    client,
                    traffic,
                    has_pause,
                } = &mut self.routes[route];
                if plant.is_pause() {
                    let share = cause.percent.map_or(1.0, |percent| percent.share());
                    if *has_pause && share != traffic.manner.touched_share {
                        return Err((
                            "percent",
                            format!(
                                "all pauses between {server} and {client} must have one percent"
                            ),
                        ));
                    }
                    (*has_pause, traffic.manner.touched_share) = (true, share);
                }
                routes.push((server.clone(), client.clone(), traffic.server.port()));
            }
        }
        self.plan.planted.push(Planted {
            what: plant.describe(),
            on: cause.on.0.clone(),
            constraint: plant.constraint().name().to_owned(),
            routes,
            is_partial: cause.percent.is_some(),
        });
        Ok(())
    }

    fn routes_through(
        &self,
        place: &str,
        ground: Ground,
        only_port: Option<u16>,
    ) -> Result<Vec<usize>, String> {
        let wiring = &self.plan.wiring;
        let places = Places(vec![place.to_owned()]);
        let way = match ground {
            Ground::Server => {
                among(Some(&places), &wiring.servers).and_then(|_| wiring.way(place))?
            }
            Ground::Client => {
                among(Some(&places), &wiring.clients).and_then(|_| wiring.way(place))?
            }
            Ground::Link => wiring.way(place)?,
        };
        let passes = |route: &Route| {
            let is_way = |[one, other]: &[String; 2]| {
                (one, other) == (&way.0, &way.1) || (other, one) == (&way.0, &way.1)
            };
            let is_wanted = only_port.is_none_or(|port| port == route.traffic.server.port());
            is_wanted
                && wiring
                    .path(&route.server, &route.client)
                    .array_windows()
                    .any(is_way)
        };
        let routes: Vec<usize> = (0..self.routes.len())
            .filter(|&route| passes(&self.routes[route]))
            .collect();
        if routes.is_empty() && ground != Ground::Link {
            return Err(format!("no workload uses {place}"));
        }
        Ok(routes)
    }

    fn plant(&mut self, place: &str, plant: Plant, routes: &[usize]) -> Result<(), String> {
        if plant.ground() == Ground::Link {
            return self.plan.wiring.plant(place, plant);
        }
        for &route in routes {
            let Route {
                server, traffic, ..
            } = &mut self.routes[route];
            let services = self
                .plan
                .assignments
                .get_mut(server)
                .into_iter()
                .flat_map(|host| &mut host.watched.services);
            for service in services.filter(|service| service.address == traffic.server) {
                plant_in_programs(plant, service, &mut traffic.manner);
                if service.throttle.is_some() && !service.is_nginx() {
                    return Err("a throttle is nginx's, and this server is scripted for another cause or for its DSCP".to_owned());
                }
            }
        }
        let (seconds, seed) = (self.experiment.seconds.0, self.experiment.seed);
        let host = self.host(place);
        match plant {
            Plant::Stall { ms, every_ms } if ms.0 >= every_ms.0 => {
                return Err("a stall must be shorter than every_ms".to_owned());
            }
            Plant::Stall { ms, every_ms } => host.stall_ms = Some((ms.0, every_ms.0)),
            Plant::CpuHog { threads, spell_ms } => {
                host.hog = Some(Hog {
                    threads: threads.0,
                    spell_ms: spell_ms.0,
                    seconds,
                    seed,
                });
            }
            Plant::Shaper { mbit, qdisc } => {
                host.settings.shaper = Some(Shaper {
                    discipline: qdisc,
                    ..Shaper::tbf(mbit.0, HOST_QUEUE_MS)
                });
            }
            Plant::WindowClamp { packets } => host
                .settings
                .route_options
                .push(format!("cwnd lock {}", packets.0)),
            Plant::ColdStart { packets } => host
                .settings
                .route_options
                .push(format!("initcwnd {}", packets.0)),
            Plant::Neighbour { connections } => self.add_neighbour(place, connections.0),
            _ => {}
        }
        Ok(())
    }

    fn add_neighbour(&mut self, server: &str, connections: u32) {
        let client = server.replace('s', "c");
        let address = SocketAddr::from(((self.address)(server), NEIGHBOUR_PORT));
        self.introduce(server, &client);
        let service = Service {
            address,
            script: Script::default(),
            send_buffer: None,
            throttle: None,
        };
        self.host(server).unwatched.services = vec![service];
        let traffic = Traffic {
            server: address,
            seconds: self.experiment.seconds.0.into(),
            late_ms: NEIGHBOUR_LATE_MS,
            seed: self.experiment.seed,
            sizes: Cdf::uniform(NEIGHBOUR_BYTES.0, NEIGHBOUR_BYTES.1),
            pace: Pace::Closed {
                connections: connections.into(),
                think_ms: 0.0,
            },
            manner: Manner::default(),
        };
        self.host(&client).unwatched.traffic.push(traffic);
    }

    fn finish(mut self) -> Plan {
        for Route {
            client, traffic, ..
        } in std::mem::take(&mut self.routes)
        {
            self.host(&client).watched.traffic.push(traffic);
        }
        self.plan
    }
}

fn plant_in_programs(plant: Plant, service: &mut Service, manner: &mut Manner) {
    let bytes_per_sec = |mbit: f64| (mbit * 125_000.0) as u64;
    match plant {
        Plant::Think { ms } => service.script.think_ms = ms.0,
        Plant::WriteGaps { ms } => service.script.write_gap_ms = ms.0,
        Plant::LateRead { ms } => service.script.late_read_ms = ms.0,
        Plant::PacingLimit { mbit } => service.script.pacing_limit = Some(bytes_per_sec(mbit.0)),
        Plant::Throttle { mbit } => service.throttle = Some(bytes_per_sec(mbit.0)),
        Plant::SendBuffer { bytes } => service.send_buffer = Some(bytes.0 as usize),
        Plant::WindowClamp { .. } => manner.knocks = true,
        Plant::ColdStart { .. } => manner.close = true,
        Plant::SlowReader { ms } => {
            manner.read_pause_ms = ms.0;
            manner.receive_buffer.get_or_insert(SLOW_READER_BUFFER);
        }
        Plant::ReceiveBuffer { bytes } => manner.receive_buffer = Some(bytes.0 as usize),
        Plant::SlowRequest { ms } => manner.request_pause_ms = ms.0,
        _ => {}
    }
}

/// The named hosts, or all of `hosts` if none are named.
fn among(named: Option<&Places>, hosts: &[String]) -> Result<Vec<String>, String> {
    let named = named.map_or(hosts, |places| &places.0);
    match named.iter().find(|name| !hosts.contains(name)) {
        Some(name) => Err(format!(
            "{name:?} is not one of {} to {}",
            hosts[0],
            hosts[hosts.len() - 1]
        )),
        None => Ok(named.to_vec()),
    }
}

fn sizes(workload: &Workload) -> Result<Cdf, Fault> {
    let smallest = workload.smallest.map_or(1, |bytes| bytes.0 as u64);
    let largest = workload.largest.map(|bytes| bytes.0 as u64);
    if largest.is_some_and(|largest| largest < smallest) {
        return Err(("largest", "this is below `smallest`".to_owned()));
    }
    let whole = match (workload.sizes, &workload.cdf, &workload.trace, largest) {
        (Some(published), None, None, _) => published.cdf(),
        (None, Some(path), None, _) => {
            tables::cdf(path).map_err(|why| ("cdf", format!("{why:#}")))?
        }
        (None, None, Some(_), _) => return Ok(Cdf::uniform(1, 1)),
        (None, None, None, Some(largest)) => Cdf::uniform(smallest, largest),
        _ => {
            return Err((
                "sizes",
                "give one of `sizes`, `cdf` and `trace`, or just `smallest` and `largest`"
                    .to_owned(),
            ));
        }
    };
    let top = whole.0.last().map_or(0, |(bytes, _)| *bytes as u64);
    let largest = largest.unwrap_or(top).min(top).max(smallest);
    if largest as f64 * workload.scale.0 > OBJECT_BYTES as f64 {
        return Err((
            "largest",
            format!("a reply has at most {OBJECT_BYTES} bytes: set `largest` or `scale`"),
        ));
    }
    let part = if smallest > 1 || largest < top {
        whole.between(smallest, largest)
    } else {
        whole
    };
    Ok(part.scaled(workload.scale.0))
}
