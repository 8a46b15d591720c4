//! Tables and files for traffic models. The learning itself is in `narrows-traffic`.

mod error;
pub mod flows;
pub mod saved;
pub mod written;

pub use self::error::TrafficError;
