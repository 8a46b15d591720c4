//! What an experiment expects, and how that is measured on its runs.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    clustering::{self, Method},
    outcome::Outcome,
    rows::{Selection, narrows, percentile},
};
use crate::programs;

/// A selection's key that picks a run. Without it the first run is meant.
const RUN: &str = "run";

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Finding {
    /// What the thesis found, or what else is expected.
    pub claim: String,
    pub measure: Measure,
    /// The values of the measure that agree with the claim.
    pub agrees: [f64; 2],
    /// The experiment fails if this one differs.
    #[serde(default)]
    pub required: bool,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub enum Measure {
    /// A column's mean, or its percentile, in some rows over that in others.
    Ratio {
        column: String,
        percentile: Option<f64>,
        of: Selection,
        over: Selection,
    },
    /// The share of some rows that also match `of`.
    Share {
        of: Selection,
        #[serde(default)]
        among: Selection,
    },
    /// F1 of the clusters that are mostly touched RPCs.
    OwnCluster { run: Option<String>, method: Method },
    /// 1 if the first value that the model says stands out is one of these, and otherwise 0.
    NamedFirst {
        run: Option<String>,
        values: Vec<String>,
    },
    /// What `narrows whatif` predicts from one run, over what another measures.
    Whatif {
        from: String,
        options: Vec<String>,
        port: u16,
        percentile: u8,
        against: String,
    },
    /// 1 if the blob that is furthest from all others in `narrows fleet` is this run's, and otherwise 0.
    Apart { run: String },
    /// Among the causes of `target` that `narrows causal` finds on a host, the rank of the first whose name holds `metric`.
    CauseRank {
        run: Option<String>,
        host: String,
        target: String,
        metric: String,
    },
}

#[derive(Clone, Debug, Serialize)]
pub struct Judged {
    pub claim: String,
    pub found: String,
    pub value: f64,
    pub agrees: bool,
    pub required: bool,
}

/// The outcomes of an experiment's runs, in order.
pub struct Runs<'a>(pub &'a [(String, Outcome)]);

impl Finding {
    /// Gives the key at fault, and why.
    pub fn check(&self, runs: usize) -> Result<(), (&'static str, &'static str)> {
        match self.measure {
            _ if self.agrees[0] > self.agrees[1] => Err(("agrees", "the lower end comes first")),
            Measure::Ratio {
                percentile: Some(percent),
                ..
            } if !(0.0..=100.0).contains(&percent) => {
                Err(("measure", "a percentile is from 0 to 100"))
            }
            Measure::Whatif { percentile, .. } if ![50, 99].contains(&percentile) => {
                Err(("measure", "whatif predicts the percentiles 50 and 99"))
            }
            Measure::Apart { .. } if runs < 3 => Err(("measure", "a fleet takes three runs")),
            _ => Ok(()),
        }
    }

    /// What cannot be measured differs, and says why.
    pub fn judge(&self, runs: &Runs<'_>, fleet: Option<&Value>) -> Judged {
        let taken = self.measure.take(runs, fleet);
        let (value, found) =
            taken.unwrap_or_else(|error| (f64::NAN, format!("cannot be measured: {error:#}")));
        Judged {
            claim: self.claim.clone(),
            found,
            value,
            agrees: (self.agrees[0]..=self.agrees[1]).contains(&value),
            required: self.required,
        }
    }
}

impl Measure {
    /// The runs that it names.
    pub fn runs(&self) -> Vec<&str> {
        match self {
            Self::Ratio {
                of, over: other, ..
            }
            | Self::Share { of, among: other } => [of, other]
                .into_iter()
                .filter_map(|rows| rows.get(RUN)?.as_str())
                .collect(),
            Self::OwnCluster { run, .. }
            | Self::NamedFirst { run, .. }
            | Self::CauseRank { run, .. } => run.as_deref().into_iter().collect(),
            Self::Whatif { from, against, .. } => vec![from, against],
            Self::Apart { run } => vec![run],
        }
    }

    /// The value, and a sentence that gives it.
    fn take(&self, runs: &Runs<'_>, fleet: Option<&Value>) -> Result<(f64, String)> {
        Ok(match self {
            Self::Ratio {
                column,
                percentile,
                of,
                over,
            } => {
                let (top, bottom) = (
                    runs.statistic(of, column, *percentile)?,
                    runs.statistic(over, column, *percentile)?,
                );
                let name = percentile.map_or("mean".to_owned(), |percent| format!("p{percent}"));
                let sides = format!(
                    "{top:.0} for {} against {bottom:.0} for {}",
                    spell(of),
                    spell(over)
                );
                (
                    top / bottom,
                    format!("{name} {column} is {sides}: {:.2} times", top / bottom),
                )
            }
            Self::Share { of, among } => {
                let run = of.iter().filter(|(key, _)| *key == RUN);
                let among: &Selection = &among
                    .iter()
                    .chain(run)
                    .map(|(key, value)| (key.clone(), value.clone()))
                    .collect();
                let both = among
                    .iter()
                    .chain(of)
                    .map(|(key, value)| (key.clone(), value.clone()))
                    .collect();
                let (part, whole) = (runs.select(&both)?.1.len(), runs.select(among)?.1.len());
                let share = part as f64 / whole as f64;
                (
                    share,
                    format!(
                        "{:.1}% of {whole} RPCs ({}) have {}",
                        100.0 * share,
                        spell(among),
                        spell(of)
                    ),
                )
            }
            Self::OwnCluster { run, method } => {
                let score = clustering::score(runs.named(run.as_deref())?, *method)?;
                let purity = format!(
                    "{:.0}% of time is in a cluster of its own constraint",
                    100.0 * score.purity
                );
                (
                    score.f1,
                    format!(
                        "of {} clusters, those that are mostly touched RPCs match them with F1 {:.2}; {purity}",
                        score.clusters, score.f1
                    ),
                )
            }
            Self::NamedFirst { run, values } => {
                let first = &runs.named(run.as_deref())?.model["odd_ones"][0];
                let is_named = values.iter().any(|value| first["value"] == **value);
                (
                    f64::from(u8::from(is_named)),
                    first["finding"]
                        .as_str()
                        .unwrap_or("nothing stands out")
                        .to_owned(),
                )
            }
            Self::Whatif {
                from,
                options,
                port,
                percentile,
                against,
            } => {
                let [low, predicted, high] =
                    predict(runs.named(Some(from))?, options, *port, *percentile)?;
                let after = [
                    (RUN.to_owned(), against.as_str().into()),
                    ("local_port".to_owned(), i64::from(*port).into()),
                ];
                let measured =
                    runs.statistic(&after.into(), "duration_us", Some(f64::from(*percentile)))?;
                let range = format!("predicted {predicted:.0} µs (from {low:.0} to {high:.0})");
                (
                    predicted / measured,
                    format!(
                        "p{percentile} of port {port}: {range}, and measured {measured:.0}: {:.2} times",
                        predicted / measured
                    ),
                )
            }
            Self::CauseRank {
                run,
                host,
                target,
                metric,
            } => {
                let causes = causes(runs.named(run.as_deref())?, host, target)?;
                let place = causes.iter().position(|cause| cause.contains(metric));
                let first = causes[..causes.len().min(3)].join(", ");
                (
                    place.map_or(f64::INFINITY, |place| (place + 1) as f64),
                    format!("the likeliest causes of {target} are [{first}]"),
                )
            }
            Self::Apart { run } => {
                let leaf = loneliest(&fleet.context("it takes three runs")?["tree"], 0.0).1;
                let model = leaf["model"].as_str().unwrap_or_default();
                let found = format!(
                    "blob {} of {model}, named {}, stands furthest apart",
                    leaf["blob"],
                    leaf["constraint"].as_str().unwrap_or_default()
                );
                (
                    f64::from(u8::from(model.split('/').next() == Some(run))),
                    found,
                )
            }
        })
    }
}

impl Runs<'_> {
    fn named(&self, name: Option<&str>) -> Result<&Outcome> {
        let run = self
            .0
            .iter()
            .find(|(own, _)| name.is_none_or(|name| name == own));
        Ok(&run.context("there is no such run")?.1)
    }

    fn select(&self, selection: &Selection) -> Result<(&Outcome, Vec<usize>)> {
        let mut selection = selection.clone();
        let outcome = self.named(
            selection
                .remove(RUN)
                .as_ref()
                .and_then(|name| name.as_str()),
        )?;
        Ok((outcome, outcome.rows.select(&selection)?))
    }

    fn statistic(&self, selection: &Selection, column: &str, percent: Option<f64>) -> Result<f64> {
        let (outcome, rows) = self.select(selection)?;
        ensure!(
            outcome.rows.has(column),
            "the records have no column `{column}`"
        );
        let values: Vec<f64> = rows
            .into_iter()
            .filter_map(|row| outcome.rows.number(row, column))
            .collect();
        Ok(match percent {
            Some(percent) => percentile(values, percent),
            None => values.iter().sum::<f64>() / values.len() as f64,
        })
    }
}

fn spell(selection: &Selection) -> String {
    let spell = |(key, value): (&String, &toml::Value)| {
        format!("{key}={}", value.to_string().trim_matches('"'))
    };
    let words: Vec<String> = selection.iter().map(spell).collect();
    if words.is_empty() {
        "all".to_owned()
    } else {
        words.join(" ")
    }
}

/// The low end of the range, the estimate, and the high end.
fn predict(outcome: &Outcome, options: &[String], port: u16, percentile: u8) -> Result<[f64; 3]> {
    let mut whatif = narrows()?;
    whatif
        .arg("whatif")
        .arg(outcome.folder.join("records"))
        .args(options);
    let answer: Value = serde_json::from_str(&programs::complaining(whatif.args([
        "--by",
        "local_port",
        "--json",
    ]))?)?;
    let mut services = answer["services"].as_array().into_iter().flatten();
    let service = services
        .find(|service| service["service"]["local_port"].as_str() == Some(&port.to_string()));
    let prediction = &service.with_context(|| format!("no service has the port {port}"))?
        [format!("p{percentile}_us")];
    Ok(["low", "estimate", "high"].map(|name| prediction[name].as_f64().unwrap_or(f64::NAN)))
}

/// The likeliest first, each with its sign. The map is left in the run's folder.
fn causes(outcome: &Outcome, host: &str, target: &str) -> Result<Vec<String>> {
    let metrics = format!("metrics/{host}.csv");
    ensure!(
        outcome.folder.join(&metrics).exists(),
        "it takes `host_metrics = true`, and a host named {host}"
    );
    let mut causal = narrows()?;
    causal
        .current_dir(&outcome.folder)
        .args(["causal", &metrics, "--rpcs", "records", "--json"]);
    causal.args([
        format!("--out=causal/{host}-{target}"),
        format!("--where=host={host}"),
        format!("--target={target}"),
    ]);
    let answer: Value = serde_json::from_str(&programs::complaining(&mut causal)?)?;
    let causes = answer["causes"].as_array().into_iter().flatten();
    Ok(causes
        .filter_map(|cause| {
            Some(format!(
                "{} ({})",
                cause["metric"].as_str()?,
                if cause["sign"] == 1 {
                    "raises"
                } else {
                    "lowers"
                }
            ))
        })
        .collect())
}

/// The leaf that joins the tree at the greatest distance, with that distance.
fn loneliest(node: &Value, joins_at: f64) -> (f64, &Value) {
    let distance = node["distance"].as_f64().unwrap_or_default();
    let children = node["children"].as_array().into_iter().flatten();
    let leaves = children.map(|child| loneliest(child, distance));
    leaves
        .max_by(|one, other| one.0.total_cmp(&other.0))
        .unwrap_or((joins_at, node))
}
