//! What a prediction needs to know of one RPC. Times are microseconds.

use std::hash::BuildHasher;

use narrows_data::{
    DataFrame,
    rows::{Budgets, CauseTimes, Sorts},
    table::Cells,
};
use narrows_telemetry::budget::{Constraint, Phase};

use super::relief::{Change, Exposure, Relief, Spent};

use crate::services::idle_rows;

/// Ten segments (RFC 6928), which slow start doubles each round trip.
const INITIAL_WINDOW_BYTES: f64 = 14_480.0;

#[derive(Clone, Debug)]
pub struct Rpc {
    pub weight: f64,
    /// It counts toward latency percentiles. Other turns only load the link.
    pub is_timed: bool,
    /// Recorded by its client alone.
    pub is_client: bool,
    pub is_light: bool,
    pub start: f64,
    pub bytes: f64,
    pub parts: [f64; Constraint::COUNT],
    /// The connect and the set-up, which come on top.
    pub setup: [f64; Constraint::COUNT],
    /// Of `parts`, what was spent before the response began, and so hid nothing.
    pub in_service: [f64; Constraint::COUNT],
    /// What the change would take away.
    pub relief: Relief,
    pub exposure: Exposure,
    /// The least time that its bytes could take on an endless link, and why.
    pub floor: (f64, Constraint),
    /// Equal for the RPCs of one connection, and for those of one client and service.
    pub connection: u64,
    pub route: u64,
}

impl Rpc {
    pub fn duration(&self) -> f64 {
        self.parts.iter().sum()
    }

    pub fn latency(&self) -> f64 {
        self.duration() + self.setup.iter().sum::<f64>()
    }

    pub fn part(&self, constraint: Constraint) -> f64 {
        self.parts[constraint as usize]
    }

    pub fn service(&self) -> f64 {
        self.in_service.iter().sum()
    }

    pub fn transfer(&self) -> f64 {
        self.duration() - self.service()
    }

    /// This duration, unless the next bottleneck allows only a longer one.
    pub fn at_least_floor(&self, duration: f64, service: f64) -> f64 {
        duration.max(service + self.floor.0.min(self.transfer()))
    }
}

pub fn read(table: &DataFrame, weights: &[f64], change: &Change) -> Vec<Rpc> {
    let (ignoring, causes) = (change.unbound(), CauseTimes::of(table));
    let (sorts, budgets, are_idle) = (Sorts::of(table), Budgets::of(table), idle_rows(table));
    let in_service = Constraint::ALL
        .map(|constraint| Cells::of(table, &constraint.phase_column(Phase::Service)));
    let names = [
        "start",
        "request_bytes",
        "response_bytes",
        "min_rtt_us",
        "peer_window_bytes",
        "turn",
        "connection",
        "local_port",
        "remote_port",
    ];
    let [
        start,
        request,
        response,
        min_rtt,
        window,
        turn,
        connection,
        local_port,
        remote_port,
    ] = names.map(|name| Cells::of(table, name));
    let [host, local_addr, remote_addr] =
        ["host", "local_addr", "remote_addr"].map(|name| Cells::of(table, name));
    let hasher = foldhash::fast::FixedState::default();
    let rpc = |row: usize| {
        let [request, response, round_trip] =
            [request, response, min_rtt].map(|cells| cells.number(row).unwrap_or_default());
        let bytes = request.max(response);
        // The smallest window of a new connection is its first, which soon grows.
        let is_new = turn.int(row) == Some(0);
        let rounds = [
            (1.0, Constraint::Delay),
            (
                if is_new {
                    (1.0 + bytes / INITIAL_WINDOW_BYTES).log2()
                } else {
                    0.0
                },
                Constraint::CongestionControl,
            ),
            (
                window
                    .number(row)
                    .filter(|&window| !is_new && window >= INITIAL_WINDOW_BYTES)
                    .map_or(0.0, |window| bytes / window),
                Constraint::RemoteHost,
            ),
        ];
        let binding = rounds
            .into_iter()
            .filter(|(_, constraint)| !ignoring.contains(constraint));
        let (rounds, cause) = binding
            .max_by(|one, other| one.0.total_cmp(&other.0))
            .unwrap_or((0.0, Constraint::Delay));
        let round_trip = if ignoring.contains(&Constraint::Delay) {
            0.0
        } else {
            round_trip
        };
        let port = if sorts.is_client(row) {
            remote_port
        } else {
            local_port
        };
        let (parts, setup) = (budgets.parts(row), budgets.setup(row));
        let in_service = in_service.map(|cells| cells.number(row).unwrap_or_default());
        let causes = causes.parts(row);
        Rpc {
            exposure: Exposure::of(&causes, in_service[Constraint::LocalHost as usize]),
            relief: change.relief(&Spent {
                parts: &parts,
                in_service: &in_service,
                setup: &setup,
                causes,
                is_client: sorts.is_client(row),
            }),
            weight: weights[row],
            is_light: sorts.is_light(row),
            is_timed: sorts.is_timed(row) && !are_idle[row],
            is_client: sorts.is_client(row),
            start: start.number(row).unwrap_or_default(),
            bytes: request + response,
            parts,
            setup,
            in_service,
            floor: (rounds * round_trip, cause),
            connection: hasher.hash_one((host.text(row), connection.int(row))),
            route: hasher.hash_one((
                host.text(row),
                local_addr.text(row),
                remote_addr.text(row),
                port.int(row),
            )),
        }
    };
    (0..table.height()).map(rpc).collect()
}
