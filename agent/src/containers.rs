//! Names for containers, from files that the kubelet and Docker keep. No socket of
//! theirs is opened, since one that can list containers can start them too.

use std::{
    fs::{self, File},
    io::BufReader,
    path::{Path, PathBuf},
};

use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Names {
    pub container: String,
    pub pod: Option<String>,
    pub pod_namespace: Option<String>,
}

pub struct Containers {
    kubelet_logs: PathBuf,
    docker_root: PathBuf,
}

impl Containers {
    pub fn new(kubelet_logs: &Path, docker_root: &Path) -> Self {
        Self {
            kubelet_logs: kubelet_logs.to_owned(),
            docker_root: docker_root.to_owned(),
        }
    }

    /// `id` has all 64 digits.
    pub fn names(&self, id: &str) -> Option<Names> {
        self.in_kubernetes(id).or_else(|| self.in_docker(id))
    }

    /// The kubelet names a link `POD_NAMESPACE_CONTAINER-ID.log`, and none of the three
    /// may hold an underscore. Only the name is read.
    fn in_kubernetes(&self, id: &str) -> Option<Names> {
        let ending = format!("-{id}.log");
        fs::read_dir(&self.kubelet_logs).ok()?.find_map(|entry| {
            let name = entry.ok()?.file_name();
            let (pod, rest) = name.to_str()?.strip_suffix(&ending)?.split_once('_')?;
            let (namespace, container) = rest.split_once('_')?;
            Some(Names {
                container: container.to_owned(),
                pod: Some(pod.to_owned()),
                pod_namespace: Some(namespace.to_owned()),
            })
        })
    }

    fn in_docker(&self, id: &str) -> Option<Names> {
        #[derive(Deserialize)]
        struct Config {
            #[serde(rename = "Name")]
            name: String,
        }
        let folder = self.docker_root.join("containers").join(id);
        let file = File::open(folder.join("config.v2.json")).ok()?;
        let config: Config = serde_json::from_reader(BufReader::new(file)).ok()?;
        Some(Names {
            container: config.name.trim_start_matches('/').to_owned(),
            pod: None,
            pod_namespace: None,
        })
    }
}
