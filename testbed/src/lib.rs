//! A small network on one machine, in which causes are planted so that the
//! names Narrows gives can be checked against the truth.
//!
//! Everything lives in namespaces and a cgroup that belong to one [`lab::Lab`].
//! It needs root, and touches nothing of the host's own network.

pub mod agent;
pub mod capture;
pub mod demo;
pub mod export_speed;
pub mod lab;
pub mod load;
pub mod nginx;
pub mod overhead;
pub mod programs;
pub mod sizes;
