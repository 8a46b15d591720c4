//! Names for the processes that the probe reports by number.

use std::{path::PathBuf, sync::Arc};

use foldhash::HashMap;
use narrows_agent_ebpf::events;
use narrows_telemetry::{
    event::{KernelName, Owner},
    units::{Instant, Span},
};
use nix::unistd::User;

use crate::cgroups::{self, Cgroups};

/// A cache that grows past this is emptied. Hosts fork without end.
const MAX_CACHED: usize = 8_192;

/// Bounds the files read for each host record.
const MAX_WATCHED_CGROUPS: usize = 256;

/// Searching a large cgroup tree takes milliseconds, so it is rationed.
const SEARCH_EVERY: Span = Span::millis(200);

pub struct Owners {
    cgroups: Cgroups,
    known: HashMap<(u32, u32, u64, KernelName), Arc<Owner>>,
    users: HashMap<u32, String>,
    cgroup_paths: HashMap<u64, String>,
    searched_at: Instant,
}

impl Owners {
    pub fn new(cgroups: Cgroups) -> Self {
        Self {
            cgroups,
            known: HashMap::default(),
            users: HashMap::default(),
            cgroup_paths: HashMap::default(),
            searched_at: Instant::default(),
        }
    }

    pub fn resolve(&mut self, event: &events::Owner) -> Arc<Owner> {
        let name = KernelName(event.name);
        let key = (event.pid, event.uid, event.cgroup_id, name);
        if let Some(owner) = self.known.get(&key) {
            return Arc::clone(owner);
        }
        if self.known.len() >= MAX_CACHED {
            self.known.clear();
            self.users.clear();
            self.cgroup_paths.clear();
        }
        let cgroup = self.cgroup_path(event);
        let owner = Arc::new(Owner {
            process: name.to_string(),
            pid: event.pid,
            user: self.user(event.uid),
            unit: cgroup.as_deref().and_then(cgroups::unit).map(str::to_owned),
            container: cgroup
                .as_deref()
                .and_then(cgroups::container)
                .map(str::to_owned),
            cgroup,
            ..Owner::default()
        });
        self.known.insert(key, Arc::clone(&owner));
        owner
    }

    /// The path and folder of some of the cgroups whose processes made RPCs.
    pub fn cgroups(&self) -> impl Iterator<Item = (&str, PathBuf)> {
        let paths = self.cgroup_paths.values().take(MAX_WATCHED_CGROUPS);
        paths.map(|path| {
            (
                path.as_str(),
                self.cgroups.mount.join(path.trim_start_matches('/')),
            )
        })
    }

    fn user(&mut self, uid: u32) -> String {
        let look_up = || match User::from_uid(uid.into()) {
            Ok(Some(user)) => user.name,
            _ => uid.to_string(),
        };
        self.users.entry(uid).or_insert_with(look_up).clone()
    }

    fn cgroup_path(&mut self, event: &events::Owner) -> Option<String> {
        let id = event.cgroup_id;
        if let Some(path) = self.cgroup_paths.get(&id) {
            return Some(path.clone());
        }
        let now = Instant(event.header.time_ns);
        let path = self.cgroups.path_of_process(event.pid, id).or_else(|| {
            if now - self.searched_at < SEARCH_EVERY {
                return None;
            }
            self.searched_at = now;
            self.cgroups.search(id)
        })?;
        self.cgroup_paths.insert(id, path.clone());
        Some(path)
    }
}
