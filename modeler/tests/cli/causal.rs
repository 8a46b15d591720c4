//! `narrows causal`, on tables and records whose causes were planted.

use super::*;

/// 2026-03-01T00:00Z.
pub const FIRST_SECOND: i64 = 1_772_323_200;

pub const NAMES: [&str; 5] = [
    "cpu_seconds_total",
    "user",
    "latency_ms",
    "disk_noise",
    "constant",
];

/// A row every 15 s. The counter's rate drives latency two rows later, and `user` at once.
pub fn readings(rows: usize) -> Vec<(i64, [f64; 5])> {
    let mut random = Xoshiro256Plus::seed_from_u64(1);
    let mut noise = || random.sample::<f64, _>(StandardNormal);
    let (mut rates, mut total) = (vec![0.0, 0.0], 0.0);
    let row = |row: usize| {
        rates.push(noise());
        total += 7.0 + rates[row + 2];
        let user = noise();
        let latency = 40.0 + 4.0 * rates[row] + 2.0 * user + 2.0 * noise();
        (
            FIRST_SECOND + 15 * row as i64,
            [total, 20.0 + user, latency, noise(), 1.0],
        )
    };
    (0..rows).map(row).collect()
}

pub fn wide_table(names: [&str; 5], rows: usize, time: impl Fn(i64) -> String) -> String {
    let mut text = format!("Time,{}\n", names.join(","));
    for (second, values) in readings(rows) {
        writeln!(
            text,
            "{},{}",
            time(second),
            values.map(|value| format!("{value:.4}")).join(",")
        )
        .unwrap();
    }
    text
}

pub fn date(second: i64) -> String {
    jiff::Timestamp::from_second(second).unwrap().to_string()
}

/// Such as `a -> b, lag 2, rate`.
pub fn edges(folder: &Folder, line: &str) -> Vec<String> {
    let answer: Value =
        serde_json::from_str(&folder.run(&format!("causal {line} -o map --json"))).unwrap();
    let spell = |edge: &Value| {
        let [cause, effect, transform] =
            ["cause", "effect", "transform"].map(|key| edge[key].as_str().unwrap());
        let arrow = if edge["direction"] == "decided" {
            "->"
        } else {
            "--"
        };
        format!("{cause} {arrow} {effect}, lag {}, {transform}", edge["lag"])
    };
    answer["edges"]
        .as_array()
        .unwrap()
        .iter()
        .map(spell)
        .collect()
}

pub const PLANTED: [&str; 2] = [
    "cpu_seconds_total -> latency_ms, lag 2, rate",
    "user -> latency_ms, lag 0, none",
];

#[test]
fn a_table_gives_its_planted_edges_and_ranks_a_targets_causes() {
    let folder = Folder::new();
    folder.write("host.csv", wide_table(NAMES, 600, date));
    assert_eq!(edges(&folder, "host.csv"), PLANTED);
    let printed = folder.run("causal host.csv -o map --target LATENCY");
    assert!(
        printed.starts_with("The likeliest cause of latency_ms is cpu_seconds_total\n"),
        "{printed}"
    );
    assert!(printed.contains("no hidden causes"));
    for (file, second_line) in [
        (
            "edges",
            "cpu_seconds_total,latency_ms,decided,lag,2,rate,none,",
        ),
        ("causes", "1,cpu_seconds_total,CPU,"),
        ("correlations", "cpu_seconds_total,latency_ms,2,"),
    ] {
        let text = folder.read(&format!("map/{file}.csv"));
        assert!(
            text.lines().nth(1).unwrap().starts_with(second_line),
            "{text}"
        );
    }
    // Weights of 4 and 2 against noise of 2.
    let answer: Value = serde_json::from_str(&folder.run("causal host.csv -o map --json")).unwrap();
    for (edge, expected) in [(0, 4.0 / 20_f64.sqrt()), (1, 2.0 / 8_f64.sqrt())] {
        assert!((answer["edges"][edge]["strength"].as_f64().unwrap() - expected).abs() < 0.03);
    }
    assert!(
        folder
            .read("map/features.csv")
            .contains("\nlatency_ms,cpu_seconds_total,2,rate,")
    );
}

#[test]
fn times_may_be_spelled_ordered_and_split_in_any_way() {
    let folder = Folder::new();
    let day =
        |second: i64| date(FIRST_SECOND + (second - FIRST_SECOND) / 15 * 86_400)[..10].to_owned();
    let spellings: [&dyn Fn(i64) -> String; 4] = [
        &|second| second.to_string(),
        &|second| format!("{second}000"),
        &|second| (second - FIRST_SECOND).to_string(),
        &day,
    ];
    for time in spellings {
        folder.write("host.csv", wide_table(NAMES, 600, time));
        assert_eq!(
            edges(&folder, "host.csv"),
            PLANTED,
            "{}",
            time(FIRST_SECOND)
        );
    }
    let whole = wide_table(NAMES, 600, date);
    let (header, rows) = whole.split_once('\n').unwrap();
    let newest_first: Vec<&str> = rows.lines().rev().collect();
    folder.write(
        "late.csv",
        format!("{header}\n{}", newest_first[..300].join("\n")),
    );
    folder.write(
        "early.csv",
        format!("{header}\n{}", newest_first[300..].join("\n")),
    );
    assert_eq!(edges(&folder, "late.csv early.csv"), PLANTED);
    assert!(
        folder
            .run("causal late.csv early.csv -o map")
            .contains("599 rows of 15 s")
    );
}

#[test]
fn graphviz_reads_the_graph_whatever_the_names() {
    let folder = Folder::new();
    folder.write(
        "host.csv",
        wide_table(
            [
                r#""cpu{mode=""user""}\""#,
                "=1&lt;2",
                "latency_ms",
                "b",
                "c",
            ],
            600,
            date,
        ),
    );
    folder.run("causal host.csv -o map");
    assert!(
        folder
            .read("map/edges.csv")
            .contains("\n'=1&lt;2,latency_ms")
    );
    let Ok(drawn) = Command::new("dot")
        .arg("-Tjson")
        .arg(folder.path("map/graph.dot"))
        .output()
    else {
        return skip("graphviz is not installed").unwrap_or(());
    };
    let graph: Value = serde_json::from_slice(&drawn.stdout).unwrap();
    let label = |node: &Value| node["_ldraw_"].as_array().unwrap().last().unwrap()["text"].clone();
    let labels: Vec<Value> = graph["objects"]
        .as_array()
        .unwrap()
        .iter()
        .map(label)
        .collect();
    assert_eq!(labels, ["=1&lt;2", r#"cpu{mode="user"}\"#, "latency_ms"]);
    assert_eq!(graph["edges"].as_array().unwrap().len(), 2);
}

#[test]
fn a_host_metric_is_traced_to_the_latency_of_rpcs() {
    let folder = Folder::new();
    folder.write("host.csv", wide_table(NAMES, 400, date));
    let mut random = Xoshiro256Plus::seed_from_u64(2);
    let mut records =
        "start,host,role,duration_us,budget_local_host_us,budget_delay_us\n".to_owned();
    for (second, [.., disk, _]) in readings(400) {
        for _ in 0..random.gen_range(30..40) {
            // A reading tells of the 15 s before it.
            let start = date(second - random.gen_range(0..15));
            let [waited, delay] = [
                1e3 * (6.0 + disk) * random.gen_range(0.5..1.5),
                random.gen_range(0.0..9e3),
            ]
            .map(|us: f64| us as i64);
            writeln!(
                records,
                "{start},web1,server,{},{waited},{delay}",
                waited + delay
            )
            .unwrap();
            writeln!(records, "{start},web2,server,{delay},0,{delay}").unwrap();
        }
    }
    folder.write("rpcs.csv", records);
    let line = "causal host.csv --rpcs rpcs.csv --where host=web1 --target p50 -o map --json";
    let answer: Value = serde_json::from_str(&folder.run(line)).unwrap();
    let causes: Vec<_> = answer["causes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|cause| (&cause["metric"], &cause["through"]))
        .collect();
    assert_eq!(
        causes,
        [(&json!("disk_noise"), &json!(["rpc_budget_local_host_us"]))],
        "{answer}"
    );
    assert!(
        folder
            .run("causal --rpcs RECORDING --step 200ms -o map")
            .contains("rows of 0.2 s")
    );
}

#[test]
fn what_cannot_be_mapped_is_refused_with_its_cause() {
    let folder = Folder::new();
    folder.write("host.csv", wide_table(NAMES, 100, date));
    folder.write("short.csv", wide_table(NAMES, 12, date));
    folder.write(
        "words.csv",
        "time,state\n2026-03-01T00:00Z,up\n2026-03-01T00:01Z,down\n",
    );
    folder.write(
        "long.csv",
        wide_table(NAMES, 100, |second| date(second / 60 * 60)),
    );
    folder.write(
        "unsure.csv",
        wide_table(NAMES, 100, |second| {
            format!("01/03/2026 {}", &date(second)[11..19])
        }),
    );
    for (line, expected) in [
        ("short.csv", "cannot map short.csv: too few rows: 12"),
        (
            "words.csv",
            "cannot map words.csv: it has no numeric columns",
        ),
        ("long.csv", "75 rows repeat another's time"),
        ("unsure.csv", "sure order of day and month"),
        (
            "host.csv --target nothing",
            "no metric \"nothing\"; the input has cpu_seconds_total, user",
        ),
        ("host.csv --target s", "could be any of"),
        ("host.csv --target constant", "it is constant"),
        (
            "host.csv --where rack=7",
            "--where rack=7 names a column that no table has",
        ),
        ("host.csv --rpcs RECORDING", "they share no time"),
        ("--rpcs RECORDING --step 15s", "too few rows: the RPCs fill"),
        ("RECORDING", "name it with --rpcs"),
        ("--prometheus localhost:9090", "takes a URL such as"),
    ] {
        let (status, _, errors) = folder.try_run(&format!("causal {line} -o map"));
        assert!(status == 1 && errors.contains(expected), "{line}: {errors}");
    }
}
