//! The end of a socket's handshake, and the end of the socket.

use core::ffi::c_void;

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use narrows_agent_ebpf::events::{Change, Syns, kind, occasion, seen, tcp_state};

use crate::{
    control::has_tiers,
    emit,
    kernel::{Object, now_ns},
    light, listener, meter, open_turns,
    socket::{Origin, Socket},
};

#[btf_tracepoint(function = "inet_sock_set_state")]
pub fn narrows_state(context: BtfTracePointContext) -> i32 {
    let sock = Object::new(context.arg::<*const c_void>(0));
    meter::run(|| match context.arg::<i32>(2) as u8 {
        tcp_state::ESTABLISHED => change(sock, kind::ESTABLISHED),
        tcp_state::CLOSE => change(sock, kind::CLOSED),
        _ => None,
    });
    0
}

#[inline(always)]
fn change(sock: Object, kind: u8) -> Option<()> {
    let socket = Socket::marked(sock)?;
    let tcp = sock.as_tcp()?;
    let closing = kind == kind::CLOSED;
    match (closing, socket.tracked) {
        (false, false) => socket.begin(tcp, Origin::Accepted),
        (false, true) => socket.align_with(tcp),
        (true, false) => return None,
        (true, true) => {}
    }
    let is_detailed = socket.weight != 0;
    let syns = (socket.is_server && !closing && (is_detailed || has_tiers()))
        .then(|| listener::take(tcp))
        .flatten();
    if has_tiers() && closing {
        socket.catch_up(tcp);
        if light::has_news(&socket.light) {
            let now = emit::introduce(socket, tcp, sock);
            light::report(socket, tcp, now, (occasion::CLOSE, 0));
        }
    } else if has_tiers() {
        let syn_ns = match socket.light.seen & seen::CONNECTING {
            0 => syns.map_or(0, |syns| syns.first_ns),
            _ => socket.light.began_ns,
        };
        light::established(socket, tcp, syn_ns, now_ns());
    }
    if has_tiers() {
        open_turns::remove(socket);
    }
    // The agent holds every connection that was described, so it hears of their end.
    if is_detailed || (closing && socket.described_ns != 0) {
        let now = emit::introduce(socket, tcp, sock);
        let wire_seq = socket.wire_seq;
        emit::event(socket, kind, now, |change: &mut Change, header| {
            change.header = header;
            change.syns = syns.unwrap_or(Syns {
                first_ns: 0,
                last_ns: 0,
                backlog: 0,
                was_full: 0,
            });
            emit::snapshot(tcp, wire_seq, &mut change.state);
        });
    }
    if closing {
        socket.tracked = false;
        socket.weight = 0;
    }
    is_detailed.then_some(())
}
