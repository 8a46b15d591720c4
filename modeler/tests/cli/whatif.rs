//! `narrows whatif`, and the values that stand out, on tables whose arithmetic is known.

use std::fmt::Write;

use serde_json::Value;

use super::Folder;

const HEADER: &str = "start,host,role,connection,turn,local_port,response_bytes,min_rtt_us,peer_window_bytes,\
    duration_us,budget_bandwidth_us,budget_application_us,phase_service_application_us,budget_unknown_us\n";

/// 120 RPCs a second apart, of 1 MB on a 10 ms path, with these microseconds of bandwidth, application and unknown.
fn service(
    host: &str,
    port: u16,
    window: u32,
    [bandwidth, application, unknown]: [u32; 3],
) -> String {
    let (mut text, duration) = (String::new(), bandwidth + application + unknown);
    for turn in 1..=120 {
        let start = format!(
            "2026-03-01T12:{:02}:{:02}.{}Z",
            turn / 60,
            turn % 60,
            3 * (port % 3)
        );
        let budget = format!(
            "{},{bandwidth},{application},{application},{unknown}",
            duration
        );
        writeln!(
            text,
            "{start},{host},server,{port},{turn},{port},1000000,10000,{window},{budget}"
        )
        .unwrap();
    }
    text
}

fn services(rows: &[String], options: &str) -> Vec<Value> {
    let folder = Folder::new();
    folder.write("rpcs.csv", HEADER.to_owned() + &rows.concat());
    let answer: Value =
        serde_json::from_str(&folder.run(&format!("whatif rpcs.csv --json {options}"))).unwrap();
    answer["services"].as_array().unwrap().clone()
}

fn estimate(service: &Value) -> f64 {
    service["p50_us"]["estimate"].as_f64().unwrap().round()
}

#[test]
fn a_faster_link_halves_only_the_wait_for_it_and_only_on_the_rows_that_cross_it() {
    let rows = [
        service("a", 81, 1 << 24, [200_000, 20_000, 0]),
        service("b", 82, 1 << 24, [200_000, 0, 0]),
        service("a", 83, 1 << 24, [0, 50_000, 0]),
    ];
    let services = services(&rows, "--link-speed 2 --only host=a");
    assert_eq!(
        services.iter().map(estimate).collect::<Vec<_>>(),
        [120_000.0, 200_000.0, 50_000.0]
    );
}

#[test]
fn the_peers_window_is_the_next_bottleneck() {
    // 1 MB through a 100 kB window takes ten round trips.
    let services = services(
        &[service("a", 81, 100_000, [200_000, 0, 0])],
        "--link-speed 100",
    );
    assert_eq!(
        (estimate(&services[0]), &services[0]["then_waits_for"]),
        (100_000.0, &"remote-host".into())
    );
}

#[test]
fn it_gives_a_range_and_a_reason_where_it_cannot_tell() {
    let rows = [service("a", 81, 1 << 24, [100_000, 30_000, 100_000])];
    let unseen = &services(&rows, "--link-speed 2")[0];
    assert!(
        unseen["p99_us"]["estimate"].is_null()
            && unseen["cannot_tell"].to_string().contains("out of sight")
    );
    assert_eq!(
        unseen["p99_us"]["high"].as_f64().unwrap().round(),
        180_000.0
    );

    let rows = [service("a", 81, 1 << 24, [100_000, 30_000, 0])];
    assert_eq!(
        estimate(&services(&rows, "--lift application")[0]),
        100_000.0
    );
    let lifted = &services(&rows, "--lift bandwidth")[0];
    assert!(
        lifted["cannot_tell"].to_string().contains("ran free"),
        "{lifted}"
    );
}

#[test]
fn a_tail_that_was_only_timed_is_not_predicted_while_the_median_is() {
    let [detailed, light] = [
        ("detailed", [100_000, 30_000, 0]),
        ("light", [0, 0, 400_000]),
    ]
    .map(|(tier, waits)| service("a", 81, 1 << 24, waits).replace('\n', &format!(",{tier}\n")));
    let rows = light
        .split_inclusive('\n')
        .take(3)
        .chain(detailed.split_inclusive('\n').skip(3));
    let folder = Folder::new();
    folder.write(
        "rpcs.csv",
        HEADER.replace('\n', ",recording_tier\n") + &String::from_iter(rows),
    );
    let answer: Value =
        serde_json::from_str(&folder.run("whatif rpcs.csv --json --link-speed 2")).unwrap();
    let service = &answer["services"][0];
    assert_eq!(estimate(service), 80_000.0);
    assert!(service["p99_us"].is_null(), "{service}");
}

#[test]
fn a_table_with_no_budget_is_refused() {
    let folder = Folder::new();
    folder.write("plain.csv", super::table(1, &[super::FAST]));
    let (status, _, errors) = folder.try_run("whatif plain.csv --link-speed 2");
    assert!(
        status == 1 && errors.contains("plain.csv: it has no time budget"),
        "{errors}"
    );
    folder.run("aggregate RECORDING -o demo.digests");
    let (_, _, errors) = folder.try_run("whatif demo.digests --link-speed 2");
    assert!(errors.contains("it holds digests"), "{errors}");
}

#[test]
fn the_one_host_that_is_twice_as_fast_stands_out_and_like_hosts_do_not() {
    let folder = Folder::new();
    for (odd_wait, expected) in [(50_000, Value::from("h3")), (103_000, Value::Null)] {
        let host = |index: u32| {
            service(
                &format!("h{index}"),
                81,
                1 << 24,
                [
                    if index == 3 {
                        odd_wait
                    } else {
                        100_000 + 1_000 * index
                    },
                    0,
                    0,
                ],
            )
        };
        folder.write(
            "rpcs.csv",
            HEADER.to_owned() + &(0..8).map(host).collect::<String>(),
        );
        folder.run("model rpcs.csv -o model");
        assert_eq!(
            folder.json("model/model.json")["odd_ones"][0]["value"],
            expected
        );
    }
}

/// Among 900 requests of 2 ms, a slow pair comes each second, the second of them after a delay.
/// Each has these microseconds of sleep, of a quota and of no known cause.
fn p99_after_lifting(cause: &str, first: [u32; 3], (delay_ms, second): (u32, [u32; 3])) -> f64 {
    let mut text = "start,host,role,local_port,duration_us,budget_application_us,phase_service_application_us,\
        cause_cpu_us,cause_sleep_us,cause_cpu_quota_us,cause_unknown_us,cause\n".to_owned();
    let mut row = |millis: u32, [sleep, quota, unknown]: [u32; 3]| {
        let all = 2_000 + sleep + quota + unknown;
        let parts = [
            (2_000, "cpu"),
            (sleep, "sleep"),
            (quota, "cpu-quota"),
            (unknown, "unknown"),
        ];
        let (_, leading) = parts.into_iter().max().unwrap();
        writeln!(text, "2026-03-01T12:00:{:02}.{:03}Z,h,server,80,{all},{all},{all},2000,{sleep},{quota},{unknown},{leading}", millis / 1_000, millis % 1_000).unwrap();
    };
    (0..900).for_each(|turn| row(50 * turn, [0; 3]));
    for second_ms in (0..30_000).step_by(1_000) {
        row(second_ms, first);
        row(second_ms + delay_ms, second);
    }
    let folder = Folder::new();
    folder.write("t.csv", text);
    let answer: Value =
        serde_json::from_str(&folder.run(&format!("whatif t.csv --json --lift {cause}"))).unwrap();
    answer["services"][0]["p99_us"]["estimate"]
        .as_f64()
        .unwrap()
}

#[test]
fn a_request_that_ends_with_the_one_that_held_it_up_is_freed_and_another_slow_one_is_not() {
    let (holder, stuck) = ([300_000, 0, 0], [0, 0, 50_000]);
    assert_eq!(p99_after_lifting("sleep", holder, (250, stuck)), 2_000.0);
    assert_eq!(p99_after_lifting("sleep", holder, (500, stuck)), 52_000.0);
}

#[test]
fn lifting_a_quota_frees_those_behind_the_throttled_thread_but_of_no_more_than_its_own_wait() {
    assert!(p99_after_lifting("cpu-quota", [0, 900_000, 0], (950, [0, 0, 80_000])) < 10_000.0);
    let unrelated = p99_after_lifting("cpu-quota", [0, 5_000, 0], (950, [0, 0, 10_000]));
    assert!(unrelated >= 7_000.0, "{unrelated}");
}
