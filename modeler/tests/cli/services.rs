//! Services, links and culprits, on a made-up stack whose every wait is known.
//!
//! `web` calls `api`, which calls `db` and `cache` in parallel. Each is on its own host.

use std::fmt::Write;

use serde_json::{Value, json};

use crate::{Folder, STACK};

const HEADER: &str = "start,host,role,kind,outcome,connection,turn,pid,process,local_addr,local_port,remote_addr,remote_port,\
    request_seq,response_seq,request_bytes,response_bytes,weight,duration_us,latency_us,service_time_us,\
    budget_application_us,phase_service_application_us,budget_remote_host_us,phase_service_remote_host_us,\
    cause_cpu_us,cause_lock_us,cause_upstream_us,cause_unknown_us,cause\n";

/// 2026-03-01T12:00Z.
const NOON_US: i64 = 1_772_366_400_000_000;
const REQUESTS: i64 = 300;

/// Each program's own work, and the cache's whole answer.
const CPU_US: i64 = 1_000;
const CACHE_US: i64 = 3_000;

type Program = (&'static str, u8, u16);
const WEB: Program = ("web", 1, 443);
const API: Program = ("api", 2, 8_000);
const DB: Program = ("db", 3, 5_432);
const CACHE: Program = ("cache", 4, 6_379);

struct Rpc {
    /// `None` if it was not recorded.
    client: Option<Program>,
    server: Program,
    turn: i64,
    start_us: i64,
    /// For the CPU, a lock and its calls.
    waits_us: [i64; 3],
}

impl Rpc {
    fn rows(&self, weight: u32, is_refused: bool) -> String {
        let Self {
            client,
            server,
            turn,
            ..
        } = *self;
        let start = jiff::Timestamp::from_microsecond(NOON_US + self.start_us).unwrap();
        let (seq, all) = (
            1_000_000 * i64::from(server.1) + 100 * turn,
            self.waits_us.iter().sum::<i64>(),
        );
        let outcome = if is_refused {
            "connect-failed"
        } else {
            "complete"
        };
        let ends = [
            format!("192.0.2.{},{}", server.1, server.2),
            format!(
                "192.0.2.{},4{}",
                client.map_or(9, |client| client.1),
                server.2 % 1_000 + 1_000
            ),
        ];
        let mut text = String::new();
        let mut row = |(name, number, _): Program, role: &str, ends: String, waits: String| {
            let connection = server.1;
            writeln!(text, "{start},{name},{role},rpc,{outcome},{connection},{turn},{number},{name},{ends},{seq},{seq},100,100,{weight},{all},{all},{all},{waits}").unwrap();
        };
        if let Some(client) = client {
            row(
                client,
                "client",
                format!("{},{}", ends[1], ends[0]),
                format!("0,0,{all},{all},0,0,0,{all},unknown"),
            );
        }
        if !is_refused {
            let [cpu, lock, upstream] = self.waits_us;
            let (_, cause) = (lock, "lock").max((upstream, "upstream")).max((cpu, "cpu"));
            row(
                server,
                "server",
                ends.join(","),
                format!("{all},{all},0,0,{cpu},{lock},{upstream},0,{cause}"),
            );
        }
        text
    }
}

/// A request every 200 ms. `lock_us` gives each one's wait in the database, or `None` if that refuses it.
fn stack(weight: u32, lock_us: impl Fn(i64) -> Option<i64>) -> String {
    stack_with(weight, lock_us, |_| [CPU_US, CACHE_US])
}

/// `work_us` gives the CPU time of `api` and of `cache`.
fn stack_with(
    weight: u32,
    lock_us: impl Fn(i64) -> Option<i64>,
    work_us: impl Fn(i64) -> [i64; 2],
) -> String {
    let mut text = HEADER.to_owned();
    for turn in 1..=REQUESTS {
        let (lock_us, db_cpu_us) = (lock_us(turn), CPU_US + turn * 37 % 100);
        let [api_us, cache_us] = work_us(turn);
        let calls_us = (db_cpu_us + lock_us.unwrap_or(0)).max(cache_us);
        let rpcs = [
            (None, WEB, 0, [CPU_US, 0, api_us + calls_us]),
            (Some(WEB), API, 1, [api_us, 0, calls_us]),
            (Some(API), DB, 2, [db_cpu_us, lock_us.unwrap_or(0), 0]),
            (Some(API), CACHE, 2, [cache_us, 0, 0]),
        ];
        for (client, server, depth, waits_us) in rpcs {
            let start_us = 200_000 * turn + depth * CPU_US / 2;
            let rpc = Rpc {
                client,
                server,
                turn,
                start_us,
                waits_us,
            };
            text += &rpc.rows(weight, server == DB && lock_us.is_none());
        }
    }
    text
}

/// `healthy.csv`, and `locked.csv`, in which every third request waits 100 ms.
fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("healthy.csv", stack(1, |_| Some(0)));
    folder.write(
        "locked.csv",
        stack(1, |turn| Some(if turn % 3 == 0 { 100_000 } else { 0 })),
    );
    folder
}

fn answer(folder: &Folder, line: &str) -> Value {
    serde_json::from_str(&folder.run(&format!("{line} --json"))).unwrap()
}

fn pick(list: &Value, keys: &[&str]) -> Value {
    let values = |item: &Value| Value::from_iter(keys.iter().map(|&key| item[key].clone()));
    list.as_array().unwrap().iter().map(values).collect()
}

fn culprit(comparison: &Value) -> Value {
    Value::from_iter(["service", "port", "cause"].map(|key| comparison["culprit"][key].clone()))
}

#[test]
fn each_rpc_counts_once_at_its_server_and_parallel_calls_by_their_critical_path() {
    let map = answer(&folder(), "services locked.csv");
    assert_eq!(
        pick(
            &map["services"],
            &["service", "port", "rpcs", "failed", "cause"]
        ),
        json!([
            ["web", 443, 300.0, 0.0, "upstream"],
            ["api", 8_000, 300.0, 0.0, "upstream"],
            ["db", 5_432, 300.0, 0.0, "lock"],
            ["cache", 6_379, 300.0, 0.0, "cpu"]
        ])
    );
    assert_eq!(map["services"][0]["p50_us"], 5_000.0);
    assert_eq!(
        pick(&map["calls"], &["from", "to", "port", "rpcs"]),
        json!([
            ["web", "api", 8_000, 300.0],
            ["api", "db", 5_432, 300.0],
            ["api", "cache", 6_379, 300.0]
        ])
    );
    // The cache holds up only the 200 requests that meet no lock.
    assert_eq!(
        map["calls"][2]["seconds"]
            .as_f64()
            .map(|seconds| (seconds * 1e6).round()),
        Some(200.0 * 3_000.0)
    );
}

#[test]
fn a_call_names_its_server_and_its_parent_and_keeps_them_through_an_export() {
    let folder = folder();
    folder.run("export locked.csv --join -o joined.parquet");
    for input in ["locked.csv --join", "joined.parquet"] {
        folder.run(&format!(
            "export {input} --where service=db --where turn=7 -o row.jsonl"
        ));
        assert_eq!(
            pick(
                &json!([folder.json("row.jsonl")]),
                &["id", "server_port", "caller", "parent", "link"]
            ),
            json!([["db/3/7", 5_432, "api", "api/2/7", "nesting"]]),
            "{input}"
        );
    }
}

#[test]
fn times_alone_give_no_parent_to_a_call_near_a_row_that_stands_for_others() {
    let rpc = |client, server, second: i64, late_us: i64, waits_us| Rpc {
        client,
        server,
        turn: second,
        start_us: 1_000_000 * second + late_us,
        waits_us,
    };
    let mut text = HEADER.to_owned() + &rpc(None, API, 1, 0, [CPU_US, 0, 0]).rows(50, false);
    for second in [2, 9] {
        text += &rpc(None, API, second, 0, [CPU_US, 0, 5_000]).rows(1, false);
        text += &rpc(Some(API), DB, second, 500, [5_000, 0, 0]).rows(1, false);
    }
    let folder = Folder::new();
    folder.write("t.csv", text);
    folder.run("export t.csv --join --where service=db -o calls.parquet");
    assert_eq!(
        pick(&json!(folder.rows("calls.parquet")), &["turn", "parent"]),
        json!([[2, null], [9, "api/2/9"]])
    );
}

#[test]
fn batches_give_the_services_that_memory_does() {
    let folder = folder();
    let [held, streamed] = ["", " --held-rows 1000"]
        .map(|option| answer(&folder, &format!("services locked.csv{option}")));
    for (list, keys) in [
        ("services", ["service", "rpcs", "cause"]),
        ("calls", ["from", "to", "rpcs"]),
    ] {
        assert_eq!(pick(&held[list], &keys), pick(&streamed[list], &keys));
    }
}

#[test]
fn a_wait_is_counted_once_at_the_service_where_it_ends() {
    let folder = folder();
    let printed = folder.run("model locked.csv -o m");
    assert!(
        printed.starts_with("web:443 waits on api:8000, which waits on db:5432: lock"),
        "{printed}"
    );
    assert_eq!(
        pick(
            &folder.json("m/model.json")["findings"],
            &["service", "cause", "seconds"]
        ),
        json!([["db", "lock", 10.0]])
    );
    assert!(
        folder
            .run("model healthy.csv -o m")
            .starts_with("Nothing stands out.")
    );
}

#[test]
fn a_wait_of_its_own_that_is_larger_than_each_callees_is_not_hidden_by_their_sum() {
    let folder = folder();
    let slow = stack_with(
        1,
        |turn| Some(turn % 2 * 30_000),
        |turn| [21_000, 33_000 - turn % 2 * 30_000],
    );
    folder.write("slow.csv", slow);
    assert_eq!(
        culprit(&answer(&folder, "compare healthy.csv slow.csv")),
        json!(["api", 8_000, "cpu"])
    );
}

#[test]
fn a_service_that_refuses_leads_with_its_port_and_is_the_culprit() {
    let folder = folder();
    folder.write("down.csv", stack(1, |_| None));
    let printed = folder.run("model down.csv -o m");
    assert!(
        printed.starts_with(
            "100% of the RPCs to 192.0.2.3:5432 failed: it refused 300 connections from api."
        ),
        "{printed}"
    );
    let comparison = answer(&folder, "compare healthy.csv down.csv");
    assert_eq!(culprit(&comparison), json!(["db", 5_432, "connect-failed"]));
}

#[test]
fn compare_blames_the_deepest_service_and_none_between_healthy_runs() {
    let folder = folder();
    assert_eq!(
        culprit(&answer(&folder, "compare healthy.csv locked.csv")),
        json!(["db", 5_432, "lock"])
    );
    let printed = folder.run("compare healthy.csv locked.csv");
    assert!(printed.contains("100 ms on 33% of its RPCs"), "{printed}");
    for line in [
        "compare healthy.csv healthy.csv",
        "compare locked.csv healthy.csv",
        "compare healthy.csv",
    ] {
        assert_eq!(answer(&folder, line)["culprit"], Value::Null, "{line}");
    }
}

#[test]
fn given_no_times_compare_finds_when_the_change_began_and_ended() {
    let folder = Folder::new();
    folder.write(
        "t.csv",
        stack(1, |turn| {
            Some(if (100..200).contains(&turn) {
                50_000
            } else {
                0
            })
        }),
    );
    let comparison = answer(&folder, "compare t.csv");
    assert_eq!(culprit(&comparison), json!(["db", 5_432, "lock"]));
    for (key, turn) in [("began", 100), ("ended", 200)] {
        let time: jiff::Timestamp = comparison["onset"][key].as_str().unwrap().parse().unwrap();
        assert!(
            (time.as_microsecond() - NOON_US - 200_000 * turn).abs() <= 500_000,
            "{key} at {time}"
        );
    }
}

#[test]
fn few_sampled_rows_cannot_tell_and_are_never_called_by_their_weight() {
    let folder = folder();
    let thin = stack(700, |_| Some(0));
    folder.write(
        "thin.csv",
        Vec::from_iter(thin.lines().take(1 + 7 * 10)).join("\n"),
    );
    let (status, printed, _) = folder.try_run("compare healthy.csv thin.csv --fail-on-regression");
    assert!(
        printed.starts_with("Cannot tell: only 40 sampled rows stand for 28,000."),
        "{printed}"
    );
    assert_eq!(status, 4);
}

#[test]
fn whatif_passes_a_saving_up_as_far_as_the_parallel_call_allows() {
    let forecast = answer(&folder(), "whatif locked.csv --lift lock --only service=db");
    let web = &forecast["services"][0];
    assert_eq!(web["service"]["service"], "web");
    assert_eq!(web["p99_us"]["estimate"], (2 * CPU_US + CACHE_US) as f64);
}

#[test]
fn explain_lists_the_slowest_with_ids_that_give_their_trees() {
    let folder = folder();
    let listed = folder.run("explain locked.csv --slowest 10");
    let lines: Vec<&str> = listed
        .lines()
        .filter(|line| line.starts_with("web/"))
        .collect();
    assert_eq!(lines.len(), 10, "{listed}");
    assert!(
        lines.iter().all(|line| line.ends_with("lock at db:5432")),
        "{listed}"
    );
    let story = folder.run("explain locked.csv --id api/2/3");
    let tree: Vec<&str> = story
        .lines()
        .skip_while(|line| !line.ends_with("Its own time"))
        .collect();
    for (line, start) in tree[1..5].iter().zip([
        "  web:443",
        ">   api:8000",
        "      cache:6379",
        "      db:5432",
    ]) {
        assert!(line.starts_with(start), "{story}");
    }
}

/// `count` RPCs to the database from a program that serves nothing.
fn batch(count: i64, waits_us: [i64; 3]) -> String {
    let rpc = |turn: i64| Rpc {
        client: Some(("batch", 5, 1)),
        server: DB,
        turn: 1_000 + turn,
        start_us: 1_000_000 * turn,
        waits_us,
    };
    (0..count).map(|turn| rpc(turn).rows(1, false)).collect()
}

#[test]
fn a_wait_that_only_one_caller_meets_is_not_put_down_to_the_others() {
    let folder = Folder::new();
    let healthy = stack(1, |_| Some(0));
    let without_cache = healthy.lines().filter(|line| !line.contains(",6379,"));
    folder.write(
        "t.csv",
        Vec::from_iter(without_cache).join("\n") + "\n" + &batch(50, [CPU_US, 500_000, 0]),
    );
    let printed = folder.run("model t.csv -o m");
    assert!(printed.starts_with("db:5432 spends"), "{printed}");
}

#[test]
fn one_very_long_rpc_does_not_hide_what_moved_p99() {
    let folder = folder();
    folder.write(
        "long.csv",
        folder.read("healthy.csv") + &batch(1, [10_000_000, 0, 0]),
    );
    let causes = &answer(&folder, "compare long.csv locked.csv")["p99_attribution"]["causes"];
    assert_eq!(causes[0][0], "upstream");
    assert!(
        (causes[0][1].as_f64().unwrap() - 1.0).abs() < 0.05,
        "{causes}"
    );
}

#[test]
fn a_wait_for_a_server_that_was_not_recorded_ends_at_its_caller() {
    let folder = folder();
    let locked = folder.read("locked.csv");
    let rows = locked.lines().filter(|line| !line.contains("Z,db,"));
    folder.write("t.csv", Vec::from_iter(rows).join("\n"));
    let findings = &answer(&folder, "model t.csv -o m")["findings"];
    assert_eq!(
        pick(findings, &["service", "cause"]),
        json!([["api", "upstream"]])
    );
}

#[test]
fn a_thread_that_another_wakes_with_a_calls_answer_waited_on_that_call() {
    let rpc = |client, server, start_us, waits_us| Rpc {
        client,
        server,
        turn: 1,
        start_us,
        waits_us,
    };
    let rpcs = [
        rpc(None, API, 0, [CPU_US, 80_000, 0]),
        rpc(Some(API), DB, 500, [80_000, 0, 0]),
    ];
    let folder = Folder::new();
    folder.write(
        "t.csv",
        HEADER.to_owned() + &rpcs.map(|rpc| rpc.rows(1, false)).concat(),
    );
    folder.run("export t.csv --join --where service=api -o row.jsonl");
    let row = json!([folder.json("row.jsonl")]);
    assert_eq!(
        pick(&row, &["cause", "cause_upstream_us"]),
        json!([["upstream", 79_000]])
    );
}

#[test]
fn digests_of_a_real_stack_give_the_rpcs_of_its_rows_and_set_the_long_polls_aside() {
    let folder = Folder::new();
    folder.run(&format!("aggregate {STACK} -o t.digests"));
    for input in [STACK, "t.digests"] {
        let map = answer(&folder, &format!("services {input}"));
        // The client logged 1,538 requests. The database also answered some new connections.
        let counts = pick(&map["services"], &["service", "rpcs"]);
        for service in ["nginx", "gunicorn", "redis"] {
            assert!(
                counts
                    .as_array()
                    .unwrap()
                    .contains(&json!([service, 1_538.0])),
                "{counts}"
            );
        }
        assert_eq!(pick(&map["long_polls"], &["service"]), json!([["redis"]]));
    }
}
