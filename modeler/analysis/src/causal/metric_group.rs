//! A metric's group, from the words in its name. They are CloudScape's groups, with CPU and RPCs apart.

use super::rpcs;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MetricGroup {
    Rpcs,
    Cpu,
    Memory,
    Network,
    Disk,
    Processes,
    Load,
    Other,
}

/// The first group that has one of a name's words is its group. A word may go on, as in `netstat`.
const WORDS: [(MetricGroup, &[&str]); 6] = [
    (
        MetricGroup::Cpu,
        &["cpu", "schedstat", "intr", "softirq", "context", "ctxt"],
    ),
    (
        MetricGroup::Network,
        &[
            "net", "tcp", "udp", "icmp", "sock", "softnet", "conn", "arp", "packet",
        ],
    ),
    (
        MetricGroup::Memory,
        &["mem", "ram", "swap", "vmstat", "page", "heap"],
    ),
    (
        MetricGroup::Disk,
        &["disk", "file", "io", "xfs", "inode", "nfs"],
    ),
    (MetricGroup::Processes, &["proc", "fork", "thread"]),
    (
        MetricGroup::Load,
        &["load", "time", "uptime", "boot", "clock"],
    ),
];

impl MetricGroup {
    pub fn of(name: &str) -> Self {
        let name = name.to_lowercase();
        // Labels say which device, and not what is measured.
        let words = || {
            name.split('{')
                .take(1)
                .flat_map(|name| name.split(|letter: char| !letter.is_alphabetic()))
        };
        let has_any = |starts: &[&str]| {
            words().any(|word| starts.iter().any(|start| word.starts_with(start)))
        };
        match name.starts_with(rpcs::PREFIX) {
            true => Self::Rpcs,
            false => WORDS
                .iter()
                .find(|(_, starts)| has_any(starts))
                .map_or(Self::Other, |&(group, _)| group),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Rpcs => "RPCs",
            Self::Cpu => "CPU",
            Self::Memory => "Memory",
            Self::Network => "Network",
            Self::Disk => "Disk and files",
            Self::Processes => "Processes",
            Self::Load => "Time and load",
            Self::Other => "Other",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::MetricGroup::{self, *};

    #[test]
    fn node_exporters_metrics_fall_in_their_groups() {
        let names = [
            r#"node_cpu_seconds_total{mode="iowait"}"#,
            "node_pressure_io_waiting_seconds_total",
            "node_netstat_Tcp_RetransSegs",
            "node_memory_Active_file_bytes",
            r#"node_disk_read_time_seconds_total{device="ram0"}"#,
            "node_procs_running",
            "node_load1",
            "node_entropy_available_bits",
            "message_dispatcher_bolt",
        ];
        assert_eq!(
            names.map(MetricGroup::of),
            [
                Cpu, Disk, Network, Memory, Disk, Processes, Load, Other, Other
            ]
        );
    }
}
