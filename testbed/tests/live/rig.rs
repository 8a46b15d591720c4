//! A server and a client on either side of a switch, and the rows that an agent makes of them.

use std::{
    io::{BufRead, BufReader, Write},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread,
    time::Duration,
};

use narrows_telemetry::cause::Cause;
use narrows_testbed::{
    agent::Agent,
    lab::{Impairment, Lab, Link, Node},
    nginx::Nginx,
    programs,
};
use serde_json::Value;

pub struct Rig {
    pub lab: Lab,
    pub server: Link,
    pub client: Link,
    /// Where clients find the server, unless that is its own address on its link.
    pub overlay: Option<&'static str>,
}

pub const METRICS_PORT: u16 = 9464;

/// A process that is killed when this is dropped.
pub struct Background(pub Child);

impl Background {
    pub fn start(command: &mut Command) -> Self {
        Self(command.spawn().unwrap())
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

pub struct Row(pub Value);

impl Row {
    pub fn int(&self, column: &str) -> i64 {
        self.0[column]
            .as_i64()
            .unwrap_or_else(|| panic!("{column} is not a number in {}", self.0))
    }

    pub fn text(&self, column: &str) -> &str {
        self.0[column]
            .as_str()
            .unwrap_or_else(|| panic!("{column} is not text in {}", self.0))
    }

    pub fn bytes(&self) -> (i64, i64) {
        (self.int("request_bytes"), self.int("response_bytes"))
    }
}

impl Rig {
    /// An `impairment` is of the client's link, both ways.
    pub fn new(impairment: Option<Impairment>) -> Option<Self> {
        if programs::output(Command::new("id").arg("-u"))
            .unwrap()
            .trim()
            != "0"
        {
            assert!(std::env::var_os("CI").is_none(), "live tests need root");
            // Written past the test harness, which would hide it.
            std::io::stderr()
                .write_all(b"SKIPPED: this test needs root; run `cargo xtask test`\n")
                .unwrap();
            return None;
        }
        let mut lab = Lab::new().unwrap();
        let switch = lab.switch("switch").unwrap();
        let [server, client] = ["server", "client"].map(|name| {
            let host = lab.host(name).unwrap();
            match impairment.filter(|_| name == "client") {
                Some(impairment) => lab
                    .relayed_link(&host, &switch, [impairment; 2], 1)
                    .unwrap(),
                None => lab.link(&host, &switch).unwrap(),
            }
        });
        lab.route(None).unwrap();
        Some(Self {
            lab,
            server,
            client,
            overlay: None,
        })
    }

    pub fn server(&self) -> &Node {
        &self.server.near.node
    }

    pub fn client(&self) -> &Node {
        &self.client.near.node
    }

    pub fn address(&self) -> String {
        self.overlay
            .map_or(self.server.near.v4.to_string(), str::to_owned)
    }

    pub fn nginx(&self) -> Nginx {
        Nginx::start(&self.lab, self.server(), "", "").unwrap()
    }

    /// Serves TLS on `port` too, with a certificate of its own making.
    pub fn nginx_with_tls(&self, port: u16) -> Nginx {
        self.nginx_with_tls_and(port, "")
    }

    /// The same, with more words for `listen`.
    pub fn nginx_with_tls_and(&self, port: u16, more: &str) -> Nginx {
        let [key, certificate] =
            ["key.pem", "certificate.pem"].map(|name| self.path(name).display().to_string());
        let request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=lab";
        self.server()
            .run(&format!("{request} -keyout {key} -out {certificate}"))
            .unwrap();
        let tls = format!(
            "listen {port} ssl {more}; ssl_protocols TLSv1.2 TLSv1.3; ssl_certificate {certificate}; ssl_certificate_key {key};"
        );
        Nginx::start(&self.lab, self.server(), "", &tls).unwrap()
    }

    /// Runs commands on a node. Their words are separated by spaces, and they by semicolons.
    pub fn configure(&self, node: &Node, commands: &str) {
        commands
            .split(';')
            .for_each(|line| drop(node.run(line).unwrap()));
    }

    /// What `narrows model --json` says of some inputs.
    pub fn model(&self, inputs: &Path, options: &[&str]) -> Value {
        let mut model = narrows();
        model.arg("model").arg(inputs).args(options);
        let printed = programs::output(model.args(["--json", "-o"]).arg(self.path("model")));
        serde_json::from_str(&printed.unwrap()).unwrap()
    }

    /// What a command of the modeler prints of the agent's records.
    pub fn summary(&self, command: &str, options: &[&str]) -> String {
        let mut modeler = narrows();
        modeler.arg(command).arg(self.path("records")).args(options);
        let summary = programs::output(modeler.arg("-o").arg(self.path(command))).unwrap();
        println!("{summary}");
        summary
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.lab.scratch().join(name)
    }

    /// An agent on both hosts that records every RPC.
    pub fn agent(&self, options: &[&str]) -> Agent {
        Agent::start(
            &self.lab,
            self.lab.cgroup(),
            &self.path("records"),
            &[&["--sample", "1"], options].concat(),
        )
        .unwrap()
    }

    /// Stops the agent, and gives the server's rows and the client's.
    pub fn finish(&self, agent: Agent) -> [Vec<Row>; 2] {
        agent.stop().unwrap();
        let rows = self.export(&[&self.path("records")], &[]);
        let (servers, clients) = rows
            .into_iter()
            .partition(|row| row.text("role") == "server");
        [servers, clients]
    }

    /// Rows in order of time. Every budget is checked on the way.
    pub fn export(&self, inputs: &[&Path], options: &[&str]) -> Vec<Row> {
        let file = self.path("rows.jsonl");
        programs::output(
            narrows()
                .arg("export")
                .args(inputs)
                .args(options)
                .arg("-o")
                .arg(&file),
        )
        .unwrap();
        let text = std::fs::read_to_string(file).unwrap();
        let mut rows: Vec<Row> = text
            .lines()
            .map(|line| Row(serde_json::from_str(line).unwrap()))
            .collect();
        for row in &rows {
            let columns = row.0.as_object().unwrap().keys();
            for prefix in ["budget_", "phase_"] {
                let parts = columns.clone().filter(|name| name.starts_with(prefix));
                assert_eq!(
                    parts.map(|name| row.int(name)).sum::<i64>(),
                    row.int("duration_us"),
                    "{}",
                    row.0
                );
            }
        }
        for row in rows.iter().filter(|row| !row.0["latency_us"].is_null()) {
            let setup = row
                .0
                .as_object()
                .unwrap()
                .keys()
                .filter(|name| name.starts_with("setup_"));
            let setup_us: i64 = setup.map(|name| row.int(name)).sum();
            assert_eq!(
                row.int("duration_us") + setup_us,
                row.int("latency_us"),
                "{}",
                row.0
            );
        }
        for row in rows.iter().filter(|row| !row.0["cause"].is_null()) {
            let causes = Cause::ALL.map(|cause| row.int(&cause.column()));
            assert_eq!(
                causes.iter().sum::<i64>(),
                row.int("latency_us"),
                "{}",
                row.0
            );
            assert_eq!(Cause::leading(&causes).name(), row.text("cause"));
        }
        rows.sort_by(|one, other| one.text("start").cmp(other.text("start")));
        rows
    }

    /// One side of a scenario in `peers.py`.
    pub fn peer(&self, node: &Node, scenario: &str, side: &str) -> Command {
        let mut python = node.command("python3");
        python.args([
            "-c",
            include_str!("peers.py"),
            scenario,
            side,
            &self.address(),
            &self.server.near.v6.to_string(),
        ]);
        python.current_dir(self.lab.scratch());
        python
    }

    /// Runs `steady.py` on the client until it is dropped, or for `seconds`.
    pub fn steady(&self, per_sec: u32, seconds: u64) -> Background {
        let mut python = self.client().command("python3");
        python.args(["-c", include_str!("steady.py"), &self.address()]);
        python.args([per_sec.to_string(), seconds.to_string()]);
        Background::start(python.arg(self.path("answered")))
    }

    /// When each of `steady.py`'s requests was answered, in microseconds since 1970.
    /// Request N has the size N + 1,000.
    pub fn answered(&self) -> Vec<i64> {
        let times = std::fs::read_to_string(self.path("answered")).unwrap_or_default();
        times.lines().map(|time| time.parse().unwrap()).collect()
    }

    /// Asks nginx from the client with curl.
    pub fn curl(&self, address: &str, path: &str) {
        let mut curl = self.client().command("curl");
        programs::output(curl.args(["-s", "-o", "/dev/null", &format!("http://{address}/{path}")]))
            .unwrap();
    }

    /// The status and body of a GET to an address on the server's own loopback.
    pub fn get(&self, port: u16, path: &str) -> Option<(u16, String)> {
        let ask = || {
            let mut server = std::net::TcpStream::connect(("127.0.0.1", port))?;
            server.set_read_timeout(Some(Duration::from_secs(20)))?;
            server.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
            Ok(std::io::read_to_string(server)?)
        };
        let reply = self.server().enter(ask).ok()?;
        let (head, body) = reply.split_once("\r\n\r\n")?;
        Some((head.split(' ').nth(1)?.parse().ok()?, body.to_owned()))
    }

    /// A command with the server's loopback, which the lab's agents do not watch.
    pub fn beside_server(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut nsenter = self.lab.tool("nsenter");
        nsenter.arg(format!("--net={}", self.server().namespace_path()));
        nsenter.arg(program).env("no_proxy", "*");
        nsenter
    }

    /// An agent that records every RPC, and serves its metrics on [`METRICS_PORT`].
    pub fn serving_agent(&self, program: Command, out: &Path, options: &[&str]) -> Agent {
        let listen = format!("127.0.0.1:{METRICS_PORT}");
        let options = [&["--sample", "1", "--listen", &listen], options].concat();
        Agent::start_as(program, self.lab.cgroup(), out, &options).unwrap()
    }

    /// The sum of that agent's series whose names and labels start with `start`.
    pub fn metric(&self, start: &str) -> f64 {
        let (_, page) = self.get(METRICS_PORT, "/metrics").unwrap();
        let series = page.lines().filter(|line| line.starts_with(start));
        series
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    }

    /// Starts a scenario's server, and waits until it listens.
    pub fn serve(&self, scenario: &str) -> Child {
        self.serve_as(self.peer(self.server(), scenario, "server"))
    }

    pub fn serve_as(&self, mut command: Command) -> Child {
        let mut server = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(server.stdout.as_mut().unwrap())
            .read_line(&mut line)
            .unwrap();
        assert_eq!(line, "listening\n");
        server
    }

    /// Runs a whole scenario, and gives what its server printed.
    pub fn converse(&self, scenario: &str) -> String {
        let server = self.serve(scenario);
        programs::output(&mut self.peer(self.client(), scenario, "client")).unwrap();
        let output = server.wait_with_output().unwrap();
        assert!(output.status.success());
        String::from_utf8(output.stdout).unwrap()
    }

    /// The server's rows of four replies of 150 kB, on a connection that may be older than the agent.
    pub fn record_bulk(&self, is_older: bool) -> Vec<Row> {
        let early = (!is_older).then(|| self.agent(&[]));
        let mut server = self.serve("bulk");
        let mut client = self.peer(self.client(), "bulk", "client").spawn().unwrap();
        wait_for("the connection", || self.path("connected").exists());
        let agent = early.unwrap_or_else(|| self.agent(&[]));
        std::fs::write(self.path("attached"), "").unwrap();
        assert!(client.wait().unwrap().success() && server.wait().unwrap().success());
        let [servers, clients] = self.finish(agent);
        for rows in [&servers, &clients] {
            assert_eq!(sizes(rows), [(100, 150_000); 4]);
            assert_eq!(column(rows, "outcome"), ["complete"; 4]);
            assert!(!column(rows, "flags").concat().contains("events-lost"));
        }
        servers
    }

    pub fn record(&self, scenario: &str) -> [Vec<Row>; 2] {
        let agent = self.agent(&[]);
        self.converse(scenario);
        self.finish(agent)
    }
}

pub fn now_us() -> i64 {
    jiff::Timestamp::now().as_microsecond()
}

pub fn agent_program() -> PathBuf {
    programs::sibling("narrows-agent").unwrap()
}

/// The files in `folder` that end in `extension`, by name.
pub fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let mut files: Vec<PathBuf> = entries
        .filter(|path| path.extension() == Some(extension.as_ref()))
        .collect();
    files.sort();
    files
}

pub fn narrows() -> Command {
    Command::new(programs::sibling("narrows").unwrap())
}

pub fn sizes(rows: &[Row]) -> Vec<(i64, i64)> {
    rows.iter().map(Row::bytes).collect()
}

pub fn column<'a>(rows: &'a [Row], name: &str) -> Vec<&'a str> {
    rows.iter().map(|row| row.text(name)).collect()
}

pub fn total(rows: &[Row], name: &str) -> i64 {
    rows.iter()
        .map(|row| row.int(name) * row.int("weight"))
        .sum()
}

/// Looks ten times a second, for half a minute, until `look` finds something.
pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let pause_and_look = |_| {
        thread::sleep(Duration::from_millis(100));
        look()
    };
    (0..300)
        .find_map(pause_and_look)
        .unwrap_or_else(|| panic!("gave up waiting for {what}"))
}

pub fn wait_for(what: &str, mut has_happened: impl FnMut() -> bool) {
    eventually(what, || has_happened().then_some(()));
}
