//! Debian's nginx, gunicorn, PostgreSQL and Redis, each on a host of its own.
//!
//! ```text
//! client ─ TLS ─ nginx:443 ─ gunicorn:8000 ─┬─ postgres:5432
//!                                  worker ──┴─ redis:6379
//! ```

use std::{
    fs,
    os::unix::fs::chown,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use super::shop::{PYTHON, Shop};
use crate::{
    agent::{Agent, start_both},
    lab::{Cgroup, Lab, Link, Node, patiently},
    nginx::Nginx,
    programs,
};

pub const WEB_PORT: u16 = 443;
pub const APP_PORT: u16 = 8000;
pub const DATABASE_PORT: u16 = 5432;
pub const CACHE_PORT: u16 = 6379;

/// `nobody`: PostgreSQL refuses to run as root.
const DATABASE_USER: u32 = 65_534;

const ITEMS: &str = "CREATE TABLE items AS SELECT id, repeat(md5(id::text), 3) AS name, 1000000 AS stock \
                     FROM generate_series(1, 1000) AS id; ALTER TABLE items ADD PRIMARY KEY (id)";

/// In each link, the host is near and the switch is far.
pub struct Stack {
    pub client: Link,
    pub web: Link,
    pub app: Link,
    pub worker: Link,
    pub database: Link,
    pub cache: Link,
    /// A line for each request: its status, and nginx's times for it and for its upstream.
    pub access_log: PathBuf,
    pub lab: Lab,
}

impl Stack {
    /// Returns once every service answers. `backlog` is nginx's listen queue.
    pub fn start(shop: Shop, backlog: u32) -> Result<Self> {
        let mut lab = Lab::new()?;
        let switch = lab.switch("switch")?;
        let mut attach = |name: &str| {
            let host = lab.host(name)?;
            lab.link(&host, &switch)
        };
        let stack = Self {
            client: attach("client")?,
            web: attach("nginx.service")?,
            app: attach(&format!("{}.service", shop.service()))?,
            worker: attach("worker.service")?,
            database: attach("postgresql.service")?,
            cache: attach("redis.service")?,
            access_log: lab.scratch().join("access.log"),
            lab,
        };
        stack.lab.route(None)?;
        stack.start_cache()?;
        stack.start_database()?;
        stack.start_app(shop)?;
        stack.start_web(backlog)?;
        Ok(stack)
    }

    /// One agent watches the servers, as on a host that runs them all, and another the client.
    /// Both have default settings, but for `options`.
    pub fn watch(&self, records: &Path, options: &[&str]) -> Result<[Agent; 2]> {
        let [first, others @ ..] = self.servers().map(Node::cgroup);
        let others = others.map(|cgroup| format!("--cgroup={}", cgroup.path().display()));
        let start = |host: &str, watched: &Cgroup, more: &[&str]| {
            let options = [&["--host", host], more, options].concat();
            Agent::start(&self.lab, watched, &records.join(host), &options)
        };
        start_both(
            || start("servers", first, &others.each_ref().map(String::as_str)),
            || start("client", self.client.near.node.cgroup(), &[]),
        )
    }

    /// A command that runs SQL from the worker's host.
    pub fn sql(&self, statements: &str) -> Result<Command> {
        let mut psql = self
            .worker
            .near
            .node
            .command(postgres_programs()?.join("psql"));
        psql.args(["-h", &self.database.near.v4.to_string()]);
        psql.args(["-U", "shop", "postgres", "-c", statements]);
        Ok(psql)
    }

    /// Every host but the client.
    fn servers(&self) -> [&Node; 5] {
        let links = [
            &self.web,
            &self.app,
            &self.worker,
            &self.database,
            &self.cache,
        ];
        links.map(|link| &link.near.node)
    }

    fn start_cache(&self) -> Result<()> {
        let mut redis = self.cache.near.node.command("redis-server");
        redis.args(["--protected-mode", "no", "--save", ""]);
        self.lab
            .serve("redis", redis, &self.cache.near, CACHE_PORT)?;

        let polling = format!(
            "import redis\njobs = redis.Redis('{}')\nfor _ in range(1800): jobs.blpop('jobs', 2)",
            self.cache.near.v4
        );
        let mut worker = self.worker.near.node.command(PYTHON);
        worker.args(["-c", &polling]);
        self.lab.start("worker", worker).map(drop)
    }

    fn start_database(&self) -> Result<()> {
        let (programs, data) = (postgres_programs()?, self.lab.scratch().join("database"));
        fs::create_dir(&data)?;
        chown(&data, Some(DATABASE_USER), Some(DATABASE_USER))?;
        let unprivileged = |program: &str| {
            // In a namespace of its own, its shared memory goes with it however it ends.
            let mut unshare = self.database.near.node.command("unshare");
            let user = DATABASE_USER.to_string();
            unshare.args(["--ipc", "--setuid", &user, "--setgid", &user]);
            unshare.arg(programs.join(program)).current_dir(&data);
            unshare
        };
        let initialise = "--pgdata . --username shop --auth trust --no-sync --locale C";
        programs::output(unprivileged("initdb").args(initialise.split(' ')))?;
        fs::write(data.join("pg_hba.conf"), "host all all all trust\n")?;

        let mut postgres = unprivileged("postgres");
        let settings =
            "-D . -h * -c unix_socket_directories= -c fsync=off -c dynamic_shared_memory_type=mmap";
        postgres.args(settings.split(' '));
        self.lab
            .serve("postgres", postgres, &self.database.near, DATABASE_PORT)?;
        let mut fill = self.sql(ITEMS)?;
        // It listens a moment before it takes queries.
        patiently(|| programs::output(&mut fill)).map(drop)
    }

    fn start_app(&self, shop: Shop) -> Result<()> {
        let mut command = shop.command(&self.lab, &self.app.near.node)?;
        command
            .env("DATABASE", self.database.near.v4.to_string())
            .env("CACHE", self.cache.near.v4.to_string());
        self.lab
            .serve(shop.service(), command, &self.app.near, APP_PORT)
    }

    fn start_web(&self, backlog: u32) -> Result<()> {
        let [key, certificate] = ["key.pem", "certificate.pem"]
            .map(|name| self.lab.scratch().join(name).display().to_string());
        let mut openssl = self.lab.tool("openssl");
        openssl
            .args("req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes".split(' '))
            .args(["-subj", "/CN=shop", "-keyout", &key, "-out", &certificate]);
        programs::output(&mut openssl)?;
        let http = format!(
            "log_format times '$status,$request_time,$upstream_response_time';
            upstream app {{ server {app}:{APP_PORT}; keepalive 16; }}
            server {{
                listen {WEB_PORT} ssl backlog={backlog};
                ssl_protocols TLSv1.2 TLSv1.3;
                ssl_certificate \"{certificate}\";
                ssl_certificate_key \"{key}\";
                access_log \"{log}\" times;
                location / {{ proxy_pass http://app; proxy_http_version 1.1; proxy_set_header Connection ''; }}
            }}",
            app = self.app.near.v4,
            log = self.access_log.display(),
        );
        Nginx::start(&self.lab, &self.web.near.node, &http, "").map(drop)
    }
}

/// Debian keeps the server's programs off the `PATH`, in a folder for each version.
pub fn postgres_programs() -> Result<PathBuf> {
    let versions = fs::read_dir(Path::new("/usr/lib/postgresql"));
    let folders = versions.into_iter().flatten().flatten();
    folders
        .map(|version| version.path().join("bin"))
        .filter(|folder| folder.join("initdb").exists())
        .max()
        .context("PostgreSQL's server is not in /usr/lib/postgresql")
}
