//! Records as a request of spans, by way of the columns that the modeler would see.

use narrows_otlp::{Batch, Row, proto::collector::trace::v1::ExportTraceServiceRequest};
use narrows_telemetry::{
    record::Record,
    schema,
    table::{Table, Value},
};
use opentelemetry::KeyValue;

use super::traces::Chosen;

struct RecordRow<'a> {
    table: &'a Table,
    row: usize,
    id: String,
    /// Its own end's name.
    service: Option<&'a str>,
}

impl Row for RecordRow<'_> {
    fn get(&self, column: &str) -> Value<'_> {
        match column {
            schema::ID => Value::Text(&self.id),
            schema::SERVICE | schema::CALLER => self.service.map_or(Value::Null, Value::Text),
            _ => self
                .table
                .column(column)
                .map_or(Value::Null, |cells| cells.get(self.row)),
        }
    }
}

pub fn request(host: &str, chosen: &[Chosen], shared: &[KeyValue]) -> ExportTraceServiceRequest {
    let records: Vec<Record> = chosen.iter().map(|own| own.record.clone()).collect();
    let (table, mut batch) = (schema::tabulate(host, &records), Batch::default());
    for (row, Chosen { record, lineage }) in chosen.iter().enumerate() {
        let row = RecordRow {
            table: &table,
            row,
            id: format!("{host}/{}/{}", record.connection, record.turn),
            service: record.owner.as_ref().map(|owner| owner.service()),
        };
        batch.add(&row, *lineage);
    }
    batch.finish(shared)
}
