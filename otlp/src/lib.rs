//! Rows as OpenTelemetry spans. `docs/opentelemetry.md` says which column becomes which attribute.
//!
//! The messages are built directly. The SDK's tracer describes one service, and these spans are of many.

#![forbid(unsafe_code)]

mod batch;
mod ids;
mod row;
mod span;

pub use opentelemetry_proto::tonic as proto;

pub use crate::{
    batch::{Batch, resource, scope},
    ids::{Ids, Lineage},
    row::Row,
};
