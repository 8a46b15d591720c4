//! The time budget of a joined RPC.
//!
//! Each transfer phase comes from its sender, and the service phase from the
//! server. The duration is the client's, which is what a user waited.

use narrows_telemetry::{
    budget::{Constraint, Phase},
    cause::Cause,
    stitch::Derived,
};
use polars_core::prelude::DataFrame;

use super::residual::{self, Residual};
use crate::{
    rows::{Budgets, CauseTimes, LATENCY, Sorts},
    table::{self, Cells},
};

/// Microseconds by phase and constraint.
type Parts = [[i64; Constraint::COUNT]; 3];

const REQUEST: usize = Phase::Request as usize;
const RESPONSE: usize = Phase::Response as usize;

/// The two tables have the two ends of each RPC, row for row.
pub fn combine(servers: &mut DataFrame, clients: &DataFrame) {
    let cells = |table| {
        Phase::ALL
            .map(|phase| Constraint::ALL.map(|cause| Cells::of(table, &cause.phase_column(phase))))
    };
    let read = |cells: &[[Cells<'_>; Constraint::COUNT]; 3], row: usize| -> Parts {
        let part = |cells: &Cells<'_>| cells.int(row).unwrap_or_default().clamp(0, i64::MAX >> 8);
        cells.each_ref().map(|phase| phase.each_ref().map(part))
    };
    let (at_server, at_client) = (cells(servers), cells(clients));
    if !at_server[0][0].is_present() {
        return;
    }
    let (ours, theirs) = (Sorts::of(servers), Sorts::of(clients));
    let receivers = [
        (REQUEST, CauseTimes::of(servers)),
        (RESPONSE, CauseTimes::of(clients)),
    ];
    let join_pair = |pair: usize| {
        let (server, client) = (read(&at_server, pair), read(&at_client, pair));
        // A client cannot tell a reply that was cut short from a whole one.
        let waited_on = ours.has_failed(pair) && !theirs.has_failed(pair);
        let waited_us = total(&client).max(if waited_on { total(&server) } else { 0 });
        let (mut parts, mut residual) = joined(&server, &client, waited_us);
        for (phase, receiver) in &receivers {
            let stuck_us = receiver.part(pair, Cause::Mtu) as i64;
            grant_loss(&mut parts[*phase], &mut residual, stuck_us);
        }
        (parts, residual)
    };
    let (mut budgets, residuals): (Vec<Parts>, Vec<i64>) =
        (0..servers.height()).map(join_pair).unzip();
    charge_residuals(servers, &residuals, &mut budgets);
    set_setup(servers, clients, &budgets);

    let mut write = |name: &str, part: &dyn Fn(&Parts) -> i64| {
        table::set(
            servers,
            table::ints(name, budgets.iter().map(|parts| Some(part(parts)))),
        );
    };
    for cause in Constraint::ALL {
        for phase in Phase::ALL {
            write(&cause.phase_column(phase), &|parts| {
                parts[phase as usize][cause as usize]
            });
        }
        write(&cause.column(), &|parts| {
            parts.iter().map(|phase| phase[cause as usize]).sum()
        });
    }
    for (phase, name) in [
        "request_transfer_us",
        "service_time_us",
        "transfer_latency_us",
    ]
    .into_iter()
    .enumerate()
    {
        write(name, &|parts| parts[phase].iter().sum());
    }
    write("duration_us", &total);
    rederive(servers);
}

/// With the budget, the set-up makes the latency.
fn set_setup(servers: &mut DataFrame, clients: &DataFrame, budgets: &[Parts]) {
    let (ours, theirs) = (Budgets::of(servers), Budgets::of(clients));
    let setup = |pair: usize| {
        let [server, client] = [&ours, &theirs].map(|end| end.setup(pair).map(|part| part as i64));
        joined_setup(server, &client)
    };
    let setups: Vec<[i64; Constraint::COUNT]> = (0..budgets.len()).map(setup).collect();
    let latency = |(parts, setup): (&Parts, &[i64; Constraint::COUNT])| {
        Some(
            setup
                .iter()
                .fold(total(parts), |sum, &part| sum.saturating_add(part)),
        )
    };
    table::set(
        servers,
        table::ints(LATENCY, budgets.iter().zip(&setups).map(latency)),
    );
    for cause in Constraint::ALL {
        let parts = setups.iter().map(|setup| Some(setup[cause as usize]));
        table::set(servers, table::ints(&cause.setup_column(), parts));
    }
}

/// It is the client's, if that saw any. But only the server knows when its own messages were lost or held back.
fn joined_setup(
    server: [i64; Constraint::COUNT],
    client: &[i64; Constraint::COUNT],
) -> [i64; Constraint::COUNT] {
    if *client == [0; Constraint::COUNT] {
        return server;
    }
    let (mut parts, on_server) = (from_client(client), Constraint::LocalHost as usize);
    for held in [Constraint::Loss, Constraint::RateLimiter].map(|held| held as usize) {
        let unseen = server[held]
            .saturating_sub(parts[held])
            .min(parts[on_server])
            .max(0);
        parts[on_server] -= unseen;
        parts[held] += unseen;
    }
    parts
}

/// Recomputes those columns that follow from the sizes and the budget.
fn rederive(table: &mut DataFrame) {
    let (measures, budgets) = (
        Derived::MEASURES.map(|name| Cells::of(table, name)),
        Budgets::of(table),
    );
    let derive = |row: usize| {
        let measures = measures
            .each_ref()
            .map(|cells| cells.number(row).unwrap_or_default());
        Derived::new(measures, &budgets.parts(row))
    };
    let derived: Vec<Derived> = (0..table.height()).map(derive).collect();
    let rows = || derived.iter();
    for column in [
        table::ints("throughput_bps", rows().map(|row| row.throughput_bps)),
        table::texts("size_class", rows().map(|row| Some(row.size_class.name()))),
        table::texts("constraint", rows().map(|row| Some(row.constraint.name()))),
    ] {
        if table::has(table, column.name()) {
            table::set(table, column);
        }
    }
}

/// Adds to each pair's budget the time that neither of its ends accounts for.
fn charge_residuals(servers: &DataFrame, lengths_us: &[i64], budgets: &mut [Parts]) {
    let [host, connection, start, min_rtt] =
        ["host", "connection", "start", "min_rtt_us"].map(|name| Cells::of(servers, name));
    let connection_of = |pair: usize| (connection.int(pair), host.text(pair));
    let mut pairs: Vec<usize> = (0..servers.height()).collect();
    pairs.sort_by_cached_key(|&pair| (connection_of(pair), start.int(pair)));
    for pairs in pairs.chunk_by(|&one, &other| connection_of(one) == connection_of(other)) {
        let residual = |&pair: &usize| Residual {
            start_us: start.int(pair).unwrap_or_default(),
            length_us: lengths_us[pair].unsigned_abs(),
            min_rtt_us: min_rtt.int(pair).unwrap_or_default().unsigned_abs(),
            has_queue: budgets[pair][RESPONSE][Constraint::Bandwidth as usize] > lengths_us[pair],
        };
        let names = residual::name(&pairs.iter().map(residual).collect::<Vec<_>>());
        for (&pair, name) in pairs.iter().zip(names) {
            budgets[pair][RESPONSE][name as usize] += lengths_us[pair];
        }
    }
}

fn total(parts: &Parts) -> i64 {
    parts.iter().flatten().sum()
}

/// In a joined row, "local" is the server.
fn as_the_server_sees(cause: Constraint) -> Constraint {
    match cause {
        Constraint::Application | Constraint::LocalHost => Constraint::RemoteHost,
        Constraint::RemoteHost => Constraint::LocalHost,
        other => other,
    }
}

fn from_client(client: &[i64; Constraint::COUNT]) -> [i64; Constraint::COUNT] {
    let mut parts = [0_i64; Constraint::COUNT];
    for cause in Constraint::ALL {
        let part = &mut parts[as_the_server_sees(cause) as usize];
        *part = part.saturating_add(client[cause as usize]);
    }
    parts
}

/// The parts of the `waited_us` that the two ends account for, and how much is left.
fn joined(server: &Parts, client: &Parts, waited_us: i64) -> (Parts, i64) {
    let mut parts = *server;
    parts[REQUEST] = from_client(&client[REQUEST]);

    let mut excess = total(&parts) - waited_us;
    if excess < 0 {
        return (parts, -excess);
    }
    // Each sender counted a whole round trip for its last byte, and the client waited only one.
    for cause in [Constraint::Delay, Constraint::Bandwidth] {
        for phase in [REQUEST, RESPONSE] {
            let taken = excess.min(parts[phase][cause as usize]);
            parts[phase][cause as usize] -= taken;
            excess -= taken;
        }
    }
    // What is left is overlap between the phases, which the largest parts give up.
    while excess > 0
        && let Some(largest) = parts.iter_mut().flatten().max()
    {
        let taken = excess.min(*largest);
        *largest -= taken;
        excess -= taken;
    }
    (parts, 0)
}

/// A receiver's hole shows a black hole to a sender that was only timed, and has left that time unexplained.
fn grant_loss(phase: &mut [i64; Constraint::COUNT], residual: &mut i64, stuck_us: i64) {
    let lacking = stuck_us - phase[Constraint::Loss as usize];
    let mut granted = 0;
    for unexplained in [&mut phase[Constraint::Unknown as usize], residual] {
        let taken = (lacking - granted).clamp(0, *unexplained);
        *unexplained -= taken;
        granted += taken;
    }
    phase[Constraint::Loss as usize] += granted;
}

#[cfg(test)]
mod tests {
    use Constraint::*;

    use super::*;

    fn parts(entries: &[(Phase, Constraint, i64)]) -> Parts {
        let mut parts = Parts::default();
        entries
            .iter()
            .for_each(|&(phase, cause, us)| parts[phase as usize][cause as usize] = us);
        parts
    }

    #[test]
    fn a_round_trip_that_both_ends_counted_is_counted_once() {
        // A 10 ms path and 30 ms of thought.
        let server = parts(&[
            (Phase::Service, Application, 30_000),
            (Phase::Response, Delay, 10_000),
        ]);
        let client = parts(&[
            (Phase::Request, Delay, 10_000),
            (Phase::Service, RemoteHost, 30_000),
        ]);
        assert_eq!(joined(&server, &client, 40_000), (server, 0));
    }

    #[test]
    fn a_lost_message_of_the_servers_handshake_is_loss_and_a_lost_syn_ack_counts_once() {
        let setup = |entries: &[(Constraint, i64)]| {
            parts(&Vec::from_iter(
                entries
                    .iter()
                    .map(|&(cause, us)| (Phase::Request, cause, us)),
            ))[REQUEST]
        };
        let (server, client) = (setup(&[(Loss, 207_000)]), setup(&[(RemoteHost, 216_000)]));
        assert_eq!(
            joined_setup(server, &client),
            setup(&[(Loss, 207_000), (LocalHost, 9_000)])
        );
        let client = setup(&[(Loss, 207_000), (RemoteHost, 9_000)]);
        assert_eq!(
            joined_setup(server, &client),
            setup(&[(Loss, 207_000), (LocalHost, 9_000)])
        );
    }

    #[test]
    fn a_receivers_black_hole_takes_only_time_that_its_sender_could_not_explain() {
        let after = |sender: &[(Phase, Constraint, i64)], mut residual: i64| {
            let mut phase = parts(sender)[REQUEST];
            grant_loss(&mut phase, &mut residual, 2_500);
            (phase[Loss as usize], phase[Unknown as usize], residual)
        };
        let timed = [(Phase::Request, Unknown, 1_500)];
        assert_eq!(after(&timed, 1_100), (2_500, 0, 100));
        let detailed = [(Phase::Request, Loss, 2_600), (Phase::Request, Unknown, 9)];
        assert_eq!(after(&detailed, 50), (2_600, 9, 50));
        assert_eq!(after(&[(Phase::Request, RateLimiter, 2_500)], 0), (0, 0, 0));
    }

    #[test]
    fn a_queue_that_neither_end_could_time_shows_in_the_difference() {
        let server = parts(&[
            (Phase::Service, Application, 1_000),
            (Phase::Response, Delay, 50),
        ]);
        let client = parts(&[
            (Phase::Request, Delay, 50),
            (Phase::Service, RemoteHost, 81_050),
        ]);
        assert_eq!(joined(&server, &client, 81_100).1, 80_000);
    }
}
