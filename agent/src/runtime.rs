//! tokio, and the signals that stop the agent.
//!
//! A runtime here has no threads of its own. Capabilities belong to a thread, so none may start before they are shed.

use std::{future, io, task::Poll};

use tokio::{
    runtime::{Builder, Runtime},
    signal::unix::{Signal, SignalKind, signal},
};

pub fn on_this_thread() -> io::Result<Runtime> {
    Builder::new_current_thread().enable_all().build()
}

/// Catches some signals from when it is made.
pub struct Stop(Vec<Signal>);

impl Stop {
    pub fn on(kinds: &[SignalKind]) -> io::Result<Self> {
        kinds
            .iter()
            .copied()
            .map(signal)
            .collect::<io::Result<_>>()
            .map(Self)
    }

    /// Waits until one has come.
    pub async fn asked(&mut self) {
        future::poll_fn(|context| {
            match self
                .0
                .iter_mut()
                .any(|signal| signal.poll_recv(context).is_ready())
            {
                true => Poll::Ready(()),
                false => Poll::Pending,
            }
        })
        .await
    }
}
