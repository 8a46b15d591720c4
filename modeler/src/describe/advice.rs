//! A constraint in words: what it means, what shows it, and what would help.

use narrows_telemetry::budget::Constraint;

use super::{Contrast, Dataset, Latency, Totals, one_per_family};
use crate::{
    present::{percent, quantity},
    rows,
};

/// RPCs whose median and 99th percentile are under these are not worth anyone's night.
const FAST_P50_US: f64 = 1_000.0;
const FAST_P99_US: f64 = 10_000.0;

/// Set-up is worth a word from this share of the time, and is the story from the second.
const NOTABLE_SETUP: f64 = 0.1;
const MOSTLY_SETUP: f64 = 0.5;

const EVIDENCE_ROWS: usize = 10_000;
const MAX_CONTRASTS: usize = 3;

fn ends(is_client: bool) -> (&'static str, &'static str) {
    if is_client {
        ("client", "server")
    } else {
        ("server", "client")
    }
}

pub fn meaning_of(
    constraint: Constraint,
    is_client: bool,
    has_budget: bool,
    totals: &Totals,
) -> String {
    match constraint {
        _ if !has_budget || totals.setup_share <= MOSTLY_SETUP => {
            meaning(constraint, is_client, has_budget)
        }
        Constraint::Loss => "connecting, with SYNs or handshake packets sent again".to_owned(),
        Constraint::RemoteHost => format!("connecting, and waiting for the {}", ends(is_client).1),
        _ => format!("connecting, and {}", meaning(constraint, is_client, true)),
    }
}

pub fn setup_evidence(totals: &Totals) -> Option<String> {
    (totals.setup_share >= NOTABLE_SETUP).then(|| {
        format!(
            "connect and set-up {} of the time",
            percent(totals.setup_share)
        )
    })
}

pub fn meaning(constraint: Constraint, is_client: bool, has_budget: bool) -> String {
    let (local, remote) = ends(is_client);
    match constraint {
        _ if !has_budget => "this table has no time budget to name a constraint from".to_owned(),
        Constraint::Application => format!("waiting for the {local}'s program to produce data"),
        Constraint::LocalHost => {
            format!("waiting for the {local} to read what had arrived, or to send")
        }
        Constraint::RateLimiter => "held back by a configured cap".to_owned(),
        Constraint::CongestionControl => "held back by TCP while the path had room".to_owned(),
        Constraint::Bandwidth => "waiting on a full network path".to_owned(),
        Constraint::Loss => "recovering from lost packets".to_owned(),
        Constraint::RemoteHost if is_client => format!("waiting for the {remote} to answer"),
        Constraint::RemoteHost => format!("waiting for the {remote} to take the data"),
        Constraint::Delay => "waiting for bytes to cross the distance".to_owned(),
        Constraint::Unknown => format!("waiting for something that the {local} cannot see"),
    }
}

pub fn what_would_help(constraint: Constraint, is_client: bool, totals: &Totals) -> String {
    let is_fast = |latency: &Latency| latency.p50 < FAST_P50_US && latency.p99 < FAST_P99_US;
    let mostly_failed = totals.failed > 0.5 * totals.weight;
    match &totals.latency {
        Some(latency) if mostly_failed && !is_fast(latency) => {
            format!("These RPCs failed after a wait. {}", remedy(constraint, is_client))
        }
        _ if mostly_failed => {
            "These RPCs failed. Look at why the server refused, reset or never answered them.".to_owned()
        }
        Some(latency) if is_fast(latency) => "Nothing needed: these RPCs are fast.".to_owned(),
        None if totals.is_only_setup() => {
            "Nothing here: set-up counts in the latency of each connection's first RPC.".to_owned()
        }
        _ if totals.setup_share <= MOSTLY_SETUP => remedy(constraint, is_client),
        _ if constraint == Constraint::Loss => {
            "Check the server's listen queue (`nstat TcpExtListenOverflows`), and then the path. Reuse connections.".to_owned()
        }
        _ => "Reuse connections.".to_owned(),
    }
}

fn remedy(constraint: Constraint, is_client: bool) -> String {
    let (local, remote) = ends(is_client);
    match constraint {
        Constraint::Application => format!(
            "Profile the {local}'s program and what it calls. A faster network will not help."
        ),
        Constraint::LocalHost => {
            format!("Give the {local} more workers or CPU, or larger socket buffers.")
        }
        Constraint::RateLimiter => {
            "Raise the sender's shaper (`tc qdisc show`) or its pacing limit.".to_owned()
        }
        Constraint::CongestionControl => {
            "Reuse connections, raise initcwnd, or turn off tcp_slow_start_after_idle.".to_owned()
        }
        Constraint::Bandwidth => {
            "Add capacity on this path, move other traffic off it, or send fewer bytes.".to_owned()
        }
        Constraint::Loss => {
            "Find the hop that drops packets: a shallow buffer, a policer or a bad link.".to_owned()
        }
        Constraint::RemoteHost if is_client => {
            format!("Look at the {remote}. Recording there too will say why.")
        }
        Constraint::RemoteHost => {
            format!("Make the {remote} read faster, or give it a larger receive buffer.")
        }
        Constraint::Delay => "Move the two ends closer, or make fewer round trips.".to_owned(),
        Constraint::Unknown => {
            "Run the agent on both hosts, and check that neither is short of CPU.".to_owned()
        }
    }
}

/// The metrics that an engineer would check for each constraint, and what to call them.
pub fn witnesses(constraint: Constraint) -> &'static [(&'static str, &'static str)] {
    const THROUGHPUT: (&str, &str) = ("throughput_bps", "throughput");
    const RTT: (&str, &str) = ("rtt_p50_us", "RTT");
    const MIN_RTT: (&str, &str) = ("min_rtt_us", "minimum RTT");
    const SERVICE: (&str, &str) = ("service_time_us", "service time");
    const TRANSFER: (&str, &str) = ("transfer_latency_us", "transfer");
    const UNREAD: (&str, &str) = ("receive_queue_latency_us", "unread for");
    const CWND: (&str, &str) = ("cwnd_packets", "cwnd");
    match constraint {
        Constraint::Application => &[SERVICE, TRANSFER, MIN_RTT],
        Constraint::LocalHost => &[
            UNREAD,
            ("sndbuf_limited_share", "send buffer full"),
            SERVICE,
        ],
        Constraint::RateLimiter => &[
            ("rate_limit_latency_us", "in the qdisc"),
            ("pacing_latency_us", "paced"),
            THROUGHPUT,
        ],
        Constraint::CongestionControl => &[CWND, RTT, MIN_RTT],
        Constraint::Bandwidth => &[("path_rtt_us", "RTT"), MIN_RTT, THROUGHPUT],
        Constraint::Loss => &[
            ("retransmitted_packets", "packets resent"),
            CWND,
            THROUGHPUT,
        ],
        Constraint::RemoteHost => &[
            ("rwnd_limited_share", "peer's window full"),
            SERVICE,
            THROUGHPUT,
        ],
        Constraint::Delay => &[MIN_RTT, SERVICE],
        Constraint::Unknown => &[SERVICE, TRANSFER, THROUGHPUT],
    }
}

/// Medians: for records, of the constraint's own witnesses, and otherwise of
/// the metrics that set the blob apart.
pub fn evidence(
    data: &Dataset<'_>,
    constraint: Constraint,
    rows: &[usize],
    contrasts: &[Contrast],
) -> Vec<String> {
    if data.columns.are_records {
        let rows = rows::thin(rows, EVIDENCE_ROWS);
        let say = |&(column, label): &(&str, &str)| {
            let median = data.values(column, &rows)?.quantile(0.5);
            (median > 0.0 && (median >= 1.0 || column.ends_with("_share")))
                .then(|| format!("{label} {}", quantity(column, median)))
        };
        let sizes = [("response_bytes", "response")];
        return witnesses(constraint)
            .iter()
            .chain(&sizes)
            .filter_map(say)
            .collect();
    }
    let say = |contrast: &Contrast| {
        let show = |value: f64| quantity(&contrast.metric, value);
        let elsewhere = contrast
            .median_elsewhere
            .map(|other| format!(" ({} elsewhere)", show(other)));
        format!(
            "{} {}{}",
            contrast.metric,
            show(contrast.median),
            elsewhere.unwrap_or_default()
        )
    };
    let metrics = contrasts
        .iter()
        .filter(|contrast| contrast.kind.may_be_feature());
    one_per_family(metrics)
        .take(MAX_CONTRASTS)
        .map(say)
        .collect()
}
