//! The demo, as a test of the whole product.

use std::path::Path;

use narrows_telemetry::{budget::RULES_VERSION, file::Reader};
use narrows_testbed::{demo, programs};

use crate::rig::{files, narrows};

fn assert_named_right(records: &Path) {
    let model = tempfile::tempdir().unwrap();
    let summary = programs::output(
        narrows()
            .arg("model")
            .arg(records)
            .arg("-o")
            .arg(model.path()),
    )
    .unwrap();
    let verdict = demo::judge(records, model.path()).unwrap();
    assert!(verdict.is_right(), "{summary}\n{verdict}");
}

#[test]
fn planted_causes_are_named_under_cubic_and_under_the_default_algorithm() {
    let rig = rig!();
    for algorithm in [Some("cubic"), None] {
        let records = rig.path(algorithm.unwrap_or("default"));
        demo::record(&records, 20, algorithm).unwrap();
        assert_named_right(&records);
    }
}

#[test]
fn the_committed_recording_is_named_right() {
    assert_named_right(&Path::new(env!("CARGO_MANIFEST_DIR")).join("recordings/demo"));
}

#[test]
fn the_committed_recording_was_charged_by_these_rules() {
    for path in files(
        &Path::new(env!("CARGO_MANIFEST_DIR")).join("recordings/demo"),
        "rpcs",
    ) {
        let bytes = std::fs::read(path).unwrap();
        let version = Reader::new(&bytes).unwrap().rules_version();
        assert_eq!(
            version, RULES_VERSION,
            "record it again, as docs/developing.md says"
        );
    }
}
