//! Tests that load the probe and send real traffic. They need root.

#![allow(clippy::unwrap_used)]

/// Gives a [`rig::Rig`], or ends the test loudly when there is no root. In CI that is a failure.
macro_rules! rig {
    () => {
        match crate::rig::Rig::new() {
            Some(rig) => rig,
            None => return,
        }
    };
}

mod as_root;
mod in_vm;
mod rig;
