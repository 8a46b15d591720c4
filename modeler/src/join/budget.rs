//! The time budget of a joined RPC.
//!
//! Each transfer phase comes from its sender, and the service phase from the
//! server. The duration is the client's, which is what a user waited.

use narrows_telemetry::{
    budget::{Constraint, Phase, is_queue},
    table::{Column, Table},
    units::Span,
};

use super::fill;
use crate::rows::{self, Cells};

/// Microseconds by phase and constraint.
type Parts = [[i64; Constraint::COUNT]; 3];

pub fn combine(table: &mut Table, servers: &[usize], clients: &Table) {
    let cells = |table| {
        Phase::ALL
            .map(|phase| Constraint::ALL.map(|cause| Cells::of(table, &cause.phase_column(phase))))
    };
    let read = |cells: &[[Cells<'_>; Constraint::COUNT]; 3], row: usize| -> Parts {
        cells.map(|phase| {
            phase.map(|cells| cells.int(row).unwrap_or_default().clamp(0, i64::MAX >> 8))
        })
    };
    let (at_server, at_client, min_rtt) =
        (cells(table), cells(clients), Cells::of(table, "min_rtt_us"));
    if !at_server[0][0].is_present() {
        return;
    }
    let join_pair = |(pair, &row): (usize, &usize)| {
        joined(
            &read(&at_server, row),
            &read(&at_client, pair),
            min_rtt.int(row).unwrap_or_default(),
        )
    };
    let budgets: Vec<Parts> = servers.iter().enumerate().map(join_pair).collect();

    let mut write = |name: &str, part: &dyn Fn(&Parts) -> i64| {
        fill(
            table,
            name,
            servers,
            &Column::Int(budgets.iter().map(|parts| Some(part(parts))).collect()),
            |_| true,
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
    rows::rederive(table, servers);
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

fn joined(server: &Parts, client: &Parts, min_rtt_us: i64) -> Parts {
    const REQUEST: usize = Phase::Request as usize;
    const RESPONSE: usize = Phase::Response as usize;
    let mut parts = *server;
    parts[REQUEST] = [0; Constraint::COUNT];
    for cause in Constraint::ALL {
        parts[REQUEST][as_the_server_sees(cause) as usize] += client[REQUEST][cause as usize];
    }

    let mut excess = total(&parts) - total(client);
    if excess < 0 {
        // Time that neither end can account for was spent in the network.
        let minimum = Span::micros(min_rtt_us.max(0).unsigned_abs());
        let cause = if is_queue(Span::micros(excess.unsigned_abs()), minimum) {
            Constraint::Bandwidth
        } else {
            Constraint::Delay
        };
        parts[RESPONSE][cause as usize] -= excess;
        return parts;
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
    parts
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
        assert_eq!(joined(&server, &client, 10_000), server);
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
        assert_eq!(
            joined(&server, &client, 50)[Phase::Response as usize][Bandwidth as usize],
            80_000
        );
    }
}
