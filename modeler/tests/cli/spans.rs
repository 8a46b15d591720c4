//! `export --otlp`, against the same rows as JSON Lines.

use std::collections::HashMap;

use super::*;

/// By `narrows.id`.
fn spans(folder: &Folder, options: &str) -> HashMap<String, Value> {
    folder.run(&format!("export {options} --otlp -o spans"));
    let mut spans = HashMap::new();
    for line in folder.read("spans").lines() {
        assert!(line.len() < 1 << 20);
        let request: Value = serde_json::from_str(line).unwrap();
        for program in request["resourceSpans"].as_array().unwrap() {
            for span in program["scopeSpans"][0]["spans"].as_array().unwrap() {
                let mut attributes = span["attributes"].as_array().unwrap().iter();
                let id = attributes
                    .find(|attribute| attribute["key"] == "narrows.id")
                    .unwrap();
                spans.insert(
                    id["value"]["stringValue"].as_str().unwrap().to_owned(),
                    span.clone(),
                );
            }
        }
    }
    spans
}

#[test]
fn each_rpc_is_a_span_of_its_latency_in_its_roots_trace() {
    let folder = Folder::new();
    let rows = folder.rows(&format!("{STACK} --join"));
    let rows = Vec::from_iter(
        rows.iter()
            .filter(|row| row["kind"] == "rpc" && !row["flags"].to_string().contains("setup")),
    );
    let spans = spans(&folder, STACK);
    assert_eq!(spans.len(), rows.len());
    let of = |id: &Value| &spans[id.as_str().unwrap()];
    for row in &rows {
        let span = of(&row["id"]);
        let nanos = |name: &str| span[name].as_str().unwrap().parse::<i64>().unwrap();
        assert_eq!(
            row["latency_us"],
            (nanos("endTimeUnixNano") - nanos("startTimeUnixNano")) / 1_000
        );
        match row["parent"].is_null() {
            true => assert_eq!(span["parentSpanId"], ""),
            false => assert_eq!(
                [&span["traceId"], &span["parentSpanId"]],
                ["traceId", "spanId"].map(|name| &of(&row["parent"])[name])
            ),
        }
    }
    assert!(3 * rows.iter().filter(|row| !row["parent"].is_null()).count() > rows.len());
}

#[test]
fn a_table_that_is_not_records_is_refused() {
    let folder = Folder::new();
    folder.write("t.csv", table(1, &[FAST]));
    let (status, _, errors) = folder.try_run("export t.csv --otlp -o spans");
    assert!(
        status == 1 && errors.contains("spans are made of records"),
        "{errors}"
    );
    assert!(!folder.path("spans").exists());
}
