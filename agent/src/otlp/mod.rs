//! `--otlp`: the metrics, and spans of slow or failed RPCs. `docs/opentelemetry.md` describes both.
//!
//! ```text
//! recorder ─ traces ─ bounded queue ─ thread ─ spans ──┬─ collector
//!          └ metrics ──────────────── thread ─ points ─┘
//! ```
//!
//! The recorder never waits for either thread.

mod collector;
mod points;
mod settings;
mod spans;
mod traces;

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use narrows_telemetry::{file::Origin, record::Record};

pub use self::settings::Settings;
use self::{
    points::Points,
    settings::Batching,
    traces::{Chosen, Traces},
};
use crate::{clock, metrics::Metrics, status::Loss};

/// How long stopping waits for the last exports.
const TO_STOP: Duration = Duration::from_secs(3);

#[derive(Default)]
struct Counts {
    /// The spans that are queued or being sent.
    unsettled: AtomicU64,
    spans_refused: AtomicU64,
    points_refused: AtomicU64,
}

pub struct Exporter {
    traces: Traces,
    /// Each thread makes its last export when its channel closes.
    queue: Option<SyncSender<Box<Chosen>>>,
    running: Option<Sender<()>>,
    /// It closes when both have ended.
    ended: Receiver<()>,
    counts: Arc<Counts>,
    overflowed: u64,
}

impl Exporter {
    pub fn start(
        settings: Settings,
        slow: Duration,
        origin: &Origin,
        metrics: Metrics,
    ) -> Result<Self> {
        let counts = Arc::<Counts>::default();
        let (alive, ended) = mpsc::channel();
        let spawn = |name: &str, work: Box<dyn FnOnce(&Counts) + Send>| {
            let (alive, counts) = (alive.clone(), Arc::clone(&counts));
            thread::Builder::new().name(name.to_owned()).spawn(move || {
                work(&counts);
                drop(alive);
            })
        };
        let (mut queue, mut running) = (None, None);
        if let Some(mut collector) = settings.traces {
            let (sender, queued) = mpsc::sync_channel(settings.batching.queue_size);
            let (host, shared) = (origin.host.clone(), settings::shared_attributes(origin));
            let work = move |counts: &Counts| {
                while let Some(batch) = next_batch(&queued, settings.batching) {
                    let refused = collector
                        .send_spans(&spans::request(&host, &batch, &shared), batch.len() as u64);
                    counts.spans_refused.fetch_add(refused, Relaxed);
                    counts.unsettled.fetch_sub(batch.len() as u64, Relaxed);
                }
            };
            spawn("otlp-spans", Box::new(work))?;
            queue = Some(sender);
        }
        if let Some(mut collector) = settings.metrics {
            let (sender, stop) = mpsc::channel();
            let (own, started_us) = (settings::own_attributes(origin), clock::unix_micros());
            let work = move |counts: &Counts| {
                let mut is_last = false;
                while !is_last {
                    is_last =
                        stop.recv_timeout(settings.metrics_every) != Err(RecvTimeoutError::Timeout);
                    let mut points = Points::new(started_us, clock::unix_micros());
                    metrics.expose(&mut points);
                    let count = points.count();
                    let refused = collector.send_metrics(&points.finish(&own), count);
                    counts.points_refused.fetch_add(refused, Relaxed);
                }
            };
            spawn("otlp-metrics", Box::new(work))?;
            running = Some(sender);
        }
        Ok(Self {
            traces: Traces::new(slow),
            queue,
            running,
            ended,
            counts,
            overflowed: 0,
        })
    }

    /// Each record is a whole RPC.
    pub fn offer(&mut self, records: &[Record]) {
        if self.queue.is_some() {
            let now = Instant::now();
            for record in records {
                self.traces.consider(record, now);
                self.send_ready();
            }
        }
    }

    pub fn tick(&mut self) {
        self.traces.expire(Some(Instant::now()));
        self.send_ready();
    }

    fn send_ready(&mut self) {
        let Some(queue) = &self.queue else { return };
        for chosen in self.traces.take_ready() {
            self.counts.unsettled.fetch_add(1, Relaxed);
            if queue.try_send(Box::new(chosen)).is_err() {
                self.counts.unsettled.fetch_sub(1, Relaxed);
                self.overflowed += 1;
            }
        }
    }

    pub fn losses(&self) -> [(Loss, u64); 3] {
        let abandoned = match self.queue {
            Some(_) => 0,
            None => self.counts.unsettled.load(Relaxed),
        };
        [
            (Loss::SPANS_QUEUE_FULL, self.overflowed),
            (
                Loss::at_collector("spans"),
                self.counts.spans_refused.load(Relaxed) + abandoned,
            ),
            (
                Loss::at_collector("points"),
                self.counts.points_refused.load(Relaxed),
            ),
        ]
    }

    pub fn close(&mut self) {
        self.traces.expire(None);
        self.send_ready();
        (self.queue, self.running) = (None, None);
        self.ended.recv_timeout(TO_STOP).ok();
    }
}

/// `None` once the queue is closed and empty.
fn next_batch(queued: &Receiver<Box<Chosen>>, batching: Batching) -> Option<Vec<Chosen>> {
    let mut batch = vec![*queued.recv().ok()?];
    let due = Instant::now() + batching.delay;
    while batch.len() < batching.batch_size
        && let Ok(chosen) = queued.recv_timeout(due.saturating_duration_since(Instant::now()))
    {
        batch.push(*chosen);
    }
    Some(batch)
}
