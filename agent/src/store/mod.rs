//! Everything that the agent keeps: it is encoded here, and written by [`disk`] on
//! another thread, so that recording never waits for a disk.

mod disk;
mod folder;
mod recovery;
mod retention;

use anyhow::Result;
use jiff::SignedDuration;
use narrows_telemetry::{
    digest::{self, Digester, Layout},
    event::Event,
    file::{self, HostRecord, Origin},
    inspect::Level,
    record::Record,
    schema, trace,
};

pub use self::folder::Folder;
use self::{disk::Disk, folder::Kind};
use crate::{cli::FileOptions, clock, status::Status};

/// A minute's digests wait this long for its last RPCs, which may take 10 s of silence to prove whole.
const DIGEST_WAIT_US: i64 = 15_000_000;

/// About 400 kB before compression.
const BLOCK_EVENTS: usize = 4_096;

pub struct Store {
    origin: Origin,
    disk: Disk,
    rows: file::Encoder,
    digests: Option<(Digester, digest::Encoder)>,
    trace: Option<trace::Encoder>,
}

impl Store {
    pub fn start(
        folder: Folder,
        origin: Origin,
        options: &FileOptions,
        inspect: Level,
    ) -> Result<Self> {
        let mut openings = vec![(Kind::Rows, file::Encoder::opening(origin.clone())?)];
        let (mut digests, mut trace) = (None, None);
        if options.digest {
            let names = [schema::ENDPOINT, schema::STATUS]
                .into_iter()
                .filter(|_| inspect == Level::Names);
            let layout = Layout::default()
                .and_by(names.chain(origin.labels.iter().map(|(key, _)| key.as_str())));
            let opening = digest::Encoder::opening(origin.clone(), layout.clone())?;
            openings.push((Kind::Digests, opening));
            digests = Some((
                Digester::new(layout, options.max_groups),
                digest::Encoder::new()?,
            ));
        }
        if options.trace {
            openings.push((Kind::Trace, trace::Encoder::opening(&origin)?));
            trace = Some(trace::Encoder::new()?);
        }
        Ok(Self {
            origin,
            disk: Disk::start(folder, openings, options)?,
            rows: file::Encoder::new()?,
            digests,
            trace,
        })
    }

    pub fn keeps_digests(&self) -> bool {
        self.digests.is_some()
    }

    /// Takes rows whose pieces have been put together.
    pub fn digest(&mut self, records: &[Record]) {
        if let Some((digester, _)) = &mut self.digests {
            digester.add_records(&self.origin, records);
        }
    }

    pub fn add_records(&mut self, records: &[Record]) -> Result<()> {
        self.disk
            .send(Kind::Rows, self.rows.records(records)?, records.len());
        Ok(())
    }

    pub fn add_host_record(&mut self, record: &HostRecord) -> Result<()> {
        // Its counts are cumulative, so the next makes up for one that is dropped.
        self.disk
            .send(Kind::Rows, self.rows.host_record(record)?, 0);
        Ok(())
    }

    pub fn keeps_events(&self) -> bool {
        self.trace.is_some()
    }

    pub fn add_event(&mut self, event: &Event<'_>) {
        let Some(trace) = &mut self.trace else { return };
        trace.push(event);
        if trace.pending() >= BLOCK_EVENTS {
            self.send_events();
        }
    }

    /// Sends on the events so far, and the digests of minutes that are over.
    pub fn tick(&mut self) -> Result<()> {
        self.disk.watch();
        self.send_events();
        self.send_digests(clock::unix_micros() - DIGEST_WAIT_US)
    }

    /// Sends on all that is held.
    pub fn flush(&mut self) -> Result<()> {
        self.send_events();
        self.send_digests(i64::MAX)
    }

    pub fn clock_stepped(&mut self, step: SignedDuration) -> Result<()> {
        self.flush()?;
        self.disk.clock_stepped(step);
        Ok(())
    }

    /// Waits for what has been sent to be written, but not for ever.
    pub fn close(&mut self) -> Result<()> {
        self.disk.close()
    }

    pub fn report(&self, status: &mut Status) {
        self.disk.report(status);
        if let Some((digester, _)) = &self.digests {
            status.crowded_rows = digester.crowded_rows();
        }
    }

    fn send_events(&mut self) {
        let Some(trace) = &mut self.trace else { return };
        let events = trace.pending();
        match trace.frame(clock::origin_ns()) {
            Ok(frame) => self.disk.send(Kind::Trace, frame, events),
            Err(error) => log::warn!("cannot encode {events} events: {error}"),
        }
    }

    fn send_digests(&mut self, before_us: i64) -> Result<()> {
        if let Some((digester, encoder)) = &mut self.digests {
            let digests = digester.drain_before(before_us);
            self.disk
                .send(Kind::Digests, encoder.digests(&digests)?, digests.len());
        }
        Ok(())
    }
}
