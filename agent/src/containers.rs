//! Names for containers, from files that the kubelet, Docker and Podman keep. No socket of
//! theirs is opened, since one that can list containers can start them too.

use std::{
    fs::{self, File},
    io::BufReader,
    path::{Path, PathBuf},
};

use serde::{Deserialize, de::DeserializeOwned};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Names {
    pub container: String,
    pub pod: Option<String>,
    pub pod_namespace: Option<String>,
}

pub struct Containers {
    kubelet_logs: PathBuf,
    docker_root: PathBuf,
    podman_root: PathBuf,
}

impl Containers {
    pub fn new(kubelet_logs: &Path, docker_root: &Path, podman_root: &Path) -> Self {
        Self {
            kubelet_logs: kubelet_logs.to_owned(),
            docker_root: docker_root.to_owned(),
            podman_root: podman_root.to_owned(),
        }
    }

    /// `id` has all 64 digits.
    pub fn names(&self, id: &str) -> Option<Names> {
        let outside_a_pod = || {
            Some(Names {
                container: self.in_docker(id).or_else(|| self.in_podman(id))?,
                pod: None,
                pod_namespace: None,
            })
        };
        self.in_kubernetes(id).or_else(outside_a_pod)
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

    fn in_docker(&self, id: &str) -> Option<String> {
        #[derive(Deserialize)]
        struct Config {
            #[serde(rename = "Name")]
            name: String,
        }
        let folder = self.docker_root.join("containers").join(id);
        let config: Config = read_json(&folder.join("config.v2.json"))?;
        Some(config.name.trim_start_matches('/').to_owned())
    }

    /// Each storage driver has a folder `DRIVER-containers`. A container run with `--rm` may be in the second list.
    fn in_podman(&self, id: &str) -> Option<String> {
        #[derive(Deserialize)]
        struct Listed {
            id: String,
            #[serde(default)]
            names: Vec<String>,
        }
        let folders = fs::read_dir(&self.podman_root).ok()?.flatten();
        let lists = folders
            .filter(|folder| {
                folder
                    .file_name()
                    .to_string_lossy()
                    .ends_with("-containers")
            })
            .flat_map(|folder| {
                ["containers.json", "volatile-containers.json"].map(|name| folder.path().join(name))
            });
        let mut listed = lists
            .filter_map(|path| read_json::<Vec<Listed>>(&path))
            .flatten();
        listed
            .find(|container| container.id == id)?
            .names
            .into_iter()
            .next()
    }
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_reader(BufReader::new(File::open(path).ok()?)).ok()
}
