//! Endpoints and calls, in tables whose waits are known.

use crate::Folder;

const HEADER: &str = "start,host,connection,turn,stream,role,process,pid,local_addr,local_port,remote_addr,remote_port,kind,outcome,\
    request_bytes,response_bytes,endpoint,status,duration_us,service_time_us,budget_application_us,parent_connection\n";

fn served(number: u32, at_ms: u32, (endpoint, status): (&str, &str), micros: u32) -> String {
    let start = format!(
        "2026-03-01T12:00:{:02}.{:03}Z",
        at_ms / 1_000,
        at_ms % 1_000
    );
    let stream = 2 * number + 1;
    format!(
        "{start},s,1,{number},{stream},server,api,7,192.0.2.1,80,192.0.2.2,40000,rpc,complete,100,100,{endpoint},{status},{micros},{micros},{micros},\n"
    )
}

/// Of every twenty calls, one is to `/rare` and one to `/flaky`.
fn calls(rare_us: u32, flaky_status: &str) -> String {
    let call = |number: u32| {
        let (names, micros) = match number % 20 {
            0 => (("GET /rare", "200"), rare_us),
            1 => (("GET /flaky", flaky_status), 20_000),
            _ => (("GET /usual", "200"), 20_000),
        };
        served(number, 20 * number, names, micros + number * 7_919 % 500)
    };
    HEADER.to_owned() + &String::from_iter((0..2_000).map(call))
}

#[test]
fn compare_names_a_rare_endpoint_that_slowed_and_one_that_errs() {
    let folder = Folder::new();
    folder.write("before.csv", calls(2_000, "200"));
    folder.write("after.csv", calls(15_000, "503"));
    let (_, text, _) = folder.try_run("compare before.csv after.csv -o out");
    assert!(text.starts_with("Regression."), "{text}");
    assert!(
        text.contains("GET /rare at api:80 is slower.")
            && text.contains("GET /flaky at api:80 fails more often."),
        "{text}"
    );
    assert!(!text.contains("GET /usual at"), "{text}");
    assert!(folder.read("out/report.html").contains("fails more often"));
    assert!(
        folder
            .try_run("compare before.csv before.csv -o same")
            .1
            .starts_with("No change.")
    );
}

#[test]
fn services_counts_errors_beside_failures() {
    let folder = Folder::new();
    folder.write(
        "calls.csv",
        calls(2_000, "503").replacen(",200,", ",OK,", 1),
    );
    folder.run("services calls.csv -o out");
    let map = folder.json("out/services.json");
    let flaky = &map["endpoints"][1];
    assert_eq!(
        (
            &flaky["endpoint"],
            &flaky["errors"]["503"],
            &flaky["failed"]
        ),
        (&"GET /flaky".into(), &100.0.into(), &0.0.into())
    );
    assert_eq!(map["services"][0]["rpcs"], 2_000.0);
}

#[test]
fn a_call_has_a_parent_on_a_shared_connection_only_if_one_request_was_open() {
    let made = |number: u32, at_ms: u32| {
        format!(
            "2026-03-01T12:00:00.{at_ms:03}Z,s,2,{number},,client,api,7,192.0.2.1,50000,192.0.2.3,5432,rpc,complete,10,10,,,5000,5000,0,1\n"
        )
    };
    let names = ("GET /", "200");
    // The first request is open from 0 to 200 ms, and the second from 10 to 50.
    let rows = [
        served(0, 0, names, 200_000),
        served(1, 10, names, 40_000),
        made(0, 20),
        made(1, 100),
    ];
    let folder = Folder::new();
    folder.write("t.csv", HEADER.to_owned() + &rows.concat());
    folder.run("export t.csv -o out.jsonl");
    let text = folder.read("out.jsonl");
    let rows = text
        .lines()
        .map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let parents = rows
        .filter(|row| row["role"] == "client")
        .map(|row| row["parent"].as_str().map(str::to_owned));
    assert_eq!(Vec::from_iter(parents), [None, Some("s/1/0".to_owned())]);
}
