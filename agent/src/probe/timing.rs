//! From the probe's account of a timed turn to the assembler's.

use narrows_agent_ebpf::events::{Timed, occasion, seen};
use narrows_telemetry::{
    assembler::{Detail, Hole, Occasion, Timing},
    record::Role,
    units::{Instant, Seq, Span},
};

pub fn timing(timed: &Timed) -> Timing {
    let (header, turn) = (&timed.header, &timed.turn);
    let time = |nanos: u64| (nanos != 0).then_some(Instant(nanos));
    let saw = |bit: u16| turn.seen & bit != 0;
    let end = |is_client: bool| {
        if is_client {
            Role::Client
        } else {
            Role::Server
        }
    };
    Timing {
        connection: header.socket,
        turn: header.turn,
        at: Instant(header.time_ns),
        occasion: match timed.occasion {
            occasion::NEXT_REQUEST => Occasion::NextRequest(timed.next_len.into()),
            occasion::CLOSE => Occasion::Close,
            _ => Occasion::InProgress,
        },
        server_port: timed.server_port,
        weight: turn.weight.into(),
        detail: match header.weight {
            _ if timed.was_cut != 0 => Detail::Cut,
            0 => Detail::None,
            _ => Detail::Whole,
        },
        began: Instant(turn.began_ns),
        asked: Instant(turn.asked_ns),
        response: time(turn.answered_ns).zip(time(turn.moved_ns)),
        ack: time(turn.acked_ns).map(|at| (at, saw(seen::LONE_ACK))),
        ack_came_with_end: saw(seen::ACK_ON_END),
        ended: time(turn.ended_ns).map(|at| (end(saw(seen::CLIENT_ENDED_FIRST)), at)),
        reset_by: saw(seen::CLIENT_RESET | seen::SERVER_RESET)
            .then(|| end(saw(seen::CLIENT_RESET))),
        request_seq: Seq(turn.request_seq),
        response_seq: Seq(turn.response_seq),
        request_bytes: turn.request_bytes,
        response_bytes: turn.response_bytes,
        first_segment: turn.first_len.into(),
        repeats: turn.repeats,
        stalled: Span::micros(turn.stalled_us.into()),
        hole: saw(seen::HOLE).then(|| match saw(seen::ONLY_SMALL_CAME) {
            true => Hole::OfLargerSegment,
            false => Hole::Plain,
        }),
        backlog: timed.backlog.into(),
        connect: (turn.connect_us != 0).then(|| Span::micros(turn.connect_us.into())),
        min_rtt: (timed.rtt_min_us != u32::MAX).then(|| Span::micros(timed.rtt_min_us.into())),
        is_connecting: saw(seen::CONNECTING),
        overlapped: saw(seen::OVERLAP),
        follows_silence: saw(seen::AFTER_SILENCE),
    }
}
