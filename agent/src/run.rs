//! `narrows-agent run`: from the source to the store and the metrics, until told to stop.

use std::{pin::pin, time::Duration};

use anyhow::{Context, Result, bail};
use log::{info, warn};
use narrows_telemetry::{
    event::Event,
    file::Origin,
    inspect::Level,
    record::Record,
    schema,
    units::{Instant, Span},
};
use tokio::{signal::unix::SignalKind, time};

use crate::{
    cli::RunOptions,
    clock::{self, Steps},
    host,
    metrics::{self, Metrics},
    otlp::{Exporter, Settings},
    privileges,
    runtime::Stop,
    source::{Sink, Source},
    status::Status,
    store::{Folder, Store},
};

const HOST_RECORD_EVERY: Span = Span::secs(10);

pub async fn run(options: &RunOptions) -> Result<()> {
    let mut stop = Stop::on(&[
        SignalKind::interrupt(),
        SignalKind::terminate(),
        SignalKind::hangup(),
    ])?;
    let mut recorder = Recorder::start(options)?;
    let mut deadline = pin!(time::sleep(options.duration.unwrap_or(Duration::MAX)));
    loop {
        tokio::select! {
            biased;
            () = stop.asked() => break,
            () = &mut deadline, if options.duration.is_some() => break,
            is_tick = recorder.source.poll(&mut recorder.outputs) => if is_tick? {
                recorder.tick()?;
            },
        }
    }
    recorder.stop()
}

struct Outputs {
    store: Store,
    metrics: Option<Metrics>,
    otlp: Option<Exporter>,
}

impl Sink for Outputs {
    fn rows(&mut self, records: &[Record]) -> Result<()> {
        if let Some(metrics) = &self.metrics {
            metrics.count(records);
        }
        self.store.add_records(records)
    }

    fn wants_whole_rows(&self) -> bool {
        self.metrics.is_some() || self.store.keeps_digests()
    }

    fn whole_rows(&mut self, records: &[Record]) {
        if let Some(metrics) = &self.metrics {
            metrics.count_whole(records);
        }
        if let Some(otlp) = &mut self.otlp {
            otlp.offer(records);
        }
        self.store.digest(records);
    }

    fn wants_events(&self) -> bool {
        self.store.keeps_events()
    }

    fn event(&mut self, event: &Event<'_>) {
        self.store.add_event(event);
    }
}

struct Recorder {
    source: Source,
    outputs: Outputs,
    steps: Steps,
    logged_losses: u64,
    host_recorded_at: Instant,
}

impl Recorder {
    fn start(options: &RunOptions) -> Result<Self> {
        let is_taken = |(key, _): &&(String, String)| {
            options.watch.inspect != Level::None && schema::OF_CALLS.contains(&key.as_str())
        };
        if let Some((key, _)) = options.labels.iter().find(is_taken) {
            bail!("--inspect fills the column `{key}`: give that label another name");
        }
        let otlp = options
            .otlp
            .otlp
            .as_deref()
            .map(Settings::read)
            .transpose()?
            .flatten();
        let mut source = Source::load(&options.watch)?;
        let listener = options.metrics.listen.map(metrics::bind).transpose()?;
        let origin = origin(options)?;
        let folder = Folder::claim(&options.out, &origin.host, source.scope())?;
        source.attach()?;
        // Capabilities belong to a thread, so this comes before any other starts.
        privileges::shed(Some(&options.out))?;
        let metrics =
            (listener.is_some() || otlp.is_some()).then(|| Metrics::new(&options.metrics));
        if let Some((metrics, listener)) = metrics.as_ref().zip(listener) {
            metrics.serve(listener)?;
        }
        let export = |(settings, metrics): (Settings, Metrics)| {
            Exporter::start(settings, options.otlp.otlp_slow, &origin, metrics)
        };
        let outputs = Outputs {
            otlp: otlp.zip(metrics.clone()).map(export).transpose()?,
            store: Store::start(folder, origin, &options.files, options.watch.inspect)?,
            metrics,
        };
        let recorder = Self {
            source,
            outputs,
            steps: Steps::new(),
            logged_losses: 0,
            host_recorded_at: Instant::default(),
        };
        recorder.publish()?;
        let (watched, out) = (recorder.source.watched(), options.out.display());
        info!("ready: recording {watched} into {out}");
        Ok(recorder)
    }

    fn tick(&mut self) -> Result<()> {
        if let Some(step) = self.steps.look() {
            warn!("the clock stepped by {step:#}: start times follow it, and durations do not");
            self.outputs.store.clock_stepped(step)?;
        }
        self.outputs.store.tick()?;
        if let Some(otlp) = &mut self.outputs.otlp {
            otlp.tick();
        }
        self.publish()?;
        let now = clock::now();
        if now - self.host_recorded_at >= HOST_RECORD_EVERY {
            self.host_recorded_at = now;
            let status = self.status()?;
            self.log_losses(&status);
            self.record_host(&status)?;
        }
        Ok(())
    }

    fn status(&self) -> Result<Status> {
        let mut status = self.source.status()?;
        status.clock_steps = self.steps.count();
        self.outputs.store.report(&mut status);
        status
            .unsent
            .extend(self.outputs.otlp.iter().flat_map(Exporter::losses));
        Ok(status)
    }

    fn publish(&self) -> Result<()> {
        if let Some(metrics) = &self.outputs.metrics {
            metrics.publish(self.status()?, self.source.waiting());
        }
        Ok(())
    }

    fn log_losses(&mut self, status: &Status) {
        if status.lost() > self.logged_losses {
            self.logged_losses = status.lost();
            status
                .loss_phrases()
                .for_each(|lost| warn!("so far {lost}"));
        }
    }

    fn record_host(&mut self, status: &Status) -> Result<()> {
        let record = host::record(&status.readings(), self.source.owners().cgroups());
        self.outputs.store.add_host_record(&record)
    }

    fn stop(mut self) -> Result<()> {
        self.source.finish(&mut self.outputs)?;
        self.outputs.store.flush()?;
        self.record_host(&self.status()?)?;
        let closed = self.outputs.store.close();
        self.publish()?;
        if let Some(otlp) = &mut self.outputs.otlp {
            otlp.close();
        }
        let status = self.status()?;
        self.log_losses(&status);
        info!(
            "stopped: {} rows from {} events",
            status.rows, status.events
        );
        closed
    }
}

fn origin(options: &RunOptions) -> Result<Origin> {
    let host = match &options.host {
        Some(host) => host.clone(),
        None => nix::unistd::gethostname()
            .context("cannot read the host name")?
            .to_string_lossy()
            .into_owned(),
    };
    Ok(Origin {
        host,
        labels: options.labels.clone(),
        writer: concat!("narrows-agent ", env!("CARGO_PKG_VERSION")).to_owned(),
        run: clock::unix_micros() as u64,
    })
}
