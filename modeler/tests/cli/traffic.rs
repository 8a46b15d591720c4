//! `narrows traffic`, on pairs whose distributions, order and times were planted.

use std::{collections::BTreeMap, fmt::Write};

use rand::{Rng, SeedableRng};
use serde_json::Value;

use super::Folder;

/// Of a testbed run. Its weights are rounded, to keep it small.
const VERSION_1: &[u8] = include_bytes!("../data/traffic-version-1.json.gz");

/// 30 pairs send two small flows and then a middling one, over and over. 10 send only large ones. Each sends ten a second.
fn planted() -> String {
    let mut rng = rand_xoshiro::Xoshiro256Plus::seed_from_u64(1);
    let mut text = "src,dst,bytes,start\n".to_owned();
    for flow in 0..60 {
        for pair in 0..40 {
            let bytes = match (pair % 4, flow % 3) {
                (0, _) => rng.gen_range(1_000_000..1_900_000),
                (_, 2) => 9_000,
                _ => 200,
            };
            writeln!(
                text,
                "db-secret-{pair},10.9.8.{pair},{bytes},{}",
                f64::from(flow) / 10.0
            )
            .unwrap();
        }
    }
    text
}

/// Each pair's sizes, and the last start.
fn pairs(csv: &str) -> (Vec<Vec<u64>>, f64) {
    let (mut pairs, mut last) = (BTreeMap::<_, Vec<u64>>::new(), 0.0);
    for line in csv.lines().skip(1) {
        let cells: Vec<&str> = line.split(',').collect();
        pairs
            .entry((cells[0], cells[1]))
            .or_default()
            .push(cells[2].parse().unwrap());
        last = cells[3].parse().unwrap();
    }
    (pairs.into_values().collect(), last)
}

#[test]
fn generated_pairs_keep_their_kinds_their_order_and_their_pace_and_the_model_names_no_one() {
    let folder = Folder::new();
    folder.write("flows.csv", planted());
    folder.run("traffic fit flows.csv -o model --effort 0.5");
    assert!(
        !["secret", "10.9.8"]
            .iter()
            .any(|name| folder.read("model").contains(name))
    );
    folder.run("traffic generate model --pairs 80 --flows 90 -o new.csv");
    let (generated, last) = pairs(&folder.read("new.csv"));
    assert!(
        generated.len() == 80 && (8.5..9.1).contains(&last),
        "{last}"
    );

    let (large, small): (Vec<_>, Vec<_>) = generated
        .iter()
        .partition(|sizes| sizes.iter().sum::<u64>() > 60_000_000);
    assert_eq!(large.len(), 20);
    // Independent draws would repeat the flow three back five times in nine.
    let repeats = small
        .iter()
        .flat_map(|sizes| sizes.windows(4))
        .filter(|run| run[0] == run[3])
        .count();
    assert!(repeats as f64 > 0.9 * 60.0 * 87.0, "{repeats}");

    folder.run("traffic generate model --pairs 80 --flows 90 -o again.csv");
    folder.run("traffic generate model --pairs 80 --flows 90 -o other.csv --seed 1");
    assert!(
        folder.read("new.csv") == folder.read("again.csv")
            && folder.read("new.csv") != folder.read("other.csv")
    );
}

#[test]
fn a_model_of_format_version_1_gives_an_hpcc_file_at_the_load_asked() {
    let folder = Folder::new();
    folder.write(
        "model",
        std::io::read_to_string(flate2::read::GzDecoder::new(VERSION_1)).unwrap(),
    );
    folder.run("traffic generate model --pairs 50 --flows 40 --racks 4 --hosts-per-rack 5 --load 0.3 --link-gbit 100 --format hpcc -o flow.txt");
    let text = folder.read("flow.txt");
    let lines: Vec<Vec<f64>> = text
        .lines()
        .map(|line| line.split(' ').map(|cell| cell.parse().unwrap()).collect())
        .collect();
    let (count, flows) = lines.split_first().unwrap();
    assert_eq!((count[0], flows.len()), (2_000.0, 2_000));
    assert!(flows.iter().all(|flow| flow[0] != flow[1]
        && flow[0].max(flow[1]) < 20.0
        && flow[2..4] == [3.0, 100.0]));
    assert!(flows.is_sorted_by(|one, next| one[5] <= next[5]));
    let load = 8.0 * flows.iter().map(|flow| flow[4]).sum::<f64>()
        / (flows[1_999][5] - 2.0)
        / (20.0 * 100e9);
    assert!((load - 0.3).abs() < 0.015, "{load}");
}

#[test]
fn on_held_out_pairs_the_model_finds_the_order_that_a_markov_chain_cannot() {
    let folder = Folder::new();
    folder.write("flows.csv", planted());
    folder.run("traffic score flows.csv -o score --effort 0.5");
    let score = folder.json("score/score.json");
    assert_eq!(
        (&score["training_pairs"], &score["held_out_pairs"]),
        (&Value::from(32), &Value::from(8))
    );
    let of_4_grams = |index: usize| {
        score["orderings"][index]["divergences"][2]
            .as_f64()
            .unwrap()
    };
    assert!(
        (1..6).all(|other| of_4_grams(0) < of_4_grams(other)),
        "{}",
        score["orderings"]
    );
    assert!(folder.read("score/report.html").contains("Coverage"));
}

#[test]
fn bad_flows_are_refused_with_their_cause_and_sampled_ones_are_warned_of() {
    let folder = Folder::new();
    let few: String = planted()
        .lines()
        .take(400)
        .map(|line| format!("{line}\n"))
        .collect();
    for (table, expected) in [
        (
            few.clone(),
            "flows.csv: too few pairs: 0 of its 40 have 16 flows or more",
        ),
        (planted().replacen("bytes", "size", 1), "bytes"),
        (
            planted().replacen(",200,", ",0,", 1),
            "row 2 has \"0\" bytes",
        ),
        (planted().replacen(",200,", ",-5,", 1), "sizes are positive"),
        (
            planted().replacen(",200,", ",many,", 1),
            "line 3 is not a number",
        ),
        (
            few.replace('\n', ",10\n").replacen(",10\n", ",weight\n", 1),
            "were sampled, so the sequences have gaps",
        ),
    ] {
        folder.write("flows.csv", table);
        let (status, _, errors) = folder.try_run("traffic fit flows.csv -o model");
        assert!(status == 1 && errors.contains(expected), "{errors}");
    }
    let (_, _, errors) =
        folder.try_run("traffic generate flows.csv --pairs 1 --flows 1 -o new.csv");
    assert!(
        errors.contains("flows.csv: it is not a traffic model"),
        "{errors}"
    );
}
