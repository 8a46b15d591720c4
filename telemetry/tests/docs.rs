//! `docs/columns.md` is made from the schema. `UPDATE_DOCS=1` rewrites it.

use std::{fmt::Write, fs, path::Path};

use narrows_telemetry::schema;

const INTRODUCTION: &str = "# Columns

Units are in the names: `_us` is microseconds, `_bps` bits a second. A metric that could not be measured is null.
`*` stands for `min`, `p5`, `p25`, `p50`, `p75`, `p95`, `max` and `mean`. Percentiles are exact up to 256 samples in an
RPC, and come from a uniform sample of 256 beyond that.

Sender metrics (RTT, bytes in flight, windows, queueing, packet counts) describe what the row's own end sent. Each
`--label` adds a column, and a joined row keeps its client's categories as `peer_host`, `peer_process` and so on.

Time in an RPC library's own queues, before and after serialisation, is invisible to a kernel and has no column.

| Column | Purpose | Meaning |
|---|---|---|
";

#[test]
fn the_column_page_matches_the_schema() {
    let mut page = INTRODUCTION.to_owned();
    for family in schema::columns().chunk_by(|one, other| one.family == other.family) {
        let purpose = format!("{:?}", family[0].purpose).to_lowercase();
        writeln!(
            page,
            "| `{}` | {purpose} | {} |",
            family[0].family, family[0].meaning
        )
        .unwrap();
    }
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/columns.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(&path, &page).unwrap();
    }
    assert_eq!(
        fs::read_to_string(path).unwrap(),
        page,
        "run this test with UPDATE_DOCS=1"
    );
}
