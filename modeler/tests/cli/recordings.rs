//! Recordings as they pile up: copied, rotated, exported, and of older rules.

use std::{fs, io::Write};

use flate2::write::GzEncoder;

use crate::{CAPTURE, Folder, RECORDING};

const VERSION_1: &[u8] = include_bytes!("../../../telemetry/tests/data/version-1.rpcs");

fn rpcs(folder: &Folder, inputs: &str) -> (f64, String) {
    let (status, _, warnings) = folder.try_run(&format!("model {inputs} -o m"));
    assert_eq!(status, 0, "{warnings}");
    (
        folder.json("m/model.json")["rpcs"].as_f64().unwrap(),
        warnings,
    )
}

#[test]
fn a_recording_that_is_given_twice_counts_once() {
    let folder = Folder::new();
    let (once, _) = rpcs(&folder, "RECORDING");
    for name in ["copy", "early", "zipped"] {
        fs::create_dir(folder.path(name)).unwrap();
    }
    for entry in fs::read_dir(RECORDING).unwrap().map(Result::unwrap) {
        let (name, bytes) = (
            entry.file_name().into_string().unwrap(),
            fs::read(entry.path()).unwrap(),
        );
        folder.write(&format!("copy/{name}"), &bytes);
        folder.write(&format!("early/{name}"), &bytes[..bytes.len() / 2]);
        let mut zipped = GzEncoder::new(Vec::new(), Default::default());
        zipped.write_all(&bytes).unwrap();
        folder.write(&format!("zipped/{name}.gz"), zipped.finish().unwrap());
    }
    for inputs in ["RECORDING copy", "early RECORDING", "zipped early copy"] {
        let (counted, warnings) = rpcs(&folder, inputs);
        assert!(
            counted == once && warnings.contains("is a copy of"),
            "{inputs}: {counted} {warnings}"
        );
    }
    folder.run("export RECORDING -o rows.parquet");
    assert_eq!(rpcs(&folder, "RECORDING rows.parquet").0, once);

    folder.run("aggregate RECORDING -o one.digests");
    fs::copy(folder.path("one.digests"), folder.path("two.digests")).unwrap();
    folder.run("aggregate one.digests two.digests -o both.digests");
    assert_eq!(
        [
            rpcs(&folder, "one.digests two.digests").0,
            rpcs(&folder, "both.digests").0
        ],
        [once; 2]
    );
}

#[test]
fn a_capture_that_tcpdump_rotated_is_one_capture() {
    let (folder, whole) = (Folder::new(), fs::read(CAPTURE).unwrap());
    let (header, mut rest) = whole.split_at(24);
    let mut packets = Vec::new();
    while !rest.is_empty() {
        let packet;
        (packet, rest) =
            rest.split_at(16 + u32::from_le_bytes(rest[8..12].try_into().unwrap()) as usize);
        packets.push(packet);
    }
    let rows = |input: &str, host: &str| {
        folder.run(&format!("export {input} -o rows.csv"));
        folder.read("rows.csv").replace(host, "HOST")
    };
    folder.write("whole.pcap", &whole);
    // As `-C` names them, and as `-W` does once it has gone round.
    let numbered: Vec<String> = (0..packets.len())
        .map(|file| format!("x.pcap{file}").replace("p0", "p"))
        .collect();
    for (series, names) in [
        ("plain", numbered),
        (
            "ring",
            ["x.pcap2", "x.pcap0", "x.pcap1"].map(String::from).into(),
        ),
    ] {
        fs::create_dir(folder.path(series)).unwrap();
        for (name, packets) in names
            .iter()
            .zip(packets.chunks(packets.len().div_ceil(names.len())))
        {
            folder.write(
                &format!("{series}/{name}"),
                [header, &packets.concat()].concat(),
            );
        }
        assert_eq!(
            rows(series, &names[0]),
            rows("whole.pcap", "whole.pcap"),
            "{series}"
        );
        assert!(
            folder
                .run(&format!("explain {series} --slowest"))
                .contains("Time-sequence")
        );
    }
    // A copy that was taken before the rest had been written.
    fs::create_dir(folder.path("early")).unwrap();
    fs::copy(folder.path("plain/x.pcap"), folder.path("early/x.pcap")).unwrap();
    assert_eq!(
        rows("early plain", "x.pcap"),
        rows("whole.pcap", "whole.pcap")
    );
}

#[test]
fn the_version_of_the_rules_outlives_export_and_aggregate() {
    let folder = Folder::new();
    folder.write("old.rpcs", VERSION_1);
    let steps = [
        "export old.rpcs -o old.csv",
        "export old.csv -o old.parquet",
        "aggregate old.parquet -o old.digests",
        "aggregate old.digests -o merged.digests",
        "aggregate merged.digests -o digests.csv",
        "export digests.csv -o last.csv",
    ];
    for step in steps {
        let (status, _, warnings) = folder.try_run(step);
        assert!(
            status == 0 && warnings.contains("version 1 of the rules"),
            "{step}: {warnings}"
        );
    }
    let (_, _, warnings) = folder.try_run("export RECORDING -o new.csv");
    assert!(!warnings.contains("rules"), "{warnings}");
}
