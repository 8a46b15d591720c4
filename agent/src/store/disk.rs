//! The thread that writes files, and the bounded backlog in front of it.
//!
//! While the disk is full or stalled, frames wait in the backlog. Those that find
//! no room there are counted, and dropped.

use std::{
    fs::File,
    io,
    os::unix::fs::MetadataExt,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        mpsc::{self, Receiver, RecvTimeoutError, Sender},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use jiff::SignedDuration;
use log::{info, warn};
use narrows_telemetry::file::{Appender, Opening};

use super::{
    folder::{Folder, Kind},
    recovery,
    retention::Retention,
};
use crate::{
    cli::FileOptions,
    status::{Loss, Status},
};

/// How often a write that failed is tried again, and old files are looked for.
const RETRY_EVERY: Duration = Duration::from_millis(500);
const SWEEP_EVERY: Duration = Duration::from_secs(60);

/// A disk that takes this long over one write is reported as stalled.
const STALL: Duration = Duration::from_secs(5);

/// How long stopping waits for the disk.
const PATIENCE: Duration = Duration::from_secs(10);

/// Space is freed a file at a time, so a file is at most this part of it.
const FILES_PER_DISK: u64 = 16;

/// Digests are small and kept long, so their files span more time.
const DIGEST_FILE_SPANS: u32 = 6;

enum Job {
    Write {
        kind: Kind,
        frames: Vec<u8>,
        items: u64,
    },
    ClockStepped(SignedDuration),
}

/// What the two threads share. Neither holds it over a system call.
#[derive(Default)]
struct State {
    backlog_bytes: u64,
    disk_bytes: u64,
    dropped: [u64; Kind::ALL.len()],
    failure: Option<String>,
    busy_since: Option<Instant>,
    is_closing: bool,
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<State>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Disk {
    jobs: Option<Sender<Job>>,
    /// Nothing is sent on it: it disconnects when the thread ends.
    ended: Receiver<()>,
    shared: Shared,
    max_backlog: u64,
    folder: String,
    logged_trouble: Option<String>,
}

impl Disk {
    pub fn start(
        folder: Folder,
        openings: Vec<(Kind, Opening)>,
        options: &FileOptions,
    ) -> Result<Self> {
        let ((jobs, queue), (end, ended)) = (mpsc::channel(), mpsc::channel());
        let disk = Self {
            jobs: Some(jobs),
            ended,
            shared: Shared::default(),
            max_backlog: options.max_backlog,
            folder: folder.path().display().to_string(),
            logged_trouble: None,
        };
        let writer = Writer::new(folder, openings, options, disk.shared.clone());
        thread::Builder::new()
            .name("disk".to_owned())
            .spawn(move || {
                writer.run(&queue);
                drop::<Sender<()>>(end);
            })?;
        Ok(disk)
    }

    /// `frames` hold this many `items`, which are counted if they are lost.
    pub fn send(&self, kind: Kind, frames: Vec<u8>, items: usize) {
        let (bytes, items) = (frames.len() as u64, items as u64);
        let Some(jobs) = self.jobs.as_ref().filter(|_| bytes > 0) else {
            return;
        };
        // The bulkier a kind, the sooner it gives way.
        let room = match kind {
            Kind::Trace => self.max_backlog / 4,
            Kind::Rows => self.max_backlog / 4 * 3,
            Kind::Digests => self.max_backlog,
        };
        let mut state = self.shared.lock();
        let fits = state.backlog_bytes == 0 || state.backlog_bytes + bytes <= room;
        if fits
            && jobs
                .send(Job::Write {
                    kind,
                    frames,
                    items,
                })
                .is_ok()
        {
            state.backlog_bytes += bytes;
        } else {
            state.dropped[kind as usize] += items;
        }
    }

    pub fn clock_stepped(&self, step: SignedDuration) {
        if let Some(jobs) = &self.jobs {
            jobs.send(Job::ClockStepped(step)).ok();
        }
    }

    /// Logs when trouble starts and ends. A stalled thread could not.
    pub fn watch(&mut self) {
        let trouble = self.trouble();
        match &trouble {
            _ if trouble == self.logged_trouble => {}
            Some(trouble) => warn!("{trouble}; recording goes on, into the backlog"),
            None => info!("writing to {} again", self.folder),
        }
        self.logged_trouble = trouble;
    }

    pub fn report(&self, status: &mut Status) {
        status.disk_trouble = self.trouble();
        let state = self.shared.lock();
        (status.disk_bytes, status.backlog_bytes) = (state.disk_bytes, state.backlog_bytes);
        let loss = |kind: Kind| (Loss::on_disk(kind.items()), state.dropped[kind as usize]);
        status.losses.extend(Kind::ALL.map(loss));
    }

    pub fn close(&mut self) -> Result<()> {
        self.shared.lock().is_closing = true;
        self.jobs = None;
        ensure!(
            self.ended.recv_timeout(PATIENCE) != Err(RecvTimeoutError::Timeout),
            "the disk under {} has stalled, with {} bytes unwritten",
            self.folder,
            self.shared.lock().backlog_bytes
        );
        self.watch();
        Ok(())
    }

    fn trouble(&self) -> Option<String> {
        let state = self.shared.lock();
        let is_stalled = state
            .busy_since
            .is_some_and(|since| since.elapsed() > STALL);
        let cause = is_stalled
            .then_some("the disk has stalled")
            .or(state.failure.as_deref())?;
        Some(format!("cannot write to {}: {cause}", self.folder))
    }
}

/// One kind's run of files.
struct Series {
    kind: Kind,
    opening: Opening,
    span: Duration,
    current: Option<(Appender<File>, Instant)>,
}

struct Writer {
    folder: Folder,
    series: Vec<Series>,
    retention: Retention,
    file_bytes: u64,
    max_groups: usize,
    swept_at: Option<Instant>,
    shared: Shared,
}

impl Writer {
    fn new(
        folder: Folder,
        openings: Vec<(Kind, Opening)>,
        options: &FileOptions,
        shared: Shared,
    ) -> Self {
        let series = |(kind, opening): (Kind, Opening)| Series {
            kind,
            opening,
            span: match kind {
                Kind::Digests => options.rotate_every.saturating_mul(DIGEST_FILE_SPANS),
                Kind::Rows | Kind::Trace => options.rotate_every,
            },
            current: None,
        };
        let file_bytes = options.rotate_size.min(options.max_disk / FILES_PER_DISK);
        Self {
            folder,
            retention: Retention::new(options, file_bytes * openings.len() as u64),
            series: openings.into_iter().map(series).collect(),
            file_bytes,
            max_groups: options.max_groups,
            swept_at: None,
            shared,
        }
    }

    fn run(mut self, queue: &Receiver<Job>) {
        match recovery::complete_digests(&mut self.folder, self.max_groups) {
            Ok(0) => {}
            Ok(digests) => info!("made {digests} digests from the rows of a run that was killed"),
            Err(error) => warn!("cannot check that the last run's digests are complete: {error}"),
        }
        // Even a run with no traffic leaves a file of each kind.
        for index in 0..self.series.len() {
            self.append(index, &[]).ok();
        }
        for job in queue {
            match job {
                Job::Write {
                    kind,
                    frames,
                    items,
                } => self.write(kind, &frames, items),
                Job::ClockStepped(step) => {
                    self.retention.clock_stepped(step);
                    self.series
                        .iter_mut()
                        .for_each(|series| series.current = None);
                }
            }
        }
    }

    /// Tries until it works, or the agent is stopping.
    fn write(&mut self, kind: Kind, frames: &[u8], items: u64) {
        let index = self.series.iter().position(|series| series.kind == kind);
        loop {
            self.shared.lock().busy_since = Some(Instant::now());
            let result = self.append(index.unwrap_or_default(), frames);
            self.sweep_if_due();
            let mut state = self.shared.lock();
            state.busy_since = None;
            state.failure = result.as_ref().err().map(ToString::to_string);
            if result.is_ok() || state.is_closing {
                state.backlog_bytes -= frames.len() as u64;
                state.dropped[kind as usize] += if result.is_ok() { 0 } else { items };
                return;
            }
            drop(state);
            thread::sleep(RETRY_EVERY);
        }
    }

    fn append(&mut self, index: usize, frames: &[u8]) -> io::Result<()> {
        // Other agents know that this one lives by its open file of rows.
        for series in self
            .series
            .iter_mut()
            .filter(|series| series.kind != Kind::Rows)
        {
            series
                .current
                .take_if(|(_, since)| since.elapsed() >= series.span);
        }
        let series = &mut self.series[index];
        series.current.take_if(|(file, since)| {
            let was_removed = file
                .get_ref()
                .metadata()
                .is_ok_and(|file| file.nlink() == 0);
            was_removed
                || since.elapsed() >= series.span
                || file.bytes_written() + frames.len() as u64 > self.file_bytes
        });
        let (file, _) = match &mut series.current {
            Some(current) => current,
            none => {
                let file = self
                    .folder
                    .create(series.kind, std::process::id(), &series.opening)?;
                self.swept_at = None;
                none.insert((file, Instant::now()))
            }
        };
        let result = file.append(frames);
        // Part of a frame would read as damage.
        if result.is_err() && file.get_ref().set_len(file.bytes_written()).is_err() {
            series.current = None;
        }
        result
    }

    fn sweep_if_due(&mut self) {
        if self.swept_at.is_none_or(|at| at.elapsed() >= SWEEP_EVERY) {
            self.swept_at = Some(Instant::now());
            let bytes = self.retention.sweep(&self.folder);
            self.shared.lock().disk_bytes = bytes;
        }
    }
}
