//! `cargo xtask test` runs what is under this name as root, and all else as the user.

mod categories;
mod demo;
mod hard_traffic;
mod http;
mod lab;
mod protocols;
mod refusals;
mod sampling;
mod soak;
mod witnesses;
