//! Rows of the light tier, beside detailed ones and across the join.

use serde_json::Value;

use crate::Folder;

const HEADER: &str = "start,host,connection,role,process,local_addr,local_port,remote_addr,remote_port,kind,outcome,\
    request_seq,response_seq,request_bytes,response_bytes,recording_tier,flags,weight,duration_us,latency_us,service_time_us,\
    budget_application_us,budget_unknown_us,cause_sleep_us,cause_unknown_us,cause";

#[derive(Clone, Copy)]
struct Rows {
    is_client: bool,
    is_light: bool,
    weight: u32,
    latency_us: u32,
}

const DETAILED: Rows = Rows {
    is_client: false,
    is_light: false,
    weight: 1,
    latency_us: 20_000,
};
const LIGHT: Rows = Rows {
    is_light: true,
    ..DETAILED
};

impl Rows {
    /// One end's view of the RPCs with these numbers. A detailed one slept throughout.
    fn of(self, numbers: std::ops::Range<u32>) -> String {
        let Self {
            weight, latency_us, ..
        } = self;
        let end = match self.is_client {
            true => "c,1,client,curl,192.0.2.2,40000,192.0.2.1,80",
            false => "s,1,server,api,192.0.2.1,80,192.0.2.2,40000",
        };
        let (tier, cause, parts) = match self.is_light {
            true => ("light", "unknown", format!("0,{latency_us}")),
            false => ("detailed", "sleep", format!("{latency_us},0")),
        };
        let flags = if weight > 1 { "pooled" } else { "" };
        let row = |number: u32| {
            let seq = 100 * number;
            format!(
                "2026-03-01T12:00:00.{number:03}Z,{end},rpc,complete,{seq},{seq},100,100,{tier},{flags},{weight},{latency_us},{latency_us},{latency_us},{parts},{parts},{cause}\n"
            )
        };
        numbers.map(row).collect()
    }
}

/// The one service's figures, the table, and the warnings.
fn services(rows: &[String]) -> (Value, String, String) {
    let folder = Folder::new();
    folder.write("t.csv", format!("{HEADER}\n{}", rows.concat()));
    let (status, table, warnings) = folder.try_run("services t.csv -o out");
    assert_eq!(status, 0, "{warnings}");
    let summary = folder.json("out/services.json");
    assert_eq!(summary["services"].as_array().unwrap().len(), 1, "{table}");
    (summary["services"][0].clone(), table, warnings)
}

#[test]
fn detailed_rpcs_explain_the_light_ones_that_are_like_them() {
    let (service, table, warnings) = services(&[DETAILED.of(0..100), LIGHT.of(100..900)]);
    assert_eq!(service["rpcs"], 900.0);
    let per_sec = service["rpcs_per_sec"].as_f64().unwrap();
    assert!((per_sec - 1_000.0).abs() < 5.0, "{per_sec}");
    assert!(
        table.contains("sleep 100%") && !table.contains('~'),
        "{table}"
    );
    assert_eq!(warnings, "");
}

#[test]
fn slow_light_rpcs_take_no_cause_from_quick_ones() {
    let slow = Rows {
        latency_us: 600_000,
        ..LIGHT
    };
    let (service, table, warnings) = services(&[DETAILED.of(0..100), slow.of(100..110)]);
    assert_eq!(service["rpcs"], 110.0);
    assert!(table.contains("unknown 75%, sleep 25%"), "{table}");
    assert!(
        warnings.contains("75% of the time is in RPCs that were only timed"),
        "{warnings}"
    );
}

#[test]
fn a_light_rpc_between_two_that_agree_takes_their_cause_and_keeps_its_latency() {
    let at = |rows: Rows, latency_us| Rows { latency_us, ..rows };
    let light = at(LIGHT, 35_000).of(200..900);
    let slower = at(DETAILED, 60_000).of(5..6);
    let (service, table, warnings) = services(&[DETAILED.of(0..5), slower.clone(), light.clone()]);
    assert_eq!(service["latency"]["p50"], 35_000.0);
    assert!(
        table.contains("sleep 100%") && warnings.is_empty(),
        "{table}{warnings}"
    );

    let too_far = at(DETAILED, 120_000).of(5..6);
    let disagrees = slower.replace("60000,0,sleep", "0,60000,unknown");
    for slower in [too_far, disagrees, String::new()] {
        let (_, table, _) = services(&[DETAILED.of(0..5), slower, light.clone()]);
        assert!(
            table.contains("unknown 99") || table.contains("unknown 100%"),
            "{table}"
        );
    }
}

#[test]
fn an_rpc_counts_once_whichever_end_has_pooled_it() {
    let [server, client] = [false, true].map(|is_client| Rows {
        is_client,
        ..DETAILED
    });
    let pooled = |rows: Rows, weight| Rows { weight, ..rows };
    for ends in [
        [pooled(server, 10).of(0..60), client.of(0..600)],
        [server.of(0..600), pooled(client, 10).of(0..60)],
        [pooled(server, 10).of(0..60), pooled(client, 6).of(40..140)],
    ] {
        assert_eq!(services(&ends).0["rpcs"], 600.0);
    }
}

#[test]
fn a_clients_rpcs_that_its_sampling_server_missed_are_explained_by_those_that_it_saw() {
    let client = Rows {
        is_client: true,
        ..DETAILED
    };
    let blind = client
        .of(0..400)
        .replace("20000,0,20000,0,sleep", "0,20000,0,20000,unknown");
    let (service, table, _) = services(&[DETAILED.of(0..100), LIGHT.of(100..110), blind]);
    assert_eq!(service["rpcs"], 400.0);
    assert!(table.contains("sleep 100%"), "{table}");
}

#[test]
fn an_export_keeps_the_rows_as_they_were_recorded() {
    let folder = Folder::new();
    folder.write(
        "t.csv",
        format!("{HEADER}\n{}{}", DETAILED.of(0..10), LIGHT.of(10..90)),
    );
    folder.run("export t.csv -o out.csv");
    assert_eq!(folder.read("out.csv").matches(",light,").count(), 80);
}

#[test]
fn the_advice_for_light_rpcs_is_to_record_more_detail() {
    let slow = Rows {
        latency_us: 600_000,
        ..LIGHT
    };
    let folder = Folder::new();
    folder.write(
        "t.csv",
        format!("{HEADER}\n{}{}", DETAILED.of(0..100), slow.of(100..130)),
    );
    let (_, summary, _) = folder.try_run("model t.csv -o out");
    assert!(summary.contains("These RPCs were only timed"), "{summary}");
}

#[test]
fn repeated_syns_are_a_full_queue_only_near_one_that_their_server_recorded() {
    let header = "start,host,role,local_addr,local_port,remote_addr,remote_port,kind,outcome,duration_us,latency_us,budget_loss_us,\
        cause_accept_queue_us,cause_syn_loss_us,cause,cause_subject";
    let asks = |time: &str, port: u16| {
        format!(
            "2026-03-01T12:{time}Z,c,client,192.0.2.2,40000,192.0.2.1,{port},rpc,complete,1000000,1000000,1000000,0,1000000,syn-loss,\n"
        )
    };
    let overflow = "2026-03-01T12:00:00Z,s,server,192.0.2.1,80,192.0.2.3,40001,rpc,complete,1000000,1000000,1000000,1000000,0,accept-queue,overflow\n";
    let folder = Folder::new();
    folder.write(
        "t.csv",
        [
            header,
            "\n",
            overflow,
            &asks("00:05", 80),
            &asks("00:06", 81),
            &asks("00:30", 80),
        ]
        .concat(),
    );
    folder.run("model t.csv -o out");
    let rows = folder.rows("out/labels.parquet");
    assert_eq!(
        Vec::from_iter(rows.iter().map(|row| (
            row["cause"].as_str().unwrap(),
            row["cause_subject"].as_str()
        ))),
        [
            ("accept-queue", Some("overflow")),
            ("accept-queue", Some("overflow")),
            ("syn-loss", None),
            ("syn-loss", None)
        ]
    );
}

/// The cause and its value for each row, of these times, clients' ports, latencies in ms, tiers and causes.
fn causes_of_losses(rows: &[(&str, u16, u32, &str, &str)]) -> Vec<(String, Option<i64>)> {
    let header = "start,host,role,local_addr,local_port,remote_addr,remote_port,kind,outcome,recording_tier,weight,duration_us,latency_us,\
        service_time_us,budget_loss_us,budget_unknown_us,cause_packet_loss_us,cause_policer_us,cause_unknown_us,cause,cause_end,cause_value\n";
    let row = |&(time, client, millis, tier, cause): &(&str, u16, u32, &str, &str)| {
        let us = 1_000 * millis;
        let parts = match cause {
            "packet-loss" => format!("{us},0,{us},0,0,{cause},server,"),
            "policer" => format!("{us},0,0,{us},0,{cause},server,8000000"),
            _ => format!("0,{us},0,0,{us},{cause},,"),
        };
        format!(
            "2026-03-01T12:00:{time}Z,s,server,192.0.2.1,80,192.0.2.{client},4000{client},rpc,complete,{tier},1,{us},{us},10,{parts}\n"
        )
    };
    let folder = Folder::new();
    folder.write(
        "t.csv",
        header.to_owned() + &String::from_iter(rows.iter().map(row)),
    );
    folder.run("model t.csv -o out");
    let named = |row: &Value| {
        (
            row["cause"].as_str().unwrap().to_owned(),
            row["cause_value"].as_i64(),
        )
    };
    folder
        .rows("out/labels.parquet")
        .iter()
        .map(named)
        .collect()
}

#[test]
fn losses_are_a_policers_only_on_its_connection_and_near_enough_rows_that_show_it() {
    let lost = |time, client| (time, client, 100, "detailed", "packet-loss");
    let policed = ("05", 2, 100, "detailed", "policer");
    let [policer, loss] = [("policer", Some(8_000_000)), ("packet-loss", None)]
        .map(|(cause, rate)| (cause.to_owned(), rate));
    assert_eq!(
        causes_of_losses(&[lost("00", 2), policed, lost("06", 3), lost("30", 2)]),
        [policer.clone(), policer, loss.clone(), loss.clone()]
    );
    let outnumbered = causes_of_losses(&[&[lost("00", 2); 11][..], &[policed]].concat());
    assert_eq!(outnumbered[..11], vec![loss; 11]);
}

#[test]
fn a_light_rpc_on_the_network_is_explained_only_by_those_of_its_own_peer() {
    let causes = causes_of_losses(&[
        ("00", 2, 100, "detailed", "packet-loss"),
        ("01", 2, 200, "light", "unknown"),
        ("02", 3, 200, "light", "unknown"),
        ("03", 2, 400, "detailed", "packet-loss"),
    ]);
    assert_eq!([&causes[1].0, &causes[2].0], ["packet-loss", "unknown"]);
}
