//! Finds where a request's first line ends, and whether more requests follow before its answer.

use aya_ebpf::{btf_maps::PerCpuArray, macros::btf_map};
use narrows_agent_ebpf::framing::VERSION;

use super::{
    cursor::protocol,
    segment::{MOST_BYTES, Segment},
    walk::{self, GO_ON},
};

/// From the version's first byte to the end of the line.
const LINE_END_LEN: u32 = 11;

/// Of a line whose end is not in sight, this much is read.
const LONGEST_LINE: u32 = 256;

/// Places that one step looks at.
const STRIDE: u32 = 16;

#[repr(C)]
struct Search {
    bytes: [u8; MOST_BYTES as usize],
    overhang: [u8; 32],
    len: u32,
    found: u32,
    first: u32,
}

/// One for each direction, since a packet can arrive while another is being sent.
#[btf_map]
static SEARCHES: PerCpuArray<Search, 2> = PerCpuArray::new();

/// Says whether the whole segment is wanted. If not, its first line has been sent.
#[inline(never)]
pub fn read_request(segment: &mut Segment<'_>, has_path: bool, has_no_body: bool) -> bool {
    let Some(search) = SEARCHES.get_ptr_mut(segment.outgoing.into()) else {
        return false;
    };
    // SAFETY: it is this CPU's own. A hook that preempts this one can spoil one line's length.
    let mut search = unsafe { &mut *search };
    let left = segment.left();
    search.len = segment.load(left.min(MOST_BYTES), &raw mut search.bytes);
    search.found = 0;
    walk::repeat(search.len.div_ceil(STRIDE), look, &mut search);

    if search.found == 0 {
        if has_path {
            let read = left.min(LONGEST_LINE);
            segment.send(read, left - read);
        }
        return false;
    }
    let cursors = &mut *segment.cursors;
    let is_unanswered = cursors.has_request && cursors.request_ack == segment.ack;
    (cursors.has_request, cursors.request_ack) = (true, segment.ack);
    if (search.found > 1 && has_no_body) || is_unanswered {
        cursors.protocol = protocol::PIPELINE;
        segment.socket.note_calls();
        return true;
    }
    let read = (search.first + LINE_END_LEN).min(left).min(MOST_BYTES);
    segment.send(read, left - read);
    false
}

extern "C" fn look(step: u32, search: &mut &mut Search) -> u64 {
    let start = step.wrapping_mul(STRIDE) & (MOST_BYTES - STRIDE);
    let bytes = (&raw const **search).cast::<u8>();
    for place in (0..STRIDE).map(|index| start + index) {
        // SAFETY: the overhang holds a word that starts within the bytes.
        let word = unsafe { bytes.add(place as usize).cast::<u64>().read_volatile() };
        if word == VERSION {
            note(search, place);
        }
    }
    GO_ON
}

#[inline(never)]
fn note(search: &mut Search, place: u32) {
    let end = (place & (MOST_BYTES - 1)) + LINE_END_LEN;
    // SAFETY: the overhang holds the end of a line that starts within the bytes.
    let last = unsafe {
        (&raw const *search)
            .cast::<u8>()
            .add(end as usize - 1)
            .read_volatile()
    };
    if end <= search.len && last == b'\n' {
        if search.found == 0 {
            search.first = place;
        }
        search.found += 1;
    }
}
