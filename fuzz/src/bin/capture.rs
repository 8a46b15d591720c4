//! Any bytes as a capture: no panic, and the rows can be tabulated.

#![no_main]

use narrows_telemetry::{capture, inspect::Level, schema};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let check = |records: &[_]| assert_eq!(schema::tabulate("", records).rows(), records.len());
    let options = capture::Options {
        inspect: Level::Names,
        ..Default::default()
    };
    capture::read(bytes, &options, check).ok();
});
