//! Reads pcap and pcapng captures, streaming, through the same assembler as live events.

mod container;
mod conversations;
mod decode;
mod vantage;

use std::io::{self, Read};

use self::conversations::Conversations;
use crate::{
    event::Event,
    record::{Record, Role},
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

/// What a capture held, and what had to be left out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub packets: u64,
    pub tcp_packets: u64,
    pub duplicates: u64,
    /// Packets cut off before the end of the fixed TCP header, or fragmented.
    pub unreadable: u64,
    pub unknown_link_type: Option<i32>,
    pub connections_over_limit: u64,
    /// Reading stopped early, at this offset.
    pub cut_off_at: Option<usize>,
}

impl Tally {
    pub fn warnings(&self) -> Vec<String> {
        let counted = |count: u64, what: &str| (count > 0).then(|| format!("{count} {what}"));
        let warnings = [
            self.cut_off_at.map(|offset| {
                format!("it is cut off or damaged at byte {offset}; all before that was read")
            }),
            self.unknown_link_type
                .map(|link| format!("packets of link type {link} were skipped")),
            counted(
                self.unreadable,
                "packets were fragments, or were cut off before their TCP header",
            ),
            counted(
                self.connections_over_limit,
                "packets opened connections past the limit, and were skipped",
            ),
            (self.tcp_packets == 0).then(|| "it holds no TCP".to_owned()),
        ];
        warnings.into_iter().flatten().collect()
    }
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
) -> Result<Tally, Error> {
    read_with_events(input, options, &mut |_| {}, emit)
}

/// The same, showing `watch` each event that the records are made from. Its clock starts in 1970.
pub fn read_with_events(
    input: impl Read,
    options: &Options,
    watch: &mut dyn FnMut(&Event<'_>),
    mut emit: impl FnMut(&[Record]),
) -> Result<Tally, Error> {
    let mut tally = Tally::default();
    let mut conversations = Conversations::new(options, watch);
    let cut_off_at = container::for_each_frame(input, |frame| {
        tally.packets += 1;
        match decode::packet(frame) {
            Ok(packet) => conversations.observe(&packet, &mut tally),
            Err(decode::Skip::NotTcp) => {}
            Err(decode::Skip::Unreadable) => tally.unreadable += 1,
            Err(decode::Skip::UnknownLink) => tally.unknown_link_type = Some(frame.link_type),
        }
        if conversations.records().len() >= BATCH_ROWS {
            emit(conversations.records());
            conversations.records().clear();
        }
    })?;
    conversations.finish();
    emit(conversations.records());
    Ok(Tally {
        cut_off_at,
        ..tally
    })
}
