//! Tests that load the probe and send real traffic. They need root.

#![allow(clippy::unwrap_used)]

/// Gives a [`rig::Rig`], or ends the test loudly when there is no root. In CI that is a failure.
macro_rules! rig {
    ($($impairment:expr)?) => {
        match crate::rig::Rig::new([$($impairment)?].into_iter().next()) {
            Some(rig) => rig,
            None => return,
        }
    };
}

mod as_root;
mod grpc;
mod in_containers;
mod in_vm;
mod rig;
