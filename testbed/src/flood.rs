//! A load that saturates the machine, on a port of its own beside the services under test.
//!
//! Its server is watched, and its client is not. Both run at idle priority: they take all the CPU
//! that is left, and plant no wait for one.

use std::{
    net::{Ipv4Addr, SocketAddr},
    thread,
    time::Duration,
};

use anyhow::Result;

use crate::{
    lab::{Lab, Node},
    nginx::Nginx,
};

const PORT: u16 = 8099;
const AT_IDLE_PRIORITY: [&str; 2] = ["--idle", "0"];

/// It ends with its lab, or else after this long.
const LONGEST: &str = "-d180s";

/// By then the agents have spent what they allow for a burst, and are sampling.
const WARM_UP: Duration = Duration::from_secs(2);

/// Call it once the agents have started.
pub fn start(lab: &Lab, node: &Node) -> Result<()> {
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, PORT));
    let mut nginx = node.command("chrt");
    nginx.args(AT_IDLE_PRIORITY).arg("nginx");
    let (prefix, sites) = (
        lab.scratch().join("flood"),
        [(address, format!("listen {address};"))],
    );
    node.enter(|| Nginx::start_sites(nginx, &prefix, &sites))?
        .add_file("small", 1_000)?;

    let mut wrk = lab.tool("nsenter");
    wrk.arg(format!("--net={}", node.namespace_path()));
    wrk.arg("chrt").args(AT_IDLE_PRIORITY);
    wrk.args([
        "wrk",
        "-t1",
        "-c32",
        LONGEST,
        &format!("http://{address}/small"),
    ]);
    lab.start("flood", wrk)?;
    thread::sleep(WARM_UP);
    Ok(())
}

/// The modeler's option that leaves its rows out, if it ran.
pub fn filter(has_run: bool) -> Option<String> {
    has_run.then(|| format!("--where=server_port!={PORT}"))
}
