//! Traces and digests that released agents wrote. The files hold curl fetching 700 and
//! then 9,000 bytes on one connection, and the expected sizes are curl's own counts.

#![allow(clippy::unwrap_used)]

use narrows_telemetry::{
    assembler::Assembler,
    digest,
    file::{Fault, ReadError},
    trace,
    units::Instant,
};

const TRACE: &[u8] = include_bytes!("data/version-1.trace");
const DIGESTS: &[u8] = include_bytes!("data/version-1.digests");

const CURL_COUNTS: [(u64, u64); 2] = [(74, 201 + 700), (74, 202 + 9_000)];

#[test]
fn a_trace_of_format_version_1_opens_whole() {
    let mut assembler = Assembler::new(10);
    for kept in trace::Reader::new(TRACE).unwrap().flat_map(Result::unwrap) {
        assembler.observe(&kept.event());
    }
    assembler.finish(Instant(0));
    let rows = assembler.records();
    let counts: Vec<_> = rows
        .iter()
        .map(|row| (row.request_bytes, row.response_bytes))
        .collect();
    assert_eq!(counts, CURL_COUNTS);
    assert_eq!(rows[0].owner.as_ref().unwrap().process, "curl");
}

#[test]
fn digests_of_format_version_1_open_whole() {
    let reader = digest::Reader::new(DIGESTS).unwrap();
    let metrics =
        ["request_bytes", "response_bytes"].map(|name| reader.layout().metric(name).unwrap());
    let digests = reader.flat_map(Result::unwrap);
    let sums = digests.map(|digest| {
        metrics
            .map(|metric| digest.metrics[metric].sum() as u64)
            .into()
    });
    assert_eq!(sums.collect::<Vec<(u64, u64)>>(), CURL_COUNTS);
}

#[test]
fn a_file_outlives_its_first_bytes_and_is_never_taken_for_another_kind() {
    let mut bytes = DIGESTS.to_vec();
    bytes[..64].fill(0);
    let blocks: Vec<_> = digest::Reader::new(&bytes).unwrap().collect();
    assert!(
        matches!(&blocks[..], [Err(Fault::Damaged { offset: 0, .. }), Ok(digests)] if digests.len() == 2)
    );
    assert!(matches!(
        trace::Reader::new(DIGESTS),
        Err(ReadError::Foreign("trace"))
    ));
}

#[test]
fn no_event_is_lost_to_damage_without_a_warning() {
    let read = |bytes: &[u8]| -> Option<usize> {
        let blocks = trace::Reader::new(bytes).ok()?;
        blocks
            .map(|block| block.ok().map(|events| events.len()))
            .sum()
    };
    let whole = read(TRACE).unwrap();
    for at in 0..TRACE.len() {
        let mut bytes = TRACE.to_vec();
        bytes[at] ^= 0x41;
        assert!(read(&bytes).is_none_or(|events| events == whole), "{at}");
    }
    assert_eq!(read(&TRACE[..TRACE.len() - 1]), None);
}
