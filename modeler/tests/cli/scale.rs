//! More rows than may be held. The same command with every row in memory is the reference.

use super::*;

const SPOOLED: &str = "--held-rows 6000";

fn exported(folder: &Folder, options: &str) -> (String, String) {
    let (status, _, errors) = folder.try_run(&format!("export {options} -o rows.csv"));
    assert_eq!(status, 0, "{errors}");
    (folder.read("rows.csv"), errors)
}

/// The columns that both tables have. No cell here holds a comma.
fn shared_columns(text: &str, other: &str) -> Vec<Vec<String>> {
    let names = |text: &str| {
        text.lines()
            .next()
            .unwrap()
            .split(',')
            .map(str::to_owned)
            .collect::<Vec<_>>()
    };
    let mut wanted: Vec<(String, usize)> = names(text)
        .into_iter()
        .zip(0..)
        .filter(|(name, _)| names(other).contains(name))
        .collect();
    wanted.sort();
    let cells = |line: &str| {
        let cells: Vec<&str> = line.split(',').collect();
        wanted
            .iter()
            .map(|&(_, index)| cells[index].to_owned())
            .collect()
    };
    text.lines().map(cells).collect()
}

#[test]
fn batches_join_and_filter_to_the_rows_that_one_table_does() {
    let folder = Folder::with_fleet(3, 8_000, true);
    folder.write("racks.csv", "host,rack\nweb002,b\n");
    for options in ["", " --attributes racks.csv --where peer_rack=b"] {
        let (held, said) = exported(&folder, &format!("fleet --join{options}"));
        let (spooled, said_too) = exported(&folder, &format!("fleet --join {SPOOLED}{options}"));
        let (one, other) = (
            shared_columns(&held, &spooled),
            shared_columns(&spooled, &held),
        );
        assert!(one == other && one.len() > 2_000);
        // All but the two columns of cross-traffic.
        assert_eq!(
            one[0].len() + 2,
            held.lines().next().unwrap().split(',').count()
        );
        let paired = "Paired 8,000 RPCs across both ends: 100% of the servers' rows and 100% of the clients'.";
        assert!(
            said.contains(paired) && said_too.contains(paired),
            "{said_too}"
        );
    }
}

#[test]
fn pieces_are_stitched_across_batches_and_mixed_types_meet() {
    let folder = Folder::new();
    let rows = |piece: usize, extra: &str| -> String {
        let row = |id: usize| format!("h,{id},{id},{piece},rpc,{},{extra}\n", 10 + piece);
        "host,connection,request_seq,piece,kind,duration_us,extra\n".to_owned()
            + &(0..900).map(row).collect::<String>()
    };
    folder.write("a.csv", rows(0, "7"));
    folder.write("b.csv", rows(1, "0.5"));
    folder.write("c.csv", rows(0, "x").replace("\nh,", "\nother,"));
    let (held, _) = exported(&folder, "a.csv b.csv c.csv");
    assert_eq!(held.matches(",rpc,21,").count(), 900);
    assert_eq!(
        exported(&folder, "a.csv b.csv c.csv --held-rows 1000").0,
        held
    );
}

#[test]
fn a_model_fitted_to_a_sample_finds_a_rare_group_and_counts_every_row() {
    let folder = Folder::with_fleet(60, 60_000, false);
    folder.run("model fleet -o m --held-rows 10000");
    let model = folder.json("m/model.json");
    let (labels, _) = exported(&folder, "m/labels.parquet");
    let (rows, _) = exported(&folder, "fleet");
    assert!(
        labels
            .lines()
            .zip(rows.lines())
            .all(|(labelled, row)| labelled.starts_with(row))
    );
    assert_eq!(
        (labels.lines().count() - 1, &model["rows"]),
        (60_000, &60_000.into())
    );

    let blobs = model["blobs"].as_array().unwrap();
    for blob in blobs {
        let members = labels
            .lines()
            .filter(|line| line.ends_with(&format!(",{}", blob["id"])));
        assert_eq!(blob["rows"], members.count());
    }
    let shaped = blobs
        .iter()
        .find(|blob| blob["constraint"] == "rate-limiter")
        .unwrap();
    let mut planted = labels.lines().filter(|line| line.contains(",198.18.5.1,"));
    assert!((1..100).contains(&planted.clone().count()));
    assert!(planted.all(|line| line.ends_with(&format!(",{}", shaped["id"]))));
    assert!(
        shaped["who"].to_string().contains("web059")
            || shaped["who"].to_string().contains("198.18.5.1")
    );

    let column = rows
        .lines()
        .next()
        .unwrap()
        .split(',')
        .position(|name| name == "duration_us")
        .unwrap();
    let mut durations: Vec<u64> = rows
        .lines()
        .skip(1)
        .map(|line| line.split(',').nth(column).unwrap().parse().unwrap())
        .collect();
    durations.sort_unstable();
    assert!(
        (model["latency"]["p99"].as_f64().unwrap() / durations[59_399] as f64 - 1.0).abs() < 3e-4
    );
    assert!(fs::metadata(folder.path("m/report.html")).unwrap().len() < 10_000_000);

    let held = folder.run("label fleet -m m -o l");
    assert_eq!(
        folder.run(&format!("label fleet -m m -o l {SPOOLED}")),
        held
    );
}

#[test]
fn files_that_cannot_match_are_skipped_and_the_rows_are_the_same() {
    let folder = Folder::with_fleet(3, 4_200, false);
    folder.run("export fleet --partition-by host,date -o lake");
    let cases = [
        ("--where host=web001", "14 of 21", 1_400),
        (
            "--since 2026-03-06T12:00Z --until 2026-03-07",
            "15 of 21",
            300,
        ),
        (
            "--until 2026-03-02T12:00Z --where HOST=web000 --where host=web002",
            "19 of 21",
            200,
        ),
        ("--where host=nobody", "20 of 21", 0),
    ];
    for input in ["fleet", "lake"] {
        for (options, skipped, count) in cases {
            let (rows, said) = exported(&folder, &format!("{input} {options}"));
            assert!(
                said.contains(&format!("Skipped {skipped} files")),
                "{input} {options}: {said}"
            );
            assert_eq!(rows.lines().count() - 1, count, "{input} {options}");
            assert_eq!(
                exported(&folder, &format!("{input} {options} --read-all")).0,
                rows
            );
        }
    }
}

#[test]
fn a_little_of_another_hosts_files_is_still_read_for_the_join() {
    let folder = Folder::with_fleet(2, 1_400, true);
    let (rows, _) = exported(&folder, "fleet --join --where host=web000");
    assert_eq!(rows.matches(",web000,both,").count(), 700);
}

#[test]
fn partitions_read_back_whatever_their_values_and_never_mix_with_old_files() {
    let folder = Folder::new();
    folder.write("t.csv", "rtt,name\n1,../../up\n2,\n3,a=b%41 é\n");
    folder.run("export t.csv --partition-by name -o lake");
    let mut rows: Vec<String> = exported(&folder, "lake")
        .0
        .lines()
        .map(str::to_owned)
        .collect();
    rows.sort();
    assert_eq!(rows, ["1,../../up", "2,", "3,a=b%41 é", "rtt,name"]);
    assert!(
        folder
            .path("lake/name=..%2F..%2Fup/part-00000.parquet")
            .exists()
    );
    for (options, cause) in [
        ("name -o lake", "not an empty folder"),
        ("date -o new", "no column \"date\""),
    ] {
        let (status, _, errors) = folder.try_run(&format!("export t.csv --partition-by {options}"));
        assert!(status == 1 && errors.contains(cause), "{errors}");
    }
}

#[test]
fn host_records_are_filtered_as_rows_are() {
    let folder = Folder::new();
    let (all, _) = exported(&folder, "RECORDING --host-records");
    let (some, _) = exported(&folder, "RECORDING --host-records --where host=web2");
    assert!(all.starts_with("time,host,metric,subject,value\n") && all.contains(",web1,"));
    assert!(
        some.lines()
            .skip(1)
            .eq(all.lines().filter(|line| line.contains(",web2,")))
            && some.contains(",web2,")
    );
}

#[test]
fn a_folders_unreadable_recording_is_skipped_with_a_warning() {
    let folder = Folder::with_fleet(1, 700, false);
    folder.write("fleet/newer.rpcs", b"\x89RPCS\r\n\x1a\x63\0\0\0");
    let (rows, said) = exported(&folder, "fleet");
    assert!(
        rows.lines().count() == 701 && said.contains("newer.rpcs") && said.contains("upgrade"),
        "{said}"
    );
}
