//! The queries, on the real engines. Each is installed from PyPI under `target` at its first use,
//! unless `NARROWS_TEST_PYTHON` names a Python that has it.

use std::{collections::HashMap, env};

use super::*;

const RPCS: usize = 40_000;

fn python(package: &str, version: &str) -> Option<PathBuf> {
    let environment = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{package}-{version}"));
    let python =
        env::var_os("NARROWS_TEST_PYTHON").map_or(environment.join("bin/python"), PathBuf::from);
    let succeeds =
        |command: &mut Command| command.output().is_ok_and(|output| output.status.success());
    let is_ready = succeeds(Command::new(&python).args(["-c", &format!("import {package}")]))
        || (succeeds(
            Command::new("python3")
                .args(["-m", "venv"])
                .arg(&environment),
        ) && succeeds(Command::new(&python).args([
            "-m",
            "pip",
            "install",
            &format!("{package}=={version}"),
        ])));
    is_ready
        .then_some(python)
        .or_else(|| skip(&format!("cannot install {package} with venv and pip")))
}

/// Some columns of each row, as text. No cell here holds a comma.
fn cells<const N: usize>(folder: &Folder, input: &str, names: [&str; N]) -> Vec<[String; N]> {
    folder.run(&format!("export {input} -o cells.csv"));
    let text = folder.read("cells.csv");
    let mut rows = text.lines().map(|line| line.split(',').collect::<Vec<_>>());
    let head = rows.next().unwrap();
    let positions = names.map(|name| head.iter().position(|&own| own == name).unwrap());
    rows.map(|row| positions.map(|position| row[position].to_owned()))
        .collect()
}

fn assert_same_labels(folder: &Folder, ours: &str, theirs: &str, key: [&str; 2]) {
    let labels = |input: &str| -> HashMap<[String; 2], String> {
        let rows = cells(folder, input, [key[0], key[1], "blob"]).into_iter();
        rows.map(|[first, second, blob]| ([first, second], blob))
            .collect()
    };
    let (expected, found) = (labels(ours), labels(theirs));
    let equal = expected
        .iter()
        .filter(|&(key, blob)| found.get(key) == Some(blob))
        .count();
    let unfit = expected.values().filter(|blob| blob.is_empty()).count();
    println!(
        "{theirs}: {equal} of {} labels are equal; {unfit} rows fit no blob",
        expected.len()
    );
    assert!(found.len() == expected.len() && equal as f64 >= 0.9999 * expected.len() as f64);
    assert!(0 < unfit && unfit < expected.len() / 4);
}

fn check(dialect: &str, python: &Path) {
    let folder = Folder::with_fleet(20, RPCS, false);
    // Rows of every sort: clients', failures, streams and set-up.
    folder.run("export RECORDING -o demo.csv");
    let disguises = [
        (",server,", ",client,"),
        (",complete,", ",reset,"),
        (",rpc,", ",stream,"),
        (",,rpc,", ",midstream|setup,rpc,"),
    ];
    let disguise = |(row, line): (usize, &str)| {
        let (old, new) = disguises[row % disguises.len()];
        format!("{}\n", line.replace(old, new))
    };
    folder.write(
        "odd.csv",
        folder
            .read("demo.csv")
            .lines()
            .enumerate()
            .map(disguise)
            .collect::<String>(),
    );
    folder.run("export fleet odd.csv --join --partition-by date -o lake");
    folder.run("model RECORDING odd.csv -o m");
    folder.run("label lake -m m -o l");

    // An analyst's table, with holes, hostile names and rows that the model never saw.
    let names = "start,host,\"la'te`n\"\"cy\\_us\",select,cw\x1b[2Jnd";
    let own = |seed, groups: &[Group<'_>]| {
        let punch = |(row, line): (usize, &str)| match (row % 9, line.rsplit_once(',')) {
            _ if row == 0 => format!("{names}\n"),
            (0, Some((rest, _))) => format!("{rest},\n"),
            (1, Some((rest, _))) => format!("{rest},inf\n"),
            _ => format!("{line}\n"),
        };
        table(seed, groups)
            .lines()
            .enumerate()
            .map(punch)
            .collect::<String>()
    };
    folder.write("old.csv", own(1, &[FAST, SLOW]));
    folder.write("new.csv", own(2, &[FAST, SLOW, ("s9/%41", 0.1, 9e6, 3.0)]));
    folder.run("model old.csv -o own");
    folder.run("label new.csv -m own -o own-labels");
    folder.run("export new.csv --partition-by host -o own's");
    // Rows that have a `blob` already get a new one in its place.
    folder.run("model own/labels.parquet -o again");
    folder.run("label own-labels/labels.parquet -m again -o again-labels");

    let [lake, own_lake] = ["lake", "own's"].map(|name| folder.path(name).display().to_string());
    let queries = [
        ("sample", format!("sample --parquet {lake} --rows 8000")),
        ("label", format!("label --parquet {lake} -m m")),
        ("summary", format!("summary --parquet {lake} -m m")),
        ("own", format!("label --parquet {own_lake} -m own")),
        (
            "again",
            format!(
                "label --parquet {} -m again",
                folder.path("own-labels/labels.parquet").display()
            ),
        ),
    ];
    for (name, options) in &queries {
        let query = folder.run(&format!("sql {options} --dialect {dialect}"));
        assert!(!query.contains('\x1b'), "{name}");
        folder.write(&format!("{name}.sql"), query);
    }
    let output = Command::new(python)
        .args([
            concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/engines.py"),
            dialect,
        ])
        .args(queries.map(|(name, _)| name))
        .current_dir(folder.path(""))
        .output()
        .unwrap();
    print!("{}", String::from_utf8_lossy(&output.stdout));
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );

    assert_same_labels(
        &folder,
        "l/labels.parquet",
        "label.out.parquet",
        ["host", "request_seq"],
    );
    assert_same_labels(
        &folder,
        "own-labels/labels.parquet",
        "own.out.parquet",
        ["host", "start"],
    );

    assert_same_labels(
        &folder,
        "again-labels/labels.parquet",
        "again.out.parquet",
        ["host", "start"],
    );

    let labels = cells(
        &folder,
        "label.out.parquet",
        ["blob", "latency_us", "flags"],
    );
    for [blob, rows, seconds] in cells(&folder, "summary.out.parquet", ["blob", "rows", "seconds"])
    {
        let micros = labels.iter().filter(|row| row[0] == blob).map(|row| {
            if row[2].contains("setup") {
                0.0
            } else {
                row[1].parse::<f64>().unwrap()
            }
        });
        assert_eq!(micros.clone().count().to_string(), rows);
        assert!((micros.sum::<f64>() / 1e6 - seconds.parse::<f64>().unwrap()).abs() < 1e-6);
    }

    folder.run("model sample.out.parquet -o sampled");
    let sampled = folder.json("sampled/model.json");
    assert!(
        (8_000..10_000).contains(&sampled["rows"].as_u64().unwrap()),
        "{}",
        sampled["rows"]
    );
    assert!((sampled["weight"].as_f64().unwrap() / labels.len() as f64 - 1.0).abs() < 0.04);
    let is_shaped =
        |blob: &Value| blob["constraint"] == "rate-limiter" && blob["rpcs"].as_f64() > Some(50.0);
    assert!(sampled["blobs"].as_array().unwrap().iter().any(is_shaped));
}

#[test]
fn duckdb_samples_labels_and_summarises_as_narrows_does() {
    python("duckdb", "2.0.1").inspect(|python| check("duckdb", python));
}

#[test]
#[ignore = "slow, and needs Java 17 and a 450 MB download: run with --ignored"]
fn spark_samples_labels_and_summarises_as_narrows_does() {
    python("pyspark", "4.3.0").inspect(|python| check("spark", python));
}

#[test]
#[ignore = "slow, and needs Java 17 and a 350 MB download: run with --ignored"]
fn the_oldest_engines_do_too() {
    python("duckdb", "1.3.0").inspect(|python| check("duckdb", python));
    python("pyspark", "3.5.0").inspect(|python| check("spark", python));
}
