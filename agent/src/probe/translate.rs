//! From the probe's records to the assembler's events.

use std::net::{Ipv6Addr, SocketAddr};

use bytemuck::Pod;
use narrows_agent_ebpf::{
    control::KEPT_FOR_PARENT,
    events::{self, Header, TcpState, kind, tcp_state},
};
use narrows_telemetry::{
    assembler::Timing,
    clue::Clue,
    event::{
        Endpoints, Event, EventKind, KernelName, Qdisc, Sampling, Segment, SocketState, TcpFlags,
        TcpOptions,
    },
    inspect::Excerpt,
    record::{Link, Parent, Role},
    units::{Instant, Seq, Span},
};

use super::{clues, timing, unclaimed::Unclaimed};
use crate::owners::Owners;

/// Constants of the kernel's `include/net/tcp.h` and `uapi/linux/tcp.h`.
const TCP_INFINITE_SSTHRESH: u32 = 0x7fff_ffff;
const TCP_CA_RECOVERY: u8 = 3;
const TCP_CHRONO_SNDBUF_LIMITED: u8 = 3;

fn view<T: Pod>(bytes: &[u8]) -> Option<&T> {
    bytemuck::try_from_bytes(bytes.get(..size_of::<T>())?).ok()
}

pub enum Report<'a> {
    Event(&'a Event<'a>),
    /// With its connection.
    Clue(u64, Clue<'a>),
    Timing(&'a Timing),
    Excerpt(Excerpt<'a>),
}

/// Hands `observe` the events and clues in one record, and gives its time.
pub fn record(
    bytes: &[u8],
    owners: &mut Owners,
    unclaimed: &mut Unclaimed,
    mut observe: impl FnMut(Report<'_>),
) -> Option<Instant> {
    let header: &Header = view(bytes)?;
    if header.kind == kind::TIMED {
        observe(Report::Timing(&timing::timing(view(bytes)?)));
        return Some(Instant(header.time_ns));
    }
    if header.kind == kind::EXCERPT {
        match view::<events::Excerpt>(bytes)?.flags & events::excerpt::IS_UNCLAIMED {
            0 => observe(Report::Excerpt(excerpt(bytes)?)),
            _ => unclaimed.hold(excerpt(bytes)?),
        }
        return Some(Instant(header.time_ns));
    }
    if header.kind == kind::CLAIM {
        let claim: &events::Claim = view(bytes)?;
        unclaimed.claim(claim.stand_in, header.socket, |excerpt| {
            observe(Report::Excerpt(excerpt))
        });
        return Some(Instant(header.time_ns));
    }
    find_clue(bytes, header, |clue| {
        observe(Report::Clue(header.socket, clue))
    });
    let mut emit = |time_ns: u64, kind: EventKind<'_>| {
        let event = Event {
            connection: header.socket,
            at: Instant(time_ns),
            sampling: Sampling {
                turn: header.turn,
                weight: match header.weight {
                    KEPT_FOR_PARENT => Sampling::KEPT_FOR_PARENT,
                    weight => weight.into(),
                },
            },
            follows_loss: header.follows_loss != 0,
            kind,
        };
        log::trace!("{event:?}");
        observe(Report::Event(&event));
    };
    let now = header.time_ns;
    match header.kind {
        kind::INGRESS | kind::EGRESS => {
            let packet: &events::Packet = view(bytes)?;
            if packet.wrote_ns != 0 {
                emit(packet.wrote_ns, EventKind::Wrote);
            }
            let (segment, state) = (segment(packet), socket_state(&packet.state));
            match header.kind {
                kind::INGRESS => emit(now, EventKind::Received(&segment, Some(&state))),
                _ => emit(now, EventKind::Sent(&segment, Some(&state))),
            }
        }
        kind::READ => emit(
            now,
            EventKind::Read(Seq(view::<events::Read>(bytes)?.copied_seq)),
        ),
        kind::TRANSMIT => {
            let transmit: &events::Transmit = view(bytes)?;
            let (end, due) = (Seq(transmit.end_seq), Instant(transmit.due_ns));
            emit(
                now,
                EventKind::Dequeued {
                    end,
                    due,
                    qdisc: match transmit.has_rate {
                        0 => Qdisc::named(&transmit.qdisc),
                        _ => Qdisc::Shaper,
                    },
                },
            );
        }
        kind::OPEN => emit(now, EventKind::Open(&endpoints(view(bytes)?))),
        kind::OWNER => emit(now, EventKind::Owner(&owners.resolve(view(bytes)?))),
        kind::ESTABLISHED => {
            let events::Change { state, syns, .. } = view(bytes)?;
            let syn = Segment {
                seq: Seq(state.rcv_nxt.wrapping_sub(1)),
                flags: TcpFlags::SYN,
                ..Segment::default()
            };
            let repeat = Some(syns.last_ns).filter(|&last| last != syns.first_ns);
            for at in [syns.first_ns]
                .into_iter()
                .chain(repeat)
                .filter(|&at| at != 0)
            {
                emit(at, EventKind::Received(&syn, None));
            }
            emit(now, EventKind::Established(&socket_state(state)));
        }
        kind::CLOSED => {
            emit(
                now,
                EventKind::Closed(Some(&socket_state(&view::<events::Change>(bytes)?.state))),
            );
        }
        _ => {}
    }
    Some(Instant(now))
}

fn excerpt(record: &[u8]) -> Option<Excerpt<'_>> {
    use events::excerpt::{ENDS_SEGMENT, IS_OTHER, IS_SENT, STARTS_SEGMENT};
    /// No protocol starts so. They stand for bytes that the probe has looked at, and kept to itself.
    const OTHER: [u8; 5] = [0; 5];
    let event: &events::Excerpt = view(record)?;
    let has = |flag: u16| event.flags & flag != 0;
    let (bytes, skipped) = match has(IS_OTHER) {
        true => (&OTHER[..], event.skipped.saturating_sub(OTHER.len() as u32)),
        false => (
            record.get(size_of_val(event)..)?.get(..event.len.into())?,
            event.skipped,
        ),
    };
    Some(Excerpt {
        connection: event.header.socket,
        at: Instant(event.header.time_ns),
        is_sent: has(IS_SENT),
        seq: Seq(event.seq),
        ack: Seq(event.ack),
        bytes,
        skipped,
        starts_segment: has(STARTS_SEGMENT),
        ends_segment: has(ENDS_SEGMENT),
    })
}

fn find_clue(bytes: &[u8], header: &Header, mut take: impl FnMut(Clue<'_>)) -> Option<()> {
    match header.kind {
        kind::UNREAD => take(Clue::Unread(&clues::thread_time(view(bytes)?))),
        kind::WORKED => take(Clue::Worked(&clues::thread_time(view(bytes)?))),
        kind::CALL => {
            let call: &events::Call = view(bytes)?;
            take(Clue::Parent((call.parent != 0).then_some(Parent {
                connection: call.parent,
                link: match call.has_shared_thread {
                    0 => Link::Thread,
                    _ => Link::Order,
                },
            })));
        }
        kind::INGRESS => {
            let state = &view::<events::Packet>(bytes)?.state;
            (state.is_unwritable != 0).then(|| take(Clue::SendBuffer(state.sk_sndbuf)))?;
        }
        kind::TRANSMIT => take(Clue::Device(KernelName(
            view::<events::Transmit>(bytes)?.device,
        ))),
        kind::ESTABLISHED => {
            let syns =
                Some(view::<events::Change>(bytes)?.syns).filter(|syns| syns.first_ns != 0)?;
            take(Clue::ListenQueue {
                backlog: syns.backlog,
                was_full: syns.was_full != 0,
            });
        }
        _ => {}
    }
    Some(())
}

fn endpoints(open: &events::Open) -> Endpoints {
    let address =
        |octets: [u8; 16], port: u16| SocketAddr::new(Ipv6Addr::from(octets).to_canonical(), port);
    Endpoints {
        local: address(open.local_addr, open.local_port),
        remote: address(open.remote_addr, open.remote_port),
        netns: Some(open.netns),
        role: if open.is_server != 0 {
            Role::Server
        } else {
            Role::Client
        },
        role_guessed: open.role_guessed != 0,
        midstream: open.midstream != 0,
    }
}

fn segment(packet: &events::Packet) -> Segment {
    let options = packet.options.get(..packet.options_len.into());
    Segment {
        seq: Seq(packet.seq),
        ack: Seq(packet.ack),
        len: packet.payload_len,
        flags: TcpFlags::from_bits_truncate(packet.tcp_flags),
        window: Some(packet.window),
        dscp: packet.traffic_class >> 2,
        options: TcpOptions::parse(options.unwrap_or_default()),
    }
}

fn socket_state(state: &TcpState) -> SocketState {
    use tcp_state::{CLOSE_WAIT, CLOSING, FIN_WAIT1, FIN_WAIT2, LAST_ACK};
    // The kernel counts a FIN as a byte of the stream.
    let wrote_fin = matches!(state.tcp_state, FIN_WAIT1 | FIN_WAIT2 | CLOSING | LAST_ACK);
    let received_fin = matches!(state.tcp_state, CLOSE_WAIT | CLOSING | LAST_ACK);
    let written = state.write_seq.wrapping_sub(wrote_fin.into());
    let data_only = |seq: u32| {
        Seq(if wrote_fin && seq == state.write_seq {
            written
        } else {
            seq
        })
    };
    SocketState {
        acked: data_only(state.snd_una),
        on_wire: Seq(state.wire_seq),
        sent: data_only(state.snd_nxt),
        written: Seq(written),
        received: Seq(state.rcv_nxt.wrapping_sub(received_fin.into())),
        read: Seq(state.copied_seq),
        peer_window: state.snd_wnd,
        mss: state.mss_cache,
        cwnd_packets: state.snd_cwnd,
        // BBR too sets a threshold only when it leaves its start-up.
        starting_up: state.snd_ssthresh >= TCP_INFINITE_SSTHRESH,
        recovering: state.ca_state >= TCP_CA_RECOVERY,
        // The kernel's own account misses a writer that blocks just after the last send.
        send_buffer_full: state.chrono_type == TCP_CHRONO_SNDBUF_LIMITED
            || state.is_unwritable != 0,
        accepted: state.has_file != 0,
        paced: state.pacing_status != 0,
        pacing_rate: state.pacing_rate,
        pacing_limit: state.max_pacing_rate,
        min_rtt: (state.rtt_min_us != u32::MAX).then(|| Span::micros(state.rtt_min_us.into())),
        rate_sample: (
            state.rate_delivered,
            Span::micros(state.rate_interval_us.into()),
        ),
        rate_app_limited: state.rate_app_limited != 0,
        retransmitted: state.total_retrans,
        delivered: state.delivered,
        delivered_ce: state.delivered_ce,
        congestion_control: KernelName(state.congestion_control),
    }
}
