//! Periodic host records, so that a gap in the rows is not read as quiet and a
//! slow RPC can be set beside its interface and its cgroup.

use std::{
    fs,
    path::{Path, PathBuf},
};

use narrows_telemetry::file::{HostRecord, Reading};

use crate::clock;

/// A container host has an interface for every container. Those with hardware come first.
const MAX_INTERFACES: usize = 32;

const INTERFACE_FILES: [(&str, &str); 5] = [
    ("interface_speed_mbps", "speed"),
    ("interface_rx_bytes", "statistics/rx_bytes"),
    ("interface_tx_bytes", "statistics/tx_bytes"),
    ("interface_rx_dropped", "statistics/rx_dropped"),
    ("interface_tx_dropped", "statistics/tx_dropped"),
];

/// `own` holds the agent's figures, and `cgroups` the folders to read throttling from.
pub fn record<'a>(
    own: &[(String, u64)],
    cgroups: impl Iterator<Item = (&'a str, PathBuf)>,
) -> HostRecord {
    let mut readings = Vec::new();
    let mut add = |metric: &str, subject: &str, value: u64| {
        readings.push(Reading {
            metric: metric.to_owned(),
            subject: subject.to_owned(),
            value,
        });
    };
    for (metric, value) in own {
        add(metric, "", *value);
    }

    let mut interfaces: Vec<_> = fs::read_dir("/sys/class/net")
        .into_iter()
        .flatten()
        .flatten()
        .collect();
    interfaces
        .sort_by_cached_key(|entry| (!entry.path().join("device").exists(), entry.file_name()));
    for interface in interfaces.iter().take(MAX_INTERFACES) {
        for (metric, file) in INTERFACE_FILES {
            let text = fs::read_to_string(interface.path().join(file)).unwrap_or_default();
            if let Ok(value) = text.trim().parse() {
                add(metric, &interface.file_name().to_string_lossy(), value);
            }
        }
    }

    for (path, folder) in cgroups {
        if let Some(value) = throttled_us(&folder) {
            add(Reading::THROTTLED, path, value);
        }
    }
    HostRecord {
        time_us: clock::unix_micros(),
        readings,
    }
}

/// Absent unless the cgroup has the CPU controller.
fn throttled_us(cgroup: &Path) -> Option<u64> {
    let stat = fs::read_to_string(cgroup.join("cpu.stat")).ok()?;
    stat.lines()
        .find_map(|line| line.strip_prefix("throttled_usec ")?.parse().ok())
}
