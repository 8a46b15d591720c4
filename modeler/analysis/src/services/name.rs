//! What a service is called.

use std::{fmt, net::Ipv6Addr};

use narrows_data::{DataFrame, table::Cells};
use narrows_telemetry::schema;
use serde::{Deserialize, Serialize};

/// For a row that has neither a program nor an address.
pub const UNNAMED: &str = "(unnamed)";

/// It prints as `nginx:443`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Name {
    pub service: String,
    #[serde(default)]
    pub port: Option<i64>,
}

impl Name {
    pub fn new(service: &str, port: Option<i64>) -> Self {
        Self {
            service: service.to_owned(),
            port,
        }
    }

    /// Whatever listens there.
    pub fn of_port(port: Option<i64>) -> Self {
        Self::new(UNNAMED, port)
    }

    pub fn of_row(table: &DataFrame, row: usize) -> Self {
        let [service, port] =
            [schema::SERVICE, schema::SERVER_PORT].map(|name| Cells::of(table, name));
        Self::new(service.text(row).unwrap_or(UNNAMED), port.int(row))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.service.as_str(), self.port) {
            (name, None) => formatter.write_str(name),
            (UNNAMED, Some(port)) => write!(formatter, "port {port}"),
            (name, Some(port)) if name.parse::<Ipv6Addr>().is_ok() => {
                write!(formatter, "[{name}]:{port}")
            }
            (name, Some(port)) => write!(formatter, "{name}:{port}"),
        }
    }
}
