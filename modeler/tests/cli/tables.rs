use super::*;

#[test]
fn records_survive_every_format() {
    let folder = Folder::new();
    folder.run("export RECORDING -o direct.csv");
    for format in ["parquet", "jsonl", "csv"] {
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
