use super::*;

#[test]
fn a_one_percent_group_gets_a_blob_and_its_host_is_named() {
    let folder = Folder::new();
    folder.write(
        "t.csv",
        table(1, &[FAST, SLOW, ("s4", 0.012, 400_000.0, 900.0)]),
    );
    folder.write("racks.csv", "host,rack\ns1,a\ns2,b\ns4,b\n");
    let summary = folder.run("model t.csv -o m --attributes racks.csv");
    assert!(
        summary.contains("100% of this blob comes from host s4, against 0% elsewhere"),
        "{summary}"
    );
    let model = folder.json("m/model.json");
    assert_eq!(shares(&model).len(), 3);
    assert_eq!(model["blobs"][2]["constraint"], "unknown");
    assert_eq!(
        model["blobs"][2]["distinguishing"][0]["metric"],
        "latency_us"
    );

    folder.run("export m/labels.parquet -o labels.csv");
    let labels = folder.read("labels.csv");
    assert!(
        labels
            .lines()
            .skip(1)
            .all(|line| line.contains(",s4,") == line.ends_with(",b,3"))
    );
}

#[test]
fn weights_decide_the_shares() {
    let folder = Folder::new();
    let weigh = |line: &str| {
        format!(
            "{line},{}\n",
            if line.contains("host") {
                "weight"
            } else if line.contains("s2") {
                "9"
            } else {
                "1"
            }
        )
    };
    folder.write(
        "t.csv",
        table(1, &[("s1", 0.5, 2e3, 900.0), ("s2", 0.5, 4e4, 60.0)])
            .lines()
            .map(weigh)
            .collect::<String>(),
    );
    folder.run("model t.csv -o m");
    assert!((shares(&folder.json("m/model.json"))[0] - 0.9).abs() < 0.015);
}

#[test]
fn the_number_of_blobs_can_be_fixed_or_capped() {
    let folder = Folder::new();
    for (option, count) in [("--blobs 3", 3), ("--blobs 1", 1), ("--max-blobs 2", 2)] {
        folder.run(&format!("model RECORDING -o m {option}"));
        assert_eq!(
            shares(&folder.json("m/model.json")).len(),
            count,
            "{option}"
        );
    }
}

#[test]
fn degenerate_columns_do_not_hide_the_groups() {
    let folder = Folder::new();
    let extend = |(row, line): (usize, &str)| {
        let Ok(rate) = line.split(',').nth(3).unwrap().parse::<f64>() else {
            return format!("{line},constant,copy,collinear,offset,holes,wait_ms\n");
        };
        let holes = ["NaN", "inf", "-inf", ""]
            .get(row % 100)
            .map_or(rate.sqrt().to_string(), |hole| hole.to_string());
        let wait = if row % 500 == 0 {
            -1.0
        } else {
            (row % 7) as f64
        };
        format!(
            "{line},5,{rate},{},{},{holes},{wait}\n",
            3.0 * rate - 7.0,
            1e15 + rate
        )
        .repeat(2)
    };
    folder.write(
        "t.csv",
        table(1, &[FAST, SLOW])
            .lines()
            .enumerate()
            .map(extend)
            .collect::<String>(),
    );
    for features in [
        "",
        " --features latency_us,rate,copy,collinear,constant,offset",
    ] {
        folder.run(&format!("model t.csv -o m{features}"));
        let shares = shares(&folder.json("m/model.json"));
        assert!(
            shares.len() == 2 && (shares[0] - 0.7).abs() < 0.03,
            "{shares:?}"
        );
    }
}

#[test]
fn names_from_the_data_stay_text() {
    let folder = Folder::new();
    folder.write(
        "t.csv",
        table(1, &[FAST, ("</dd><img src=x>\x1b[2J", 0.3, 4e4, 60.0)]),
    );
    let summary = folder.run("model t.csv -o m");
    let report = folder.read("m/report.html");
    assert!(report.contains("&lt;img src=x&gt;") && !report.contains("<img src=x"));
    assert!(summary.contains("<img src=x>") && !summary.contains('\x1b'));
}

#[test]
fn a_saved_model_labels_new_rows_and_reports_those_that_fit_no_blob() {
    let folder = Folder::new();
    folder.write("model.json", include_str!("../data/model-version-1.json"));
    folder.write("new.csv", table(2, &[FAST, SLOW, ("s9", 0.1, 9e6, 3.0)]));
    folder.run("label new.csv --model model.json -o l --every 10s");
    folder.run("export l/labels.parquet -o labels.csv");
    let labels = folder.read("labels.csv");
    for (host, blob) in [(",s1,", ",1"), (",s2,", ",2"), (",s9,", ",")] {
        let rows: Vec<&str> = labels.lines().filter(|line| line.contains(host)).collect();
        assert!(
            rows.iter().filter(|line| line.ends_with(blob)).count() * 100 >= rows.len() * 99,
            "{host}"
        );
    }
    assert_eq!(folder.read("l/shares.csv").lines().count(), 1 + 3 * 3);
}

#[test]
fn a_fleet_pairs_like_blobs_of_different_models() {
    let folder = Folder::new();
    for (name, seed) in [("east", 1), ("west", 2)] {
        folder.write("t.csv", table(seed, &[FAST, SLOW]));
        folder.run(&format!("model t.csv -o {name}"));
    }
    folder.run("fleet east west/model.json -o f");
    for branch in folder.json("f/fleet.json")["tree"]["children"]
        .as_array()
        .unwrap()
    {
        let [one, other] = [&branch["children"][0], &branch["children"][1]];
        assert!(
            one["blob"] == other["blob"] && one["model"] != other["model"],
            "{branch}"
        );
    }
}

#[test]
fn a_proxy_that_awaits_its_upstream_is_said_to() {
    let folder = Folder::new();
    let mut text =
        "start,host,pid,role,duration_us,budget_application_us,budget_remote_host_us\n".to_owned();
    for second in 0..40 {
        writeln!(
            text,
            "2026-03-01T12:00:{second:02}.000Z,proxy,7,server,50000,50000,0"
        )
        .unwrap();
        writeln!(
            text,
            "2026-03-01T12:00:{second:02}.005Z,proxy,7,client,40000,0,40000"
        )
        .unwrap();
    }
    folder.write("t.csv", text);
    let summary = folder.run("model t.csv -o m --all-blobs");
    assert!(
        summary.contains("own outbound RPCs can account for 80% of that time"),
        "{summary}"
    );
}
