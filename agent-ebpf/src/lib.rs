//! What the kernel probe and the agent must agree on: the events that go up,
//! and the settings and structure offsets that go down.
//!
//! The kernel programs themselves are this package's binary, in `src/probe`.

#![no_std]

pub mod control;
pub mod events;
pub mod fast;
pub mod framing;
pub mod layout;
pub mod threads;
