//! Names for the processes that the probe reports by number.

use std::{fs, path::PathBuf, sync::Arc};

use foldhash::HashMap;
use narrows_agent_ebpf::events;
use narrows_telemetry::{
    event::{KernelName, Owner},
    units::{Instant, Span},
};

use crate::{
    cgroups::{self, Cgroups},
    clock,
    containers::{Containers, Names},
};

/// The cache of processes is emptied if it grows past this. Hosts fork without end.
const MAX_CACHED: usize = 8_192;

/// Bounds the files read for each host record.
const MAX_WATCHED_CGROUPS: usize = 256;

/// The kubelet names a container just after it starts, so one with no name is looked up again.
const RENAME_EVERY: Span = Span::secs(2);

/// How often processes and cgroups that have gone are forgotten.
const TIDY_EVERY: Span = Span::secs(60);

pub struct Owners {
    cgroups: Cgroups,
    containers: Containers,
    container_names: HashMap<String, Option<Names>>,
    renamed_at: Instant,
    tidied_at: Instant,
    known: HashMap<(u32, u32, u64, KernelName), Arc<Owner>>,
    users: HashMap<u32, String>,
    cgroup_paths: HashMap<u64, String>,
    /// Every cgroup, as of when the tree was last walked.
    tree: HashMap<u64, String>,
    walked_at: Instant,
}

impl Owners {
    pub fn new(cgroups: Cgroups, containers: Containers) -> Self {
        Self {
            cgroups,
            containers,
            container_names: HashMap::default(),
            renamed_at: Instant::default(),
            tidied_at: Instant::default(),
            known: HashMap::default(),
            users: HashMap::default(),
            cgroup_paths: HashMap::default(),
            tree: HashMap::default(),
            walked_at: Instant::default(),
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
        }
        let cgroup = self.cgroup_path(event);
        let container = cgroup.as_deref().and_then(cgroups::container);
        let names = container.and_then(|id| self.container_names(id));
        let owner = Arc::new(Owner {
            process: name.to_string(),
            pid: event.pid,
            user: self.user(event.uid),
            unit: cgroup.as_deref().and_then(cgroups::unit).map(str::to_owned),
            container: container.map(|id| id[..cgroups::SHORT_ID_LEN].to_owned()),
            pod: names.as_ref().and_then(|names| names.pod.clone()),
            pod_namespace: names.as_ref().and_then(|names| names.pod_namespace.clone()),
            container_name: names.map(|names| names.container),
            cgroup,
        });
        self.known.insert(key, Arc::clone(&owner));
        owner
    }

    pub fn tick(&mut self, now: Instant) {
        if now - self.tidied_at >= TIDY_EVERY {
            self.tidied_at = now;
            self.known.retain(|_, owner| Arc::strong_count(owner) > 1);
            self.users.clear();
            (self.tree, self.walked_at) = Default::default();
            self.container_names.clear();
            self.cgroup_paths
                .retain(|_, path| self.cgroups.folder_at(path).exists());
        }
        if now - self.renamed_at >= RENAME_EVERY {
            self.renamed_at = now;
            self.container_names.retain(|_, names| names.is_some());
            self.known
                .retain(|_, owner| owner.container.is_none() || owner.container_name.is_some());
        }
    }

    /// The path and folder of some of the cgroups whose processes made RPCs.
    pub fn cgroups(&self) -> impl Iterator<Item = (&str, PathBuf)> {
        let paths = self.cgroup_paths.values().take(MAX_WATCHED_CGROUPS);
        paths.map(|path| (path.as_str(), self.cgroups.folder_at(path)))
    }

    fn container_names(&mut self, id: &str) -> Option<Names> {
        let names = self.container_names.entry(id.to_owned());
        names.or_insert_with(|| self.containers.names(id)).clone()
    }

    /// Not through NSS, which can wait on a network and is absent from a static build.
    fn user(&mut self, uid: u32) -> String {
        let look_up = || {
            let (users, number) = (
                fs::read_to_string("/etc/passwd").unwrap_or_default(),
                uid.to_string(),
            );
            let entry = users
                .lines()
                .find(|line| line.split(':').nth(2) == Some(&number));
            entry
                .and_then(|line| line.split(':').next())
                .map_or(number, str::to_owned)
        };
        self.users.entry(uid).or_insert_with(look_up).clone()
    }

    fn cgroup_path(&mut self, event: &events::Owner) -> Option<String> {
        let id = event.cgroup_id;
        if let Some(path) = self.cgroup_paths.get(&id) {
            return Some(path.clone());
        }
        // A process's own path is no help from another cgroup or PID namespace.
        let path = self.cgroups.path_of_process(event.pid, id).or_else(|| {
            // A walk takes milliseconds. One that began after the event has seen its cgroup, if any can.
            if !self.tree.contains_key(&id) && self.walked_at < Instant(event.header.time_ns) {
                self.walked_at = clock::now();
                self.tree = self.cgroups.walk();
            }
            self.tree.get(&id).cloned()
        })?;
        self.cgroup_paths.insert(id, path.clone());
        Some(path)
    }
}
