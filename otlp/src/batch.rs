//! Spans by the program that they are of: one request to a collector, or one line of a file.

use std::collections::BTreeMap;

use opentelemetry::KeyValue;
use opentelemetry_proto::{
    tonic::{
        collector::trace::v1::ExportTraceServiceRequest,
        common::v1::InstrumentationScope,
        resource::v1::Resource,
        trace::v1::{ResourceSpans, ScopeSpans, Span},
    },
    transform::common::tonic::Attributes,
};
use opentelemetry_semantic_conventions::SCHEMA_URL;

use crate::{ids::Lineage, row::Row, span};

#[derive(Default)]
pub struct Batch {
    /// By the text of their resource's values.
    programs: BTreeMap<Vec<String>, (Vec<KeyValue>, Vec<Span>)>,
}

impl Batch {
    /// Says whether the row has the times that a span needs.
    pub fn add(&mut self, row: &impl Row, lineage: Option<Lineage>) -> bool {
        let Some(span) = span::span(row, lineage) else {
            return false;
        };
        let attributes = span::resource(row);
        let values = attributes
            .iter()
            .map(|attribute| attribute.value.to_string());
        let program = self.programs.entry(values.collect());
        program.or_insert((attributes, Vec::new())).1.push(span);
        true
    }

    /// Each program also gets those of `shared` that it lacks.
    pub fn finish(self, shared: &[KeyValue]) -> ExportTraceServiceRequest {
        let of_program = |(own, spans): (Vec<KeyValue>, Vec<Span>)| ResourceSpans {
            resource: Some(resource(own.iter().chain(shared))),
            scope_spans: vec![ScopeSpans {
                scope: Some(scope()),
                spans,
                schema_url: SCHEMA_URL.to_owned(),
            }],
            schema_url: SCHEMA_URL.to_owned(),
        };
        ExportTraceServiceRequest {
            resource_spans: self.programs.into_values().map(of_program).collect(),
        }
    }
}

/// Of attributes that have one key, the first is kept.
pub fn resource<'a>(attributes: impl IntoIterator<Item = &'a KeyValue>) -> Resource {
    let mut kept: Vec<KeyValue> = Vec::new();
    for attribute in attributes {
        if kept.iter().all(|earlier| earlier.key != attribute.key) {
            kept.push(attribute.clone());
        }
    }
    Resource {
        attributes: Attributes::from(kept).0,
        ..Resource::default()
    }
}

pub fn scope() -> InstrumentationScope {
    InstrumentationScope {
        name: "narrows".to_owned(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        ..InstrumentationScope::default()
    }
}
