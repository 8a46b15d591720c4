//! The query that draws a fitting sample, by the rules of [`narrows_data::stream::sample`].

use narrows_data::{
    rows::BOOST,
    stream::sample::{FLOORS_SHARE, STRATUM_SHARE},
};

use super::source::Source;

pub fn query(source: &Source<'_>, rows: usize, seed: u32) -> String {
    let dialect = source.dialect;
    let identity = ["host", "connection", "turn", "piece", "start"].map(|name| dialect.name(name));
    format!(
        "-- About {rows} rows for `narrows model`, with rare kinds of row kept.
WITH stratified AS (
  SELECT *, concat_ws('/',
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
SELECT {others},
  coalesce(weight, 1) / narrows_chance AS weight,
  narrows_chance / narrows_usual AS {BOOST}
FROM stratified JOIN chances USING (narrows_stratum)
WHERE {draw} < narrows_chance",
        sort = source.sort(),
        constraint = source.text("constraint"),
        relation = source.relation,
        others = dialect.all_but(&["weight", "narrows_stratum", "narrows_usual", "narrows_chance"]),
        draw = dialect.uniform(&format!("{}, {seed}", identity.join(", "))),
    )
}
