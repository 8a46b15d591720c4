//! Digests, against exact figures from the rows that went into them.

#![allow(clippy::unwrap_used)]

use narrows_telemetry::{
    digest::{self, Digest, Digester, Layout, MINUTE_US, OTHER, Reader, TDigest, Writer},
    file::Origin,
    table::{Column, Table},
};
use proptest::{
    prelude::Rng,
    test_runner::{RngAlgorithm, TestRng},
};

fn uniform(rng: &mut TestRng) -> f64 {
    (f64::from(rng.next_u32()) + 0.5) / 2_f64.powi(32)
}

fn normal(rng: &mut TestRng) -> f64 {
    (-2.0 * uniform(rng).ln()).sqrt() * (std::f64::consts::TAU * uniform(rng)).cos()
}

fn table(ints: &[(&str, Vec<i64>)], texts: &[(&str, Vec<&str>)]) -> Table {
    let mut table = Table::with_rows(ints[0].1.len());
    for (name, values) in ints {
        table.set(
            name,
            Column::Int(values.iter().copied().map(Some).collect()),
        );
    }
    for (name, values) in texts {
        table.set(name, Column::Text(values.iter().map(Some).collect()));
    }
    table
}

fn through_a_file(layout: &Layout, digests: &[Digest]) -> Vec<Digest> {
    let mut writer = Writer::new(Vec::new(), Origin::default(), layout.clone()).unwrap();
    writer.write(digests).unwrap();
    let bytes = writer.into_inner();
    let reader = Reader::new(&bytes).unwrap();
    reader.flat_map(Result::unwrap).collect()
}

fn cells(table: &Table, name: &str) -> Vec<String> {
    let column = table.column(name).unwrap();
    (0..table.rows())
        .map(|row| column.get(row).to_string())
        .collect()
}

#[test]
fn percentiles_are_within_one_percent_after_merging_100_hosts() {
    type Draw = fn(&mut TestRng) -> f64;
    let shapes: [(&str, Draw); 4] = [
        ("log-normal", |rng| 500.0 * (1.5 * normal(rng)).exp()),
        ("Pareto", |rng| 200.0 * uniform(rng).powf(-1.0 / 1.1)),
        ("exponential", |rng| 100.0 - 3e3 * uniform(rng).ln()),
        ("3% time out", |rng| {
            let typical = if uniform(rng) < 0.03 { 2e5 } else { 400.0 };
            typical * (0.4 * normal(rng)).exp()
        }),
    ];
    let layout = Layout::default();
    let metric = layout.metric("duration_us").unwrap();
    for (shape, draw) in shapes {
        let mut rng = TestRng::deterministic_rng(RngAlgorithm::XorShift);
        let (mut merged, mut all) = (TDigest::default(), Vec::new());
        for host in 0..100 {
            // Hosts differ in speed, load and sampling rate.
            let (scale, rows, weight) = (0.5 + uniform(&mut rng), 50 + 80 * host, 1 + host % 7);
            let durations: Vec<i64> = (0..rows).map(|_| (scale * draw(&mut rng)) as i64).collect();
            all.extend(durations.iter().map(|&duration| (duration, weight)));
            let weights = vec![weight; durations.len()];
            let mut digester = Digester::new(layout.clone(), 10);
            digester.add_table(&table(
                &[("duration_us", durations), ("weight", weights)],
                &[],
            ));
            for digest in through_a_file(&layout, &digester.drain()) {
                merged.merge(&digest.metrics[metric]);
            }
        }
        all.sort_unstable();
        let total: i64 = all.iter().map(|(_, weight)| weight).sum();
        assert_eq!(merged.weight(), total as f64);
        for share in [0.25, 0.5, 0.75, 0.95, 0.99] {
            let mut below = 0;
            let reaches = |(_, weight): &&(i64, i64)| {
                below += weight;
                below as f64 >= share * total as f64
            };
            let exact = all.iter().find(reaches).unwrap().0 as f64;
            let error = merged.quantile(share).unwrap() / exact - 1.0;
            println!("{shape} at {share}: {:+.3}%", 100.0 * error);
            assert!(error.abs() < 0.01, "{shape} at {share}: {error}");
        }
    }
}

#[test]
fn rows_are_grouped_by_minute_and_size_class_and_never_by_a_clients_port() {
    let mut digester = Digester::new(Layout::default(), 100);
    let rows = table(
        &[
            ("start", vec![1, MINUTE_US - 1, 2, MINUTE_US]),
            ("local_port", vec![80; 4]),
            ("remote_port", vec![50_001, 50_002, 50_003, 50_004]),
            ("weight", vec![1, 3, 1, 1]),
            ("budget_loss_us", vec![100, 20, 7, 9]),
        ],
        &[
            ("role", vec!["server"; 4]),
            ("size_class", vec!["small", "small", "large", "small"]),
            ("flags", vec!["", "midstream", "", ""]),
        ],
    );
    digester.add_table(&rows);
    let first = digester.drain_before(MINUTE_US + 1);
    let first = digest::tabulate(digester.layout(), &first, &[]);
    assert_eq!(cells(&first, "weight"), ["4", "1"]);
    assert_eq!(cells(&first, "budget_loss_us"), ["40", "7"]);
    assert_eq!(cells(&first, "local_port"), ["80", "80"]);
    assert_eq!(cells(&first, "remote_port"), ["", ""]);
    assert_eq!(digester.drain().len(), 1);
}

#[test]
fn groups_are_bounded_and_peers_give_way_before_processes() {
    let names: Vec<String> = (0..5_000).map(|number| number.to_string()).collect();
    let many: Vec<&str> = names.iter().map(String::as_str).collect();
    let ones = [("weight", vec![1; 5_000])];
    let mut digester = Digester::new(Layout::default(), 20);
    let mut digest_of = |processes: Vec<&str>| {
        let texts = [("remote_addr", many.clone()), ("process", processes)];
        digester.add_table(&table(&ones, &texts));
        let digests = digester.drain();
        assert_eq!(digests.iter().map(|digest| digest.weight).sum::<f64>(), 5e3);
        digest::tabulate(digester.layout(), &digests, &[])
    };
    let one_process = digest_of(vec!["nginx"; 5_000]);
    assert_eq!(cells(&one_process, "process"), ["nginx"; 11]);
    assert_eq!(cells(&one_process, "remote_addr")[10], OTHER);
    assert_eq!(cells(&digest_of(many.clone()), "process")[20..], [OTHER]);
}

#[test]
fn an_rpc_in_pieces_is_digested_once_at_its_full_length() {
    let mut digester = Digester::new(Layout::default(), 100);
    for (piece, outcome) in [(0, "open"), (1, "open"), (2, "complete")] {
        let ints = [
            ("start", vec![50_000_000 + piece * 10_000_000]),
            ("piece", vec![piece]),
            ("duration_us", vec![10_000_000]),
            ("request_bytes", vec![0]),
            ("response_bytes", vec![100_000]),
        ];
        digester.add_table(&table(
            &ints,
            &[("kind", vec!["rpc"]), ("outcome", vec![outcome])],
        ));
    }
    let whole = digest::tabulate(&Layout::default(), &digester.drain(), &[99]);
    assert_eq!(cells(&whole, "start"), ["1970-01-01T00:00:00.000000Z"]);
    assert_eq!(cells(&whole, "duration_us_p99"), ["30000000"]);
    assert_eq!(cells(&whole, "size_class"), ["large"]);
    assert_eq!(cells(&whole, "outcome"), ["complete"]);
}

#[test]
fn a_group_that_was_written_twice_merges_into_one() {
    let layout = Layout::default();
    let mut merged = Digester::new(Layout::by([]), 10);
    for (process, duration) in [("old", 10), ("new", 30)] {
        let mut digester = Digester::new(layout.clone(), 10);
        digester.add_table(&table(
            &[("duration_us", vec![duration])],
            &[("process", vec![process])],
        ));
        merged.merge(&layout, &digester.drain()[0]);
    }
    let table = digest::tabulate(&Layout::by([]), &merged.drain(), &[0, 100]);
    for (name, value) in [
        ("rows", "2"),
        ("duration_us_p0", "10"),
        ("duration_us_p100", "30"),
    ] {
        assert_eq!(cells(&table, name), [value]);
    }
}
