//! Results as lines for people, one command a file.

pub mod changes;
pub mod diagnosis;
pub mod forecast;
pub mod shares;
pub mod story;
pub mod summary;
pub mod terminal;
pub mod tree;
