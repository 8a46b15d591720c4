use std::{fs::File, io, process::Stdio};

use super::*;

#[test]
fn records_survive_every_format() {
    let folder = Folder::new();
    folder.run("export RECORDING -o direct.csv");
    for format in ["parquet", "arrow", "jsonl", "csv"] {
        folder.run(&format!("export RECORDING -o between.{format}"));
        folder.run(&format!("export between.{format} -o again.csv"));
        assert!(
            folder.read("again.csv") == folder.read("direct.csv"),
            "{format}"
        );
    }
}

#[test]
fn a_table_as_spreadsheets_save_it_reads_as_the_clean_one() {
    let folder = Folder::new();
    let clean = "start,host,rtt\n2026-02-01T03:04:05.000000Z,a b,1234.5\n2026-02-01T03:04:06.000000Z,c,0.25\n";
    let variants = [
        "\u{feff}Start;HOST;rtt\r\n01.02.2026 03:04:05;a b;1.234,5\r\n;;\r\n01.02.2026 03:04:06;c;0,25\r\n",
        "Exported on Monday\n\nstart\thost\trtt\n2026/02/01 03:04:05\ta b\t1,234.5\n2026/02/01 03:04:06\t c \t0.25\n",
        "A title,,,\nstart,host,rtt,\n2026-02-01 04:04:05+01:00,\"a b\",1.2345E3,\n2026-02-01 03:04:06,c,.25,\n",
    ];
    for variant in variants {
        folder.write("t.csv", variant);
        folder.run("export t.csv -o clean.csv");
        assert_eq!(folder.read("clean.csv"), clean);
    }
}

#[test]
fn the_non_finite_numbers_that_python_writes_are_null() {
    let folder = Folder::new();
    folder.write(
        "t.jsonl",
        r#"{"a": NaN, "b": "say \"NaN\"", "c": -Infinity, "d": 2}"#,
    );
    folder.run("export t.jsonl -o t.csv");
    assert_eq!(folder.read("t.csv"), "a,b,c,d\n,\"say \"\"NaN\"\"\",,2\n");
}

const TABLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/tables");
const CLEAN: &str = include_str!("../data/tables/clean.csv");

fn exported(folder: &Folder, arguments: &str) -> String {
    folder.run(&format!("export {arguments} -o exported.csv"));
    folder.read("exported.csv")
}

#[test]
fn what_pyarrow_and_compressors_write_reads_by_name_and_from_standard_input() {
    let folder = Folder::new();
    for name in [
        "clean.csv",
        "clean.csv.xz",
        "clean.csv.zst",
        "brotli.parquet",
        "lz4.feather",
        "stream.arrows",
    ] {
        let path = format!("{TABLES}/{name}");
        assert_eq!(exported(&folder, &path), CLEAN, "{name}");
        let mut piped = folder
            .command("export - -o piped.csv")
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        io::copy(
            &mut File::open(path).unwrap(),
            &mut piped.stdin.take().unwrap(),
        )
        .unwrap();
        assert!(piped.wait().unwrap().success(), "{name}");
        assert_eq!(folder.read("piped.csv"), CLEAN, "{name}");
    }
}

#[test]
fn a_struct_becomes_its_fields_and_a_list_json() {
    assert_eq!(
        exported(&Folder::new(), &format!("{TABLES}/nested.parquet")),
        r#"timing.start,timing.latency_ms,tags
2026-03-04T10:00:00.000000Z,5.5,"[""a"",""b""]"
2026-03-14T10:00:07.000000Z,1164.25,[]
2026-03-04T10:00:14.000000Z,,
"#
    );
}

#[test]
fn logs_with_quoted_numbers_units_and_local_dates_read_as_the_clean_table() {
    let folder = Folder::new();
    let rows = |dates: [&str; 3], latencies: [&str; 3]| {
        let rest = [("cart", 65_693), ("search", 7_211), ("cart", 30)];
        [0, 1, 2].map(|row| {
            let (service, bytes) = rest[row];
            let start = format!("{} 10:00:{:02}", dates[row], 7 * row);
            let latency = latencies[row];
            format!(r#"{{"start": "{start}", "service": "{service}", "latency_ms": {latency}, "bytes": "{bytes}"}}"#)
        })
    };
    let iso = ["2026-03-04", "2026-03-14", "2026-03-04"];
    let plain = ["5.5", "1164.25", "null"];
    for rows in [
        rows(iso, [r#""5.5""#, r#""1164.25""#, r#""-""#]),
        rows(iso, ["5.5", "1164.25", r#""""#]),
        rows(iso, [r#""5500 us""#, r#""1.16425s""#, "null"]),
        rows(["04/03/2026", "14/03/2026", "04/03/2026"], plain),
        rows(["3/4/2026", "3/14/2026", "3/4/2026"], plain),
    ] {
        for text in [rows.join("\n"), format!("[\n{}\n]", rows.join(",\n"))] {
            folder.write("log.json", &text);
            assert_eq!(exported(&folder, "log.json"), CLEAN, "{text}");
        }
    }
    folder.write("units.csv", CLEAN.replace(",5.5,", ",5.5 ms,"));
    assert_eq!(exported(&folder, "units.csv"), CLEAN);
}

#[test]
fn a_cell_that_would_turn_numbers_into_text_is_named_with_its_line() {
    let folder = Folder::new();
    for cell in ["soon", "12 kB"] {
        folder.write(
            "t.csv",
            format!("{CLEAN}2026-03-04T10:01:00Z,cart,{cell},1\n"),
        );
        let (status, _, error) = folder.try_run("export t.csv -o out.csv");
        let is_named = ["t.csv", "line 5", "latency_ms", cell].map(|part| error.contains(part));
        assert!(status == 1 && is_named == [true; 4], "{error}");
    }
}

#[test]
fn conditions_compare_numbers_times_and_lists() {
    let folder = Folder::new();
    folder.write("t.csv", CLEAN);
    let lines: Vec<&str> = CLEAN.lines().collect();
    let cases: [(&str, &[usize]); 9] = [
        ("service!=cart", &[2]),
        ("service=search,cart", &[1, 2, 3]),
        ("bytes!=30,7211", &[1]),
        ("bytes<7211", &[3]),
        ("bytes<=7211", &[2, 3]),
        ("latency_ms>1s", &[2]),
        ("latency_ms=", &[3]),
        ("start>=2026-03-05", &[2]),
        ("bytes>30 --where bytes<10000", &[2]),
    ];
    for (condition, kept) in cases {
        let found = exported(&folder, &format!("t.csv --where {condition}"));
        assert!(
            found.lines().skip(1).eq(kept.iter().map(|&row| lines[row])),
            "{condition}: {found}"
        );
    }
    let (status, _, error) = folder.try_run("export t.csv -o out.csv --where bytes>many");
    assert!(status == 1 && error.contains("bytes>many"), "{error}");
}

#[test]
fn a_handful_of_rows_are_summed_up() {
    let folder = Folder::new();
    for rows in [1, 5, 19] {
        let cells = (1..=rows).map(|row| format!("{},{}\n", 1_000 * row, row % 3));
        folder.write(
            "few.csv",
            format!("latency_us,retries\n{}", String::from_iter(cells)),
        );
        let (status, _, warning) = folder.try_run("model few.csv -o m");
        assert!(status == 0 && warning.contains("20 rows"), "{warning}");
        let model = folder.json("m/model.json");
        assert_eq!(shares(&model), [1.0]);
        assert_eq!(model["latency"]["p50"], 500.0 * f64::from(rows + 1));
    }
}
