//! A server's time by cause, against the scheduler's own counts and against planted waits.

use std::fs;

use narrows_testbed::lab::{Limited, Limits};

use crate::rig::{Background, Rig, Row, total, wait_for};

/// The rows of twenty RPCs that each burn 60 ms on CPU 0, and the kernel's microseconds for them: running, runnable and throttled.
fn burn(rig: &Rig, limited: Option<&Limited>, before_load: impl FnOnce()) -> (Vec<Row>, [f64; 3]) {
    let mut server = rig.peer(rig.server(), "burning", "server");
    if let Some(limited) = limited {
        limited.adopt(server.env("CPU_STAT", limited.cpu_stat().unwrap()));
    }
    let server = rig.serve_as(server);
    let mut client = rig.peer(rig.client(), "burning", "client").spawn().unwrap();
    wait_for("the connection", || rig.path("connected").exists());
    let agent = rig.agent(&[]);
    before_load();
    fs::write(rig.path("attached"), "").unwrap();
    assert!(client.wait().unwrap().success());
    let printed = String::from_utf8(server.wait_with_output().unwrap().stdout).unwrap();
    let counts: Vec<f64> = printed
        .split_whitespace()
        .map(|nanos| nanos.parse::<f64>().unwrap() / 1e3)
        .collect();
    let [mut rows, _] = rig.finish(agent);
    rows.retain(|row| row.int("response_bytes") == 200);
    assert_eq!(rows.len(), 20);
    (rows, counts.try_into().unwrap())
}

fn assert_near(rows: &[Row], column: &str, kernel_us: f64) {
    let own_us = total(rows, column) as f64;
    println!("{column}: {own_us} against the kernel's {kernel_us}");
    assert!(
        (own_us / kernel_us - 1.0).abs() < 0.1,
        "{column}: {own_us} against the kernel's {kernel_us}"
    );
}

#[test]
fn running_and_runnable_time_agree_with_schedstat() {
    let rig = rig!();
    let mut hogs = Vec::new();
    let (rows, [running_us, runnable_us, _]) = burn(&rig, None, || {
        let mut hog = rig.lab.tool("timeout");
        hog.args("60 taskset -c 0 sha256sum /dev/zero".split(' '));
        hogs.extend([(); 3].map(|()| Background::start(&mut hog)));
    });
    assert_near(&rows, "cause_cpu_us", running_us);
    assert_near(&rows, "cause_run_queue_us", runnable_us);
    let queued: Vec<&Row> = rows
        .iter()
        .filter(|row| row.text("cause") == "run-queue")
        .collect();
    let blamed = queued
        .iter()
        .filter(|row| row.0["cause_subject"] == "sha256sum");
    assert!(blamed.count() > queued.len() / 2);
}

#[test]
fn throttled_time_agrees_with_cpu_stat() {
    let rig = rig!();
    let limits = Limits {
        cores: Some(0.25),
        ..Limits::default()
    };
    let limited = rig.lab.limit(rig.server(), limits).unwrap();
    let (rows, [.., throttled_us]) = burn(&rig, Some(&limited), || {});
    assert_near(&rows, "cause_cpu_quota_us", throttled_us);
    let throttled = || rows.iter().filter(|row| row.text("cause") == "cpu-quota");
    assert!(throttled().count() > 0 && throttled().all(|row| row.int("cause_value") == 250));
}

#[test]
fn a_throttle_that_held_only_the_thread_that_hands_requests_on_is_named() {
    let rig = rig!();
    let limits = Limits {
        cores: Some(0.1),
        ..Limits::default()
    };
    let limited = rig.lab.limit(rig.server(), limits).unwrap();
    let agent = rig.agent(&[]);
    let mut server = rig.peer(rig.server(), "handing", "server");
    limited.adopt(&mut server);
    let mut server = rig.serve_as(server);
    assert!(
        rig.peer(rig.client(), "handing", "client")
            .status()
            .unwrap()
            .success()
    );
    server.wait().unwrap();
    let [rows, _] = rig.finish(agent);
    // The server does next to nothing. Its first read has no earlier one to go by.
    let [throttled_us, all_us] =
        ["cause_cpu_quota_us", "latency_us"].map(|column| total(&rows[1..], column));
    assert!(
        all_us > 500_000 && 4 * throttled_us > 3 * all_us,
        "{throttled_us} of {all_us}"
    );
}

#[test]
fn a_sleep_is_named_by_what_ends_it() {
    let rig = rig!();
    let [mut rows, _] = rig.record("sleeps");
    rows.retain(|row| row.int("request_bytes") == 100);
    let causes: Vec<&str> = rows.iter().map(|row| row.text("cause")).collect();
    assert_eq!(causes, ["sleep", "sleep", "lock", "upstream"]);
    assert_eq!(rows[3].text("cause_subject"), "127.0.0.1:7000");
}

#[test]
fn without_the_scheduler_s_hooks_the_budget_stands_and_only_a_linked_call_has_a_cause() {
    let rig = rig!();
    let agent = rig.agent(&["--no-scheduler"]);
    rig.converse("sleeps");
    let [rows, _] = rig.finish(agent);
    let rows = || rows.iter().filter(|row| row.int("request_bytes") == 100);
    let causes: Vec<&str> = rows().map(|row| row.text("cause")).collect();
    assert_eq!(causes, ["unknown", "unknown", "unknown", "upstream"]);
    assert!(rows().all(|row| row.text("constraint") == "application"));
}
