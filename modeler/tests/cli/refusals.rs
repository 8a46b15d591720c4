use std::collections::BTreeMap;

use super::*;

#[test]
fn bad_input_gets_one_line_that_names_the_file_and_the_cause() {
    let folder = Folder::new();
    let parquet = include_bytes!("../data/tables/brotli.parquet");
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
        ("cut.parquet", &parquet[..parquet.len() / 2], "PAR1"),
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

#[test]
fn damaged_parquet_and_arrow_never_crash() {
    let folder = Folder::new();
    let files: [&[u8]; 2] = [
        include_bytes!("../data/tables/nested.parquet"),
        include_bytes!("../data/tables/stream.arrows"),
    ];
    let mut refused = 0;
    for whole in files {
        for place in (8..whole.len()).step_by(13) {
            let mut damaged = whole.to_vec();
            damaged[place] ^= 0x55;
            folder.write("damaged", damaged);
            let (status, _, error) = folder.try_run("export damaged -o out.csv");
            let is_clear = status == 1 && error.lines().count() == 1 && error.contains("damaged");
            assert!(status == 0 || is_clear, "byte {place}: {error}");
            refused += status;
        }
    }
    assert!(refused > 20);
}

/// Runs a command under one of the shell's `ulimit`s. Gives whether it succeeded, and its errors.
#[cfg(unix)]
fn run_limited(folder: &Folder, limit: &str, line: &str) -> (bool, String) {
    let script = format!("trap '' XFSZ; ulimit {limit}; exec \"$0\" {line}");
    let output = Command::new("sh")
        .args(["-c", &script, env!("CARGO_BIN_EXE_narrows")])
        .env("RAYON_NUM_THREADS", "2")
        .env("POLARS_MAX_THREADS", "2")
        .current_dir(folder.path(""))
        .output()
        .unwrap();
    (
        output.status.success(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

#[cfg(unix)]
#[test]
fn text_past_the_limit_is_refused_in_little_memory() {
    let folder = Folder::new();
    folder.write("huge.csv", table(1, &[FAST]));
    let sparse = fs::File::options()
        .write(true)
        .open(folder.path("huge.csv"));
    sparse.unwrap().set_len(5 << 30).unwrap();
    let (succeeded, error) = run_limited(&folder, "-d 200000", "model huge.csv -o m");
    assert!(
        !succeeded && error.contains("huge.csv") && error.contains("4 GiB"),
        "{error}"
    );
}

#[cfg(unix)]
#[test]
fn a_model_that_cannot_be_written_whole_leaves_the_old_one() {
    let folder = Folder::new();
    folder.write("old.csv", table(1, &[FAST]));
    folder.write("new.csv", table(2, &[FAST, SLOW]));
    let contents = |name| {
        let files = fs::read_dir(folder.path(name)).unwrap().map(Result::unwrap);
        BTreeMap::from_iter(files.map(|file| (file.file_name(), fs::read(file.path()).unwrap())))
    };
    folder.run("model old.csv -o m");
    folder.run("model new.csv -o whole");
    let old = contents("m");
    // Each limit stops another of the files in its last block of 512 bytes.
    for bytes in contents("whole").values() {
        let limit = format!("-f {}", (bytes.len() - 20) / 512);
        let (succeeded, error) = run_limited(&folder, &limit, "model new.csv -o m");
        assert!(!succeeded && error.contains("cannot write m/"), "{error}");
        assert!(contents("m") == old, "{error}");
    }
}
