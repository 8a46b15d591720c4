//! `.rpcs` files and captures: released formats, and damage.

#![allow(clippy::unwrap_used)]

use narrows_telemetry::{
    capture,
    file::{Block, Origin, ReadError, Reader, Writer},
    record::Record,
    schema,
    table::Table,
};
use proptest::{prelude::*, test_runner::RngSeed};

/// curl fetching 700 and 9,000 bytes from nginx, recorded at once by the agent and by tcpdump.
const VERSION_1: &[u8] = include_bytes!("data/version-1.rpcs");
const CAPTURE: &[u8] = include_bytes!("data/curl.pcap");

/// Request and response bytes, as curl reported them.
const CURL_COUNTS: [(i64, i64); 2] = include!("data/curl-counts.txt");

fn rows(bytes: &[u8]) -> Result<(Table, usize), ReadError> {
    let (mut table, mut faults) = (Table::default(), 0);
    for block in Reader::new(bytes)? {
        match block {
            Block::Rows(rows) => table.append(rows),
            Block::Host(_) => {}
            Block::Damaged { .. } | Block::TornTail { .. } => faults += 1,
        }
    }
    Ok((table, faults))
}

fn records(capture: &[u8]) -> Result<Vec<Record>, capture::Error> {
    let mut records = Vec::new();
    capture::read(capture, &capture::Options::default(), |batch| {
        records.extend_from_slice(batch)
    })?;
    Ok(records)
}

fn counts(table: &Table) -> Vec<(i64, i64)> {
    let cell = |name: &str, row: usize| table.column(name).unwrap().int(row).unwrap();
    (0..table.rows())
        .map(|row| (cell("request_bytes", row), cell("response_bytes", row)))
        .collect()
}

fn file_of_blocks(blocks: usize) -> Vec<u8> {
    let mut writer = Writer::new(Vec::new(), Origin::default()).unwrap();
    (0..blocks).for_each(|_| writer.write_records(&records(CAPTURE).unwrap()).unwrap());
    writer.into_inner()
}

#[test]
fn a_file_of_format_version_1_opens_whole() {
    let (table, faults) = rows(VERSION_1).unwrap();
    assert_eq!((counts(&table), faults), (CURL_COUNTS.to_vec(), 0));
    assert_eq!(table.column("process").unwrap().text(0), Some("nginx"));
}

#[test]
fn every_cell_survives_a_file() {
    let (written, read) = (
        schema::tabulate("", &records(CAPTURE).unwrap()),
        rows(&file_of_blocks(1)).unwrap().0,
    );
    assert_eq!(counts(&read), CURL_COUNTS);
    for (name, column) in written.columns() {
        assert_eq!(
            column.to_texts(),
            read.column(name).unwrap().to_texts(),
            "{name}"
        );
    }
}

#[test]
fn a_newer_version_is_refused_by_name() {
    let mut bytes = VERSION_1.to_vec();
    bytes[8] = 9;
    assert!(matches!(rows(&bytes), Err(ReadError::Newer(9))));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn one_damaged_byte_costs_at_most_its_block(at in any::<prop::sample::Index>(), flip in 1..=255_u8) {
        let mut bytes = file_of_blocks(4);
        let at = 12 + at.index(bytes.len() - 12);
        bytes[at] ^= flip;
        let (table, faults) = rows(&bytes).unwrap();
        prop_assert!(faults == 1 && table.rows() >= 6, "{} faults, {} rows", faults, table.rows());
    }

    #[test]
    fn a_mangled_capture_gives_no_more_rows_than_it_has_packets(
        flips in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..40),
        cut in any::<prop::sample::Index>(),
    ) {
        let mut bytes = CAPTURE.to_vec();
        flips.into_iter().for_each(|(at, flip)| bytes[24 + at.index(CAPTURE.len() - 24)] ^= flip);
        bytes.truncate(CAPTURE.len() - cut.index(200));
        prop_assert!(records(&bytes).unwrap().len() <= CAPTURE.len() / 16);
    }
}
