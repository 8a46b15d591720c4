//! The kernel's own counters, read as a run goes: the truth that never feeds a model.

use std::{
    fs,
    path::Path,
    process::Command,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};

use crate::programs;

/// Counts since the interface was made.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct InterfaceSample {
    pub unix_ms: u64,
    pub node: String,
    /// The node at the other end, in a lab.
    pub toward: String,
    pub interface: String,
    pub rx_bytes: u64,
    pub rx_packets: u64,
    pub rx_drops: u64,
    pub tx_bytes: u64,
    pub tx_packets: u64,
    pub tx_drops: u64,
    pub qdisc_drops: u64,
    /// How often the root qdisc held a packet back for its rate.
    pub qdisc_overlimits: u64,
    pub qdisc_backlog_bytes: u64,
    pub relay_drops: u64,
    pub relay_queued: u64,
}

/// One open socket's `TCP_INFO`, as `ss` prints it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SocketSample {
    pub unix_ms: u64,
    pub local_port: u16,
    pub remote_port: u16,
    pub unread_bytes: u64,
    /// Written, and not yet acknowledged.
    pub queued_bytes: u64,
    pub unsent_bytes: u64,
    pub received_bytes: u64,
    pub cwnd_packets: u64,
    pub min_rtt_ms: f64,
    pub retransmitted_packets: u64,
    pub rwnd_limited_ms: u64,
    pub send_buffer_bytes: u64,
    pub send_buffer_used_bytes: u64,
    pub has_pacing_limit: bool,
}

#[derive(Deserialize)]
struct Qdisc {
    dev: String,
    #[serde(default)]
    root: bool,
    drops: u64,
    overlimits: u64,
    backlog: u64,
}

/// Of the calling thread's namespace, whose qdiscs are read if `has_qdiscs`.
pub fn interfaces(node: &str, has_qdiscs: bool) -> Result<Vec<InterfaceSample>> {
    let qdiscs: Vec<Qdisc> = match has_qdiscs {
        true => serde_json::from_str(&programs::output(
            Command::new("tc").args(["-s", "-j", "qdisc"]),
        )?)?,
        false => Vec::new(),
    };
    let sample = |line: &str| {
        let (interface, counts) = line.trim().split_once(':')?;
        let counts: Vec<u64> = counts.split_whitespace().flat_map(str::parse).collect();
        let counts: [u64; 16] = counts.try_into().ok()?;
        let root = qdiscs
            .iter()
            .find(|qdisc| qdisc.root && qdisc.dev == interface);
        Some(InterfaceSample {
            unix_ms: unix_ms(),
            node: node.to_owned(),
            interface: interface.to_owned(),
            rx_bytes: counts[0],
            rx_packets: counts[1],
            rx_drops: counts[3],
            tx_bytes: counts[8],
            tx_packets: counts[9],
            tx_drops: counts[11],
            qdisc_drops: root.map_or(0, |qdisc| qdisc.drops),
            qdisc_overlimits: root.map_or(0, |qdisc| qdisc.overlimits),
            qdisc_backlog_bytes: root.map_or(0, |qdisc| qdisc.backlog),
            ..InterfaceSample::default()
        })
    };
    Ok(fs::read_to_string("/proc/thread-self/net/dev")?
        .lines()
        .filter_map(sample)
        .collect())
}

/// The sockets that these listening ports accepted.
pub fn sockets(ports: &[u16]) -> Result<Vec<SocketSample>> {
    let filter: Vec<String> = ports
        .iter()
        .map(|port| format!("sport = :{port}"))
        .collect();
    let mut ss = Command::new("ss");
    let listing = programs::output(
        ss.args(["-timnHO", "state", "established", "state", "fin-wait-1"])
            .arg(filter.join(" or ")),
    )?;
    Ok(listing
        .lines()
        .filter_map(|line| socket(line, unix_ms()))
        .collect())
}

fn socket(line: &str, unix_ms: u64) -> Option<SocketSample> {
    let words: Vec<&str> = line.split_whitespace().collect();
    let [_state, unread, queued, local, remote, ..] = words[..] else {
        return None;
    };
    let port = |address: &str| address.rsplit(':').next()?.parse().ok();
    let field = |name: &str| {
        words
            .iter()
            .find_map(|word| word.strip_prefix(name)?.strip_prefix(':'))
    };
    // Such as 12, 0/12 or 12ms(3.4%).
    let count = |name: &str| {
        let text = field(name).and_then(|text| text.rsplit('/').next()?.split('m').next());
        text.and_then(|text| text.parse().ok()).unwrap_or(0)
    };
    let memory = |name: &str| {
        let mut parts = field("skmem").unwrap_or_default().split(',');
        parts
            .find_map(|part| part.strip_prefix(name)?.parse().ok())
            .unwrap_or(0)
    };
    Some(SocketSample {
        unix_ms,
        local_port: port(local)?,
        remote_port: port(remote)?,
        unread_bytes: unread.parse().ok()?,
        queued_bytes: queued.parse().ok()?,
        unsent_bytes: count("notsent"),
        received_bytes: count("bytes_received"),
        cwnd_packets: count("cwnd"),
        min_rtt_ms: field("minrtt")
            .and_then(|text| text.parse().ok())
            .unwrap_or_default(),
        retransmitted_packets: count("retrans"),
        rwnd_limited_ms: count("rwnd_limited"),
        send_buffer_bytes: memory("tb"),
        send_buffer_used_bytes: memory("w"),
        has_pacing_limit: words
            .windows(2)
            .any(|pair| pair[0] == "pacing_rate" && pair[1].contains('/')),
    })
}

pub fn unix_ms() -> u64 {
    let since_1970 = SystemTime::now().duration_since(UNIX_EPOCH);
    since_1970.unwrap_or_default().as_millis() as u64
}

/// Does `work`, and meanwhile calls `sample` once in each `period` and at both ends.
pub fn sampling<T, S: Send>(
    period: Duration,
    mut sample: impl FnMut() -> Result<Vec<S>> + Send,
    work: impl FnOnce() -> Result<T>,
) -> Result<(T, Vec<S>)> {
    let (working, done) = mpsc::channel::<()>();
    thread::scope(|scope| {
        let sampler = scope.spawn(move || {
            let mut samples = sample()?;
            while done.recv_timeout(period) == Err(RecvTimeoutError::Timeout) {
                samples.extend(sample()?);
            }
            samples.extend(sample()?);
            anyhow::Ok(samples)
        });
        let result = work();
        drop(working);
        let samples = sampler.join().map_err(|_| anyhow!("a sampler panicked"))?;
        Ok((
            result?,
            samples.context("cannot read the kernel's counters")?,
        ))
    })
}

pub fn write<S: Serialize>(path: &Path, samples: &[S]) -> Result<()> {
    let mut file = csv::Writer::from_path(path)?;
    samples
        .iter()
        .try_for_each(|sample| file.serialize(sample))?;
    Ok(file.flush()?)
}

pub fn read<S: serde::de::DeserializeOwned>(path: &Path) -> Result<Vec<S>> {
    let read = || {
        csv::Reader::from_path(path)?
            .deserialize()
            .collect::<Result<_, _>>()
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_of_ss_is_read() {
        let line = "ESTAB 0 8688 198.18.0.1:8000 198.18.1.1:40000 skmem:(r0,rb131072,t0,tb87040,f0,w9984,o0,bl0,d0) \
            cubic wscale:7,7 rtt:2.1/0.4 mss:1448 cwnd:7 \
            bytes_retrans:2896 bytes_received:65 pacing_rate 8000000bps/8000000bps busy:900ms \
            rwnd_limited:44ms(4.9%) unacked:2 retrans:1/12 notsent:5792 minrtt:2.05";
        let expected = SocketSample {
            local_port: 8_000,
            remote_port: 40_000,
            queued_bytes: 8_688,
            unsent_bytes: 5_792,
            received_bytes: 65,
            cwnd_packets: 7,
            min_rtt_ms: 2.05,
            retransmitted_packets: 12,
            rwnd_limited_ms: 44,
            send_buffer_bytes: 87_040,
            send_buffer_used_bytes: 9_984,
            has_pacing_limit: true,
            ..SocketSample::default()
        };
        assert_eq!(socket(line, 0), Some(expected));
    }
}
