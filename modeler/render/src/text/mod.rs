//! Results as lines for people, one command a file.

pub mod changes;
pub mod diagnosis;
pub mod endpoints;
pub mod forecast;
mod layout;
pub mod services;
pub mod shares;
pub mod slowest;
pub mod story;
pub mod summary;
pub mod terminal;
pub mod tree;
