//! Makes one row of each RPC that both ends recorded.
//!
//! Rows are paired by raw sequence numbers, which survive NAT, so no clocks
//! need agree. The joined row is the server's, with what only the client saw
//! filled in.

mod budget;
mod causes;
mod cross_traffic;
mod pairs;
mod pooled;
mod residual;

use narrows_telemetry::{
    record::{Flags, Kind, Outcome, Role, SizeClass, Summary},
    schema::{self, End, PEER_PREFIX, Purpose},
};
use polars_core::prelude::{Column, DataFrame};
use serde::{Deserialize, Serialize};

pub use self::cross_traffic::add as add_cross_traffic;
use self::pairs::Pairs;
use crate::{
    rows::Sorts,
    table::{self, Cells, Texts, Type},
};

const BOTH: &str = "both";

pub const ROLES: [&str; 3] = [Role::Server.name(), Role::Client.name(), BOTH];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Joined {
    pub pairs: usize,
    /// Rows of each end before pairing.
    pub server_rows: usize,
    pub client_rows: usize,
    /// Rows left out because the same end was recorded twice.
    pub duplicates: usize,
}

pub fn join(mut table: DataFrame) -> DataFrame {
    let pairs = pairs::find(&table);
    pooled::settle_weights(&mut table, &pairs);
    let Pairs {
        servers,
        clients,
        duplicates,
    } = pairs;
    if servers.is_empty() {
        table::remove_rows(&mut table, &duplicates);
        return table;
    }
    let alone = table::other_rows(
        table.height(),
        &[&servers[..], &clients, &duplicates].concat(),
    );
    let [unpaired, mut joined, of_clients] = table::split(table, [&alone, &servers, &clients]);
    keep_peer_categories(&mut joined, &of_clients);
    fill_metrics(&mut joined, &of_clients);
    budget::combine(&mut joined, &of_clients);
    causes::combine(&mut joined, &of_clients);
    reconcile_labels(&mut joined, &of_clients);
    drop(of_clients);

    // A joined row stands where the server's did.
    let positions = [alone, servers].concat();
    let mut order: Vec<usize> = (0..positions.len()).collect();
    order.sort_by_key(|&row| positions[row]);
    table::append_and_take(unpaired, joined, &order)
}

fn keep_as_peers(joined: &mut DataFrame, of_clients: &Column) {
    let name = format!("{PEER_PREFIX}{}", of_clients.name());
    table::set(joined, of_clients.clone().with_name(name.into()));
}

fn keep_peer_categories(joined: &mut DataFrame, clients: &DataFrame) {
    for column in clients.columns() {
        let name = column.name().as_str();
        let is_category = match schema::record_column(name) {
            Some(spec) => {
                spec.about.end == End::Each
                    && matches!(spec.purpose, Purpose::Category | Purpose::Identity)
            }
            None => {
                Cells::new(column).holds() == Some(Type::Text) && !name.starts_with(PEER_PREFIX)
            }
        };
        if is_category {
            keep_as_peers(joined, column);
        }
    }
    // Behind NAT, this is not the server's `remote_addr`.
    if let Ok(addresses) = clients.column("local_addr") {
        keep_as_peers(joined, addresses);
    }
}

fn fill_metrics(joined: &mut DataFrame, clients: &DataFrame) {
    let [request, response] =
        ["request_bytes", "response_bytes"].map(|name| Cells::of(clients, name));
    let is_upload = |pair: usize| {
        let request_class = SizeClass::of(request.int(pair).unwrap_or_default() as u64, 0);
        request.int(pair) > response.int(pair) && request_class != SizeClass::Small
    };
    let are_uploads: Vec<bool> = (0..clients.height()).map(is_upload).collect();
    for spec in schema::columns() {
        let Ok(values) = clients.column(&spec.name) else {
            continue;
        };
        match (spec.about.end, spec.purpose) {
            (End::Client, _) => table::set(joined, values.clone()),
            (End::Server, _) | (_, Purpose::Category | Purpose::Identity) => {}
            (End::Each, _) => keep_as_peers(joined, values),
            (End::Sender, _) => table::set(
                joined,
                table::choose(joined, values, |pair| are_uploads[pair]),
            ),
        }
    }
    // Percentiles cannot be subtracted packet by packet, so each loses the typical client delay.
    for statistic in Summary::NAMES {
        let rtt = Cells::of(joined, &format!("rtt_{statistic}_us"));
        let least = Cells::of(joined, "min_rtt_us");
        let typical = Cells::of(
            clients,
            if statistic == "mean" {
                "client_delay_mean_us"
            } else {
                "client_delay_p50_us"
            },
        );
        let network = |pair: usize| {
            let (rtt, at_client) = (
                rtt.int(pair)?,
                typical.int(pair).filter(|_| !are_uploads[pair])?,
            );
            Some(
                rtt.saturating_sub(at_client)
                    .max(least.int(pair).unwrap_or_default().min(rtt)),
            )
        };
        let name = format!("network_delay_{statistic}_us");
        table::set(
            joined,
            table::ints(&name, (0..joined.height()).map(network)),
        );
    }
}

/// The joined row is as doubtful and as failed as either end's.
fn reconcile_labels(joined: &mut DataFrame, clients: &DataFrame) {
    let pairs = || 0..clients.height();
    let (ours, theirs) = (Sorts::of(joined), Sorts::of(clients));
    let [kinds, outcomes, weights] = ["kind", "outcome", "weight"]
        .map(|name| [&*joined, clients].map(|end| Cells::of(end, name)));
    // Pairing settles the roles.
    let flags = |pair: usize| Some((ours.flags(pair) | theirs.flags(pair)) - Flags::ROLE_GUESSED);
    let flags = Texts::from_keys(pairs().map(flags));
    // Low rates nest in high ones, so the RPC was kept with the higher rate's probability.
    let is_lighter = |pair: usize| {
        let [own, other] = weights.each_ref().map(|cells| cells.int(pair));
        // An end that kept it only for its parent says nothing of that.
        other > Some(0) && (other < own || own == Some(0))
    };
    let knows_the_outcome = |pair: usize| {
        let only_client_failed = theirs.has_failed(pair) && !ours.has_failed(pair);
        let is_open_here = outcomes[0].text(pair) == Some(Outcome::Open.name());
        (only_client_failed || is_open_here) && outcomes[1].text(pair).is_some()
    };
    let streams = Cells::of(clients, schema::STREAM);
    let is_multiplexed = |pair: usize| {
        let is = |kind: Kind| kinds[1].text(pair) == Some(kind.name());
        is(Kind::Multiplexed) || (is(Kind::Stream) && streams.int(pair).is_some())
    };
    let [endpoint, status] = [schema::ENDPOINT, schema::STATUS].map(|name| Cells::of(joined, name));
    let from_client = |name: &str, is_taken: &dyn Fn(usize) -> bool| {
        Some(table::choose(joined, clients.column(name).ok()?, is_taken))
    };
    let columns = [
        Some(table::categorical(
            "role",
            &Texts::repeat(Some(BOTH), clients.height()),
        )),
        table::has(joined, "flags").then(|| table::categorical("flags", &flags)),
        from_client("weight", &is_lighter),
        from_client("outcome", &knows_the_outcome),
        from_client("kind", &is_multiplexed),
        from_client(schema::ENDPOINT, &|pair| endpoint.text(pair).is_none()),
        from_client(schema::STATUS, &|pair| status.text(pair).is_none()),
    ];
    columns
        .into_iter()
        .flatten()
        .for_each(|column| table::set(joined, column));
}
