use super::*;

#[test]
fn bad_input_gets_one_line_that_names_the_file_and_the_cause() {
    let folder = Folder::new();
    let few_rows: String = table(1, &[FAST])
        .lines()
        .take(6)
        .map(|line| format!("{line}\n"))
        .collect();
    let cases: [(&str, &[u8], &str); 8] = [
        ("empty.rpcs", b"", "it is empty"),
        (
            "foreign.rpcs",
            b"GIF89a and so on",
            "not one of Narrows's .rpcs files",
        ),
        (
            "picture.png",
            b"\x89PNG\r\n\x1a\n",
            "not an .rpcs file, a capture",
        ),
        ("cut.pcap", b"\xd4\xc3\xb2\xa1\x02\x00", "header is damaged"),
        ("few.csv", few_rows.as_bytes(), "too few rows"),
        (
            "ragged.csv",
            b"a,b\n1,2\n3,4\n5,6,7\n",
            "line 4 has 3 cells",
        ),
        ("ambiguous.csv", b"a;b\n1,234;2\n", "thousands separator"),
        (
            "dates.csv",
            b"start,rtt\n01/02/2026 10:00:00,2\n",
            "day and month",
        ),
    ];
    for (name, contents, cause) in cases {
        folder.write(name, contents);
        let (status, _, error) = folder.try_run(&format!("model {name} -o m"));
        assert!(
            status == 1
                && error.lines().count() == 1
                && error.contains(name)
                && error.contains(cause),
            "{error}"
        );
    }
    assert!(!folder.0.path().join("m").exists());
}

#[test]
fn bad_output_and_unknown_columns_are_refused() {
    let folder = Folder::new();
    folder.write("t.csv", table(1, &[FAST]));
    let cases = [
        (
            "model t.csv -o t.csv/m",
            "cannot write to the folder t.csv/m",
        ),
        ("export t.csv -o t.csv", "is one of the inputs"),
        ("export t.csv -o t.xlsx", "must end in .parquet"),
        (
            "model t.csv -o m --features latency",
            "no column \"latency\"; the input has latency_us",
        ),
        ("model missing -o m", "cannot read missing"),
    ];
    for (line, cause) in cases {
        let (status, _, error) = folder.try_run(line);
        assert!(status == 1 && error.contains(cause), "{error}");
    }
}
