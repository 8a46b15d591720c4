//! `cargo xtask test` runs what is under this name as root, and all else as the user.

mod calls;
mod categories;
mod choosing;
mod crashes;
mod cross_checks;
mod demo;
mod disks;
mod experiments;
mod folders;
mod hard_traffic;
mod http;
mod lab;
mod networks;
mod otlp;
mod outputs;
mod package;
mod privacy;
mod prometheus;
mod protocols;
mod refusals;
mod sampling;
mod soak;
mod threads;
mod tiers;
mod top;
mod waits;
