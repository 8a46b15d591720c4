//! Chooses connections by port, peer and cgroup, before anything is made of their events.

use std::{
    ops::RangeInclusive,
    path::{Path, PathBuf},
};

use ipnet::IpNet;
use narrows_telemetry::event::{Endpoints, Owner};

use crate::{cgroups::Cgroups, cli::WatchOptions};

#[derive(Debug, Default, Hash, PartialEq, Eq)]
pub struct Filter {
    ports: Choice<RangeInclusive<u16>>,
    peers: Choice<IpNet>,
    excluded_cgroups: Vec<PathBuf>,
}

/// With nothing included by name, everything is.
#[derive(Debug, Hash, PartialEq, Eq)]
struct Choice<T> {
    included: Vec<T>,
    excluded: Vec<T>,
}

impl<T> Default for Choice<T> {
    fn default() -> Self {
        Self {
            included: Vec::new(),
            excluded: Vec::new(),
        }
    }
}

impl<T> Choice<T> {
    fn admits(&self, matches: impl Fn(&T) -> bool) -> bool {
        (self.included.is_empty() || self.included.iter().any(&matches))
            && !self.excluded.iter().any(matches)
    }
}

impl Filter {
    pub fn new(options: &WatchOptions, cgroups: &Cgroups) -> Self {
        // An excluded cgroup need not exist yet.
        let as_in_proc = |named: &PathBuf| {
            Path::new("/").join(named.strip_prefix(&cgroups.mount).unwrap_or(named))
        };
        Self {
            ports: Choice {
                included: options.ports.clone(),
                excluded: options.excluded_ports.clone(),
            },
            peers: Choice {
                included: options.peers.clone(),
                excluded: options.excluded_peers.clone(),
            },
            excluded_cgroups: options.excluded_cgroups.iter().map(as_in_proc).collect(),
        }
    }

    pub fn admits_all(&self) -> bool {
        *self == Self::default()
    }

    pub fn admits(&self, endpoints: &Endpoints) -> bool {
        let is_listed = |ports: &RangeInclusive<u16>| match endpoints.role_guessed {
            true => {
                ports.contains(&endpoints.local.port()) || ports.contains(&endpoints.remote.port())
            }
            false => ports.contains(&endpoints.server().port()),
        };
        let peer = endpoints.remote.ip();
        self.ports.admits(is_listed) && self.peers.admits(|range| range.contains(&peer))
    }

    pub fn admits_owner(&self, owner: &Owner) -> bool {
        let is_within = |path: &String| {
            let mut excluded = self.excluded_cgroups.iter();
            excluded.any(|excluded| Path::new(path).starts_with(excluded))
        };
        !owner.cgroup.as_ref().is_some_and(is_within)
    }
}
