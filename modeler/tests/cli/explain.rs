use narrows_telemetry::{capture, file, trace};

use super::*;

fn story(folder: &Folder, options: &str) -> Value {
    serde_json::from_str(&folder.run(&format!("explain {options} --json"))).unwrap()
}

#[test]
fn an_rpc_is_chosen_as_the_slowest_by_its_id_or_as_typical_of_a_blob() {
    let folder = Folder::new();
    let durations = folder
        .rows("RECORDING")
        .into_iter()
        .map(|row| row["duration_us"].as_i64());
    let slowest = story(&folder, "RECORDING --slowest");
    assert_eq!(
        slowest["record"]["duration_us"].as_i64(),
        durations.max().unwrap()
    );
    let steps = slowest["waterfall"].as_array().unwrap().iter();
    let waited: f64 = steps.map(|step| step["length_us"].as_f64().unwrap()).sum();
    assert_eq!(Some(waited), slowest["record"]["duration_us"].as_f64());
    let by_id = story(
        &folder,
        &format!("RECORDING --id {}", slowest["id"].as_str().unwrap()),
    );
    assert_eq!(by_id["record"], slowest["record"]);

    folder.run("model RECORDING -o m");
    let blob = &folder.json("m/model.json")["blobs"][2];
    for input in ["RECORDING --model m", "m/labels.parquet"] {
        let typical = story(&folder, &format!("{input} --blob 3"));
        assert_eq!(typical["constraint"], blob["constraint"]);
        let ratio =
            typical["duration_us"].as_f64().unwrap() / blob["latency"]["p50"].as_f64().unwrap();
        assert!((ratio - 1.0).abs() < 0.02, "{ratio}");
    }
    for (options, cause) in [
        ("--id web1/1/99999", "no RPC has that id"),
        ("--blob 1", "needs --model"),
        ("--blob 77 -m m", "blob 77"),
    ] {
        let (status, _, errors) = folder.try_run(&format!("explain RECORDING {options}"));
        assert!(status == 1 && errors.contains(cause), "{errors}");
    }
}

#[test]
fn a_captures_round_trips_and_bytes_in_flight_are_tsharks() {
    let folder = Folder::new();
    let story = story(&folder, &format!("{CAPTURE} --id curl.pcap/1/1"));
    let tshark = |filter: &str, field: &str| {
        let filter = format!(
            "tcp.stream == {} && {filter}",
            story["record"]["connection"].as_i64().unwrap() - 1
        );
        let arguments = ["-r", CAPTURE, "-Y", &filter, "-T", "fields", "-e", field];
        let output = Command::new("tshark")
            .args(arguments)
            .output()
            .ok()
            .or_else(|| skip("tshark is not installed"))?;
        let text = String::from_utf8(output.stdout).unwrap();
        Some(text.lines().flat_map(str::parse).collect::<Vec<f64>>())
    };
    let series = |name: &str| -> Vec<(f64, f64)> {
        serde_json::from_value(story["transfer"][name].clone()).unwrap()
    };
    let port = &story["record"]["local_port"];
    let Some(round_trips) = tshark(&format!("tcp.dstport == {port}"), "tcp.analysis.ack_rtt")
    else {
        return;
    };
    assert!(!series("rtt").is_empty());
    for (_, rtt_us) in series("rtt") {
        assert!(
            round_trips
                .iter()
                .any(|seconds| (1e6 * seconds - rtt_us).abs() < 0.01),
            "{rtt_us}"
        );
    }
    let in_flight = tshark(
        &format!("tcp.srcport == {port}"),
        "tcp.analysis.bytes_in_flight",
    )
    .unwrap();
    let most = series("in_flight")
        .into_iter()
        .map(|point| point.1)
        .reduce(f64::max);
    assert_eq!(most, in_flight.into_iter().reduce(f64::max));
    assert_eq!(
        series("data").last().map(|point| point.1),
        story["record"]["response_bytes"].as_f64()
    );
}

#[test]
fn a_trace_beside_a_recording_gives_the_packets_that_a_capture_does() {
    let folder = Folder::new();
    let origin = file::Origin {
        host: "web".to_owned(),
        ..Default::default()
    };
    let mut records = file::Writer::new(Vec::new(), origin.clone()).unwrap();
    let mut events = trace::Encoder::new().unwrap();
    let bytes = fs::read(CAPTURE).unwrap();
    let write = |batch: &[_]| records.write_records(batch).unwrap();
    capture::read_with_events(
        &bytes[..],
        &Default::default(),
        &mut |event| events.push(event),
        write,
    )
    .unwrap();
    folder.write("web.rpcs", records.into_inner());
    assert!(folder.run("explain web.rpcs").contains("run --trace"));

    let opening = trace::Encoder::opening(&origin).unwrap();
    let mut kept = file::Appender::new(
        fs::File::create(folder.path("web.trace")).unwrap(),
        &opening,
    )
    .unwrap();
    kept.append(&events.frame(0).unwrap()).unwrap();
    assert_eq!(
        story(&folder, ".")["transfer"],
        story(&folder, CAPTURE)["transfer"]
    );
    let said = folder.run("explain web.rpcs web.trace");
    assert!(
        said.contains("Bytes in flight") && !said.contains('\x1b'),
        "{said}"
    );
}

/// The request is the larger message. The times are those at which tshark shows retransmissions.
#[test]
fn the_message_that_is_plotted_is_the_one_whose_loss_is_blamed() {
    let capture = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../shared/data/captures/mlab_ndt-nnwk2_1611335823_00000000000C2DFE.pcap.gz"
    );
    if !Path::new(capture).exists() {
        return skip("the public captures are not in ../shared/data").unwrap_or(());
    }
    let story = story(&Folder::new(), capture);
    assert_eq!(
        [&story["constraint"], &story["transfer"]["message"]],
        ["loss", "response"]
    );
    let resent: Vec<[f64; 2]> =
        serde_json::from_value(story["transfer"]["repeated"].clone()).unwrap();
    assert_eq!(
        Vec::from_iter(resent.iter().map(|[micros, _]| (micros / 1e3).round())),
        [1_153.0, 2_401.0, 4_993.0]
    );
}
