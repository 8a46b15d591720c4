//! What counts as waiting, and how far a figure can be trusted.

use std::{fmt::Write, fs::File};

use narrows_telemetry::{
    file::{HostRecord, Origin, Reading, Writer},
    table::{Column, Ints, Table, Texts},
};

use crate::Folder;

/// `rows` of each of these lines, one a second.
fn records(header: &str, groups: &[(usize, &str)]) -> String {
    let mut text = format!("start,{header}\n");
    let lines = groups
        .iter()
        .flat_map(|&(rows, line)| std::iter::repeat_n(line, rows));
    for (row, line) in lines.enumerate() {
        writeln!(
            text,
            "2026-03-01T12:{:02}:{:02}Z,{line}",
            row / 60,
            row % 60
        )
        .unwrap();
    }
    text
}

#[test]
fn a_connect_counts_in_records_from_before_the_latency_column() {
    let folder = Folder::new();
    let header = "role,duration_us,budget_remote_host_us,connect_us";
    folder.write(
        "t.csv",
        records(
            header,
            &[(90, "client,5000,5000,"), (10, "client,5000,5000,1000000")],
        ),
    );
    folder.run("model t.csv -o m");
    let model = folder.json("m/model.json");
    assert_eq!(
        [
            &model["latency"]["p50"],
            &model["latency"]["p99"],
            &model["seconds"]
        ],
        [5e3, 1_005e3, 10.5]
    );
    assert!(
        folder
            .run("explain t.csv --slowest")
            .contains("It took 1 s")
    );
}

#[test]
fn a_failure_counts_with_its_time_unless_it_came_at_once() {
    let (folder, header) = (
        Folder::new(),
        "outcome,flags,duration_us,budget_application_us",
    );
    let failures = [
        ("connect-failed,,40,40", 5e3),
        ("unanswered,gave-up,300000,300000", 3e5),
        ("reset,,30000000,30000000", 3e7),
        ("open,,9000000,9000000", 9e6),
    ];
    for (failure, p50) in failures {
        folder.write(
            "t.csv",
            records(header, &[(40, "complete,,5000,5000"), (60, failure)]),
        );
        folder.run("aggregate t.csv -o t.digests");
        for input in ["t.csv", "t.digests"] {
            assert!(
                !folder
                    .run(&format!("model {input} -o m"))
                    .contains("Nothing needed")
            );
            let found = folder.json("m/model.json")["latency"]["p50"]
                .as_f64()
                .unwrap();
            assert!(
                (found / p50 - 1.0).abs() < 0.001,
                "{failure} in {input}: {found}"
            );
        }
    }
}

#[test]
fn every_output_says_when_too_few_sampled_rows_stand_behind_it() {
    let (folder, header) = (Folder::new(), "weight,duration_us,budget_application_us");
    for (weight, rows, is_thin) in [(698, 40, true), (698, 400, false), (1, 40, false)] {
        folder.write(
            "t.csv",
            records(header, &[(rows, &format!("{weight},5000,5000"))]),
        );
        folder.run("aggregate t.csv -o t.digests");
        for command in [
            "model t.digests -o m",
            "model t.csv -o m",
            "compare t.csv t.csv",
            "whatif t.csv --lift delay",
        ] {
            let printed = folder.run(command);
            assert_eq!(
                printed.contains("only 40 sampled rows stand for 27,920"),
                is_thin,
                "{command}: {printed}"
            );
        }
        assert_eq!(folder.json("m/model.json")["few_rows"], is_thin);
        assert_eq!(
            folder.read("m/report.html").contains("too few to trust"),
            is_thin
        );
        assert_eq!(
            folder
                .run("compare t.csv t.csv")
                .starts_with("Cannot tell: "),
            is_thin
        );
    }
}

/// A run of 100 s from `start_secs`, with an RPC of 100 ms each second and a reading every ten.
fn record(folder: &Folder, start_secs: i64, throttled_ms: impl Fn(i64) -> u64) {
    let origin = Origin {
        host: "web".to_owned(),
        run: start_secs as u64,
        ..Origin::default()
    };
    let file = File::create(folder.path(&format!("{start_secs}.rpcs"))).unwrap();
    let mut writer = Writer::new(file, origin).unwrap();
    let mut rows = Table::with_rows(100);
    let micros = |secs: i64| 1_000_000 * (start_secs + secs);
    rows.set(
        "start",
        Column::Time((0..100).map(|secs| Some(micros(secs))).collect()),
    );
    rows.set("cgroup", Column::Text(Texts::repeat(Some("/web"), 100)));
    for name in ["duration_us", "budget_application_us"] {
        rows.set(name, Column::Int(Ints::repeat(Some(100_000), 100)));
    }
    writer.write_table(&rows).unwrap();
    for secs in (0..=100).step_by(10) {
        let reading = Reading {
            metric: Reading::THROTTLED.to_owned(),
            subject: "/web".to_owned(),
            value: 1_000 * throttled_ms(secs),
        };
        let record = HostRecord {
            time_us: micros(secs),
            readings: vec![reading],
        };
        writer.write_host_record(&record).unwrap();
    }
}

#[test]
fn throttling_is_blamed_only_for_the_time_in_which_it_happened() {
    let folder = Folder::new();
    // Throttled for 80 ms of each second in the first half of one run, and for an hour between that and the next.
    record(&folder, 0, |secs| 80 * secs.min(50) as u64);
    record(&folder, 7_200, |_| 3_600_000);
    let hint = |options: &str| {
        let summary = folder.run(&format!("model 0.rpcs 7200.rpcs -o m --all-blobs{options}"));
        Some(summary.split_once("throttling can account for ")?.1[..3].to_owned())
    };
    assert_eq!(
        hint(" --until 1970-01-01T00:00:50Z").as_deref(),
        Some("80%")
    );
    assert_eq!(
        hint(" --until 1970-01-01T01:00:00Z").as_deref(),
        Some("40%")
    );
    assert_eq!(
        [hint(""), hint(" --since 1970-01-01T00:00:50Z")],
        [None, None]
    );
}
