//! Makes one row of each RPC that both ends recorded.
//!
//! Rows are paired by raw sequence numbers, which survive NAT, so no clocks
//! need agree. The joined row is the server's, with what only the client saw
//! filled in.

mod budget;
mod cross_traffic;
mod pairs;
mod residual;

use narrows_telemetry::{
    record::{Flags, Kind, Outcome, Role, SizeClass, Summary},
    schema::{self, PEER_PREFIX, Purpose},
    table::{Column, Table, Value},
};
use serde::{Deserialize, Serialize};

pub use self::cross_traffic::add as add_cross_traffic;
use self::pairs::Pairs;
use crate::rows::{self, Cells, Sorts};

const BOTH: &str = "both";

pub const ROLES: [&str; 3] = [Role::Server.name(), Role::Client.name(), BOTH];

/// These say what the RPC was, and are the same at both ends or mirror each other.
const SHARED_CATEGORIES: [&str; 8] = [
    "role",
    "kind",
    "outcome",
    "size_class",
    "local_addr",
    "local_port",
    "remote_addr",
    "remote_port",
];

/// Only a sender can measure these, so an upload takes them from its client.
const SENDER_FAMILIES: &[&str] = &[
    "rtt_*_us",
    "bytes_in_flight_*",
    "tcp_queueing_latency_us",
    "pacing_latency_us",
    "rate_limit_latency_us",
    "peer_window_latency_us",
    "recovery_latency_us",
    "send_buffer_latency_us",
    "delivery_rate_bps",
    "delivery_rate_app_limited",
    "pacing_rate_bps",
    "cwnd_packets",
    "peer_window_bytes",
    "retransmitted_packets",
    "delivered_packets",
    "ce_marked_packets",
    "rwnd_limited_share",
    "sndbuf_limited_share",
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Joined {
    pub pairs: usize,
    /// Rows of each end before pairing.
    pub server_rows: usize,
    pub client_rows: usize,
    /// Rows left out because the same end was recorded twice.
    pub duplicates: usize,
}

pub fn join(table: &mut Table) {
    let Pairs {
        servers,
        clients,
        duplicates,
    } = pairs::find(table);
    if !servers.is_empty() {
        let of_clients = table.take(&clients);
        keep_peer_categories(table, &servers, &of_clients);
        fill_metrics(table, &servers, &of_clients);
        budget::combine(table, &servers, &of_clients);
        reconcile_labels(table, &servers, &of_clients);
    }
    rows::remove(table, &[clients, duplicates].concat());
}

/// Writes `values`, one for each pair, into the servers' rows of a column that may be new.
fn fill(
    table: &mut Table,
    name: &str,
    servers: &[usize],
    values: &Column,
    is_wanted: impl Fn(usize) -> bool,
) {
    if table.column(name).is_none() {
        table.set(name, values.nulls(table.rows()));
    }
    if let Some(column) = table.column_mut(name) {
        for (pair, &row) in servers
            .iter()
            .enumerate()
            .filter(|&(pair, _)| is_wanted(pair))
        {
            column.put(row, values.get(pair));
        }
    }
}

fn keep_peer_categories(table: &mut Table, servers: &[usize], clients: &Table) {
    for (name, values) in clients.columns() {
        let is_category = match schema::column(name) {
            Some(spec) => {
                (spec.purpose == Purpose::Category || matches!(name, "pid" | "start"))
                    && !SHARED_CATEGORIES.contains(&name)
            }
            None => matches!(values, Column::Text(_)) && !name.starts_with(PEER_PREFIX),
        };
        if is_category {
            fill(
                table,
                &format!("{PEER_PREFIX}{name}"),
                servers,
                values,
                |_| true,
            );
        }
    }
    // Behind NAT, this is not the server's `remote_addr`.
    if let Some(values) = clients.column("local_addr") {
        fill(table, "peer_local_addr", servers, values, |_| true);
    }
}

fn fill_metrics(table: &mut Table, servers: &[usize], clients: &Table) {
    let [request, response] =
        ["request_bytes", "response_bytes"].map(|name| Cells::of(clients, name));
    let is_upload = |pair: usize| {
        let request_class = SizeClass::of(request.int(pair).unwrap_or_default() as u64, 0);
        request.int(pair) > response.int(pair) && request_class != SizeClass::Small
    };
    for spec in schema::columns() {
        let Some(values) = clients.column(&spec.name) else {
            continue;
        };
        match spec.family.as_str() {
            "client_delay_*_us" | "connect_us" => {
                fill(table, &spec.name, servers, values, |_| true)
            }
            "receive_queue_latency_us" => fill(
                table,
                "peer_receive_queue_latency_us",
                servers,
                values,
                |_| true,
            ),
            family if SENDER_FAMILIES.contains(&family) => {
                fill(table, &spec.name, servers, values, is_upload)
            }
            _ => {}
        }
    }
    // Percentiles cannot be subtracted packet by packet, so each loses the typical client delay.
    for statistic in Summary::NAMES {
        let rtt = Cells::of(table, &format!("rtt_{statistic}_us"));
        let least = Cells::of(table, "min_rtt_us");
        let typical = Cells::of(
            clients,
            if statistic == "mean" {
                "client_delay_mean_us"
            } else {
                "client_delay_p50_us"
            },
        );
        let network = |(pair, &row): (usize, &usize)| {
            let (rtt, at_client) = (
                rtt.int(row)?,
                typical.int(pair).filter(|_| !is_upload(pair))?,
            );
            Some(
                rtt.saturating_sub(at_client)
                    .max(least.int(row).unwrap_or_default().min(rtt)),
            )
        };
        let values = Column::Int(servers.iter().enumerate().map(network).collect());
        fill(
            table,
            &format!("network_delay_{statistic}_us"),
            servers,
            &values,
            |_| true,
        );
    }
}

/// The joined row is as doubtful and as failed as either end's.
fn reconcile_labels(table: &mut Table, servers: &[usize], clients: &Table) {
    let theirs = Sorts::of(clients);
    let [kind, outcome, weight] =
        ["kind", "outcome", "weight"].map(|name| Cells::of(clients, name));
    for (pair, &row) in servers.iter().enumerate() {
        let ours = Sorts::of(table);
        // Pairing settles the roles.
        let flags = (ours.flags(row) | theirs.flags(pair)) - Flags::ROLE_GUESSED;
        let only_client_failed = theirs.has_failed(pair) && !ours.has_failed(row);
        let is_open_here = Cells::of(table, "outcome").text(row) == Some(Outcome::Open.name());
        // Low rates nest in high ones, so the RPC was kept with the higher rate's probability.
        let lighter = Cells::of(table, "weight")
            .int(row)
            .zip(weight.int(pair))
            .map(|(ours, theirs)| ours.min(theirs));

        table.put("role", row, Value::Text(BOTH));
        table.put("flags", row, Value::Text(&flags.to_string()));
        lighter
            .into_iter()
            .for_each(|weight| table.put("weight", row, Value::Int(weight)));
        if let Some(outcome) = outcome
            .text(pair)
            .filter(|_| only_client_failed || is_open_here)
        {
            table.put("outcome", row, Value::Text(outcome));
        }
        if kind.text(pair) == Some(Kind::Multiplexed.name()) {
            table.put("kind", row, Value::Text(Kind::Multiplexed.name()));
        }
    }
}
