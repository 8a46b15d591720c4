//! Latencies from tcpdump's text, with none of Narrows's code: from a request to the last data before the next.

use std::{collections::HashMap, path::Path, process::Command};

use anyhow::Result;

use crate::{capture::Capture, lab::Port, nginx, programs};

/// Segments with data. An offloaded one may give its length as zero.
const WITH_DATA: &str = "tcp and ip[2:2] != 20 + (tcp[12] >> 4) * 4";

pub fn start(server: &Port, file: &Path) -> Result<Capture> {
    Capture::launch(
        server.node.command("tcpdump"),
        &server.interface,
        WITH_DATA,
        66,
        file,
    )
}

/// In order, each with a weight of one.
pub fn latencies_us(file: &Path) -> Result<Vec<(f64, f64)>> {
    let text = programs::output(Command::new("tcpdump").args(["-ttnnq", "-r"]).arg(file))?;
    let server = format!(".{}", nginx::PORT);
    // By client: the time of its request, and of the latest data back.
    let mut turns = HashMap::<&str, (f64, Option<f64>)>::new();
    let mut ended = Vec::new();
    for line in text.lines() {
        let [time, _, from, _, to, ..] = Vec::from_iter(line.split(' '))[..] else {
            continue;
        };
        let (time, to) = (time.parse()?, to.trim_end_matches(':'));
        if to.ends_with(&server) {
            ended.extend(turns.insert(from, (time, None)));
        } else if let Some((_, answered)) = turns.get_mut(to) {
            *answered = Some(time);
        }
    }
    let latency = |(asked, answered): (f64, Option<f64>)| Some((1e6 * (answered? - asked), 1.0));
    let mut latencies = Vec::from_iter(
        ended
            .into_iter()
            .chain(turns.into_values())
            .filter_map(latency),
    );
    latencies.sort_by(|one, other| one.0.total_cmp(&other.0));
    Ok(latencies)
}
