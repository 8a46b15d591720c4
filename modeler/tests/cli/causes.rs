//! Causes in every command, and the summary that leads with them.

use std::fmt::Write;

use serde_json::json;

use crate::Folder;

const HEADER: &str = "host,connection,role,process,local_addr,local_port,response_bytes,duration_us,latency_us,\
    budget_application_us,budget_remote_host_us,phase_service_application_us,cause,cause_end,cause_subject,cause_value,\
    cause_cpu_us,cause_cpu_quota_us,cause_sleep_us,cause_upstream_us,cause_nagle_us";

/// `count` RPCs to a service, each with 1 ms of CPU and `wait_us` of one cause, whose evidence is three cells.
fn rpcs(service: &str, count: u64, cause: &str, wait_us: u64, evidence: &str) -> String {
    let (process, port) = service.split_once(':').unwrap();
    let mut text = String::new();
    for row in 0..count {
        let cpu_us = 1_000 + row % 50;
        let parts = ["cpu-quota", "sleep", "upstream", "nagle"]
            .map(|own| if own == cause { wait_us } else { 0 });
        let (all_us, remote_us) = (cpu_us + wait_us, parts[3]);
        let (local_us, parts) = (
            all_us - remote_us,
            parts.map(|part| part.to_string()).join(","),
        );
        let connection = wait_us + row % 2;
        writeln!(
            text,
            "h,{connection},server,{process},192.0.2.1,{port},5,{all_us},{all_us},{local_us},{remote_us},{local_us},{cause},{evidence},{cpu_us},{parts}"
        )
        .unwrap();
    }
    text
}

fn healthy(service: &str, count: u64) -> String {
    rpcs(service, count, "cpu", 0, "server,,")
}

fn write(folder: &Folder, name: &str, groups: &[String]) {
    folder.write(name, format!("{HEADER}\n{}", groups.concat()));
}

#[test]
fn the_summary_leads_with_the_end_the_setting_its_value_and_the_evidence() {
    let folder = Folder::new();
    let groups = [
        rpcs("proxy:443", 400, "upstream", 90_000, "server,192.0.2.1:80,"),
        rpcs("api:80", 150, "cpu-quota", 60_000, "server,,500"),
        rpcs("api:80", 150, "cpu-quota", 400_000, "server,,500"),
        healthy("api:80", 100),
        rpcs("cache:6379", 97, "nagle", 40_000, "server,,"),
        healthy("cache:6379", 3),
    ];
    write(&folder, "t.csv", &groups);
    let printed = folder.run("model t.csv -o m");
    assert!(
        printed.starts_with("api:80 spends 99% of its time on cpu-quota"),
        "{printed}"
    );
    assert!(printed.lines().count() <= 24, "{printed}");
    for expected in [
        "throttled at its limit of 0.5 cores",
        "on 75% of its RPCs",
        "The server holds a small write until the client's delayed ACK: 40 ms on 97% of its RPCs.",
        "Set TCP_NODELAY on the server.",
        "its own call to 192.0.2.1:80",
    ] {
        assert!(printed.contains(expected), "{expected} in {printed}");
    }
    let model = folder.json("m/model.json");
    let findings = model["findings"].as_array().unwrap();
    let causes: Vec<_> = findings.iter().map(|finding| &finding["cause"]).collect();
    assert_eq!(causes, ["cpu-quota", "nagle", "upstream"]);
    assert_eq!(findings[0]["seconds"], 69.0);
    assert_eq!(findings[0]["blobs"].as_array().unwrap().len(), 2);
    assert_eq!(model["blobs"][0]["cause"], "cpu-quota");
    assert!(
        folder
            .run("model t.csv -o m --all-blobs")
            .contains("Blob 1: application, cpu-quota")
    );
}

#[test]
fn a_few_slow_rpcs_among_very_many_keep_their_evidence() {
    let folder = Folder::new();
    let rare = rpcs("api:80", 4, "cpu-quota", 4_500_000, "server,,500");
    write(&folder, "t.csv", &[healthy("api:80", 60_000), rare]);
    let printed = folder.run("model t.csv -o m");
    assert!(
        printed.contains("0.5 cores: 4.5 s on <0.1% of its RPCs."),
        "{printed}"
    );
}

#[test]
fn quick_rpcs_of_the_same_cause_do_not_hide_slow_ones() {
    let folder = Folder::new();
    let groups = [(1_000, 2_000), (20, 600_000)]
        .map(|(count, wait_us)| rpcs("db:5432", count, "sleep", wait_us, "server,,"));
    write(&folder, "t.csv", &groups);
    let printed = folder.run("model t.csv -o m");
    assert!(
        printed.contains("before it answers: 600 ms on 2% of its RPCs."),
        "{printed}"
    );
}

#[test]
fn a_healthy_service_with_a_long_poll_has_nothing_that_stands_out() {
    let folder = Folder::new();
    let polls = rpcs("cache:6379", 15, "sleep", 2_030_000, "server,,");
    write(&folder, "t.csv", &[healthy("cache:6379", 500), polls]);
    let printed = folder.run("model t.csv -o m");
    assert!(printed.starts_with("Nothing stands out.\n"), "{printed}");
    assert!(
        printed.contains("Set aside as long polls: 15 of 2.03 s to cache:6379."),
        "{printed}"
    );

    let sleeps = rpcs("cache:6379", 15, "sleep", 1_600_000, "server,,");
    write(&folder, "t.csv", &[healthy("cache:6379", 500), sleeps]);
    assert!(
        folder
            .run("model t.csv -o m")
            .starts_with("cache:6379 spends 98% of its time on sleep")
    );
}

#[test]
fn compare_explain_whatif_and_digests_agree_on_a_cause() {
    let folder = Folder::new();
    write(&folder, "before.csv", &[healthy("api:80", 200)]);
    write(
        &folder,
        "after.csv",
        &[rpcs("api:80", 200, "cpu-quota", 60_000, "server,,500")],
    );
    let answer = |line: &str| serde_json::from_str::<serde_json::Value>(&folder.run(line)).unwrap();

    let compared = folder.run("compare before.csv after.csv");
    assert!(
        compared.contains("The change in the mean, by cause: cpu-quota +60 ms."),
        "{compared}"
    );
    let story = answer("explain after.csv --slowest --json");
    assert_eq!(
        story["causes"],
        json!([["cpu-quota", 60_000.0], ["cpu", 1_049.0]])
    );
    assert!(
        story["advice"]
            .as_str()
            .unwrap()
            .contains("0.5 cores: 60 ms.")
    );
    let forecast = answer("whatif after.csv --lift cpu-quota --json");
    assert_eq!(forecast["services"][0]["p50_us"]["estimate"], 1_024.0);
    assert!(
        folder
            .try_run("whatif after.csv --lift cpu-quota,loss")
            .2
            .contains("not both")
    );

    folder.run("aggregate after.csv -o after.digests");
    let finding = &answer("model after.digests -o m --json")["findings"][0];
    assert_eq!(
        [&finding["cause"], &finding["seconds"]],
        [&json!("cpu-quota"), &json!(12.0)]
    );
}

#[test]
fn rows_from_before_causes_get_those_that_their_columns_allow() {
    let folder = Folder::new();
    let header = "role,duration_us,budget_application_us,budget_remote_host_us,budget_rate_limiter_us,budget_delay_us,peer_window_latency_us";
    folder.write(
        "t.csv",
        format!("{header}\nserver,1000,100,500,300,100,450\n"),
    );
    folder.run("export t.csv -o rows.jsonl");
    let row = folder.json("rows.jsonl");
    let causes = ["receive_window", "shaper", "distance", "unknown", "cpu"]
        .map(|name| &row[format!("cause_{name}_us")]);
    assert_eq!(causes, [450, 300, 100, 150, 0]);
    assert_eq!(row["cause"], "receive-window");
}
