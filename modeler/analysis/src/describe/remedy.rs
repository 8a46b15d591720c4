//! One piece of advice for a cause: what the rows show of it, and what to change.

use std::hash::Hash;

use foldhash::HashMap;
use narrows_data::{
    DataFrame, digests,
    format::{count, number, percent, quantity},
    rows::{Budgets, CauseTimes, Sorts},
    table::Cells,
};
use narrows_mixture::{distance::Empirical, thin};
use narrows_telemetry::{
    budget::Constraint,
    cause::{Cause, Wording, word},
    record::Role,
    schema,
};
use serde::{Deserialize, Serialize};

const JUDGED_ROWS: usize = 20_000;

/// Evidence is believed if it stands for this share of the cause's time.
const BELIEVED: f64 = 0.5;

/// A buffer is sized for 1 Gbit/s, in bytes a microsecond.
const FULL_SPEED: f64 = 125.0;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Remedy {
    /// What most of the cause's time shows: `cause_end`, `cause_subject` and the median `cause_value`.
    pub end: Option<String>,
    pub subject: Option<String>,
    pub value: Option<f64>,
    /// The share of the RPCs that show it, and their median wait for it. Digests show only the mean wait of all.
    pub rpc_share: Option<f64>,
    pub wait_us: f64,
    /// In words, less the figures above.
    pub finding: String,
    pub fix: String,
}

impl Remedy {
    /// `whose` ends the first sentence, as in "on 97% of these RPCs". One RPC needs none.
    pub fn evidence(&self, whose: Option<&str>) -> String {
        let often = whose.map(|whose| match self.rpc_share {
            Some(share) => format!(" on {} of {whose}", percent(share)),
            None => format!(" on average over {whose}"),
        });
        format!(
            "{}: {}{}.",
            self.finding,
            quantity("_us", self.wait_us),
            often.unwrap_or_default()
        )
    }

    pub fn advice(&self, whose: Option<&str>) -> String {
        format!("{} {}", self.evidence(whose), self.fix)
    }

    pub(crate) fn of(table: &DataFrame, weights: &[f64], rows: &[usize], cause: Cause) -> Self {
        let times = CauseTimes::of(table);
        let mut led: Vec<usize> = rows
            .iter()
            .copied()
            .filter(|&row| times.leading(row) == cause)
            .collect();
        if led.is_empty() {
            led = rows
                .iter()
                .copied()
                .filter(|&row| times.part(row, cause) > 0.0)
                .collect();
        }
        Self::shown_by(&led, table, weights, rows, cause)
    }

    /// `led` are those of `rows` that show the cause.
    pub(crate) fn shown_by(
        led: &[usize],
        table: &DataFrame,
        weights: &[f64],
        rows: &[usize],
        cause: Cause,
    ) -> Self {
        let times = CauseTimes::of(table);
        let weight = |rows: &[usize]| rows.iter().map(|&row| weights[row]).sum::<f64>();
        let rows_led = Led {
            table,
            weights,
            times,
            cause,
            rows: &thin(led, JUDGED_ROWS),
        };
        let [end, subject, value] = schema::EVIDENCE.map(|name| Cells::of(table, name));
        let (end, subject) = match cause {
            Cause::Unknown => rows_led.where_evidence_ends(),
            _ => (
                rows_led.usual(|row| end.text(row)),
                // A row that has evidence and no subject speaks against every subject.
                rows_led
                    .usual(|row| end.text(row).map(|_| subject.text(row)))
                    .flatten(),
            ),
        };
        let (are_digests, all_weight) =
            (digests::are_in(table), weight(rows).max(f64::MIN_POSITIVE));
        let mut remedy = Self {
            end: end.map(str::to_owned),
            subject: subject.map(str::to_owned),
            value: rows_led.median(|row| value.number(row)),
            rpc_share: (!are_digests).then(|| weight(led) / all_weight),
            wait_us: match are_digests {
                true => {
                    rows.iter()
                        .map(|&row| weights[row] * times.part(row, cause))
                        .sum::<f64>()
                        / all_weight
                }
                false => rows_led
                    .median(|row| Some(times.part(row, cause)))
                    .unwrap_or_default(),
            },
            ..Self::default()
        };
        let fill = |wording: &Wording| {
            let fill = |text: &str| fill(text, |name| remedy.blank(name, &rows_led));
            wording
                .subject
                .is_none_or(|own| Some(own) == subject)
                .then_some(())?;
            fill(wording.finding).zip(fill(wording.fix))
        };
        (remedy.finding, remedy.fix) = cause
            .spec()
            .wordings
            .iter()
            .find_map(fill)
            .unwrap_or_default();
        remedy
    }

    /// What a name in braces stands for.
    fn blank(&self, name: &str, rows: &Led<'_>) -> Option<String> {
        let median = |column: &str| {
            let cells = Cells::of(rows.table, column);
            rows.median(|row| cells.number(row))
        };
        let message = || Some(median("request_bytes")?.max(median("response_bytes")?));
        let end = self.end.as_deref();
        Some(match name {
            "end" => end.unwrap_or(rows.cause.spec().end).to_owned(),
            "other" => {
                let roles = [Role::Server, Role::Client];
                let own = roles.into_iter().find(|role| end == Some(role.name()));
                own.map_or("peer", |role| role.other().name()).to_owned()
            }
            "subject" => self.subject.clone()?,
            "count" => count(self.value?),
            "cores" => format!("{} cores", number(self.value? / 1e3)),
            "bytes" => quantity("_bytes", self.value?),
            "rate" => quantity("_bps", self.value?),
            "rtt" => quantity("_us", median("min_rtt_us")?),
            "throughput" => quantity("_bps", median("throughput_bps")?),
            // The kernel keeps about half of a buffer for its own bookkeeping.
            "needed" => {
                let in_flight = message()?.min(FULL_SPEED * median("min_rtt_us")?);
                quantity("_bytes", 2.0 * in_flight.max(self.value?))
            }
            _ => return None,
        })
    }
}

/// Fails if any name in braces has no value. A value is never searched for braces.
fn fill(text: &str, value: impl Fn(&str) -> Option<String>) -> Option<String> {
    let part = |(index, part): (usize, &str)| match index % 2 {
        0 => Some(part.to_owned()),
        _ => value(part),
    };
    text.split(['{', '}']).enumerate().map(part).collect()
}

/// The rows that a cause leads.
struct Led<'a> {
    table: &'a DataFrame,
    weights: &'a [f64],
    times: CauseTimes<'a>,
    cause: Cause,
    rows: &'a [usize],
}

impl Led<'_> {
    fn median(&self, value: impl Fn(usize) -> Option<f64>) -> Option<f64> {
        let values = self
            .rows
            .iter()
            .filter_map(|&row| Some((value(row)?, self.weights[row])));
        Some(Empirical::new(values)?.quantile(0.5))
    }

    /// The value that most of the time has, of the rows that have any.
    fn usual<T: Eq + Hash>(&self, value: impl Fn(usize) -> Option<T>) -> Option<T> {
        let mut sums = HashMap::<T, f64>::default();
        for (value, row) in self.rows.iter().filter_map(|&row| Some((value(row)?, row))) {
            *sums.entry(value).or_default() += self.weights[row] * self.times.part(row, self.cause);
        }
        let all: f64 = sums.values().sum();
        sums.into_iter()
            .find(|(_, sum)| *sum > BELIEVED * all)
            .map(|(value, _)| value)
    }

    /// The end to record next, and why.
    fn where_evidence_ends(&self) -> (Option<&'static str>, Option<&'static str>) {
        let (sorts, budgets) = (Sorts::of(self.table), Budgets::of(self.table));
        let [role, response, stream, pid] = ["role", "response_bytes", schema::STREAM, "pid"]
            .map(|name| Cells::of(self.table, name));
        let gap = |row: usize| {
            let mut parts = budgets.with_setup(row);
            let has_cause =
                |constraint: &Constraint| constraint.spec().plain_cause != Cause::Unknown;
            Constraint::ALL
                .into_iter()
                .filter(has_cause)
                .for_each(|constraint| parts[constraint as usize] = 0.0);
            // The agent follows no thread for calls that overlap.
            let is_agents_call = stream.int(row).and(pid.int(row)).is_some();
            let saw_thread = self.times.part(row, Cause::Cpu) > 0.0 || is_agents_call;
            let (end, word) = match Constraint::leading(&parts) {
                Constraint::Unknown if sorts.is_light(row) => {
                    (Role::Server, Some(word::ONLY_TIMED))
                }
                Constraint::CongestionControl => (Role::Server, Some(word::TRANSPORT)),
                _ if sorts.is_client(row) => (Role::Server, Some(word::OTHER_END)),
                Constraint::Application | Constraint::LocalHost if response.int(row) == Some(0) => {
                    (Role::Server, Some(word::UNANSWERED))
                }
                Constraint::Application | Constraint::LocalHost => {
                    (Role::Server, saw_thread.then_some(word::OFF_CPU))
                }
                _ if role.text(row) == Some(Role::Server.name()) => {
                    (Role::Client, Some(word::OTHER_END))
                }
                _ => (Role::Server, Some(word::TRANSPORT)),
            };
            Some((Some(end.name()), word))
        };
        self.usual(gap).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_cause_has_advice_that_needs_no_evidence() {
        for cause in Cause::ALL {
            let remedy = Remedy::of(&DataFrame::default(), &[], &[], cause);
            assert!(
                !remedy.finding.is_empty() && remedy.fix.ends_with('.'),
                "{cause}"
            );
        }
    }

    #[test]
    fn braces_in_a_process_s_name_stay_text() {
        let filled = fill("{subject} has it", |_| Some("{end}".to_owned()));
        assert_eq!(filled.as_deref(), Some("{end} has it"));
    }
}
