//! Goes through a segment from header to header, or copies it whole.

use core::{ffi::c_void, ptr};

use aya_ebpf::helpers::bpf_loop;
use narrows_agent_ebpf::framing::{FRAME_HEADER_LEN, MOST_RECORDS, RECORD_HEADER_LEN, Start};

use super::{
    cursor::{is_before, mode, protocol},
    segment::{MOST_BYTES, Segment},
};
use crate::{control, emit};

/// Bounds the work on one segment. With more frames than this, the agent finds a gap.
const MOST_STEPS: u32 = 2_048;

/// Without a preface, this many frames in a row are HTTP/2.
const CONVINCING: u8 = 4;

/// Of a ClientHello, for its list of protocols.
const LONGEST_HELLO: u32 = 4_096;

/// A step gives one of these.
pub const GO_ON: u64 = 0;
pub const STOP: u64 = 1;

/// The verifier checks `step` once, however often it runs.
#[inline(always)]
pub fn repeat<T>(times: u32, step: extern "C" fn(u32, &mut T) -> u64, state: &mut T) {
    // SAFETY: the kernel calls `step` with `state`, and only before this returns.
    unsafe { bpf_loop(times, step as *mut c_void, ptr::from_mut(state).cast(), 0) };
}

#[inline(always)]
pub fn headers(segment: &mut Segment<'_>) {
    repeat(MOST_STEPS, step, segment);
    if segment.left() != 0 && segment.cursor().mode == mode::WALKING {
        segment.cursor().mode = mode::SEEKING;
    }
}

/// Sends every byte up to `until`, while the ring has room to spare.
#[inline(always)]
pub fn copy(segment: &mut Segment<'_>, until: u32) {
    segment.cursor().copying_until = until;
    repeat(MOST_STEPS, copy_some, segment);
}

extern "C" fn copy_some(_: u32, segment: &mut Segment<'_>) -> u64 {
    let left = segment.cursor().copying_until.wrapping_sub(segment.seq);
    if left == 0 {
        return STOP;
    }
    match emit::is_half_full(segment.socket) {
        true => segment.send(0, left),
        false => segment.send(left.min(MOST_BYTES), 0),
    }
    GO_ON
}

extern "C" fn step(_: u32, segment: &mut Segment<'_>) -> u64 {
    let (seq, left) = (segment.seq, segment.left());
    if left == 0 {
        return STOP;
    }
    if segment.cursor().header_at == seq {
        read_header(segment);
    }
    let cursor = segment.cursor();
    let distance = |to: u32| {
        if is_before(seq, to) {
            to.wrapping_sub(seq).min(left)
        } else {
            0
        }
    };
    let (wanted, is_walking) = (distance(cursor.wanted_until), cursor.mode == mode::WALKING);
    let skipped = match is_walking {
        _ if wanted > MOST_BYTES => 0,
        true => distance(cursor.header_at).saturating_sub(wanted),
        false => left - wanted,
    };
    segment.send(wanted.min(MOST_BYTES), skipped);
    if is_walking && wanted + skipped > 0 {
        GO_ON
    } else {
        STOP
    }
}

/// Takes in as much of a header as the segment has.
#[inline(never)]
fn read_header(segment: &mut Segment<'_>) {
    let is_tls = segment.cursors.protocol == protocol::TLS;
    let len = if is_tls {
        RECORD_HEADER_LEN
    } else {
        FRAME_HEADER_LEN
    };
    let (seq, left, is_from_client) = (segment.seq, segment.left(), segment.is_from_client());
    let has_calls = segment.socket.has_calls;
    let have = u32::from(segment.cursor().have) & 0x0f;
    let missing = len.saturating_sub(have);
    // SAFETY: the header has room for 16 bytes after any 15.
    let into = unsafe {
        (&raw mut segment.cursor().header)
            .cast::<u8>()
            .add(have as usize)
            .cast::<[u8; 16]>()
    };
    segment.load(left.min(missing + u32::from(!is_tls)), into);
    let cursor = segment.cursor();
    let after = seq.wrapping_add(left.min(missing));
    (cursor.header_at, cursor.wanted_until) = (after, after);
    if left < missing {
        cursor.have = (have + left) as u8;
        return;
    }
    let header = Start(bytemuck::cast([cursor.header[0], cursor.header[1]]));
    let (is_believed, payload_len, wanted) = match is_tls {
        true => {
            let is_hello = is_from_client && cursor.headers == 0 && header.is_handshake();
            (
                header.is_record(),
                header.record_len(),
                u32::from(is_hello) * header.record_len().min(LONGEST_HELLO),
            )
        }
        false => {
            let is_believed = if has_calls {
                header.is_known_frame()
            } else {
                header.is_likely_frame()
            };
            (
                is_believed,
                header.frame_len(),
                header.wanted(control::inspects(), left > missing),
            )
        }
    };
    (cursor.have, cursor.headers) = (0, cursor.headers.saturating_add(1));
    if !is_believed {
        (cursor.mode, cursor.headers) = (mode::SEEKING, cursor.headers * u8::from(is_tls));
        if !is_tls && !has_calls {
            segment.cursors.protocol = protocol::UNKNOWN;
        }
        return;
    }
    (cursor.header_at, cursor.wanted_until) =
        (after.wrapping_add(payload_len), after.wrapping_add(wanted));
    if is_tls && cursor.headers >= MOST_RECORDS {
        cursor.mode = mode::DONE;
    } else if !is_tls && !has_calls && cursor.headers >= CONVINCING {
        segment.socket.note_calls();
    }
}
