//! Predicts each service's latency after a change, from its RPCs' time budgets and their links (thesis, 6.5).

mod callers;
mod change;
mod fate;
mod relief;
mod replay;
mod rpc;
mod workers;

use std::collections::BTreeMap;

use narrows_data::{
    DataFrame, columns, digests,
    filter::{Condition, Filter},
    format::percent,
    rows::{self, Budgets},
    table::Cells,
    time::TimeRange,
};
use narrows_mixture::distance::Empirical;
use narrows_telemetry::{budget::Constraint, schema, support::Support};
use serde::Serialize;

pub use self::relief::Change;
use self::{fate::Fate, rpc::Rpc};
use crate::{
    error::{Error, Result},
    totals,
};

/// What tells services apart, unless the caller says.
const SERVICE_COLUMNS: [&str; 5] = [
    schema::SERVICE,
    schema::SERVER_PORT,
    "process",
    "local_port",
    "remote_port",
];

/// A percentile takes this many rows.
const FEWEST_FOR_P50: usize = 10;
const FEWEST_FOR_P99: usize = 100;

/// With more of its time than this out of sight, a service gets a range and no estimate.
const MOST_UNSEEN: f64 = 0.25;

#[derive(Debug, Serialize)]
pub struct Forecast {
    pub change: Change,
    /// The one with the most time comes first.
    pub services: Vec<Service>,
}

#[derive(Debug, Serialize)]
pub struct Service {
    pub service: BTreeMap<String, String>,
    pub rpcs: f64,
    pub p50_us: Option<Prediction>,
    pub p99_us: Option<Prediction>,
    /// What would hold the most of its time afterwards.
    pub then_waits_for: Option<&'static str>,
    /// Why there is no estimate, or no prediction at all.
    pub cannot_tell: Option<String>,
    #[serde(skip)]
    time: f64,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Prediction {
    pub now: f64,
    pub low: f64,
    pub estimate: Option<f64>,
    pub high: f64,
}

/// The change touches the rows that meet `only`. Services are the distinct values of the columns
/// `by`, or else of the service, its port and the process.
pub fn forecast(
    table: &DataFrame,
    change: Change,
    only: &[Condition],
    by: &[String],
) -> Result<Forecast> {
    let filter = Filter::new(only, TimeRange::default());
    filter.check(table)?;
    let changed = &filter.rows(table);
    if changed.is_empty() && filter.has_conditions() {
        return Err(Error::NothingChanged);
    }
    let by: Vec<String> = match by {
        [] => SERVICE_COLUMNS.map(str::to_owned).to_vec(),
        _ => by
            .iter()
            .map(|name| columns::resolve(table, name))
            .collect::<Result<_, _>>()?,
    };
    if !Budgets::of(table).is_present() {
        return Err(narrows_data::Error::NoBudget.into());
    }
    if digests::are_in(table) {
        return Err(Error::Digests("a prediction"));
    }
    let rpcs = rpc::read(table, &rows::weights(table)?, &change);
    let mut fates: Vec<Fate<'_>> = rpcs.iter().map(Fate::unchanged).collect();
    let touched: Vec<&Rpc> = changed.iter().map(|&row| &rpcs[row]).collect();
    let guesses = match &change {
        Change::LinkSpeed(factor) => change::faster_link(&touched, *factor)
            .into_iter()
            .map(|guess| (guess, false))
            .collect(),
        Change::Lift(_) | Change::LiftCauses(_) => change::lift(&touched),
    };
    for (&row, (guess, is_open_ended)) in changed.iter().zip(guesses) {
        fates[row] = Fate {
            guess,
            is_open_ended,
            is_changed: true,
            unseen_us: rpcs[row].relief.unseen,
            exposure: rpcs[row].exposure.after(&change),
            ..fates[row]
        };
    }
    callers::pass_on(table, &change, &mut fates);

    let columns: Vec<_> = by
        .iter()
        .filter_map(|name| Some((name, Cells::of(table, name).present()?.to_texts())))
        .collect();
    let mut groups = BTreeMap::<Vec<Option<&str>>, Vec<Fate<'_>>>::new();
    for (row, fate) in fates
        .into_iter()
        .enumerate()
        .filter(|(_, fate)| fate.rpc.is_timed && fate.rpc.weight > 0.0)
    {
        // A client's own port is chosen at random.
        let is_noise = |name: &str| {
            name == if fate.rpc.is_client {
                "local_port"
            } else {
                "remote_port"
            }
        };
        let key = columns
            .iter()
            .map(|(name, texts)| texts.get(row).filter(|_| !is_noise(name)));
        groups.entry(key.collect()).or_default().push(fate);
    }
    if groups.is_empty() {
        return Err(Error::NoAnswers);
    }
    let describe = |(key, fates): (Vec<Option<&str>>, Vec<Fate<'_>>)| {
        let named = columns
            .iter()
            .zip(key)
            .filter_map(|((name, _), value)| Some(((*name).clone(), value?.to_owned())));
        service(named.collect(), &fates)
    };
    let mut services: Vec<Service> = groups.into_iter().map(describe).collect();
    services.sort_by(|one, other| other.time.total_cmp(&one.time));
    Ok(Forecast { change, services })
}

fn service(service: BTreeMap<String, String>, fates: &[Fate<'_>]) -> Service {
    let sum = |of: &dyn Fn(&Fate<'_>) -> f64| {
        fates
            .iter()
            .map(|fate| fate.rpc.weight * of(fate))
            .sum::<f64>()
    };
    let time = sum(&|fate| fate.rpc.duration()).max(1.0);
    let unseen_share = sum(&|fate| fate.unseen()) / time;
    let open_ended_share = sum(&|fate| {
        if fate.is_open_ended {
            fate.rpc.duration()
        } else {
            0.0
        }
    }) / time;
    let mut support = Support::default();
    fates
        .iter()
        .for_each(|fate| support.add(1.0, fate.rpc.weight));
    let cannot_tell = if fates.len() < FEWEST_FOR_P50 {
        Some(format!("only {} of its RPCs were recorded", fates.len()))
    } else if support.is_thin() {
        Some(totals::stand_for(support.rows, sum(&|_| 1.0)))
    } else if unseen_share > MOST_UNSEEN {
        Some(format!(
            "{} of its time is out of sight: record every end, with this release's agent",
            percent(unseen_share)
        ))
    } else if open_ended_share > MOST_UNSEEN {
        Some(
            "no RPC on these paths ran free of that wait, so nothing shows what lies behind it"
                .to_owned(),
        )
    } else {
        None
    };

    let light_share = sum(&|fate| f64::from(fate.rpc.is_light)) / sum(&|_| 1.0);
    let predict = |share: f64, fewest: usize| {
        let quantile = |of: &dyn Fn(&Fate<'_>) -> f64| {
            Some(
                Empirical::new(fates.iter().map(|fate| (of(fate), fate.rpc.weight)))?
                    .quantile(share),
            )
        };
        // Whole scenarios are compared, rather than each RPC's best and worst.
        let [at_best, low, middle, high] =
            [0, 1, 2, 3].map(|scenario| quantile(&|fate| fate.latencies()[scenario]));
        let (at_best, scenarios) = (at_best?, [low?, middle?, high?]);
        // The light rows that are left are like no detailed one. So many could be all that lies past the percentile.
        let is_in_sight = light_share <= 1.0 - share;
        (fates.len() >= fewest && is_in_sight).then_some(Prediction {
            now: quantile(&|fate| fate.rpc.latency())?,
            low: scenarios.into_iter().fold(at_best, f64::min),
            estimate: cannot_tell.is_none().then_some(scenarios[1]),
            high: scenarios.into_iter().fold(0.0, f64::max),
        })
    };
    let afterwards =
        Constraint::ALL.map(|constraint| sum(&|fate| fate.part_afterwards(constraint)));
    Service {
        rpcs: sum(&|_| 1.0),
        p50_us: predict(0.5, FEWEST_FOR_P50),
        p99_us: predict(0.99, FEWEST_FOR_P99),
        then_waits_for: cannot_tell
            .is_none()
            .then(|| Constraint::leading(&afterwards).name()),
        cannot_tell,
        service,
        time,
    }
}
