//! Gives the time that was charged to a server the causes that its thread showed.

use super::claims::Claims;
use crate::{
    cause::{Cause, Evidence},
    clue::ThreadTime,
    record::Role,
    units::Span,
};

/// The latest clues of the current turn, until the time that they are about is charged.
#[derive(Debug, Default)]
pub(super) struct Thread {
    /// Boxed, since most connections have neither at any one time.
    pub unread: Option<Box<ThreadTime>>,
    pub worked: Option<Box<ThreadTime>>,
    /// The request came before `accept`.
    pub is_unaccepted: bool,
}

impl Thread {
    /// Work that more work follows, with no write between them, came before the request's last read.
    pub fn note_work(&mut self, time: &ThreadTime, is_responding: bool) {
        let Some(earlier) = self
            .worked
            .replace(Box::new(*time))
            .filter(|_| !is_responding)
        else {
            return;
        };
        match &mut self.unread {
            Some(unread) => unread.add(&earlier),
            None => self.unread = Some(earlier),
        }
    }

    /// The request lay unread for `span`. Before `accept`, a thread that was busy or idle is the listen queue's affair.
    pub fn claim_unread(&mut self, span: Span, claims: &mut Claims) {
        let is_told = |cause: Cause| !(self.is_unaccepted && cause == Cause::BusyWorker);
        let explained = self
            .unread
            .take()
            .map(|mut time| claim(&mut time, span, is_told, claims));
        if self.is_unaccepted {
            let rest = span - explained.unwrap_or_default();
            claims.add(Evidence::at(Role::Server, Cause::AcceptQueue), rest);
        }
    }

    /// The RPC waited `span` for the server's next write.
    pub fn claim_work(&mut self, span: Span, claims: &mut Claims) {
        if let Some(time) = &mut self.worked {
            claim(time, span, |_| true, claims);
        }
    }
}

/// Takes `span` out of a thread's time, from each part alike. Gives how much of it was claimed.
fn claim(
    time: &mut ThreadTime,
    span: Span,
    is_told: impl Fn(Cause) -> bool,
    claims: &mut Claims,
) -> Span {
    let share = (span.0 as f64 / time.total().0.max(1) as f64).min(1.0);
    let mut claimed = Span::ZERO;
    for (cause, part) in time.parts.iter_mut().filter(|(_, part)| part.0 > 0) {
        let taken = Span((part.0 as f64 * share) as u64);
        *part = *part - taken;
        let mut evidence = Evidence::at(Role::Server, *cause);
        if let Some((_, subject, value)) = time.note.filter(|(about, ..)| about == cause) {
            (evidence.subject, evidence.value) = (subject, value);
        }
        if *cause != Cause::Unknown && is_told(*cause) {
            claims.add(evidence, taken);
            claimed += taken;
        }
    }
    claimed
}
