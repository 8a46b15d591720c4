//! `--max-age` and `--max-disk`: removes this host's oldest finished files, and no others.

use std::{
    fs,
    time::{Duration, Instant, SystemTime},
};

use jiff::SignedDuration;
use log::{debug, warn};

use super::folder::{Folder, Kind, Standing, Stored};
use crate::cli::FileOptions;

/// A wrong date must not empty the folder, so a step is left out of files' ages for
/// this long. By then someone has mended the clock, or it was right.
const DISTRUST_STEP: Duration = Duration::from_secs(24 * 60 * 60);

pub struct Retention {
    max_bytes: u64,
    max_age: Duration,
    max_digest_age: Duration,
    /// The sum of recent steps of the clock, and when the last was.
    stepped: Option<(SignedDuration, Instant)>,
}

impl Retention {
    /// `headroom` is how much may be written before the next sweep.
    pub fn new(options: &FileOptions, headroom: u64) -> Self {
        Self {
            max_bytes: options.max_disk.saturating_sub(headroom),
            max_age: options.max_age,
            max_digest_age: options.max_digest_age.max(options.max_age),
            stepped: None,
        }
    }

    pub fn clock_stepped(&mut self, step: SignedDuration) {
        self.stepped = Some((self.recent_steps().saturating_add(step), Instant::now()));
    }

    /// Gives the bytes that this host's files then take.
    pub fn sweep(&self, folder: &Folder) -> u64 {
        let now = SystemTime::now();
        let files = folder.list().into_iter();
        let mut files: Vec<_> = files.map(|file| (self.age(&file, now), file)).collect();
        files.sort_by_key(|(age, file)| {
            std::cmp::Reverse(age.saturating_mul(age_factor(file.kind)))
        });
        let mut total: u64 = files.iter().map(|(_, file)| file.bytes).sum();
        for (age, file) in files {
            let max_age = match file.kind {
                Kind::Digests => self.max_digest_age,
                Kind::Rows | Kind::Trace => self.max_age,
            };
            if age <= max_age && total <= self.max_bytes {
                continue;
            }
            match file.standing() {
                Standing::BeingWritten => {}
                Standing::Foreign => total -= file.bytes,
                Standing::Finished => match fs::remove_file(&file.path) {
                    Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
                        warn!("cannot remove {}: {error}", file.path.display());
                    }
                    _ => {
                        debug!("removed {}", file.path.display());
                        total -= file.bytes;
                    }
                },
            }
        }
        total
    }

    fn recent_steps(&self) -> SignedDuration {
        let recent = self.stepped.filter(|(_, at)| at.elapsed() < DISTRUST_STEP);
        recent.map_or(SignedDuration::ZERO, |(sum, _)| sum)
    }

    /// Since the file's last write.
    fn age(&self, file: &Stored, now: SystemTime) -> Duration {
        let seeming = SignedDuration::system_until(file.modified, now).unwrap_or_default();
        let steps = self.recent_steps();
        let predates_step = match steps.is_positive() {
            true => seeming >= steps,
            false => seeming.is_negative(),
        };
        let age = if predates_step {
            seeming.saturating_sub(steps)
        } else {
            seeming
        };
        age.try_into().unwrap_or_default()
    }
}

/// When space is short, files go in order of their age times this. So digests reach
/// back 12 times as far as rows, as they do by default, and rows 8 times as far as traces.
fn age_factor(kind: Kind) -> u32 {
    match kind {
        Kind::Digests => 1,
        Kind::Rows => 12,
        Kind::Trace => 96,
    }
}
