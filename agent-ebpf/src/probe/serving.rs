//! Follows a request from its arrival to its read, and from there to each write of its reply.
//!
//! All of a thread's time is the request's if the thread read no other meanwhile. Otherwise, as in
//! an event loop, only what followed straight on the read is, and what led straight to the write.

use narrows_agent_ebpf::{
    events::{ThreadTime, kind},
    layout::Field,
    threads::activity,
};

use crate::{
    control::follows_threads,
    emit,
    kernel::{Object, now_ns},
    socket::Socket,
    thread::{ACTIVITY_BITS, HISTORY, Micros, ROUND, Thread, micros},
    throttles, words,
};

/// A shorter pause between two writes of one reply is not worth an event.
const PAUSE_NS: u64 = 500_000;

/// The running thread read a request that is not sampled.
#[inline(always)]
pub fn read_unsampled(sock: Object) {
    if let Some(thread) = Thread::of(Object::current_task()) {
        if thread.is_on_sample {
            thread.charge_running(now_ns());
        }
        take_up(thread, sock);
        (thread.is_fresh, thread.is_on_sample, thread.parent) = (false, false, 0);
    }
}

/// Says whether the thread had last read this same socket.
#[inline(always)]
fn take_up(thread: &mut Thread, sock: Object) -> bool {
    let (hash, ports): (u32, u32) = (sock.get(Field::Hash), sock.get(Field::Ports));
    let identity = u64::from(ports) << 32 | u64::from(hash);
    let is_same = thread.serving == identity;
    if !is_same {
        thread.ran_until[thread.requests as usize % ROUND] =
            micros(thread.totals[activity::RUNNING]);
        (thread.serving, thread.requests) = (identity, thread.requests.wrapping_add(1));
        thread.client_port = emit::remote(sock, &mut thread.client);
    }
    thread.asked_ns = 0;
    thread.settle();
    is_same
}

/// The running thread read a sampled request.
#[inline(always)]
pub fn read_request(socket: &mut Socket, sock: Object, now: u64) {
    if !follows_threads() {
        return;
    }
    let Some(thread) = Thread::follow(Object::current_task(), now) else {
        return;
    };
    thread.charge_running(now);
    let is_same = take_up(thread, sock);
    let has_begun = socket.mark.thread == thread.id && !socket.mark.has_replied;
    (thread.is_on_sample, thread.request_ns) = (true, now);
    (thread.parent, thread.parent_ns) = (socket.cookie, now);
    if has_begun && socket.mark.at_ns > socket.arrived_ns {
        // It reads more of what had come before its last read, as TLS does.
        if now < socket.mark.at_ns + PAUSE_NS {
            return;
        }
        report_work(socket, thread, now);
    } else if socket.arrived_ns != 0 {
        let throttled = throttled_unread(thread, socket.arrived_ns, now);
        report_unread(socket, thread, (has_begun && is_same, throttled), now);
    }
    thread.is_fresh = false;
    socket.mark.set(thread, now, false);
}

/// In microseconds.
#[inline(never)]
fn throttled_unread(thread: &mut Thread, arrived: u64, now: u64) -> u32 {
    let Some(throttling) = throttles::since(Object::current_task(), arrived, now) else {
        return 0;
    };
    if let Some(note) = thread.note(activity::THROTTLED, throttling.total_ns, now) {
        note.value = throttling.limit;
    }
    micros(throttling.total_ns)
}

/// A thread that was `at_work` on this same request was not busy with others. One that was idle while its cgroup was `throttled` waited for that.
#[inline(never)]
fn report_unread(
    socket: &mut Socket,
    thread: &Thread,
    (at_work, throttled): (bool, u32),
    now: u64,
) {
    let arrived = socket.arrived_ns;
    emit::event(
        socket,
        kind::UNREAD,
        now,
        |time: &mut ThreadTime, header| {
            time.header = header;
            let mut until = now;
            words::clear(&mut time.micros);
            if arrived <= thread.woken_ns {
                until = thread.woken_ns;
                since_woken(thread, &mut time.micros);
                if !thread.is_fresh {
                    time.micros[activity::BUSY] =
                        core::mem::take(&mut time.micros[activity::RUNNING]);
                }
            }
            // A history that is too short leaves the start out.
            for age in 0..HISTORY {
                if until <= arrived {
                    break;
                }
                let spell = thread.history[(thread.newest as usize).wrapping_sub(age) % HISTORY];
                let began = (spell & !ACTIVITY_BITS).max(arrived);
                if let Some(part) = time.micros.get_mut((spell & ACTIVITY_BITS) as usize) {
                    *part += micros(until.saturating_sub(began));
                }
                until = until.min(began);
            }
            let unseen = throttled
                .saturating_sub(time.micros[activity::THROTTLED])
                .min(time.micros[activity::OTHER]);
            time.micros[activity::OTHER] -= unseen;
            time.micros[activity::THROTTLED] += unseen;
            if at_work {
                time.micros[activity::OTHER] += core::mem::take(&mut time.micros[activity::BUSY]);
            }
            add_note(thread, arrived, time);
        },
    );
}

/// No sleep is among them, though earlier sleeps may have been charged since.
#[inline(always)]
fn since_woken(thread: &Thread, into: &mut Micros) {
    use activity::{DISK, MEMORY, RUNNABLE, RUNNING, THROTTLED};
    for index in [RUNNING, RUNNABLE, THROTTLED, DISK, MEMORY] {
        into[index] = micros(thread.totals[index] - thread.totals_when_woken[index]);
    }
}

#[inline(always)]
fn add_note(thread: &Thread, since: u64, time: &mut ThreadTime) {
    time.note.about = 0;
    let mut longest = 0;
    for (noted, &part) in thread.notes.iter().zip(&time.micros) {
        if part > longest && noted.ended_ns > since {
            (longest, time.note) = (part, noted.note);
        }
    }
}

/// The running thread read from a socket of which it is the client. Its sleeps since it asked were for that.
#[inline(always)]
pub fn read_answer(socket: &Socket, sock: Object) {
    let Some(thread) = Thread::of(Object::current_task()) else {
        return;
    };
    let now = now_ns();
    (thread.parent, thread.parent_ns) = (socket.parent, now);
    if socket.asked_ns == 0 {
        return;
    }
    let waited = now.saturating_sub(socket.asked_ns);
    let mut left = waited;
    for slept in [
        &mut thread.awaited_ns,
        &mut thread.nudged_ns,
        &mut thread.timed_out_ns,
        &mut thread.slept_ns,
    ] {
        let taken = left.min(*slept);
        (*slept, left) = (*slept - taken, left - taken);
    }
    thread.totals[activity::UPSTREAM] += waited - left;
    (thread.asked_ns, thread.is_fresh) = (socket.asked_ns, false);
    if let Some(note) = thread.note(activity::UPSTREAM, waited, now) {
        note.port = emit::remote(sock, &mut note.address);
    }
}

/// The running thread writes to a sampled request's socket, if it is of the socket's process.
#[inline(always)]
pub fn wrote(socket: &mut Socket, now: u64) {
    let task = Object::current_task();
    if socket.mark.thread == 0 || task.get::<u32>(Field::TaskPid) != socket.owner_pid {
        return;
    }
    let Some(thread) = Thread::of(task) else {
        return;
    };
    if socket.mark.has_replied && now < socket.mark.at_ns + PAUSE_NS {
        return;
    }
    thread.charge_running(now);
    thread.settle();
    if !socket.mark.has_replied {
        thread.note_reply(socket.cookie, &socket.mark);
    }
    report_work(socket, thread, now);
    socket.mark.set(thread, now, true);
}

#[inline(never)]
fn report_work(socket: &mut Socket, thread: &Thread, now: u64) {
    let (began, before) = (socket.mark.at_ns, socket.mark.micros);
    let is_reader = socket.mark.thread == thread.id;
    // The rest of a reply may come from an upstream that was asked before its start was written.
    let has_answer = thread.asked_ns > if socket.mark.has_replied { 0 } else { began };
    let request = socket.mark.requests;
    let others = thread.requests.wrapping_sub(request) as usize;
    emit::event(
        socket,
        kind::WORKED,
        now,
        |time: &mut ThreadTime, header| {
            time.header = header;
            words::clear(&mut time.micros);
            // It has neither slept nor called out, so it answers within one round of its loop.
            let is_one_round = others < ROUND && thread.woken_ns <= began && !has_answer;
            if is_reader && (others == 0 || is_one_round) {
                for ((part, &total), before) in
                    time.micros.iter_mut().zip(&thread.totals).zip(before)
                {
                    *part = micros(total).wrapping_sub(before);
                }
                if others > 0 {
                    time.micros[activity::BUSY] =
                        core::mem::take(&mut time.micros[activity::RUNNING]);
                }
            } else if thread.woken_ns > began {
                since_woken(thread, &mut time.micros);
                if has_answer {
                    time.micros[activity::UPSTREAM] =
                        micros(thread.woken_ns.saturating_sub(thread.asked_ns.max(began)));
                }
            }
            if is_reader && (1..ROUND).contains(&others) {
                let own = thread.ran_until[request as usize % ROUND]
                    .wrapping_sub(before[activity::RUNNING]);
                time.micros[activity::RUNNING] += own;
                time.micros[activity::BUSY] = time.micros[activity::BUSY].saturating_sub(own);
            }
            add_note(thread, began, time);
        },
    );
}
