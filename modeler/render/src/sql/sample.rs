//! The query that draws a fitting sample, by the rules of [`narrows_data::stream::sample`].

use narrows_data::{
    rows::BOOST,
    stream::sample::{FLOORS_SHARE, STRATUM_SHARE},
};

use super::{dialect::Dialect, source::Source};

pub fn query(source: &Source<'_>, rows: usize, seed: u32) -> String {
    let dialect = source.dialect;
    let identity = ["host", "connection", "turn", "piece", "start"].map(|name| dialect.name(name));
    format!(
        "-- About {rows} rows for `narrows model`, with rare kinds of row kept.
WITH stratified AS (
  SELECT {columns}, concat_ws('/',
    CAST({sort} AS STRING),
    {constraint},
    CAST(CASE WHEN duration_us > 0 THEN floor(log10(duration_us)) END AS STRING)) AS narrows_stratum
  FROM {relation}
), sizes AS (
  SELECT narrows_stratum, CAST(count(*) AS DOUBLE) AS size FROM stratified GROUP BY narrows_stratum
), whole AS (
  SELECT least(1e0, {rows}e0 / sum(size)) AS narrows_usual,
    {rows}e0 * least({STRATUM_SHARE:e}, {FLOORS_SHARE:e} / count(*)) AS fewest
  FROM sizes
), chances AS (
  SELECT narrows_stratum, narrows_usual, least(1e0, greatest(narrows_usual, fewest / size)) AS narrows_chance
  FROM sizes CROSS JOIN whole
)
{drawn}",
 columns = dialect.carried("*"),
sort = source.sort(),
        constraint = source.text("constraint"),
        relation = source.relation,
        drawn = drawn(dialect, &dialect.uniform(&format!("{}, {seed}", identity.join(", ")))),
    )
}

/// The rows whose `draw` is under their chance, each with a new weight in place of its own.
fn drawn(dialect: Dialect, draw: &str) -> String {
    let columns = dialect.source_columns(&[
        "weight",
        "narrows_stratum",
        "narrows_usual",
        "narrows_chance",
    ]);
    let weight = "coalesce(weight, 1) / narrows_chance";
    let rest = format!(
        "narrows_chance / narrows_usual AS {BOOST}
FROM stratified JOIN chances USING (narrows_stratum)
WHERE {draw} < narrows_chance"
    );
    match dialect {
        Dialect::Duckdb => format!("SELECT {columns},\n  {weight} AS weight,\n  {rest}"),
        // A pivot drops the columns that it uses, which nothing else in Spark 3.5 can without naming all the others.
        Dialect::Spark => format!(
            "SELECT * FROM (\nSELECT {columns}, narrows_chance, 1 AS narrows_all,\n  {rest}\n) \
             PIVOT (sum({weight}) FOR narrows_all IN (1 AS weight))"
        ),
    }
}
