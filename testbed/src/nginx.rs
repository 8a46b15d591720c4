//! The system's nginx, on one node, with a generated configuration.

use std::{
    fs::{self, File},
    net::{Ipv4Addr, SocketAddr, TcpStream},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail};

use crate::lab::{Lab, Node};

pub const PORT: u16 = 80;

/// The file of which the load generator asks for ranges.
pub const OBJECT: &str = "object";

/// The largest response in any size distribution fits in this. The file is sparse.
pub const OBJECT_BYTES: u64 = 64 << 20;

pub struct Nginx {
    root: PathBuf,
}

impl Nginx {
    /// Serves on [`PORT`], over IPv4 and IPv6, until the lab ends. `extra` goes
    /// in the `http` block, and `extra_server` in its `server` block.
    pub fn start(lab: &Lab, node: &Node, extra: &str, extra_server: &str) -> Result<Self> {
        let prefix = lab.scratch().join(format!("nginx-{}", node.name()));
        let site =
            format!("listen {PORT} backlog=4096; listen [::]:{PORT} backlog=4096; {extra_server}");
        let is_up = || node.enter(|| Ok(is_listening((Ipv4Addr::LOCALHOST, PORT).into())));
        Self::launch(
            node.command("nginx"),
            &prefix,
            &configuration(extra, &[&site]),
            is_up,
        )
    }

    /// Serves in the caller's own namespace. Each site is an address, and the directives that listen on it.
    pub fn start_sites(
        nginx: Command,
        prefix: &Path,
        sites: &[(SocketAddr, String)],
    ) -> Result<Self> {
        if let Some((taken, _)) = sites.iter().find(|(address, _)| is_listening(*address)) {
            bail!("something else listens on {taken}");
        }
        let directives: Vec<&str> = sites
            .iter()
            .map(|(_, directives)| directives.as_str())
            .collect();
        let is_up = || Ok(sites.iter().all(|(address, _)| is_listening(*address)));
        Self::launch(nginx, prefix, &configuration("", &directives), is_up)
    }

    fn launch(
        mut command: Command,
        prefix: &Path,
        configuration: &str,
        is_up: impl Fn() -> Result<bool>,
    ) -> Result<Self> {
        let nginx = Self {
            root: prefix.join("www"),
        };
        fs::create_dir_all(&nginx.root)?;
        nginx.add_file(OBJECT, OBJECT_BYTES)?;
        fs::write(prefix.join("nginx.conf"), configuration)?;

        let log = prefix.join("error.log");
        command.arg("-p").arg(prefix).args(["-c", "nginx.conf"]);
        command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(File::create(&log)?);
        let mut master = command
            .spawn()
            .context("cannot start nginx; is it installed?")?;
        for _ in 0..1_000 {
            if is_up()? {
                // It ends with its cgroup. This only collects its exit status.
                thread::spawn(move || master.wait());
                return Ok(nginx);
            }
            if master.try_wait()?.is_some() {
                break;
            }
            thread::sleep(Duration::from_millis(20));
        }
        bail!("nginx did not start: {}", fs::read_to_string(log)?.trim())
    }

    /// Serves `bytes` zeros at `/name`.
    pub fn add_file(&self, name: &str, bytes: u64) -> Result<()> {
        Ok(File::create(self.root.join(name))?.set_len(bytes)?)
    }
}

fn is_listening(address: SocketAddr) -> bool {
    TcpStream::connect(address).is_ok()
}

fn configuration(extra: &str, sites: &[&str]) -> String {
    let server = |site: &&str| format!("server {{ root www; {site} }}\n");
    let servers: String = sites.iter().map(server).collect();
    format!(
        "daemon off;
pid nginx.pid;
error_log stderr;
worker_processes 1;
worker_rlimit_nofile 16384;
events {{ worker_connections 16000; }}
http {{
    access_log off;
    sendfile on;
    tcp_nopush on;
    keepalive_requests 100000000;
    keepalive_timeout 2h;
    keepalive_time 2h;
    client_max_body_size 0;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
    {extra}
    {servers}
}}
"
    )
}
