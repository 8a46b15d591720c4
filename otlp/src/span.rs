//! One row as a span, by the semantic conventions.

use narrows_telemetry::{cause::Cause, inspect::Status, record::Outcome, schema, table::Value};
use opentelemetry::KeyValue;
use opentelemetry_proto::{
    tonic::trace::v1::{
        self as proto, Span,
        span::{Link, SpanKind},
        status::StatusCode,
    },
    transform::common::tonic::Attributes,
};
use opentelemetry_semantic_conventions::attribute as key;

use crate::{
    ids::{Ids, Lineage},
    row::Row,
};

/// The conventions have no names for these columns, so each is `narrows.` and its own.
#[rustfmt::skip]
const OWN_COLUMNS: [&str; 13] = [
    schema::ID, "constraint", schema::CAUSE, "cause_end", "cause_subject", "cause_value", "outcome",
    "request_bytes", "response_bytes", "weight", schema::TIER, schema::LINK, "flags",
];

/// What the conventions call a service that has no name.
const UNKNOWN_SERVICE: &str = "unknown_service";

/// The program that recorded the row: its server, or else its client.
pub fn resource(row: &impl Row) -> Vec<KeyValue> {
    let own_name = if row.is_client() {
        schema::CALLER
    } else {
        schema::SERVICE
    };
    let name = row
        .text(own_name)
        .or(row.text("process"))
        .unwrap_or(UNKNOWN_SERVICE);
    let columns = [
        (key::HOST_NAME, "host"),
        (key::PROCESS_PID, "pid"),
        (key::PROCESS_EXECUTABLE_NAME, "process"),
        (key::CONTAINER_ID, "container"),
        (key::CONTAINER_NAME, "container_name"),
        (key::K8S_POD_NAME, "pod"),
        (key::K8S_NAMESPACE_NAME, "pod_namespace"),
    ];
    let mut attributes = vec![KeyValue::new(key::SERVICE_NAME, name.to_owned())];
    attributes.extend(
        columns
            .into_iter()
            .filter_map(|(key, column)| cell(row, key, column)),
    );
    attributes
}

/// `None` for a row that has no start or no duration.
pub fn span(row: &impl Row, lineage: Option<Lineage>) -> Option<Span> {
    let duration_us = row.int("duration_us")?;
    let end_us = row.int("start")?.saturating_add(duration_us);
    // The connect and the set-up came before the row's start.
    let start_us = end_us.saturating_sub(row.int("latency_us").unwrap_or(duration_us));
    let nanos = |micros: i64| {
        u64::try_from(micros)
            .unwrap_or_default()
            .saturating_mul(1_000)
    };
    let status = row.get(schema::STATUS).to_string();
    let (ids, status) = (Ids::of(row), Status::from_name(&status));
    let error = error(row, status);

    let (name, mut attributes) = operation(row, status);
    attributes.extend(ends(row));
    attributes.extend(
        error
            .clone()
            .map(|error| KeyValue::new(key::ERROR_TYPE, error)),
    );
    let waited = Cause::ALL
        .map(Cause::column)
        .into_iter()
        .filter(|column| row.int(column) > Some(0));
    let own = OWN_COLUMNS.map(str::to_owned).into_iter().chain(waited);
    attributes.extend(own.filter_map(|column| cell(row, format!("narrows.{column}"), &column)));

    let kind = if row.is_client() {
        SpanKind::Client
    } else {
        SpanKind::Server
    };
    let served = Ids::of_its_server(row).filter(|_| row.is_client());
    Some(Span {
        trace_id: lineage.map_or(ids.trace, |lineage| lineage.trace).into(),
        span_id: ids.span.into(),
        parent_span_id: lineage
            .map(|lineage| lineage.parent.into())
            .unwrap_or_default(),
        name,
        kind: kind.into(),
        start_time_unix_nano: nanos(start_us),
        end_time_unix_nano: nanos(end_us),
        attributes: Attributes::from(attributes).0,
        links: Vec::from_iter(served.map(|ids| Link {
            trace_id: ids.trace.into(),
            span_id: ids.span.into(),
            ..Link::default()
        })),
        status: Some(proto::Status {
            code: error
                .map_or(StatusCode::Unset, |_| StatusCode::Error)
                .into(),
            ..proto::Status::default()
        }),
        ..Span::default()
    })
}

fn cell(row: &impl Row, key: impl Into<opentelemetry::Key>, column: &str) -> Option<KeyValue> {
    match row.get(column) {
        Value::Null | Value::Text("") => None,
        Value::Int(number) => Some(KeyValue::new(key, number)),
        Value::Float(number) => Some(KeyValue::new(key, number)),
        other => Some(KeyValue::new(key, other.to_string())),
    }
}

fn error(row: &impl Row, status: Option<Status>) -> Option<String> {
    let mut failures = Outcome::FAILURES.into_iter().map(Outcome::name);
    let failure = failures.find(|&name| row.text("outcome") == Some(name));
    let status = status.filter(|status| status.is_error());
    failure
        .map(str::to_owned)
        .or(status.map(|status| status.to_string()))
}

/// The columns of the server's address and port, and of the client's.
fn end_columns(row: &impl Row) -> [[&'static str; 2]; 2] {
    let (local, remote) = (["local_addr", "local_port"], ["remote_addr", "remote_port"]);
    if row.is_client() {
        [remote, local]
    } else {
        [local, remote]
    }
}

fn ends(row: &impl Row) -> impl Iterator<Item = KeyValue> {
    let keys = [
        key::SERVER_ADDRESS,
        key::SERVER_PORT,
        key::CLIENT_ADDRESS,
        key::CLIENT_PORT,
    ];
    let ends = keys.into_iter().zip(end_columns(row).concat());
    let ends = ends.filter_map(|(key, column)| cell(row, key, column));
    ends.chain([KeyValue::new(key::NETWORK_TRANSPORT, "tcp")])
}

/// A span's name and what its protocol adds. An endpoint is `GET /users/{id}` or `/package.Service/Method`.
fn operation(row: &impl Row, status: Option<Status>) -> (String, Vec<KeyValue>) {
    let mut attributes = match status {
        Some(Status::Http(code)) => vec![KeyValue::new(
            key::HTTP_RESPONSE_STATUS_CODE,
            i64::from(code),
        )],
        Some(status) => vec![KeyValue::new(
            key::RPC_RESPONSE_STATUS_CODE,
            status.to_string(),
        )],
        None => Vec::new(),
    };
    let endpoint = row.text(schema::ENDPOINT).unwrap_or_default();
    let name = if let Some(method) = endpoint.strip_prefix('/') {
        attributes.extend([
            KeyValue::new(key::RPC_SYSTEM_NAME, "grpc"),
            KeyValue::new(key::RPC_METHOD, method.to_owned()),
        ]);
        method.to_owned()
    } else if let Some((method, path)) = endpoint.split_once(' ') {
        let route = if row.is_client() {
            key::URL_TEMPLATE
        } else {
            key::HTTP_ROUTE
        };
        attributes.extend([
            KeyValue::new(key::HTTP_REQUEST_METHOD, method.to_owned()),
            KeyValue::new(route, path.to_owned()),
        ]);
        endpoint.to_owned()
    } else {
        format!("TCP {}", row.get(end_columns(row)[0][1]))
    };
    (name, attributes)
}
