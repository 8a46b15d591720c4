//! What one RPC was, and where its time went.

use narrows_data::{
    DataFrame,
    format::quantity,
    rows::{self, Budgets, CauseTimes, Sorts},
    table::{self, Cells, Value},
};
use narrows_telemetry::{
    budget::{Constraint, Phase},
    cause::Cause,
    schema,
};
use serde::Serialize;

use super::{packets::Transfer, tree::Branch};
use crate::{
    describe::{self, Remedy},
    services::Name,
    totals::Sums,
};

#[derive(Serialize)]
pub struct Story {
    /// What `--id` takes. A table without connections has none.
    pub id: Option<String>,
    #[serde(flatten)]
    pub name: Name,
    pub chosen_as: String,
    pub blob: Option<u32>,
    pub duration_us: f64,
    /// With the connect and the set-up.
    pub latency_us: f64,
    pub constraint: &'static str,
    pub cause: &'static str,
    /// Microseconds by cause, largest first.
    pub causes: Vec<(&'static str, f64)>,
    pub meaning: String,
    pub evidence: Vec<String>,
    pub advice: String,
    pub waterfall: Vec<Step>,
    /// The request that it was made for, and every call for that. Empty if it has no links.
    pub tree: Vec<Branch>,
    /// Every column that has a value.
    pub record: serde_json::Map<String, serde_json::Value>,
    /// From a capture or a trace.
    pub transfer: Option<Transfer>,
    /// What was wrong with the traces.
    #[serde(skip)]
    pub warnings: Vec<String>,
}

/// One constraint's part of one phase. Phases are in order of time. A record does
/// not keep the order within a phase, so there the largest part is first.
#[derive(Serialize)]
pub struct Step {
    /// `setup` for the connect and the set-up. `None` in a table that has only the whole budget.
    pub phase: Option<&'static str>,
    pub constraint: &'static str,
    pub start_us: f64,
    pub length_us: f64,
}

impl Story {
    /// Of a table's only row.
    pub(super) fn of(
        rpc: &DataFrame,
        chosen_as: String,
        blob: Option<u32>,
        transfer: Option<Transfer>,
    ) -> Self {
        let (sorts, budgets) = (Sorts::of(rpc), Budgets::of(rpc));
        let constraint = Constraint::leading(&budgets.for_naming(0));
        let is_client = sorts.is_client(0);
        let evidence = |&(column, label): &(&str, &str)| {
            let value = Cells::of(rpc, column)
                .number(0)
                .filter(|&value| value > 0.0)?;
            Some(format!("{label} {}", quantity(column, value)))
        };
        let latency = Some(rows::latency_column(rpc));
        let totals = Sums::of(rpc, &[1.0], latency, &[0]).totals(latency);
        let cell = |(name, column): (&str, Cells<'_>)| {
            let value = match column.get(0) {
                Value::Null => return None,
                Value::Int(value) => value.into(),
                Value::Float(value) => value.into(),
                other => other.to_string().into(),
            };
            Some((name.to_owned(), value))
        };
        let times = CauseTimes::of(rpc);
        let mut causes: Vec<_> = Cause::ALL
            .map(Cause::name)
            .into_iter()
            .zip(times.parts(0))
            .collect();
        causes.retain(|&(_, micros)| micros > 0.0);
        causes.sort_by(|one, other| other.1.total_cmp(&one.1));
        let remedy = Remedy::of(rpc, &[1.0], &[0], times.leading(0));
        Self {
            cause: times.leading(0).name(),
            causes,
            id: Cells::of(rpc, schema::ID).text(0).map(str::to_owned),
            name: Name::of_row(rpc, 0),
            tree: Vec::new(),
            chosen_as,
            blob,
            duration_us: budgets.parts(0).iter().sum(),
            latency_us: budgets.with_setup(0).iter().sum(),
            constraint: constraint.name(),
            meaning: describe::meaning_of(constraint, is_client, true, &totals),
            evidence: constraint
                .spec()
                .evidence
                .iter()
                .filter_map(evidence)
                .chain(describe::setup_evidence(&totals))
                .collect(),
            advice: describe::what_would_help(remedy.advice(None), &totals)
                .replace("these RPCs are", "this RPC was")
                .replace("These RPCs", "This RPC")
                .replace("answered them", "answered it"),
            waterfall: waterfall(rpc),
            record: table::columns(rpc).filter_map(cell).collect(),
            transfer,
            warnings: Vec::new(),
        }
    }

    /// A column as it prints, if it has a value.
    pub fn field(&self, name: &str) -> Option<String> {
        let text = match self.record.get(name)? {
            serde_json::Value::String(text) => text.clone(),
            number => number.to_string(),
        };
        Some(text).filter(|text| !text.is_empty())
    }
}

fn waterfall(rpc: &DataFrame) -> Vec<Step> {
    let mut phases = vec![(Some("setup"), Constraint::ALL.map(Constraint::setup_column))];
    match table::has(rpc, &Constraint::Application.phase_column(Phase::Request)) {
        true => phases.extend(Phase::ALL.map(|phase| {
            (
                Some(phase.name()),
                Constraint::ALL.map(|constraint| constraint.phase_column(phase)),
            )
        })),
        false => phases.push((None, Constraint::ALL.map(Constraint::column))),
    }
    let (mut steps, mut start_us) = (Vec::new(), 0.0);
    for (phase, columns) in phases {
        let part = |(constraint, column): (Constraint, String)| {
            let length = Cells::of(rpc, &column).number(0);
            Some((constraint, length.filter(|&length| length > 0.0)?))
        };
        let mut parts: Vec<(Constraint, f64)> = Constraint::ALL
            .into_iter()
            .zip(columns)
            .filter_map(part)
            .collect();
        parts.sort_by(|one, other| other.1.total_cmp(&one.1));
        for (constraint, length_us) in parts {
            steps.push(Step {
                phase,
                constraint: constraint.name(),
                start_us,
                length_us,
            });
            start_us += length_us;
        }
    }
    steps
}
