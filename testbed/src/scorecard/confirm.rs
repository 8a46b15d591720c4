//! Whether a plant took, by the kernel's own counters.

use std::path::Path;

use anyhow::Result;

use crate::{
    counters::{self, InterfaceSample, SocketSample},
    experiment::{conduct::SWITCHES_FILE, plant::Plant},
    load::Answer,
};

/// Less than this may be corked until the next write.
const SEGMENT_BYTES: u64 = 1_448;

/// Gives what the counters of lane `number` show, and whether that confirms `plant`.
pub fn confirm(
    plant: Plant,
    folder: &Path,
    number: usize,
    answers: &[Answer],
) -> Result<(String, bool)> {
    let truth = |what: &str| folder.join(format!("truth/s{number}-{what}.csv"));
    let sockets: Vec<SocketSample> = counters::read(&truth("sockets"))?;
    let own: Vec<InterfaceSample> = counters::read(&truth("interface"))?;
    let mut port: Vec<InterfaceSample> = counters::read(&folder.join(SWITCHES_FILE))?;
    port.retain(|sample| sample.toward == format!("c{number}"));

    // A look at a socket tells something only while its client is waiting.
    let is_waiting = |socket: &&SocketSample| {
        answers.iter().any(|answer| {
            let waiting = answer.start_us..answer.start_us + answer.latency_us;
            answer.client.port() == socket.remote_port
                && waiting.contains(&(1_000 * socket.unix_ms))
        })
    };
    let waiting: Vec<&SocketSample> = sockets.iter().filter(is_waiting).collect();
    let looks = |what: &str, shows: &dyn Fn(&SocketSample) -> bool| {
        let seen = waiting.iter().filter(|socket| shows(socket)).count();
        (
            format!("{what} in {seen} of {} looks", waiting.len()),
            seen > 0 && 4 * seen >= waiting.len(),
        )
    };
    let most = |what: &str, count: &dyn Fn(&SocketSample) -> u64| {
        let count = sockets.iter().map(count).max().unwrap_or_default();
        (format!("{count} {what}"), count > 0)
    };
    let overlimits = |samples: &[InterfaceSample]| {
        let count = samples.last().map_or(0, |sample| sample.qdisc_overlimits);
        (format!("{count} overlimits"), count > 0)
    };
    Ok(match plant {
        Plant::Think { .. }
        | Plant::WriteGaps { .. }
        | Plant::Throttle { .. }
        | Plant::SlowRequest { .. } => looks("nothing unread or unsent", &|socket| {
            socket.unread_bytes == 0 && socket.unsent_bytes < SEGMENT_BYTES
        }),
        Plant::LateRead { .. } | Plant::Stall { .. } | Plant::CpuHog { .. } => {
            looks("a request unread", &|socket| socket.unread_bytes > 0)
        }
        Plant::SendBuffer { .. } => looks("a full send buffer", &|socket| {
            socket.send_buffer_used_bytes >= socket.send_buffer_bytes
        }),
        Plant::Shaper { .. } => overlimits(&own),
        Plant::PacingLimit { .. } => most("pacing limit", &|socket| socket.has_pacing_limit.into()),
        Plant::WindowClamp { .. } | Plant::ColdStart { .. } => {
            looks("data held with no loss or closed window", &|socket| {
                socket.unsent_bytes > 0
                    && socket.retransmitted_packets + socket.rwnd_limited_ms == 0
            })
        }
        Plant::SlowReader { .. } | Plant::ReceiveBuffer { .. } => {
            most("ms rwnd_limited", &|socket| socket.rwnd_limited_ms)
        }
        Plant::Neighbour { .. } | Plant::Rate { .. } | Plant::Priority { .. } => overlimits(&port),
        Plant::Loss { .. } | Plant::DropEvery { .. } => {
            most("retransmissions", &|socket| socket.retransmitted_packets)
        }
        Plant::Delay { ms } => {
            let least = sockets
                .iter()
                .map(|socket| socket.min_rtt_ms)
                .filter(|&rtt| rtt > 0.0)
                .reduce(f64::min)
                .unwrap_or_default();
            (format!("minimum RTT {least:.1} ms"), least >= ms.0)
        }
    })
}
