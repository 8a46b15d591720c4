//! Reads pcap and pcapng captures, streaming, through the same assembler as live events.

mod container;
mod conversations;
mod counts;
mod decode;
mod layers;
mod vantage;

use std::io::{self, Read};

use self::conversations::Conversations;
pub use self::counts::{PacketCounts, Skip};
use crate::{
    event::Event,
    record::{Record, Role},
    units::Instant,
};

/// Records are handed on this many at a time.
const BATCH_ROWS: usize = 2_048;

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The end that has one of these ports is the server.
    pub server_ports: Vec<u16>,
    /// The end at which the capture was taken, if the user has said.
    pub vantage: Option<Role>,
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
}

impl<'a> Capture<'a> {
    pub fn new(options: &'a Options, watch: &'a mut dyn FnMut(&Event<'_>)) -> Self {
        Self {
            conversations: Conversations::new(options, watch),
            counts: PacketCounts::default(),
        }
    }

    /// Reads the next file. Gives the offset at which it stopped making sense, if it did.
    pub fn read(
        &mut self,
        input: impl Read,
        emit: &mut impl FnMut(&[Record]),
    ) -> Result<Option<usize>, Error> {
        let Self {
            conversations,
            counts,
        } = self;
        container::for_each_frame(input, |frame| {
            counts.packets += 1;
            match decode::packet(frame) {
                Ok(packet) => conversations.observe(&packet, counts),
                Err(skip) => counts.skip(skip),
            }
            if conversations.records().len() >= BATCH_ROWS {
                emit(conversations.records());
                conversations.records().clear();
            }
        })
    }

    pub fn finish(mut self, emit: &mut impl FnMut(&[Record])) -> PacketCounts {
        self.conversations.finish();
        emit(self.conversations.records());
        self.counts
    }
}

#[deprecated = "renamed to `PacketCounts`"]
pub type Tally = PacketCounts;
