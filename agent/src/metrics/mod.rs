//! The figures behind `/metrics`, `/healthz` and `--otlp`.

mod exposition;
mod http;
pub mod page;
mod services;

use std::{
    fs,
    net::{SocketAddr, TcpListener},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use hyper::StatusCode;
use narrows_telemetry::{assembler::Waiting, record::Record, text::printable};

use self::{
    exposition::Exposition,
    http::Site,
    page::{Page, Series, Type},
    services::Services,
};
use crate::{cli::MetricsOptions, clock, status::Status, tiers::Standing};

/// The recorder publishes twice a second. After this long it is stuck.
const STUCK: Duration = Duration::from_secs(10);

pub fn bind(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))
}

#[derive(Clone)]
pub struct Metrics(Arc<Mutex<State>>);

#[derive(Clone)]
struct State {
    services: Services,
    status: Status,
    published_at: Instant,
}

impl Metrics {
    pub fn new(options: &MetricsOptions) -> Self {
        Self(Arc::new(Mutex::new(State {
            services: Services::new(options),
            status: Status::default(),
            published_at: Instant::now(),
        })))
    }

    pub fn serve(&self, listener: TcpListener) -> Result<()> {
        log::info!("serving http://{}/metrics", listener.local_addr()?);
        Ok(http::serve(listener, self.clone())?)
    }

    pub fn expose(&self, page: &mut impl Page) {
        // A copy, so that recording does not wait while it is printed.
        let state = self.lock().clone();
        state.expose(page);
    }

    pub fn count(&self, records: &[Record]) {
        self.lock().services.count(records);
    }

    pub fn count_whole(&self, records: &[Record]) {
        self.lock().services.count_whole(records);
    }

    pub fn publish<'a>(&self, status: Status, waiting: impl Iterator<Item = Waiting<'a>>) {
        let mut state = self.lock();
        state.services.set_waiting(waiting);
        state.services.expire();
        (state.status, state.published_at) = (status, Instant::now());
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Site for Metrics {
    fn answer(&self, path: &str) -> (StatusCode, String) {
        match path {
            "/metrics" => {
                let mut page = Exposition::default();
                self.expose(&mut page);
                (StatusCode::OK, page.into())
            }
            "/healthz" => match self.lock().trouble() {
                None => (StatusCode::OK, "ok\n".to_owned()),
                Some(trouble) => (StatusCode::SERVICE_UNAVAILABLE, printable(&trouble) + "\n"),
            },
            _ => (
                StatusCode::NOT_FOUND,
                "There are /metrics and /healthz.\n".to_owned(),
            ),
        }
    }
}

impl State {
    fn trouble(&self) -> Option<String> {
        let is_stuck = self.published_at.elapsed() > STUCK;
        let stuck = is_stuck.then(|| "recording has stalled".to_owned());
        stuck.or_else(|| self.status.disk_trouble.clone())
    }

    fn expose(&self, page: &mut impl Page) {
        self.services.expose(page);
        for (name, value, help) in self
            .own_figures()
            .into_iter()
            .chain(self.status.tiers.into_iter().flat_map(cost_figures))
        {
            let kind = if name.ends_with("_total") {
                Type::Counter
            } else {
                Type::Gauge
            };
            page.family(&format!("narrows_agent_{name}"), kind, help);
            page.number(Series::default(), value);
        }
        let losses = [
            (
                "narrows_agent_lost_total",
                "What the agent could not record or store.",
                &self.status.losses,
            ),
            (
                "narrows_agent_otlp_lost_total",
                "What the agent could not send to its collector.",
                &self.status.unsent,
            ),
        ];
        for (name, help, losses) in losses.into_iter().filter(|(.., losses)| !losses.is_empty()) {
            page.family(name, Type::Counter, help);
            for (loss, count) in losses {
                page.number(
                    Series::of(&[("what", loss.what), ("cause", loss.cause)]),
                    *count as f64,
                );
            }
        }
        page.family("narrows_agent_info", Type::Gauge, "The agent's version.");
        page.number(Series::of(&[("version", env!("CARGO_PKG_VERSION"))]), 1.0);
    }

#[rustfmt::skip]
    fn own_figures(&self) -> [(&'static str, f64, &'static str); 12] {
        let status = &self.status;
        [
            ("healthy", f64::from(self.trouble().is_none()), "1 while /healthz answers 200."),
            ("cpu_seconds_total", clock::cpu_used().as_secs_f64(), "The agent's CPU time. The probe's is charged to the processes that it watches."),
            ("resident_bytes", resident_bytes().unwrap_or(f64::NAN), "The agent's resident memory, with its rings."),
            ("sample_one_in", status.one_in.into(), "One RPC in this many is being recorded in detail."),
            ("rows_total", status.rows as f64, "Rows made."),
            ("events_total", status.events as f64, "Events taken from the probe."),
            ("connections", status.connections as f64, "Connections being followed."),
            ("disk_bytes", status.disk_bytes as f64, "The size of this host's files, as of the last minute."),
            ("backlog_bytes", status.backlog_bytes as f64, "What is waiting for the disk."),
            ("clock_steps_total", status.clock_steps as f64, "Jumps in the date."),
            ("crowded_digest_rows_total", status.crowded_rows as f64, "Rows digested as (other), past --max-groups."),
            ("crowded_service_rows_total", self.services.crowded_rows() as f64, "Rows counted as (other), past --max-services."),
        ]
    }
}

#[rustfmt::skip]
fn cost_figures(tiers: Standing) -> [(&'static str, f64, &'static str); 5] {
    [
        ("tier", tiers.tier.into(), "1 while every RPC is detailed, 2 while every RPC is counted and timed, 3 while busy services' counts are estimates, and 4 while all are."),
        ("counted_one_in", tiers.counted_one_in.into(), "One of a busy service's RPCs in this many is being counted and timed."),
        ("cost_seconds_total", tiers.totals.cost, "The CPU time of the agent and of every hook."),
        ("budget_seconds_total", tiers.totals.budget, "What --cpu-budget allowed of that."),
        ("load_seconds_total", tiers.totals.load, "The CPU time of all else on the host."),
    ]
}

fn resident_bytes() -> Option<f64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("VmRSS:"))?;
    let kib: f64 = line.split_whitespace().next()?.parse().ok()?;
    Some(kib * 1024.0)
}
