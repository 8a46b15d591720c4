//! Sorts rows by the service that answered them, and sums the calls between services.

use std::{borrow::Cow, collections::BTreeMap};

use foldhash::HashMap;
use narrows_data::{
    DataFrame, digests,
    rows::Sorts,
    table::{Cells, Texts},
};
use narrows_telemetry::{
    record::Outcome,
    schema::{CALLER, CRITICAL, ENDPOINT, PEER_PREFIX, SERVER_PORT, SERVICE},
};

use super::{
    idle::idle_rows,
    map::Call,
    name::{Name, UNNAMED},
};

/// Each service's rows, in order. Set-up is left out, since its time is its first RPC's.
#[derive(Default)]
pub struct Groups {
    pub working: BTreeMap<Name, Vec<usize>>,
    pub idle: BTreeMap<Name, Vec<usize>>,
    /// The working rows again, by endpoint.
    pub endpoints: BTreeMap<(Name, String), Vec<usize>>,
    pub calls: Vec<Call>,
}

/// How rows are told apart.
#[derive(Default)]
pub struct Grouping {
    /// The columns whose values stand in for `service`.
    by: Vec<String>,
    /// The services whose own rows have been noted, each with its name by those columns if it has only one.
    served: HashMap<Name, Option<String>>,
}

impl Grouping {
    pub fn by(by: Vec<String>) -> Self {
        Self {
            by,
            ..Self::default()
        }
    }

    /// Whether every table must be noted before any is grouped.
    pub fn needs_notes(&self, columns: &DataFrame) -> bool {
        !self.by.is_empty() || digests::are_in(columns)
    }

    pub fn note(&mut self, table: &DataFrame) {
        let ends = Ends::of(table, &self.by);
        let served = (0..table.height()).filter(|&row| !ends.sorts.is_client(row));
        let served: foldhash::HashSet<_> = served
            .map(|row| (ends.service(row), ends.alias(row)))
            .collect();
        for ((service, port), alias) in served {
            let known = self
                .served
                .entry(Name::new(service, port))
                .or_insert_with(|| alias.clone());
            known.take_if(|known| Some(&*known) != alias.as_ref());
        }
    }

    /// Of the `rows` that stand for any RPC.
    pub fn group(
        &self,
        table: &DataFrame,
        weights: &[f64],
        rows: impl Iterator<Item = usize>,
    ) -> Groups {
        let (ends, are_idle) = (Ends::of(table, &self.by), idle_rows(table));
        let [outcome, critical] = ["outcome", CRITICAL].map(|name| Cells::of(table, name));
        let (sorts, are_digests) = (ends.sorts, digests::are_in(table));
        let mut members = HashMap::<_, Vec<usize>>::default();
        let mut calls = HashMap::<_, Call>::default();
        for row in rows
            .filter(|&row| weights[row] > 0.0 && (sorts.time_us(row) > 0.0 || sorts.is_plain(row)))
        {
            let (service, port) = ends.service(row);
            let is_unjoined = sorts.is_client(row) && !self.served.is_empty();
            let served = is_unjoined
                .then(|| self.served.get(&Name::new(service, port)))
                .flatten();
            let alias = ends.alias(row).or_else(|| served?.clone());
            let service = alias.map_or(Cow::Borrowed(service), Cow::Owned);
            if let Some(caller) = ends.caller(row).filter(|_| !are_idle[row]) {
                let call = calls.entry((caller, service.clone(), port)).or_default();
                call.rpcs += weights[row] * f64::from(sorts.is_plain(row));
                call.failed +=
                    weights[row] * f64::from(sorts.is_plain(row) && sorts.has_failed(row));
                let linked_us = critical.number(row).filter(|_| !are_digests);
                call.seconds += weights[row] * linked_us.unwrap_or(sorts.time_us(row)) / 1e6;
            }
            // Digests cannot be joined, and the server's hold all that reached it.
            let is_counted_twice = are_digests
                && served.is_some()
                && outcome.text(row) != Some(Outcome::ConnectFailed.name());
            if !is_counted_twice {
                members
                    .entry((service, port, are_idle[row]))
                    .or_default()
                    .push(row);
            }
        }
        let mut groups = Groups::default();
        for ((service, port, is_idle), rows) in members {
            let list = if is_idle {
                &mut groups.idle
            } else {
                &mut groups.working
            };
            list.insert(Name::new(&service, port), rows);
        }
        groups.endpoints = by_endpoint(table, &groups.working);
        groups
            .calls
            .extend(calls.into_iter().map(|((from, to, port), call)| Call {
                from: from.into_owned(),
                to: to.into_owned(),
                port,
                ..call
            }));
        groups
    }
}

impl Groups {
    /// Of some of a table's rows, by their `service`.
    pub fn of(table: &DataFrame, weights: &[f64], rows: impl Iterator<Item = usize>) -> Self {
        let mut grouping = Grouping::default();
        if grouping.needs_notes(table) {
            grouping.note(table);
        }
        grouping.group(table, weights, rows)
    }
}

/// The columns that name a row's two ends.
struct Ends<'a> {
    sorts: Sorts<'a>,
    names: [Cells<'a>; 3],
    /// For each of the columns `by`: the server's value and the client's, in a server's row and in a client's.
    by: Vec<[[Texts; 2]; 2]>,
}

impl<'a> Ends<'a> {
    fn of(table: &'a DataFrame, by: &[String]) -> Self {
        let texts = |name: &str| match Cells::of(table, name).present() {
            Some(cells) => cells.to_texts(),
            None => Texts::repeat(None, table.height()),
        };
        let views = |name: &String| {
            let peer = format!("{PEER_PREFIX}{name}");
            let views = match name.as_str() {
                SERVICE => [[SERVICE, CALLER]; 2],
                own => [[own, &peer], [&peer, own]],
            };
            views.map(|ends| ends.map(texts))
        };
        Self {
            sorts: Sorts::of(table),
            names: [SERVICE, SERVER_PORT, CALLER].map(|name| Cells::of(table, name)),
            by: by.iter().map(views).collect(),
        }
    }

    fn service(&self, row: usize) -> (&'a str, Option<i64>) {
        let [service, port, _] = &self.names;
        (service.text(row).unwrap_or(UNNAMED), port.int(row))
    }

    /// The server's name by the columns `by`.
    fn alias(&self, row: usize) -> Option<String> {
        self.joined(row, 0)
    }

    fn caller(&self, row: usize) -> Option<Cow<'a, str>> {
        let [.., caller] = &self.names;
        self.joined(row, 1)
            .map(Cow::Owned)
            .or(caller.text(row).map(Cow::Borrowed))
    }

    fn joined(&self, row: usize, end: usize) -> Option<String> {
        self.by.first()?;
        let view = usize::from(self.sorts.is_client(row));
        let values = self.by.iter().map(|views| views[view][end].get(row));
        Some(values.collect::<Option<Vec<&str>>>()?.join("/"))
    }
}

/// Each service's rows by their endpoint, less those that have none.
fn by_endpoint(
    table: &DataFrame,
    services: &BTreeMap<Name, Vec<usize>>,
) -> BTreeMap<(Name, String), Vec<usize>> {
    let endpoints = Cells::of(table, ENDPOINT);
    let mut all = BTreeMap::new();
    for (name, rows) in services.iter().filter(|_| endpoints.is_present()) {
        let mut own = BTreeMap::<&str, Vec<usize>>::new();
        for (endpoint, row) in rows
            .iter()
            .filter_map(|&row| Some((endpoints.text(row)?, row)))
        {
            own.entry(endpoint).or_default().push(row);
        }
        all.extend(
            own.into_iter()
                .map(|(endpoint, rows)| ((name.clone(), endpoint.to_owned()), rows)),
        );
    }
    all
}
