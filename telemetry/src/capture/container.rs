//! The frames of a pcap or pcapng file.

use std::io::Read;

use pcap_parser::{
    Block, LegacyPcapReader, PcapBlockOwned, PcapError, PcapNGReader, traits::PcapReaderIterator,
};

use super::Error;
use crate::units::Instant;

/// No block is larger: the largest packet, with BIG TCP, is half a megabyte.
const BUFFER_BYTES: usize = 2 << 20;

const NANOS: u64 = 1_000_000_000;

pub(super) struct Frame<'a> {
    /// Since 1970.
    pub at: Instant,
    pub link_type: i32,
    pub bytes: &'a [u8],
    /// How many more bytes there were on the wire.
    pub cut_off: u32,
}

#[derive(Clone, Copy)]
struct Interface {
    link_type: i32,
    ticks_per_sec: u64,
    offset_secs: i64,
}

impl Interface {
    fn frame<'a>(&self, ticks: u64, bytes: &'a [u8], wire_len: u32) -> Frame<'a> {
        let nanos = match NANOS % self.ticks_per_sec {
            0 => ticks.saturating_mul(NANOS / self.ticks_per_sec),
            _ => (u128::from(ticks) * u128::from(NANOS) / u128::from(self.ticks_per_sec)) as u64,
        };
        let nanos = nanos.saturating_add_signed(self.offset_secs.saturating_mul(NANOS as i64));
        Frame {
            at: Instant(nanos),
            link_type: self.link_type,
            bytes,
            cut_off: wire_len.saturating_sub(bytes.len() as u32),
        }
    }
}

/// Gives the offset at which the file stopped making sense, if it did.
pub(super) fn for_each_frame(
    mut input: impl Read,
    mut visit: impl FnMut(&Frame<'_>),
) -> Result<Option<usize>, Error> {
    // The parsers want their whole header from one read, which a decompressor may not give.
    let mut start = Vec::new();
    let was_read = input.by_ref().take(64 << 10).read_to_end(&mut start);
    if start.is_empty() {
        was_read?;
    }
    let is_pcapng = start.starts_with(&[0x0a, 0x0d, 0x0d, 0x0a]);
    let input = start.as_slice().chain(input);
    let mut reader: Box<dyn PcapReaderIterator> = match is_pcapng {
        true => Box::new(PcapNGReader::new(BUFFER_BYTES, input).map_err(|_| Error::Header)?),
        false => Box::new(LegacyPcapReader::new(BUFFER_BYTES, input).map_err(|_| Error::Header)?),
    };
    let mut interfaces = Vec::new();
    loop {
        match reader.next() {
            Ok((len, block)) => {
                take(&block, &mut interfaces, &mut visit);
                reader.consume_noshift(len);
            }
            Err(PcapError::Eof) => return Ok(None),
            Err(error) => {
                let wants_more = matches!(error, PcapError::Incomplete(_));
                if !wants_more || reader.refill().is_err() {
                    let is_whole = reader.data().is_empty() && reader.reader_exhausted();
                    return Ok((!is_whole).then(|| reader.consumed()));
                }
            }
        }
    }
}

fn take(
    block: &PcapBlockOwned<'_>,
    interfaces: &mut Vec<Interface>,
    visit: &mut impl FnMut(&Frame<'_>),
) {
    match block {
        PcapBlockOwned::LegacyHeader(header) => interfaces.push(Interface {
            // The upper bits describe the frame check sequence.
            link_type: header.network.0 & 0xffff,
            ticks_per_sec: if header.is_nanosecond_precision() {
                NANOS
            } else {
                1_000_000
            },
            offset_secs: 0,
        }),
        PcapBlockOwned::Legacy(packet) => {
            if let Some(interface) = interfaces.first() {
                let ticks =
                    u64::from(packet.ts_sec) * interface.ticks_per_sec + u64::from(packet.ts_usec);
                visit(&interface.frame(ticks, packet.data, packet.origlen));
            }
        }
        PcapBlockOwned::NG(Block::SectionHeader(_)) => interfaces.clear(),
        PcapBlockOwned::NG(Block::InterfaceDescription(description)) => {
            // The top bit chooses between powers of ten and of two.
            let (base, power) = (
                if description.if_tsresol < 0x80 {
                    10_u64
                } else {
                    2
                },
                description.if_tsresol & 0x7f,
            );
            interfaces.push(Interface {
                link_type: description.linktype.0,
                ticks_per_sec: base.saturating_pow(power.into()),
                offset_secs: description.ts_offset(),
            });
        }
        PcapBlockOwned::NG(Block::EnhancedPacket(packet)) => {
            if let Some((interface, bytes)) = interfaces
                .get(packet.if_id as usize)
                .zip(packet.data.get(..packet.caplen as usize))
            {
                let ticks = u64::from(packet.ts_high) << 32 | u64::from(packet.ts_low);
                visit(&interface.frame(ticks, bytes, packet.origlen));
            }
        }
        // Simple packet blocks have no time, so they measure nothing.
        PcapBlockOwned::NG(_) => {}
    }
}
