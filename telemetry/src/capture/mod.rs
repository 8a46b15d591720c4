//! Reads pcap and pcapng captures, streaming, through the same assembler as live events.

mod container;
mod conversations;
mod counts;
mod decode;
mod layers;
mod vantage;

use std::{
    io::{self, Read},
    mem, panic,
    sync::mpsc,
    thread,
};

pub use self::counts::{PacketCounts, Skip};
use self::{conversations::Conversations, decode::Packet};
use crate::{
    event::Event,
    inspect::Level,
    record::{Record, Role},
    units::Instant,
};

/// Records are handed on this many at a time.
const BATCH_ROWS: usize = 2_048;

/// Decoded packets pass between threads this many at a time, and this many batches may wait.
const BATCH_PACKETS: usize = 1_024;
const WAITING_BATCHES: usize = 4;

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The end that has one of these ports is the server.
    pub server_ports: Vec<u16>,
    /// The end at which the capture was taken, if the user has said.
    pub vantage: Option<Role>,
    /// How much of the payload is read.
    pub inspect: Level,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("its capture header is damaged or cut off")]
    Header,
}

/// Whether a file that starts with these bytes is a pcap or a pcapng.
pub fn is_capture(start: &[u8]) -> bool {
    const MAGICS: [u32; 4] = [0xa1b2_c3d4, 0xa1b2_3c4d, 0xa1b2_cd34, 0x0a0d_0d0a];
    let is_magic = |bytes: &[u8; 4]| {
        MAGICS.contains(&u32::from_be_bytes(*bytes)) || MAGICS.contains(&u32::from_le_bytes(*bytes))
    };
    start.first_chunk().is_some_and(is_magic)
}

/// Hands `emit` the capture's records in batches.
pub fn read(
    input: impl Read,
    options: &Options,
    emit: impl FnMut(&[Record]),
) -> Result<PacketCounts, Error> {
    read_with_events(input, options, &mut |_| {}, emit)
}

/// The same, showing `watch` each event that the records are made from. Its clock starts in 1970.
pub fn read_with_events(
    input: impl Read,
    options: &Options,
    watch: &mut dyn FnMut(&Event<'_>),
    mut emit: impl FnMut(&[Record]),
) -> Result<PacketCounts, Error> {
    let mut capture = Capture::new(options, watch);
    let cut_off_at = capture.read(input, &mut emit)?;
    Ok(PacketCounts {
        cut_off_at,
        ..capture.finish(&mut emit)
    })
}

/// When a file's first packet was captured. `start` need only reach that far.
pub fn first_time(start: &[u8]) -> Option<Instant> {
    let mut first = None;
    container::for_each_frame(start, |frame| _ = first.get_or_insert(frame.at)).ok()?;
    first
}

/// One capture, which may lie in several files.
pub struct Capture<'a> {
    conversations: Conversations<'a>,
    counts: PacketCounts,
    keeps_payload: bool,
}

impl<'a> Capture<'a> {
    pub fn new(options: &'a Options, watch: &'a mut dyn FnMut(&Event<'_>)) -> Self {
        Self {
            conversations: Conversations::new(options, watch),
            counts: PacketCounts::default(),
            keeps_payload: options.inspect != Level::None,
        }
    }

    /// Reads the next file. Gives the offset at which it stopped making sense, if it did.
    pub fn read(
        &mut self,
        input: impl Read,
        emit: &mut impl FnMut(&[Record]),
    ) -> Result<Option<usize>, Error> {
        container::for_each_frame(input, |frame| {
            self.take(&decode::packet(frame, self.keeps_payload), emit)
        })
    }

    /// The same, with a second thread to read and decode.
    pub fn read_on_two_threads(
        &mut self,
        input: impl Read + Send,
        emit: &mut impl FnMut(&[Record]),
    ) -> Result<Option<usize>, Error> {
        let (sender, batches) = mpsc::sync_channel(WAITING_BATCHES);
        let keeps_payload = self.keeps_payload;
        let decode_all = move || {
            let mut batch = Vec::new();
            let read = container::for_each_frame(input, |frame| {
                batch.push(decode::packet(frame, keeps_payload));
                if batch.len() == BATCH_PACKETS {
                    sender
                        .send(mem::replace(&mut batch, Vec::with_capacity(BATCH_PACKETS)))
                        .ok();
                }
            });
            sender.send(batch).ok();
            read
        };
        thread::scope(|scope| {
            let decoder = scope.spawn(decode_all);
            for batch in batches {
                batch.iter().for_each(|packet| self.take(packet, emit));
            }
            decoder
                .join()
                .unwrap_or_else(|cause| panic::resume_unwind(cause))
        })
    }

    fn take(&mut self, packet: &Result<Packet, Skip>, emit: &mut impl FnMut(&[Record])) {
        self.counts.packets += 1;
        match packet {
            Ok(packet) => self.conversations.observe(packet, &mut self.counts),
            Err(skip) => self.counts.skip(*skip),
        }
        let records = self.conversations.records();
        if records.len() >= BATCH_ROWS {
            emit(records);
            records.clear();
        }
    }

    pub fn finish(mut self, emit: &mut impl FnMut(&[Record])) -> PacketCounts {
        self.conversations.finish();
        emit(self.conversations.records());
        self.counts
    }
}

#[deprecated = "renamed to `PacketCounts`"]
pub type Tally = PacketCounts;
