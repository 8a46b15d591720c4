//! Digests, against the rows that they were made from.

use std::collections::BTreeMap;

use super::*;

/// The share of time in the blobs of each constraint that has at least 1%.
fn findings(model: &Value) -> BTreeMap<String, f64> {
    let mut shares = BTreeMap::new();
    for blob in model["blobs"].as_array().unwrap() {
        *shares
            .entry(blob["constraint"].as_str().unwrap().to_owned())
            .or_default() += blob["time_share"].as_f64().unwrap();
    }
    shares.retain(|_, share| *share >= 0.01);
    shares
}

#[test]
fn digests_give_the_constraints_and_the_percentiles_that_their_rows_do() {
    let folder = Folder::with_fleet(2, 20_000, false);
    // Twenty seconds make a few digests of many RPCs. The fleet's week makes many of a few.
    for input in ["RECORDING", "fleet"] {
        folder.run(&format!("model {input} -o rows"));
        folder.run(&format!("aggregate {input} -o d.digests"));
        folder.run("model d.digests -o digests");
        let [rows, digests] =
            ["rows", "digests"].map(|name| folder.json(&format!("{name}/model.json")));
        let (expected, found) = (findings(&rows), findings(&digests));
        assert_eq!(
            Vec::from_iter(found.keys()),
            ["bandwidth", "rate-limiter", "remote-host"]
        );
        assert!(
            found
                .iter()
                .all(|(name, share)| (share - expected[name]).abs() < 0.01),
            "{found:?} {expected:?}"
        );
        assert_eq!(digests["rpcs"], rows["rpcs"]);
        for percentile in ["p50", "p99"] {
            let [found, expected] =
                [&digests, &rows].map(|model| model["latency"][percentile].as_f64().unwrap());
            assert!(
                (found / expected - 1.0).abs() < 0.02,
                "{input} {percentile}: {found} {expected}"
            );
        }
        let features = digests["features"].as_array().unwrap();
        let is_percentile = |name: &Value| {
            ["_p25", "_p75", "_p95"]
                .iter()
                .any(|end| name.as_str().unwrap().ends_with(end))
        };
        assert!(
            !features.is_empty() && features.iter().all(is_percentile),
            "{features:?}"
        );
    }
}

#[test]
fn a_group_has_one_digest_a_minute_however_its_rows_arrive() {
    let folder = Folder::new();
    folder.run("export RECORDING -o rows.jsonl");
    let mut counts = BTreeMap::<String, u64>::new();
    let key = |row: &Value| {
        format!(
            "{:.17} {} {}",
            row["start"].to_string(),
            row["host"],
            row["size_class"]
        )
    };
    let rows = |name: &str| -> Vec<Value> {
        folder
            .read(name)
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    };
    rows("rows.jsonl")
        .iter()
        .for_each(|row| *counts.entry(key(row)).or_default() += 1);

    folder.run("aggregate RECORDING -o fine.digests");
    for input in ["RECORDING", "RECORDING --held-rows 1000", "fine.digests"] {
        folder.run(&format!("aggregate {input} --by process -o d.jsonl"));
        let mut found: Vec<(String, u64)> = rows("d.jsonl")
            .iter()
            .map(|row| (key(row), row["rows"].as_u64().unwrap()))
            .collect();
        found.sort();
        assert_eq!(found, Vec::from_iter(counts.clone()), "{input}");
    }
    let (_, _, said) = folder.try_run("aggregate RECORDING --max-groups 2 -o few.digests");
    assert!(said.contains("found no room"), "{said}");
}

#[test]
fn digests_of_both_ends_are_said_to_count_twice() {
    let folder = Folder::with_fleet(2, 140, true);
    for host in ["web000", "web001"] {
        folder.run(&format!("aggregate fleet/{host} -o {host}.digests"));
    }
    for (options, rpcs, is_warned) in [("", "280", true), (" --where role=server", "140", false)] {
        let (_, summary, said) = folder.try_run(&format!(
            "model web000.digests web001.digests -o m{options}"
        ));
        assert!(
            summary.contains(&format!("\n{rpcs} RPCs"))
                && said.contains("counts twice") == is_warned,
            "{summary}{said}"
        );
    }
}

#[test]
fn a_folder_gives_its_rows_or_its_digests_and_never_both() {
    let folder = Folder::with_fleet(1, 700, false);
    folder.run("aggregate fleet -o fleet/all.digests");
    assert!(folder.run("model fleet -o m").contains("\n700 RPCs in"));
    assert!(
        folder
            .run("model fleet --digests -o m")
            .contains("\n700 RPCs (from 700 digests)")
    );
    for (line, cause) in [
        (
            "model fleet fleet/all.digests -o m",
            "cannot be read together",
        ),
        ("explain fleet --digests", "holds digests"),
    ] {
        let (status, _, errors) = folder.try_run(line);
        assert!(status == 1 && errors.contains(cause), "{errors}");
    }
}
