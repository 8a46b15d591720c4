//! The system's nginx, on one node, with a generated configuration.

use std::{
    fs::{self, File},
    net::{Ipv4Addr, TcpStream},
    path::PathBuf,
    process::Stdio,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail};

use crate::lab::{Lab, Node};

pub const PORT: u16 = 80;

/// The file of which the load generator asks for ranges.
pub const OBJECT: &str = "object";

/// The largest response in any size distribution fits in this. The file is sparse.
const OBJECT_BYTES: u64 = 64 << 20;

pub struct Nginx {
    root: PathBuf,
}

impl Nginx {
    /// Serves on [`PORT`], over IPv4 and IPv6, until the lab ends. `extra` goes
    /// in the `http` block, and `extra_server` in its `server` block.
    pub fn start(lab: &Lab, node: &Node, extra: &str, extra_server: &str) -> Result<Self> {
        let prefix = lab.scratch().join(format!("nginx-{}", node.name()));
        let nginx = Self {
            root: prefix.join("www"),
        };
        fs::create_dir_all(&nginx.root)?;
        nginx.add_file(OBJECT, OBJECT_BYTES)?;
        fs::write(
            prefix.join("nginx.conf"),
            configuration(extra, extra_server),
        )?;

        let log = prefix.join("error.log");
        let mut command = node.command("nginx");
        command.arg("-p").arg(&prefix).args(["-c", "nginx.conf"]);
        command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(File::create(&log)?);
        let mut master = command
            .spawn()
            .context("cannot start nginx; is it installed?")?;
        let is_listening = || node.enter(|| Ok(is_listening(PORT)));
        for _ in 0..1_000 {
            if is_listening()? {
                // The lab ends it. This only collects its exit status.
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

fn is_listening(port: u16) -> bool {
    TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok()
}

fn configuration(extra: &str, extra_server: &str) -> String {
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
    client_max_body_size 0;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
    {extra}
    server {{
        listen {PORT} backlog=4096;
        listen [::]:{PORT} backlog=4096;
        root www;
        {extra_server}
    }}
}}
"
    )
}
