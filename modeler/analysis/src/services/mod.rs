//! Services: each one's rate, failures, latency and causes, and who calls whom.

mod grouping;
mod idle;
mod map;
mod name;

use std::collections::BTreeMap;

use narrows_data::{
    DataFrame, Rows, columns, digests,
    rows::{self, Budgets},
    table,
};

use self::grouping::Grouping;
pub(crate) use self::grouping::Groups;
pub use self::idle::idle_rows;
pub use self::{
    map::{Call, Endpoint, Service, ServiceMap},
    name::Name,
};
use crate::{
    error::{Error, Result},
    totals::Sums,
};

/// A digest's `start` is that of its minute.
const DIGEST_SECS: f64 = 60.0;

/// A model and a comparison look at this many services and calls, which are those with the most time or failures.
const MOST_SERVICES: usize = 100;
const MOST_CALLS: usize = 1_000;

/// And at this many endpoints, and as many more that are failing.
const MOST_ENDPOINTS: usize = 100;

impl ServiceMap {
    /// Of every row, a batch at a time. The values of the columns `by` name the services, in place of `service`.
    pub fn of(rows: &Rows, by: &[String]) -> Result<Self> {
        let columns = rows.columns();
        if rows.count == 0 {
            return Err(Error::NoRows);
        }
        if !Budgets::of(&columns).is_present() {
            return Err(narrows_data::Error::NoBudget.into());
        }
        let by = by.iter().map(|name| columns::resolve(&columns, name));
        let mut grouping = Grouping::by(by.collect::<Result<_, _>>()?);
        if grouping.needs_notes(&columns) {
            rows.for_each("naming the services", Ok, |table| -> Result<()> {
                grouping.note(&table);
                Ok(())
            })?;
        }
        let latency = Some(rows::latency_column(&columns));
        let sum_up = |table: DataFrame| {
            let weights = rows::weights(&table)?;
            let groups = grouping.group(&table, &weights, 0..table.height());
            let sums = |(name, rows): (Name, Vec<usize>)| {
                (name, Sums::of(&table, &weights, latency, &rows))
            };
            let of_endpoint =
                |(key, rows): (_, Vec<usize>)| (key, Sums::of(&table, &weights, latency, &rows));
            let endpoints = Vec::from_iter(groups.endpoints.into_iter().map(of_endpoint));
            let lists = [groups.working, groups.idle]
                .map(|list| Vec::from_iter(list.into_iter().map(sums)));
            Ok((lists, endpoints, groups.calls))
        };
        let mut sums: [BTreeMap<Name, Sums>; 2] = Default::default();
        let mut calls = BTreeMap::<(String, Name), Call>::new();
        let mut endpoints = BTreeMap::<(Name, String), Sums>::new();
        rows.for_each(
            "summing up the services",
            sum_up,
            |(lists, own_endpoints, own_calls)| -> Result<()> {
                for (key, own) in own_endpoints {
                    endpoints
                        .entry(key)
                        .and_modify(|sum| sum.add(&own))
                        .or_insert(own);
                }
                for (sums, list) in sums.iter_mut().zip(lists) {
                    for (name, own) in list {
                        sums.entry(name)
                            .and_modify(|sum| sum.add(&own))
                            .or_insert(own);
                    }
                }
                for own in own_calls {
                    let add = |call: &mut Call| {
                        call.rpcs += own.rpcs;
                        call.failed += own.failed;
                        call.seconds += own.seconds;
                    };
                    calls
                        .entry((own.from.clone(), own.callee()))
                        .and_modify(add)
                        .or_insert(own);
                }
                Ok(())
            },
        )?;
        let span = span_secs(&columns, rows.span);
        let service = |(name, sums): (Name, Sums)| Service::new(name, sums.totals(latency), span);
        let [services, long_polls] = sums.map(|sums| sums.into_iter().map(service).collect());
        let endpoint = |((name, endpoint), sums): ((Name, String), Sums)| Endpoint {
            endpoint,
            own: service((name, sums)),
        };
        let mut map = Self {
            services,
            endpoints: endpoints.into_iter().map(endpoint).collect(),
            calls: calls.into_values().collect(),
            long_polls,
        };
        map.sort();
        Ok(map)
    }

    /// Of the groups of one table.
    pub(crate) fn of_groups(table: &DataFrame, weights: &[f64], groups: &Groups) -> Self {
        let (latency, times) = (Some(rows::latency_column(table)), table::time_column(table));
        let all_rows = groups
            .working
            .values()
            .chain(groups.idle.values())
            .flatten();
        let times = all_rows.filter_map(|&row| times?.int(row));
        let span = span_secs(table, times.clone().min().zip(times.max()));
        let service = |(name, rows): (&Name, &Vec<usize>)| {
            Service::new(
                name.clone(),
                Sums::of(table, weights, latency, rows).totals(latency),
                span,
            )
        };
        let [services, long_polls] =
            [&groups.working, &groups.idle].map(|list| list.iter().map(service).collect());
        let endpoint = |((name, endpoint), rows): (&(Name, String), _)| Endpoint {
            endpoint: endpoint.clone(),
            own: service((name, rows)),
        };
        let mut map = Self {
            services,
            endpoints: groups.endpoints.iter().map(endpoint).collect(),
            calls: groups.calls.clone(),
            long_polls,
        };
        // A refusal takes no time.
        let mut by_failures: Vec<f64> = map
            .services
            .iter()
            .map(|service| service.totals.failed)
            .collect();
        by_failures.sort_by(|one, other| other.total_cmp(one));
        let many_failures = by_failures
            .get(MOST_SERVICES / 10)
            .copied()
            .unwrap_or_default();
        map.sort();
        let ranked = std::mem::take(&mut map.services).into_iter().enumerate();
        let kept = ranked.filter(|(rank, service)| {
            *rank < MOST_SERVICES || service.totals.failed > many_failures
        });
        map.services.extend(kept.map(|(_, service)| service));
        let lesser = map
            .endpoints
            .split_off(MOST_ENDPOINTS.min(map.endpoints.len()));
        map.endpoints.extend(
            lesser
                .into_iter()
                .filter(Endpoint::is_failing)
                .take(MOST_ENDPOINTS),
        );
        map.long_polls.truncate(MOST_SERVICES);
        map.calls.truncate(MOST_CALLS);
        map
    }
}

fn span_secs(columns: &DataFrame, span: Option<(i64, i64)>) -> Option<f64> {
    let (first, last) = span?;
    let extra_secs = if digests::are_in(columns) {
        DIGEST_SECS
    } else {
        0.0
    };
    Some(last.saturating_sub(first) as f64 / 1e6 + extra_secs).filter(|&seconds| seconds > 0.0)
}
