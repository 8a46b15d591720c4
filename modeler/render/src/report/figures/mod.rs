//! The figures of a model, one family a file. Each is left out if the data lacks what it shows.

pub mod composition;
pub mod delays;
pub mod distribution;
pub mod scatter;
pub mod timeline;
