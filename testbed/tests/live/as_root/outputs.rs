//! Traces and digests, against the rows of the same run and the client's own count.

use std::fs;

use narrows_telemetry::{
    assembler::Assembler,
    digest::{self, Digester, Layout},
    event::EventKind,
    trace,
    units::Instant,
};

use crate::rig::{files, total};

#[test]
fn a_trace_has_each_rpcs_segments_and_replays_to_the_same_rows() {
    let rig = rig!();
    rig.nginx().add_file("large", 300_000).unwrap();
    let agent = rig.agent(&["--trace"]);
    for path in ["absent", "large", "absent"] {
        rig.curl(&rig.address(), path);
    }
    let [servers, clients] = rig.finish(agent);
    let bytes = fs::read(&files(&rig.path("records"), "trace")[0]).unwrap();

    let large = &servers[1];
    let start: jiff::Timestamp = large.text("start").parse().unwrap();
    let start_ns = start.as_nanosecond() as u64;
    let times =
        Instant(start_ns)..=Instant(start_ns + 1_000 * (large.int("duration_us") as u64 + 5));
    let own = trace::Reader::new(&bytes)
        .unwrap()
        .only(large.int("connection") as u64, times);
    let sent = own
        .flat_map(Result::unwrap)
        .map(|kept| match kept.event().kind {
            EventKind::Sent(segment, _) => (segment.seq + segment.len)
                .0
                .wrapping_sub(large.int("response_seq") as u32),
            _ => 0,
        });
    assert!(sent.max().unwrap() > 300_000);

    let mut assembler = Assembler::new(100);
    for kept in trace::Reader::new(&bytes).unwrap().flat_map(Result::unwrap) {
        assembler.observe(&kept.event());
    }
    assembler.finish(Instant(0));
    let replayed = assembler.records().iter();
    let mut replayed: Vec<_> = replayed
        .map(|row| (row.response_bytes as i64, row.budget.duration_us() as i64))
        .collect();
    let rows = servers.iter().chain(&clients);
    let mut rows: Vec<_> = rows
        .map(|row| (row.int("response_bytes"), row.int("duration_us")))
        .collect();
    replayed.sort_unstable();
    rows.sort_unstable();
    assert_eq!(replayed, rows);
}

#[test]
fn digests_count_every_rpc_and_all_its_time() {
    let rig = rig!();
    rig.nginx();
    let agent = rig.agent(&["--digest", "--label", "rack=r12"]);
    rig.steady(200, 2).0.wait().unwrap();
    let [servers, _] = rig.finish(agent);

    let bytes = fs::read(&files(&rig.path("records"), "digests")[0]).unwrap();
    let reader = digest::Reader::new(&bytes).unwrap();
    let (stored, layout) = (reader.layout().clone(), Layout::by(["process", "rack"]));
    let mut merged = Digester::new(layout.clone(), 10);
    for mut digest in reader.flat_map(Result::unwrap) {
        digest.minute_us = 0;
        merged.merge(&stored, &digest);
    }
    let is_nginx = |digest: &digest::Digest| {
        digest
            .categories
            .ends_with(&["nginx", "r12"].map(|name| Some(name.into())))
    };
    let nginx = merged.drain().into_iter().find(is_nginx).unwrap();
    assert_eq!(nginx.weight, 400.0);
    assert_eq!(
        nginx.budget_us.iter().sum::<f64>(),
        total(&servers, "duration_us") as f64
    );
    // The requests were 1,000 to 1,399 bytes long.
    let median = nginx.metrics[layout.metric("request_bytes").unwrap()].quantile(0.5);
    assert!((median.unwrap() - 1_199.5).abs() < 1.0, "{median:?}");
}
