//! From a blob to its cases: when it began, and RPCs that `narrows explain --id` can show.

use narrows_analysis::explain;
use narrows_data::{
    format::quantity,
    table::{self, Cells, Value},
};
use narrows_mixture::distance::Empirical;
use narrows_telemetry::schema;

use super::scene::{Part, Scene};

/// `None` unless the rows are single RPCs.
pub fn ids<'a>(scene: &Scene<'a>) -> Option<Cells<'a>> {
    let are_rpcs = scene.data.columns.are_records && !scene.model.from_digests;
    Cells::of(scene.data.table, schema::ID)
        .present()
        .filter(|_| are_rpcs)
}

pub fn notes(
    scene: &Scene<'_>,
    part: &Part<'_>,
) -> impl Iterator<Item = (&'static str, String)> + use<> {
    let notes = [
        ("When", onset(scene, part)),
        ("Examples", examples(scene, part)),
    ];
    notes
        .into_iter()
        .filter_map(|(label, text)| Some((label, text?)))
}

/// A stray early row would date a blob wrongly, so the time of the most of it is given too.
fn onset(scene: &Scene<'_>, part: &Part<'_>) -> Option<String> {
    let times = table::time_column(scene.data.table)?;
    let weighted = |&row: &usize| Some((times.int(row)? as f64, scene.data.weights[row]));
    let own = Empirical::new(part.rows.iter().filter_map(weighted))?;
    let text = |micros: i64| format!("{:.21}", Value::Time(micros).to_string().replace('T', " "));
    let (first, last) = times.span()?;
    let day = text(first).split_inclusive(' ').next()?.to_owned();
    let said_once = if text(last).starts_with(&day) {
        day.as_str()
    } else {
        ""
    };
    let [began, from, until] =
        [0.0, 0.05, 0.95].map(|share| text(own.quantile(share) as i64).replacen(said_once, "", 1));
    Some(format!(
        "Began at {began} UTC. Nine in ten came from {from} to {until}."
    ))
}

fn examples(scene: &Scene<'_>, part: &Part<'_>) -> Option<String> {
    let (table, ids) = (scene.data.table, ids(scene)?);
    let column = scene.data.columns.main_latency()?;
    let latency = Cells::of(table, column);
    let rows = scene.timed(&part.rows);
    let typical = explain::typical(table, &rows).ok()??;
    let slowest = rows.iter().copied().max_by_key(|&row| latency.int(row));
    let example = |(what, row): (&str, usize)| {
        Some(format!(
            "{} ({what}, {})",
            ids.text(row)?,
            quantity(column, latency.number(row)?)
        ))
    };
    let chosen = [("typical", typical)].into_iter().chain(
        slowest
            .filter(|&row| row != typical)
            .map(|row| ("slowest", row)),
    );
    Some(Vec::from_iter(chosen.filter_map(example)).join(", ")).filter(|text| !text.is_empty())
}
