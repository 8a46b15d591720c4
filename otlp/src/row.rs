//! One RPC's cells, by the names of their columns.

use narrows_telemetry::{record::Role, table::Value};

/// A column that is absent is null.
pub trait Row {
    fn get(&self, column: &str) -> Value<'_>;

    fn text(&self, column: &str) -> Option<&str> {
        match self.get(column) {
            Value::Text(text) if !text.is_empty() => Some(text),
            _ => None,
        }
    }

    /// A time is in microseconds since 1970.
    fn int(&self, column: &str) -> Option<i64> {
        match self.get(column) {
            Value::Int(number) | Value::Time(number) => Some(number),
            Value::Float(number) => Some(number.round() as i64),
            _ => None,
        }
    }

    /// A joined row is its server's.
    fn is_client(&self) -> bool {
        self.text("role") == Some(Role::Client.name())
    }
}
