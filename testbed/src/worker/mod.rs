//! The program that plays one host's part in a run, in a namespace or on a real machine.
//!
//! It talks in lines on its standard streams, so SSH can carry it:
//!
//! | It hears | It does | It says |
//! |---|---|---|
//! | | | its address |
//! | its [`Assignment`] | plants, starts servers, agent and tcpdump | `ready` |
//! | `go` | runs its clients | `done` |
//! | `stop` | stops recording | a tar archive of its results |
//!
//! Empty lines are a heartbeat. When they stop, or its input closes, it exits,
//! and however it exits its janitor undoes everything.

mod assignment;
mod hog;
mod interface;
mod metrics;
mod stage;

use std::{
    fs,
    io::{self, Write},
    path::Path,
    process::{self, Command},
    sync::mpsc::{self, Receiver},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};

pub use self::{
    assignment::{Assignment, Part, Service, Settings},
    hog::Hog,
    stage::perform,
};
use self::{interface::Interface, stage::Stage};
use crate::{
    agent::Agent,
    capture::{Capture, HEADERS_ONLY},
    counters,
    lab::{Cgroup, Premises},
    load::pause,
    programs,
};

pub const HEARTBEAT: Duration = Duration::from_secs(1);

/// A connection that has been silent for this long is taken to be lost.
const PATIENCE: Duration = Duration::from_secs(15);

/// Sockets are looked at more often than interfaces, and out of step with planted stalls.
const SOCKET_PERIOD: Duration = Duration::from_millis(173);
pub const INTERFACE_PERIOD: Duration = Duration::from_secs(1);

/// For the last ACKs, and the last close.
const SETTLE: Duration = Duration::from_millis(300);

pub fn run(interface: &str) -> Result<()> {
    let orders = listen();
    let order = || orders.recv().context("the experiment has gone");
    let interface = Interface::find(interface)?;
    let premises = Premises::new(&Cgroup::own()?)?;
    say(&interface.address.to_string())?;

    let assignment: Assignment = serde_json::from_str(&order()?)?;
    interface.apply(&assignment.settings, &premises.janitor)?;
    let results = premises.scratch.join("results");
    let mut host = Host::start(&assignment, &interface, &premises, &results)?;
    say("ready")?;

    order()?;
    let truth = |what: &str| results.join(format!("truth/{}-{what}.csv", assignment.host));
    let own_interface = || {
        let mut samples =
            counters::interfaces(&assignment.host, assignment.settings.shaper.is_some())?;
        samples.retain(|sample| sample.interface == interface.name);
        Ok(samples)
    };
    let ports: Vec<u16> = assignment
        .watched
        .services
        .iter()
        .map(|service| service.address.port())
        .collect();
    let sockets = || {
        if ports.is_empty() {
            Ok(Vec::new())
        } else {
            counters::sockets(&ports)
        }
    };
    let mut play = || {
        host.play(&assignment)?;
        say("done")?;
        order()
    };
    let play = || match assignment.host_metrics {
        true => metrics::recording(
            &results.join(format!("metrics/{}.csv", assignment.host)),
            play,
        ),
        false => play(),
    };
    let ((_, of_sockets), of_interface) =
        counters::sampling(INTERFACE_PERIOD, own_interface, || {
            counters::sampling(SOCKET_PERIOD, sockets, play)
        })?;
    counters::write(&truth("interface"), &of_interface)?;
    if !ports.is_empty() {
        counters::write(&truth("sockets"), &of_sockets)?;
    }

    host.stop(&assignment.host)?;
    let status = Command::new("tar")
        .arg("-cC")
        .arg(&results)
        .arg(".")
        .status()?;
    ensure!(status.success(), "cannot send the results");
    Ok(())
}

fn say(line: &str) -> Result<()> {
    Ok(writeln!(io::stdout(), "{line}")?)
}

/// Gives the lines that are not heartbeats, and ends the process when those stop.
fn listen() -> Receiver<String> {
    let (heard, lines) = mpsc::channel();
    let (order, orders) = mpsc::channel();
    thread::spawn(move || {
        io::stdin()
            .lines()
            .map_while(Result::ok)
            .try_for_each(|line| heard.send(line))
    });
    thread::spawn(move || {
        while let Ok(line) = lines.recv_timeout(PATIENCE) {
            if !line.is_empty() {
                order.send(line).ok();
            }
        }
        process::exit(1);
    });
    orders
}

struct Host {
    watched: Cgroup,
    stages: Vec<Stage>,
    agent: Agent,
    capture: Option<Capture>,
}

impl Host {
    fn start(
        assignment: &Assignment,
        interface: &Interface,
        premises: &Premises,
        results: &Path,
    ) -> Result<Self> {
        let name = &assignment.host;
        fs::create_dir_all(results.join("truth"))?;
        let (watched, unwatched) = (
            premises.cgroup.child("watched")?,
            premises.cgroup.child("unwatched")?,
        );
        // The agent goes first: it refuses a kernel that is too old for the janitor to end the rest.
        let mut agent = Command::new(programs::sibling("narrows-agent")?);
        unwatched.adopt(&mut agent);
        let labels = assignment
            .labels
            .iter()
            .map(|(key, value)| format!("--label={key}={value}"));
        let labels: Vec<String> = labels.collect();
        let mut options = vec!["--sample", "1", "--host", name];
        options.extend(assignment.keep_events.then_some("--trace"));
        options.extend(labels.iter().map(String::as_str));
        let agent = Agent::start_as(agent, &watched, &results.join("records"), &options)?;

        let mut stages = Vec::new();
        for (part, cgroup, what) in [
            (&assignment.watched, &watched, "requests"),
            (&assignment.unwatched, &unwatched, "neighbour"),
        ] {
            if !part.is_empty() {
                let answers = results.join(format!("truth/{name}-{what}.csv"));
                stages.push(Stage::start(
                    part,
                    cgroup,
                    &premises.scratch.join(what),
                    &answers,
                )?);
            }
        }

        let ports: Vec<String> = assignment
            .watched
            .ports()
            .map(|port| format!("tcp port {port}"))
            .collect();
        let capture = (assignment.capture && !ports.is_empty()).then(|| {
            let mut tcpdump = Command::new("tcpdump");
            unwatched.adopt(&mut tcpdump);
            fs::create_dir_all(results.join("captures"))?;
            let file = results.join(format!("captures/{name}.pcap"));
            Capture::launch(
                tcpdump,
                &interface.name,
                &ports.join(" or "),
                HEADERS_ONLY,
                &file,
            )
        });
        Ok(Self {
            watched,
            stages,
            agent,
            capture: capture.transpose()?,
        })
    }

    /// Returns when this host's clients have finished.
    fn play(&mut self, assignment: &Assignment) -> Result<()> {
        self.stages.iter_mut().try_for_each(Stage::go)?;
        assignment.hog.into_iter().for_each(Hog::start);
        if let Some((stall_ms, every_ms)) = assignment.stall_ms {
            let cgroup = self.watched.clone();
            thread::spawn(move || -> Result<()> {
                loop {
                    cgroup.freeze(true)?;
                    pause(stall_ms);
                    cgroup.freeze(false)?;
                    pause(every_ms - stall_ms);
                }
            });
        }
        self.stages.iter_mut().try_for_each(Stage::wait)
    }

    fn stop(self, name: &str) -> Result<()> {
        thread::sleep(SETTLE);
        let log = self.agent.stop()?;
        for warning in log.lines().filter(|line| line.starts_with("warning")) {
            eprintln!("{name}: {warning}");
        }
        self.capture.map(Capture::stop).transpose().map(drop)
    }
}
