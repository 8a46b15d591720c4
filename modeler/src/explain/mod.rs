//! One RPC's story: what it was, where its time went, and what its packets did.

pub mod choose;
pub mod packets;

use narrows_telemetry::{
    budget::{Constraint, Phase},
    table::{Table, Value},
};
use serde::Serialize;

use self::packets::Transfer;
use crate::{
    describe,
    present::quantity,
    rows::{self, Budgets, Cells, Sorts},
};

#[derive(Serialize)]
pub struct Story {
    /// What `--id` takes. A table without connections has none.
    pub id: Option<String>,
    pub chosen_as: String,
    pub blob: Option<u32>,
    pub duration_us: f64,
    /// With the connect and the set-up.
    pub latency_us: f64,
    pub constraint: &'static str,
    pub meaning: String,
    pub evidence: Vec<String>,
    pub advice: String,
    pub waterfall: Vec<Step>,
    /// Every column that has a value.
    pub record: serde_json::Map<String, serde_json::Value>,
    /// From a capture or a trace.
    pub transfer: Option<Transfer>,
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

/// `HOST/CONNECTION/TURN`.
pub fn id(table: &Table, row: usize) -> Option<String> {
    let [host, connection, turn] =
        ["host", "connection", "turn"].map(|name| Cells::of(table, name));
    Some(format!(
        "{}/{}/{}",
        host.text(row)?,
        connection.int(row)?,
        turn.int(row)?
    ))
}

impl Story {
    /// Of a table's only row.
    pub fn of(
        rpc: &Table,
        chosen_as: String,
        blob: Option<u32>,
        transfer: Option<Transfer>,
    ) -> Self {
        let (sorts, budgets) = (Sorts::of(rpc), Budgets::of(rpc));
        let constraint = Constraint::leading(&budgets.telling(0));
        let is_client = sorts.is_client(0);
        let witness = |&(column, label): &(&str, &str)| {
            let value = Cells::of(rpc, column)
                .number(0)
                .filter(|&value| value > 0.0)?;
            Some(format!("{label} {}", quantity(column, value)))
        };
        let latency = Some(rows::latency_column(rpc));
        let totals = describe::Tally::of(rpc, &[1.0], latency, &[0]).totals(latency);
        let cell = |(name, column): (&str, &narrows_telemetry::table::Column)| {
            let value = match column.get(0) {
                Value::Null => return None,
                Value::Int(value) => value.into(),
                Value::Float(value) => value.into(),
                other => other.to_string().into(),
            };
            Some((name.to_owned(), value))
        };
        Self {
            id: id(rpc, 0),
            chosen_as,
            blob,
            duration_us: budgets.parts(0).iter().sum(),
            latency_us: budgets.with_setup(0).iter().sum(),
            constraint: constraint.name(),
            meaning: describe::meaning_of(constraint, is_client, true, &totals),
            evidence: describe::witnesses(constraint)
                .iter()
                .filter_map(witness)
                .chain(describe::setup_evidence(&totals))
                .collect(),
            advice: describe::what_would_help(constraint, is_client, &totals)
                .replace("these RPCs are", "this RPC was")
                .replace("These RPCs", "This RPC")
                .replace("answered them", "answered it"),
            waterfall: waterfall(rpc),
            record: rpc.columns().filter_map(cell).collect(),
            transfer,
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

    pub fn headline(&self) -> String {
        let steps = self
            .waterfall
            .iter()
            .filter(|step| step.constraint == self.constraint);
        let share = steps.map(|step| step.length_us).sum::<f64>() / self.latency_us.max(1.0);
        format!(
            "It took {}, and spent {} of that {}",
            quantity(rows::LATENCY, self.latency_us),
            crate::present::percent(share),
            self.meaning
        )
    }

    /// Labelled lines that say who, when and what.
    pub fn details(&self) -> Vec<(&'static str, String)> {
        let end = |address: &str, port: &str, names: [&str; 2]| {
            let address = self.field(address).map(|address| {
                match (self.field(port), address.contains(':')) {
                    (Some(port), true) => format!("[{address}]:{port}"),
                    (Some(port), false) => format!("{address}:{port}"),
                    (None, _) => address,
                }
            });
            let [process, host] = names.map(|name| self.field(name));
            let words = [address, process, host.map(|host| format!("on {host}"))];
            words.into_iter().flatten().collect::<Vec<_>>().join(" ")
        };
        let mut ends = [
            end("remote_addr", "remote_port", ["peer_process", "peer_host"]),
            end("local_addr", "local_port", ["process", "host"]),
        ];
        if self.field("role").as_deref() == Some("client") {
            ends.reverse();
        }
        let [client, server] = ends;
        let size = |(column, label): (&str, &str)| {
            Some(format!(
                "{label} {}",
                quantity(column, self.record.get(column)?.as_f64()?)
            ))
        };
        let sizes = [("request_bytes", "request"), ("response_bytes", "response")].map(size);
        let sorts = [
            self.field("kind").filter(|kind| kind != "rpc"),
            self.field("outcome"),
            self.field("flags"),
        ];
        let what: Vec<String> = sizes.into_iter().chain(sorts).flatten().collect();
        let lines = [
            ("Began", self.field("start").unwrap_or_default()),
            ("Client", client),
            ("Server", server),
            ("What", what.join(", ")),
            (
                "Blob",
                self.blob.map(|id| id.to_string()).unwrap_or_default(),
            ),
            ("Evidence", self.evidence.join(", ")),
            ("To help", self.advice.clone()),
        ];
        lines
            .into_iter()
            .filter(|(_, text)| !text.is_empty())
            .collect()
    }
}

fn waterfall(rpc: &Table) -> Vec<Step> {
    let mut phases = vec![(Some("setup"), Constraint::ALL.map(Constraint::setup_column))];
    match rpc.column(&Constraint::Application.phase_column(Phase::Request)) {
        Some(_) => phases.extend(Phase::ALL.map(|phase| {
            (
                Some(phase.name()),
                Constraint::ALL.map(|constraint| constraint.phase_column(phase)),
            )
        })),
        None => phases.push((None, Constraint::ALL.map(Constraint::column))),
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
