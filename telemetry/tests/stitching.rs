//! An RPC in pieces is the same RPC as records, as a table, and as a digest.

#![allow(clippy::unwrap_used)]

mod script;

use narrows_telemetry::{
    digest::{Digester, Layout},
    record::Role::Client,
    schema, stitch,
    table::Table,
};
use proptest::{prelude::*, test_runner::RngSeed};
use script::{ENDS, Script, sizes};

#[test]
fn a_reply_that_pauses_is_one_rpc_at_its_full_length() {
    for end in ENDS {
        let mut script = Script::new(end, 80);
        script
            .connect()
            .talk(&[80, -500])
            .wait(2_000_000)
            .talk(&[-500])
            .wait(3_000_000)
            .talk(&[-500]);
        let [pieces, whole] = script.close(Client).finish();
        assert_eq!((pieces.len(), sizes(&whole)), (3, vec![(80, 1_500)]));
        assert!(whole[0].latency_us().abs_diff(5_000_000) < 500);

        let (layout, mut digester) = (Layout::default(), Digester::new(Layout::default(), 10));
        digester.add_table(&schema::tabulate("", &pieces));
        let [digest] = &digester.drain()[..] else {
            panic!()
        };
        let latency = &digest.metrics[layout.metric("latency_us").unwrap()];
        assert_eq!(
            (digest.weight, latency.sum()),
            (1.0, whole[0].latency_us() as f64)
        );
    }
}

/// The plain RPCs of a table, as text.
fn rpcs(table: &Table) -> Vec<Vec<String>> {
    let kind = table.column("kind").unwrap();
    let cells = |row| {
        table
            .columns()
            .map(|(name, column)| format!("{name}={}", column.get(row)))
            .collect()
    };
    (0..table.rows())
        .filter(|&row| kind.text(row) == Some("rpc"))
        .map(cells)
        .collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn records_and_tables_are_stitched_alike_in_every_column(
        writes in prop::collection::vec((-6_000..3_000_i32, prop::sample::select(vec![0, 300, 1_700, 4_000, 13_000])), 1..14),
        end in prop::sample::select(ENDS.to_vec()),
        closer in prop::option::of(prop::sample::select(ENDS.to_vec())),
    ) {
        let mut script = Script::new(end, 80);
        script.connect();
        for (len, pause_ms) in writes {
            script.talk(&[len]).wait(1_000 * pause_ms + u64::from(len.unsigned_abs()));
        }
        closer.into_iter().for_each(|closer| _ = script.close(closer));
        let [mut pieces, whole] = script.finish().map(|records| schema::tabulate("", &records));
        stitch::table(&mut pieces);
        prop_assert_eq!(rpcs(&pieces), rpcs(&whole));
    }
}
